"""What default options cost a saturated process, and how true the figures are then."""

import contextlib
import json
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from support.programs import BUILD, program, workload
from support.redis import redis_server
from support.tracing import FNBPF, attached, report_of, started, variable_reader, waiting, walk

from .table import heading, row

REPEATS = 5
SECONDS = 5
TICK = 0.1
NGINX_SETTINGS = """daemon off; master_process off; pid pid; events {}
http { access_log off; keepalive_requests 1000000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server { listen 127.0.0.1:%d; location / { return 200 "hello"; } location /status { stub_status; } } }"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def rare_commands(redis):
    """Each of these gives how often it made some callees run."""
    for _ in range(10):
        redis.ask("DBSIZE")
        redis.ask("NO-SUCH-COMMAND")
        time.sleep(0.01)
    return {"dbsizeCommand": 10, "rejectCommandSds": 10}


def rare_path(process):
    process.stdin.write("rare\n")
    process.stdin.flush()
    return dict.fromkeys(["rare", "rare_target"], int(process.stdout.readline().split()[1]))


@contextlib.contextmanager
def saturated_redis():
    with redis_server() as redis, started(
            "redis-benchmark", "-s", redis.path, "-t", "get,set", "-P", 16, "-n", 200_000, "-l", "-q",
            stdout=subprocess.DEVNULL):
        time.sleep(0.5)
        yield redis.pid, "processCommand", redis.commands_processed, lambda: rare_commands(redis)


@contextlib.contextmanager
def saturated_nginx():
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "nginx.conf")
        settings.write_text(NGINX_SETTINGS % port)
        with started(BUILD / "tools/nginx", "-p", folder, "-e", "stderr", "-c", settings) as server:
            time.sleep(0.3)

            def requests():
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with opener.open(f"http://127.0.0.1:{port}/status") as reply:
                    return int(reply.read().splitlines()[2].split()[2])

            with started("wrk", "-t1", "-c32", "-d1h", f"http://127.0.0.1:{port}/"):
                time.sleep(0.5)
                yield server.pid, "ngx_http_process_request", requests, dict


@contextlib.contextmanager
def loop_of(name):
    with started(workload(name), 2 * 10 ** 9) as process:
        time.sleep(0.2)
        yield process.pid, "root", variable_reader(process.pid, "calls"), dict


@contextlib.contextmanager
def busy(rounds):
    with waiting(program("busy.c"), rounds) as process:
        yield process.pid, "handle", variable_reader(process.pid, "calls"), lambda: rare_path(process)


TARGETS = {
    "Redis, pipelined": saturated_redis,
    "nginx under wrk": saturated_nginx,
    "SQLite query loop": lambda: loop_of("sqlite"),
    "CPython loop": lambda: loop_of("python"),
    "Function of 3 µs": lambda: busy(400),
    "Function of 0.1 µs": lambda: busy(15),
}


def watch(progress, until):
    """(time, count) every tick."""
    points = [(time.monotonic(), progress())]
    while not until(points[-1][0] - points[0][0]):
        time.sleep(TICK)
        points.append((time.monotonic(), progress()))
    return points


def rate(points):
    return (points[-1][1] - points[0][1]) / (points[-1][0] - points[0][0])


def worst_second(points):
    span = round(1 / TICK)
    return min(rate(points[i:i + span + 1]) for i in range(len(points) - span))


def begin_table(title):
    heading(title, "Target", "Calls a second", "Lost", "Worst second", "Worst second, untraced", "Reported")


def measure(name, arguments, progress):
    runs = []
    for _ in range(REPEATS):
        before = watch(progress, lambda elapsed: elapsed > 2)
        with tempfile.NamedTemporaryFile(suffix=".json") as output:
            with started(FNBPF, *arguments, "-d", SECONDS, "-o", output.name) as tracer:
                traced = watch(progress, lambda _: tracer.poll() is not None)
            reported = json.load(output)["overhead"]["measured"]
        after = watch(progress, lambda elapsed: elapsed > 2)
        usual = (rate(before) + rate(after)) / 2
        runs.append((usual, 1 - rate(traced) / usual, 1 - worst_second(traced) / usual,
                     1 - min(worst_second(before), worst_second(after)) / usual, reported))
    usual, *shares = (statistics.median(column) for column in zip(*runs))
    row(name, f"{usual:,.0f}", *(f"{share:.1%}" for share in shares))


def main():
    begin_table("Throughput lost with default options")
    for name, target in TARGETS.items():
        with target() as (pid, function, progress, _):
            measure(name, ["-p", pid, "-f", function], progress)


def accuracy():
    heading("Estimates beside the programs' own figures", "Target", "Root calls", "Within its bounds",
            "p50", "Rare callees")
    for name, target in TARGETS.items():
        with target() as (pid, function, progress, run_rare_callees), attached(pid,
                                                                               f"-f {function}") as tracer:
            first = progress()
            time.sleep(SECONDS / 2)
            rare = run_rare_callees()
            time.sleep(SECONDS / 2)
            true_calls = progress() - first
            report = report_of(tracer, interrupt=True)
        root = report["roots"][0]
        seen = [f"{'~' * node['estimated']}{node['calls']} of {calls}" for ending, calls in rare.items()
                for path, node in walk([root]) if "/".join(path).endswith(f"/{ending}")]
        holds = root["calls_min"] <= true_calls <= (root["calls_max"] or true_calls)
        row(name, f"{root['calls'] / true_calls - 1:+.1%}", "yes" if holds else "NO",
            f"{root['p50_ns']} ± {root['latency_error_ns']} ns", ", ".join(seen))
