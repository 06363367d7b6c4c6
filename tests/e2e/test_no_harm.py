"""Programs that other tracers crash or mislead."""

import os
import random
import shutil
import signal
import time

import pytest

from support.programs import TESTS, program
from support.tracing import (FNBPF, assert_balanced, attached, code_of, fnbpf, function_counts, paths,
                             release, report_of, run, started, trace, trace_events, waiting, walk)

OPTIMISATIONS = ["gcc -O0", "gcc -O2"]


def unharmed(options, *command):
    report = trace(options, *command)
    assert report["stdout"] == run(*command).stdout != ""
    return report


def hazard(name, root, build="gcc -O2"):
    return unharmed(f"-f {root}", program("hazards.c", build), name)


def test_a_cancelled_thread():
    report = hazard("cancel", "blocks")
    assert paths(report) == {"blocks": 1, "blocks/leaf": 1, "blocks/pause": 1}
    assert paths(report, "unwound") == {"blocks": 1, "blocks/pause": 1}


def test_a_rust_panic(tmp_path):
    run("rustc", "-g", "-o", tmp_path / "panics", TESTS / "programs/panics.rs")
    report = unharmed("-f panics::measure", tmp_path / "panics")
    area = "panics::measure/<panics::Square as panics::Shape>::area"
    assert paths(report)["panics::measure"] == paths(report)[area] == 10
    assert paths(report, "unwound")["panics::measure"] == paths(report, "unwound")[area] == 5


def test_go_is_refused_with_the_reason(tmp_path):
    run("go", "build", "-o", tmp_path / "grows", TESTS / "programs/grows.go",
        env=os.environ | {"GOCACHE": str(tmp_path), "GOPROXY": "off"})
    result = fnbpf("-f", "main.descend", "--", tmp_path / "grows")
    assert result.returncode == 1
    assert "Go moves its stacks" in result.stderr


@pytest.mark.parametrize("build", OPTIMISATIONS)
def test_coroutines_that_resume_on_another_thread(build):
    report = hazard("ucontexts", "yields", build)
    assert paths(report) == {"yields": 2, "yields/leaf": 4, "yields/swapcontext": 2}
    assert report["roots"][0]["timed_calls"] == 2
    assert report["roots"][0]["total_ns"] < 40_000_000, "the strangers' sleep was counted"


@pytest.mark.parametrize("build", OPTIMISATIONS)
def test_a_stack_switch_in_assembly(build):
    report = hazard("own_switch", "switches", build)
    assert paths(report) == {"switches": 4, "switches/leaf": 7, "switches/switch_stacks": 4}
    assert report["roots"][0]["total_ns"] < 25_000_000, "the strangers' sleep was counted"


def test_a_seccomp_allow_list():
    assert paths(hazard("seccomp", "handle")) == {"handle": 5, "handle/leaf": 5}


def test_code_that_looks_at_its_callers():
    assert function_counts(hazard("callers", "looks_at_callers"))["backtrace"] == 1


def test_a_table_in_the_code_of_a_function_without_a_size():
    assert paths(hazard("table_in_text", "sums_table")) == {"sums_table": 1, "sums_table/leaf": 1}


@pytest.mark.parametrize("build", OPTIMISATIONS)
def test_a_function_that_realigns_its_stack(build):
    assert paths(hazard("realignment", "calls_realigning", build))["calls_realigning/realigns/leaf"] == 2
    report = hazard("realignment", "realigns", build)
    assert paths(report) == {"realigns": 2, "realigns/leaf": 4}
    assert report["complete"]


@pytest.mark.parametrize("build", OPTIMISATIONS)
def test_a_signal_handler_has_a_node_of_its_own(build):
    report = hazard("signals", "signalled", build)
    handler = "signalled/raise/[signal]/on_signal"
    calls = paths(report)
    assert (calls[handler], calls[f"{handler}/leaf"], calls["signalled/handle/leaf"]) == (6, 6, 6)
    assert {node["site"]: node["calls"] for path, node in walk(report["roots"])
            if path[-1] == "[signal]"} == {"SIGUSR1": 4, "SIGUSR2": 2}
    assert paths(report, "unwound")[handler] == 2


@pytest.mark.timed
def test_signals_at_any_moment_leave_the_counts_exact():
    report = hazard("timer_signals", "interrupted")
    assert {path: calls for path, calls in paths(report).items() if "[signal]" not in path} == {
        "interrupted": 50_000, "interrupted/handle": 100_000, "interrupted/handle/leaf": 100_000}
    assert function_counts(report)["on_timer"] > 0


def test_code_that_is_remapped_to_anonymous_memory():
    report = hazard("huge_text", "handle")
    assert any("remapped to anonymous memory" in note for note in report["notes"])
    with waiting("env", "WAIT=1", program("hazards.c"), "huge_text") as target:
        result = fnbpf("-p", target.pid, "-f", "handle", "-d", "0.1")
    assert "remapped to anonymous memory" in result.stdout


