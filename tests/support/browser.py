"""Headless Chromium, driven through its DevTools pipe."""

import base64
import contextlib
import json
import os
import select
import shutil
import signal
import tempfile

import pytest

from .tracing import TIMEOUT, started

FLAGS = ("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
         "--disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe").split()


class Page:
    def __init__(self, process):
        self.process, self.received, self.events, self.session, self.last_id = process, b"", [], {}, 0
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.received:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "Chromium does not answer"
            piece = os.read(self.process.stdout.fileno(), 1 << 20)
            assert piece, "Chromium has ended"
            self.received += piece
        message, self.received = self.received.split(b"\0", 1)
        message = json.loads(message)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **parameters):
        self.last_id += 1
        request = {"id": self.last_id, "method": method, "params": parameters} | self.session
        self.process.stdin.write(json.dumps(request) + "\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.last_id:
            continue
        assert "error" not in answer, answer
        return answer["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path, scheme="light", width=1200, height=1000):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1,
                  mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        self.events = []
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        while not any((event["name"], event["loaderId"]) == ("load", loader)
                      for event in self.seen("Page.lifecycleEvent")):
            self.receive()

    def problems(self):
        """Exceptions, refusals by the security policy, and dialogs."""
        self.value("0")
        logged = [each for each in self.seen("Log.entryAdded") if each["entry"]["level"] == "error"]
        return logged + self.seen("Runtime.exceptionThrown", "Page.javascriptDialogOpening")

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")

    def press(self, selector, *keys):
        self.value(f"document.querySelector({json.dumps(selector)}).focus()")
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=key if len(key) == 1 else "")

    def click(self, selector, across=0.5, down=10):
        """At a share of the element's width, and so many pixels below its top."""
        x, y, width = self.value(f"""(e => {{
            e.scrollIntoView({{block: "nearest"}});
            const box = e.getBoundingClientRect();
            return [box.x, box.y, box.width];
        }})(document.querySelector({json.dumps(selector)}))""")
        for action in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=action, x=x + across * width, y=y + down,
                      button="left", clickCount=1)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    # It takes requests on descriptor 3 and answers on 4.
    launcher = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, \
            started(*launcher, *FLAGS, *sandbox, f"--user-data-dir={folder}", start_new_session=True,
                    env=os.environ | {"HOME": folder, "TMPDIR": folder}) as process:
        try:
            yield Page(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
