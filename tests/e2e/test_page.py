"""The HTML report, in a real browser."""

import json
import re

import pytest

from support.browser import browser
from support.programs import BUILD, TESTS, compile_source, program
from support.tracing import fnbpf, run, skip_if_short_of_probes

MARKUP = "</script><img src=x><!--<script>&amp;\"'\\"
NAMES = "#tree-rows code"
SELECTED = "[aria-selected=true] code"


@pytest.fixture(scope="module", name="chromium")
def one_browser():
    with browser() as opened:
        yield opened


@pytest.fixture
def page(chromium):
    yield chromium
    assert not chromium.problems()


@pytest.fixture
def made_up(page, tmp_path):
    def show(*shape, **options):
        path = tmp_path / "page.html"
        path.write_text(run(BUILD / "made_up", "html", *shape).stdout)
        page.open(path, **options)
    return show


def traced(tmp_path, options, *command):
    path = tmp_path / "page.html"
    result = fnbpf(*options.split(), "-o", path, "--", *command)
    assert result.returncode == 0, result.stderr
    skip_if_short_of_probes(path.read_text())
    return path


def rows(page):
    return page.value("[...document.querySelectorAll('#tree-rows .row')].map("
                      "row => [...row.children].map(cell => cell.textContent))")


def inked_share(page, selector):
    return page.value(f"""(canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height)
        .data.filter((value, i) => i % 4 === 3 && value).length / canvas.width / canvas.height
    )(document.querySelector("{selector}"))""")


def test_a_trace_shows_the_counts_that_the_program_makes(page, tmp_path):
    path = traced(tmp_path, "-f handle", compile_source(TESTS.parent / "examples/shop.c"), 200)
    page.open(path)
    assert page.texts("h1") == ["handle"]
    assert dict(zip(page.texts("dt"), page.texts("dd")))["calls"] == "800"
    calls = dict(zip(page.texts(NAMES), (row[0] for row in rows(page))))
    assert (calls["pay"], calls["write_receipt"]) == ("800", "16")
    assert sum(int(title.split(": ")[1]) for title in page.texts("#histogram rect")) == 800
    assert "catalogue" in page.texts("#bands code")
    assert "till_lock" in page.texts("#locks summary code")
    assert inked_share(page, "#flame") > 0.2 and inked_share(page, "#bands canvas") > 0
    assert [each["request"]["url"] for each in page.seen("Network.requestWillBeSent")] == [path.as_uri()]


def test_a_capture_gives_the_same_page_as_its_trace(tmp_path):
    capture = tmp_path / "run.fnb"
    live = traced(tmp_path, f"-f sweep --reads=exact -o {capture}", program("sweep.c")).read_text()
    assert fnbpf("report", capture, "--format", "html").stdout.splitlines() == live.splitlines()


def test_a_lock_audit_shows_its_cycle(page, tmp_path):
    page.open(traced(tmp_path, "locks", program("crossing.c")))
    assert page.texts("h1") == ["Locks"] and len(page.texts(".finding.serious")) == 1
    assert sorted(page.texts("#lock-graph text")) == ["inner", "left", "right"]
    assert sorted(page.texts("#lock-graph .inverted title")) == [
        "left was taken while right was held", "right was taken while left was held"]


