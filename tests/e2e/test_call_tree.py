import os
import re

import pytest

from support.programs import compile_source, program
from support.random_program import random_program
from support.tracing import (has_multi_links, assert_balanced, figures, function_counts, paths, run, trace,
                             trace_events, walk)

BUILDS = [
    "gcc -O0",
    "gcc -O2",
    "gcc-12 -O2",
    "gcc -Os -no-pie -fno-pie",
    "gcc -O3 -fno-plt -fcf-protection=full -fstack-protector-all",
    "gcc -O2 -static",
    "gcc -O2 -fno-asynchronous-unwind-tables",
    "clang -O2 -fuse-ld=lld",
    "gcc -O2 -m32",
    "gcc -O2 -m32 -static -fno-pie",
    "clang -O2 -m32",
    "musl-gcc -O2",
    "musl-gcc -O2 -static",
    "gcc -O2 -mindirect-branch=thunk -mfunction-return=thunk",
    "gcc -O2 -mcmodel=large",
]

TREES = {
    "direct": {"helper": 20, "helper/leaf": 20, "leaf": 10},
    "tails": {"other": 10, "tail_middle": 10, "tail_middle/tail_last": 10,
              "tail_middle/tail_last/leaf": 10},
    "pointers": {"leaf": 20, "other": 20, "helper": 10, "helper/leaf": 10, "swap_step": 10},
    "library": {"malloc": 10, "memcpy": 10, "strlen": 20, "free": 10},
    "library_tail": {"srand": 10},
    "table": {"leaf": 2, "other": 3, "helper": 1, "helper/leaf": 1, "tail_last": 1,
              "tail_last/leaf": 1},
    "threaded": {"leaf": 10, "other": 10},
    "cold": {"complain": 1, "other": 1, "leaf": 10},
    "recursion": {"even": 10, "even/odd": 50000, "even/odd/even": 50000, "even/other": 50000,
                  "even/odd/other": 50000},
    "fibonacci": {"fibonacci": 1760, "other": 1760},
    "jumps_inside": {"_setjmp": 10, "descend": 10, "descend/jump_to": 10,
                     "descend/jump_to/longjmp": 10, "leaf": 10},
    "jumps_out": {"descend": 10, "descend/jump_to": 10, "descend/jump_to/longjmp": 5,
                  "descend/other": 5},
    "grows_stack": {"helper": 10, "helper/leaf": 10, "leaf": 10},
}


def below(root, tree, calls=10):
    return {root: calls} | {f"{root}/{path}": count for path, count in tree.items()}


@pytest.mark.parametrize("build", BUILDS)
def test_every_way_of_calling(build):
    shapes = program("shapes.c", f"{build} -fno-builtin")
    report = trace(" ".join(f"-f {root}" for root in [*TREES, "callbacks"]), shapes)
    comparisons = figures(report["stdout"])["comparisons"]
    expected = below("callbacks", {
        "pthread_once": 10, "pthread_once/initialise": 1, "pthread_once/initialise/other": 1,
        "qsort": 10, "qsort/compare": comparisons, "qsort/compare/leaf": 2 * comparisons,
        "other": 10})
    for root, tree in TREES.items():
        expected |= below(root, tree)
    if "musl" in build:
        expected["jumps_inside/setjmp"] = expected.pop("jumps_inside/_setjmp")
    assert paths(report) == expected
    assert report["complete"], report["notes"]
    assert {root["timed_calls"] for root in report["roots"]} == {10}
    assert paths(report, "unwound") == {
        "jumps_inside/descend": 10, "jumps_inside/descend/jump_to": 10,
        "jumps_inside/descend/jump_to/longjmp": 10, "jumps_out": 5, "jumps_out/descend": 5,
        "jumps_out/descend/jump_to": 5, "jumps_out/descend/jump_to/longjmp": 5}


@pytest.mark.parametrize("build", ["gcc -O0", "gcc -O2", "gcc -O2 -static", "clang -O2", "gcc -O2 -m32"])
def test_exceptions_and_virtual_calls(build):
    objects = program("objects.cpp", build)
    report = trace("-f geometry::total -f catches -f throws_out", objects)
    assert report["stdout"] == "caught 5\n"
    total = "geometry::total(geometry::Shape* const*, int)"
    calls, unwound = paths(report), paths(report, "unwound")
    assert calls[f"{total}/geometry::Square::area(int) const"] == 20
    assert calls[f"{total}/geometry::Line::area(int) const"] == 10
    for root in ("catches", "throws_out"):
        assert calls[root] == calls[f"{root}/guarded"] == calls[f"{root}/guarded/thrower"] == 10
        assert calls[f"{root}/guarded/clean_up"] == 10
        assert unwound[f"{root}/guarded"] == unwound[f"{root}/guarded/thrower"] == 5
    assert calls["catches/recover"] == unwound["throws_out"] == 5
    assert "catches" not in unwound


@pytest.mark.parametrize("build", ["gcc -O0", "gcc -O2"])
def test_callbacks_from_the_cpp_runtime(build):
    counts = function_counts(trace("-f once -f streams", program("objects.cpp", build)))
    assert counts["recover"] == 10
    assert counts["Counter::overflow(int)"] == 10 * len("four12")