def test_code_that_the_program_has_rewritten_is_left_alone():
    with waiting(program("hazards.c"), "rewrites_itself") as target, attached(
            target.pid, "-f handle") as tracer:
        release(target)
        assert target.stdout.readline() == "515\n"
        assert any("rewritten its code" in note for note in report_of(tracer)["notes"])


def test_generated_code_is_named_as_such():
    report = hazard("jit", "calls_generated_code")
    assert paths(report)["calls_generated_code/[generated code]"] == 1
    assert any("generated at run time" in note for note in report["notes"])


@pytest.mark.timed
def test_many_threads_on_one_cpu():
    events, _ = trace_events("-f interrupted", program("hazards.c"), "crowd")
    assert_balanced(events)
    assert sum(event["event"] == "call" for event in events) == 64 * 500 * 5


@pytest.mark.timed
def test_preemption_is_shown_as_time_off_the_cpu():
    report = trace("-f computes", program("hazards.c"), "preempted")
    own = dict(map(str.split, report["stdout"].splitlines()))
    root = report["roots"][0]
    assert root["preempted_ns"] == pytest.approx(int(own["wall"]) - int(own["cpu"]), rel=0.2)
    assert root["blocked_ns"] == 0


def test_avx_code_gives_the_same_results():
    vectors = program("vectors.c", "gcc -O2 -mavx2 -mpopcnt -fno-builtin")
    calls = paths(unharmed("-f survey", vectors))
    assert calls["survey/scale"] == calls["survey/count_in_block"] == 160
    assert paths(unharmed("-f count_in_block -f scale -f copies", vectors))["count_in_block"] == 180


def test_another_process_with_the_same_file_is_not_patched():
    server = program("server.c")
    with waiting(server, "forever") as target, waiting(server, "forever") as bystander:
        before = code_of(bystander.pid)
        with attached(target.pid, "-f handle") as tracer:
            assert code_of(bystander.pid) == before
            assert len(set(code_of(target.pid).values()) - set(before.values())) > 0
            report_of(tracer, interrupt=True)


@pytest.mark.timed
def test_lost_events_are_counted_where_they_happened():
    with waiting(program("busy.c"), 1) as target, attached(
            target.pid, "-f handle --events --budget=off --reads=off") as tracer:
        time.sleep(1.5)
        lost = next(line for line in tracer.stdout if '"lost"' in line)
        assert '"tid":0' not in lost
        tracer.send_signal(signal.SIGINT)
        assert "events lost" in tracer.communicate()[1]


@pytest.mark.timed
def test_attaching_over_and_over_leaves_a_busy_target_as_it_was():
    """`make soak` sets ATTACHES to 1,000."""
    rng = random.Random(1)
    with waiting(program("busy.c"), 20) as target:
        before = code_of(target.pid)
        for _ in range(int(os.environ.get("ATTACHES", 15))):
            with started(FNBPF, "-p", target.pid, "-f", "handle",
                         f"--budget={rng.choice(['off', '5%', '50%'])}") as tracer:
                while tracer.poll() is None and code_of(target.pid) == before:
                    pass
                assert tracer.poll() is None
                time.sleep(rng.uniform(0, 0.2))
                tracer.send_signal(rng.choice([signal.SIGINT, signal.SIGKILL]))
                tracer.communicate()
            assert code_of(target.pid) == before
        target.stdin.write("check\n")
        release(target)
        assert int(target.stdout.readline().split()[0]) > 0


@pytest.mark.timed
def test_a_command_gives_up_on_a_stuck_tracer():
    family = f"{program('family.c')} again"
    with started(FNBPF, "-f", "handle", "--", "sh", "-c",
                 f"{family}; echo ready; read _; {family}; true") as tracer:
        assert tracer.stdout.readline() == "ready\n"
        tracer.send_signal(signal.SIGSTOP)
        release(tracer)
        time.sleep(6)
        tracer.send_signal(signal.SIGCONT)
        assert "stopped waiting" in tracer.stdout.read()


def test_a_tracer_killed_while_a_command_waits_for_it():
    server = program("server.c")
    with started(FNBPF, "-f", "handle", "--", server, "forever") as tracer:
        assert tracer.stdout.readline() == "ready\n"
        (child,) = map(int, run("pgrep", "-P", tracer.pid).stdout.split())
        try:
            tracer.send_signal(signal.SIGSTOP)
            release(tracer)
            time.sleep(0.3)
            tracer.kill()
            tracer.wait()
            with waiting(server, "forever") as untraced:
                assert sorted(code_of(child).values()) == sorted(code_of(untraced.pid).values())
        finally:
            os.kill(child, signal.SIGKILL)


def test_a_launched_command_and_its_report_belong_to_the_sudo_user(open_folder):
    shutil.copy(program("shapes.c"), open_folder)
    result = fnbpf("-f", "direct", "-o", open_folder / "out.json", "--", "sh", "-c",
                   f"id -u; {open_folder}/shapes",
                   env=os.environ | {"SUDO_UID": "65534", "SUDO_GID": "65534"})
    assert result.stdout.startswith("65534\n")
    status = (open_folder / "out.json").stat()
    assert (status.st_uid, status.st_mode & 0o777) == (65534, 0o600)