def test_reads_are_thinned_evenly_and_keep_their_addresses(tmp_path):
    """The program reads two arrays in turn, of which a fixed stride would see only one."""
    text = traced(tmp_path, "-f sweep --reads=exact", program("sweep.c")).read_text()
    data = json.loads(re.search(r'application/json">(.*)</script>', text, re.S)[1])
    assert 8192 <= len(data["readSamples"]) <= 16384
    for name in ("even", "odd"):
        reads = sorted((address, time) for index, time, address in data["readSamples"]
                       if data["strings"][index] == name)
        assert [time for _, time in reads] == sorted(time for _, time in reads)
        assert reads[-1][1] <= data["trace"]["duration"]
        for quarter in range(4):
            there = sum((address - reads[0][0]) // 40000 == quarter for address, _ in reads)
            assert there == pytest.approx(len(data["readSamples"]) / 8, rel=0.2)


def test_a_root_that_is_never_called_still_gives_a_page(page, tmp_path):
    page.open(traced(tmp_path, "-f handle", compile_source(TESTS.parent / "examples/shop.c"), 0))
    assert "shop" in page.texts("#subtitle")[0]


def test_names_stay_text(page, made_up):
    made_up("odd")
    page.value("""Promise.all([...document.querySelectorAll("details")].map(details => new Promise(
        opened => { details.addEventListener("toggle", opened); details.open = true; })))""")
    for selector, prefix in ((NAMES, ""), ("#subtitle", "target"), ("#notes", "note"), ("#bands", "object"),
                             ("#locks summary", "lock"), ("#locks details .stack", "frame"),
                             (".finding", "lock"), ("#lock-graph", "lock"), (".culprit", "slow"),
                             ("#slowest summary", 'path="')):
        assert any(prefix + MARKUP in text for text in page.texts(selector)), selector
    assert "日本語の関数の長い名前" in page.texts(NAMES)
    assert (len(page.texts("script")), page.texts("img")) == (2, [])


def test_the_policy_refuses_other_scripts(chromium, tmp_path):
    path = tmp_path / "page.html"
    path.write_text(run(BUILD / "made_up", "html", "odd").stdout + "<script>window.ran = true</script>")
    chromium.open(path)
    assert chromium.texts("h1") == ["root"] and not chromium.value("window.ran")


def test_estimates_and_findings_are_marked(page, made_up):
    made_up("odd")
    figures = dict(zip(page.texts(NAMES), rows(page)))
    assert figures["guessed"][:3] == ["~123,000", "~25.0 ms", "~20.0 ms"]
    assert figures["sampled"][0] == "?"
    assert figures[MARKUP][:3] == ["1", "40.0 ms", "30.0 ms"]
    assert page.texts(".finding.serious strong") == ["Lock order inversion, which can deadlock"]
    assert (len(page.texts("#lock-graph path")), len(page.texts("#lock-graph .inverted"))) == (3, 2)


def test_the_tree_folds_sorts_and_searches(page, made_up):
    made_up("odd")
    page.press("#tree", "ArrowDown", "ArrowDown", "ArrowDown", "Enter")
    assert page.texts(SELECTED) == ["guessed"] and "sampled" not in page.texts(NAMES)
    page.click("#sort-calls")
    assert page.texts(NAMES)[:2] == ["root", "guessed"]
    page.press("#tree", "/")
    page.call("Input.insertText", text="SAMPL")
    assert page.texts(SELECTED) == page.texts(".match") == ["sampled"]
    assert page.texts("#matches") == ["1 match"]


def test_the_flame_graph_zooms(page, made_up):
    made_up("odd")
    page.click("#flame", across=0.5, down=30)  # 40% to 65% of the second level
    assert page.texts(SELECTED) == ["guessed"]
    page.click("#flame", across=0.15, down=50)  # now a fifth of the width
    assert page.texts(SELECTED) == ["sampled"]
    page.press("#flame", "Escape", "ArrowDown", "ArrowRight")
    assert page.texts(SELECTED) == ["guessed"] and page.texts("#unzoom:disabled")
    page.press("#flame", "Enter")
    assert page.texts("#unzoom:enabled")


def test_it_follows_the_colour_scheme(page, made_up):
    def brightness():
        return int(re.search(r"\d+", page.value("getComputedStyle(document.body).backgroundColor"))[0])
    made_up("odd", scheme="dark")
    assert brightness() < 64
    page.click("#theme")
    assert brightness() > 192


@pytest.mark.parametrize("shape", ["wide", "deep"])
def test_every_one_of_100000_contexts_can_be_reached_with_few_elements(page, made_up, shape):
    made_up(shape, 100000)
    page.press("#tree", "*", "End")
    assert page.value("document.getElementById('tree').ariaRowCount") == "100001"
    page.press("#search")
    page.call("Input.insertText", text="function_99999_")
    assert page.texts(SELECTED) == ["function_99999_"]
    assert page.value("document.querySelectorAll('*').length") < 1000