@pytest.mark.parametrize("seed", range(4 if "EMULATED" in os.environ else 42))
def test_random_programs_agree_with_their_own_counts(seed, tmp_path):
    source = tmp_path / "random.c"
    source.write_text(random_program(seed))
    executable = compile_source(source, BUILDS[seed % len(BUILDS)])
    report = trace("-f root", executable)
    assert report["stdout"] == run(executable).stdout
    expected = {name: count for name, count in figures(report["stdout"]).items()
                if name != "sum" and count}
    counts = function_counts(report)
    assert {name: count for name, count in counts.items() if name[1:].isdigit()} == expected
    assert counts["root"] == report["roots"][0]["timed_calls"] == 80
    assert report["complete"], report["notes"]
    assert_balanced(trace_events("-f root -n 10", executable)[0])


def test_call_sites_are_source_lines():
    shapes = program("shapes.c")
    lines = (shapes.parents[3] / "tests/programs/shapes.c").read_text().splitlines()
    root = trace("-f direct", shapes)["roots"][0]
    called = {lines[int(child["site"].removeprefix("shapes.c:")) - 1].strip()
              for child in root["children"]}
    assert called == {"int first = helper(x);", "int second = helper(first);",
                      "return leaf(second) + first;"}


def test_indirect_calls_are_not_single_stepped():
    report = trace("-f pointers", program("shapes.c"))
    elsewhere = trace("-f never_called", program("shapes.c"))["probes"]["stepped_hits"]
    # With classic uprobes the root's own first instruction has a probe.
    at_root = 0 if has_multi_links() else 10
    assert report["probes"]["stepped_hits"] == elsewhere + at_root


@pytest.mark.parametrize("options, tree", [
    ("-D 0", {}),
    ("-D 1", {"other": 10, "tail_middle": 10}),
    ("-N tail_last", {"other": 10, "tail_middle": 10, "tail_middle/tail_last": 10}),
    ("-N tail_*", {"other": 10, "tail_middle": 10}),
])
def test_depth_and_leaves(options, tree):
    report = trace(f"-f tails {options}", program("shapes.c"))
    assert paths(report) == below("tails", tree)
    assert report["roots"][0]["timed_calls"] == 10


def test_into_follows_the_runtime():
    shapes = program("shapes.c", "gcc -O2 -fno-builtin")
    plain, followed = trace("-f callbacks", shapes), trace("-f callbacks --into libc", shapes)
    assert function_counts(followed)["compare"] == function_counts(plain)["compare"]
    assert max(len(path) for path, _ in walk(followed["roots"])) > 4
    assert max(len(path) for path, _ in walk(plain["roots"])) == 4


def test_a_runtime_function_as_root():
    report = trace("-f libc:qsort", program("shapes.c"))
    assert report["roots"][0]["calls"] == 10
    assert function_counts(report)["compare"] == figures(report["stdout"])["comparisons"]


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_calls_into_a_shared_library(binding):
    library = program("plugin.c", "gcc -O2 -shared -fPIC", "libplugin.so")
    host = program("host.c", f"gcc -O2 -Wl,--no-as-needed,-z,{binding} {library}")
    assert paths(trace("-f linked", host)) == below("linked", {
        "plugin_work": 10, "plugin_work/plugin_helper": 10,
        "plugin_tuned": 10, "plugin_tuned/plugin_helper": 10})
    for root in ("plugin_work", "libplugin:plugin_work", "plugin_tuned"):
        name = root.split(":")[-1]
        assert paths(trace(f"-f {root}", host)) == below(name, {"plugin_helper": 10})


def test_a_library_that_is_opened_later():
    library = program("plugin.c", "gcc -O2 -shared -fPIC", "libplugin.so")
    host = program("host.c")
    expected = below("plugin_work", {"plugin_helper": 10})
    assert paths(trace("-f plugin_work", host, library)) == expected
    assert paths(trace("-f opened", host, library))["opened/plugin_work/plugin_helper"] == 10


def trace_family(options, *command):
    report = trace(options, *command)
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if kernel < (6, 12) and any("stopped waiting" in note for note in report["notes"]):
        pytest.skip("before Linux 6.12, processes that start at the same moment cannot all be held")
    return report


def test_a_stripped_static_launcher():
    report = trace_family("-f handle", program("launcher.c", "gcc -O2 -static -s"), program("family.c"))
    assert paths(report) == below("handle", {"leaf": 30}, 30)


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O2 -static"])
def test_children_and_the_programs_they_run(build):
    family = program("family.c", build)
    report = trace_family("-f handle -f forks", "sh", "-c", f"{family}; true")
    assert report["stdout"] == run(family).stdout
    assert paths(report) == (below("handle", {"leaf": 30}, 30)
                             | below("forks", {"fork": 1, "leaf": 2}, 1))


def test_a_tree_larger_than_its_first_chunk(tmp_path):
    levels = 16
    source = tmp_path / "wide.c"
    source.write_text("volatile int sink;\nvoid f0(void) { sink++; }\n" + "".join(
        f"void f{i}(void) {{\nf{i - 1}();\nf{i - 1}();\n}}\n" for i in range(1, levels + 1))
        + f"int main(void) {{ f{levels}(); }}\n")
    report = trace(f"-f f{levels}", compile_source(source, "gcc -O0"))
    assert [node["calls"] for _, node in walk(report["roots"])] == [1] * (2 ** (levels + 1) - 1)
