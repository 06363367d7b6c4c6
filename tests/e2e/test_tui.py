"""The terminal view, in tmux."""

import os
import re
import signal

import pytest

from support.programs import BUILD, TESTS, compile_source
from support.terminal import terminal as open_terminal
from support.tracing import FNBPF, fnbpf, started

WIDE_NAME = "日本語の関数の長い名前"


@pytest.fixture
def terminal():
    with open_terminal() as opened:
        yield opened


@pytest.fixture
def shop():
    return compile_source(TESTS.parent / "examples/shop.c")


def browse(terminal, *shape):
    terminal.start(BUILD / "made_up", "tui", *shape)
    return terminal.wait_for("q quit")


def wait_for_selection(terminal, name):
    """It is the first line in reverse video."""
    def is_selected(_):
        lines = terminal.tmux("capture-pane", "-p", "-e").splitlines()
        selected = next((line for line in lines if re.search(r"\x1b\[(\d+;)*7m", line)), "")
        return name in re.sub(r"\x1b\[[\d;]*m", "", selected)
    return terminal.wait_until(is_selected)


def calls_of(name, screen):
    found = re.search(rf"^ +~?([\d,]+) .* {name}\b", screen, re.M)
    return int(found[1].replace(",", "")) if found else 0


def test_names_stay_text_and_estimates_are_marked(terminal):
    screen = browse(terminal, "odd")
    assert WIDE_NAME in screen and r"\x1b[2J\x1b]0;title\x07" in screen
    assert re.search(r"~123,000 +~25.0 ms +~20.0 ms +100% .* guessed", screen)
    assert re.search(r"\? +5.00 ms .* sampled", screen)


def test_keys_move_fold_sort_and_search(terminal):
    browse(terminal, "odd")
    for keys, name in (("l", "</script>"), ("n", "guessed"), ("Down", "sampled"), ("u p j", WIDE_NAME),
                       ("End", "title"), ("Home", "root")):
        terminal.keys(*keys.split())
        wait_for_selection(terminal, name)
    terminal.keys("c")
    terminal.wait_for("▸ guessed", without="sampled")
    terminal.keys("/", "関数x", "BSpace", "Enter")
    assert "1 match" in wait_for_selection(terminal, WIDE_NAME)
    terminal.keys("s", "s")
    terminal.wait_until(lambda screen: "↓reads" in screen and "guessed" in screen.splitlines()[5])
    terminal.keys("Home", "Enter")
    terminal.wait_for("▸ root", without="guessed")
    terminal.keys("E")
    terminal.wait_for("sampled")
    terminal.keys("?")
    terminal.wait_for("next or previous sibling")
    terminal.keys("r")
    terminal.wait_for("Note: note</script>")


def test_it_follows_the_size_down_to_one_cell(terminal):
    browse(terminal, "odd")
    terminal.keys("j", "j")
    terminal.resize(30, 4)
    terminal.wait_for("日本", "…", without=WIDE_NAME)
    terminal.resize(1, 1)
    terminal.wait_until(lambda screen: len(screen.strip()) <= 1)
    terminal.keys("NPage", "h", "r", "g", "End")
    terminal.resize(120, 30)
    terminal.wait_for(WIDE_NAME, "sampled", "6/6")


@pytest.mark.parametrize("shape", ["wide", "deep"])
def test_every_one_of_100000_contexts_can_be_reached(terminal, shape):
    browse(terminal, shape, 100000)
    terminal.keys("E", "End")
    terminal.wait_for("100,000/100,000")
    terminal.keys("/", "_99999_", "Enter")
    wait_for_selection(terminal, "function_99999_")


@pytest.mark.parametrize("ending, status", [("q", 0), (signal.SIGTERM, 143), (signal.SIGABRT, 134)])
def test_the_terminal_is_restored(terminal, ending, status):
    before = terminal.modes()
    terminal.keys("ulimit -c 0", "Enter")
    browse(terminal, "odd")
    assert terminal.modes() != before
    if ending == "q":
        terminal.keys("C-z", "q")
    else:
        os.kill(terminal.child(), ending)
    terminal.wait_for(f"status={status}")
    assert terminal.modes() == before


@pytest.mark.parametrize("ending", ["q", "C-c"])
def test_a_live_tree_keeps_its_folds_and_ends_with_the_report(terminal, shop, ending):
    before = terminal.modes()
    with started(shop, 10 ** 9) as target:
        terminal.start(FNBPF, "--tui", "--budget=off", "-f", "handle", "-p", target.pid)
        terminal.wait_for("live", "pthread_mutex_lock")
        terminal.keys("/", "pay", "Enter", "Enter")
        calls = calls_of("handle", terminal.wait_for("▸ pay", without="pthread_mutex_lock"))
        terminal.wait_until(lambda screen: calls_of("handle", screen) > calls)
        assert "pthread_mutex_lock" not in wait_for_selection(terminal, "▸ pay")
        terminal.keys(ending)
        terminal.wait_for("Next: fnbpf", "status=0")
        assert target.poll() is None
    assert terminal.modes() == before


def test_a_launched_command_neither_takes_keys_nor_writes_over_the_view(terminal, shop, tmp_path):
    script = ('echo early$((1+1)); cat; '
              f'until [ -e {tmp_path}/end ]; do {shop} 50 >&2; done; echo late$((1+2)); exit 7')
    terminal.start(FNBPF, "--tui", "-f", "handle", "--", "sh", "-c", script)
    terminal.wait_until(lambda screen: calls_of("handle", screen) > 200 and "live" in screen)
    terminal.wait_for("lookup", without="takings:")
    terminal.keys("q")
    terminal.wait_for("takings:")
    (tmp_path / "end").touch()
    terminal.wait_for("late3", "status=7")
    everything = terminal.tmux("capture-pane", "-p", "-S", "-")
    assert everything.index("early2") < everything.index("Next: fnbpf") < everything.index("late3")


def test_a_capture_can_be_browsed(terminal, shop, tmp_path):
    assert fnbpf("-f", "handle", "-o", tmp_path / "run.fnb", "--", shop, 50).returncode == 0
    terminal.start(FNBPF, "report", tmp_path / "run.fnb", "--tui")
    screen = terminal.wait_for("q quit")
    assert (calls_of("pay", screen), calls_of("write_receipt", screen)) == (200, 4)
    terminal.keys("q")
    terminal.wait_for("status=0", without="write_receipt")


def test_a_live_lock_audit_shows_its_locks(terminal, shop):
    with started(shop, 10 ** 9) as target:
        terminal.start(FNBPF, "locks", "--tui", "-p", target.pid)
        terminal.wait_for("● live", "till_lock")
        terminal.keys("q")
        terminal.wait_for("till_lock", "status=0")


def test_an_error_at_the_start_is_shown(terminal, shop):
    terminal.start(FNBPF, "--tui", "-f", "handel", "--", shop)
    terminal.wait_for("fnbpf: ", "handle", "status=1")
    terminal.start("env", "TERM=dumb", FNBPF, "--tui", "-f", "handle", "--", shop)
    terminal.wait_for("terminal of type 'dumb'")


def test_without_a_terminal_nothing_is_launched(shop):
    result = fnbpf("--tui", "-f", "handle", "--", shop)
    assert (result.returncode, result.stdout) == (1, "")
    assert "--tui needs a terminal" in result.stderr
