"""The programs say who allocated each block and when they read it. Every sample must agree."""

import os
import re
import signal

import pytest

from support.programs import program
from support.tracing import (has_multi_links, attached, paths, release, report_of, trace, trace_events,
                             waiting)

JEMALLOC = "-Wl,--no-as-needed -ljemalloc"
BUILT_IN_JEMALLOC = "-u mallocx -u rallocx -u sdallocx -l:libjemalloc_pic.a -lm"


@pytest.fixture(autouse=True)
def tracked_with_samples():
    if not has_multi_links():
        pytest.skip("without multi links, allocations are tracked only for exact reads")


def assert_named_as_told(*command):
    events, output = trace_events("-f scan", *command)
    reads = [event for event in events if event["event"] == "read"]
    assert output
    for word, address, began, ended in map(str.split, output.splitlines()):
        names = {read["object"] for read in reads if int(began) < read["time_ns"] < int(ended)
                 and 0 <= int(read["address"], 16) - int(address) < 128}
        assert len(names) == 1 and re.search(rf"\b{word}\b", min(names)), (word, names)


def heap_names(report):
    return [item["name"] for item in report["reads"]["objects"] if item["kind"] == "heap"]


@pytest.mark.parametrize("build", [
    "gcc -O2", "clang -O0", "gcc -O2 -static", "gcc -O2 -m32", "gcc -O2 -m32 -static", "musl-gcc -O2",
    "musl-gcc -O2 -static", f"gcc -O2 {JEMALLOC}", f"gcc -O2 {BUILT_IN_JEMALLOC}"])
def test_every_way_to_allocate(build):
    assert_named_as_told(program("heap.c", build), "ways")


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O0", "gcc -O2 -static", f"gcc -O2 {JEMALLOC}"])
def test_operator_new(build):
    assert_named_as_told(program("news.cpp", build))


@pytest.mark.parametrize("mode", ["child", "race", "freed", "churn"])
def test_no_block_keeps_a_name_that_is_not_its_own(mode):
    assert_named_as_told(program("heap.c"), mode)


def test_names_have_as_many_callers_as_it_takes():
    names = {re.sub(r":\d+", "", name)
             for name in heap_names(trace("-f scan", program("heap.c"), "ways"))}
    assert names >= {"by_reuse heap.c", "by_tail_call heap.c", "by_mmap heap.c",
                     "xmalloc heap.c from by_wrapper heap.c",
                     "new_node heap.c from by_one_caller heap.c",
                     "new_node heap.c from by_another_caller heap.c"}


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O2 -static", f"gcc -O2 {JEMALLOC}"])
def test_exact_reads_of_reused_addresses_in_several_threads(build):
    report = trace("-f counted --reads=exact", program("heap.c", build), "counted")
    reads = {item["name"].split()[0]: item["reads"] for item in report["reads"]["objects"]
             if item["name"].startswith("by_")}
    assert reads == {"by_thread": 600, "by_malloc": 1200, "by_reuse": 1800, "by_calloc": 3000,
                     "by_realloc_of_null": 4200, "by_mmap": 6600}


def test_blocks_older_than_the_attach_are_not_guessed():
    with waiting(program("heap.c"), "attach") as target, \
            attached(target.pid, "-f scan --budget=off") as tracer:
        release(target)
        older, newer = sorted(heap_names(report_of(tracer)))
    assert older == "[heap, older than the attach]"
    assert newer.startswith("by_reuse heap.c:")


def test_a_lost_record_leaves_no_wrong_name():
    with waiting(program("heap.c"), "unseen") as target, \
            attached(target.pid, "-f scan --budget=off") as tracer:
        release(target)
        assert target.stdout.readline() == "ready\n"
        tracer.send_signal(signal.SIGSTOP)
        os.waitpid(tracer.pid, os.WUNTRACED)
        release(target)
        assert target.stdout.readline() == "ready\n"
        tracer.send_signal(signal.SIGCONT)
        release(target)
        report = report_of(tracer)
    assert report["complete"]
    assert heap_names(report) in (["[heap, records of allocations lost]"],
                                  ["[heap, allocations too frequent to track]"])


@pytest.mark.timed
def test_a_hot_allocator_loses_its_probes_and_the_name_says_so():
    with waiting(program("heap.c"), "busy") as target:
        release(target)
        with attached(target.pid, "-f scan -n 10") as tracer:
            report = report_of(tracer)
    assert heap_names(report) == ["[heap, allocations too frequent to track]"]


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O2 -static", f"gcc -O2 {JEMALLOC}"])
@pytest.mark.parametrize("options", ["-f handle", "-f handle --into libc", "-f realloc"])
def test_the_call_tree_is_the_same_while_tracking_comes_and_goes(build, options):
    tracked, plain = (trace(f"{options} -D 2 {reads}", program("heap.c", build), "calls")
                      for reads in ("", "--reads=off"))
    assert sum(root["calls"] for root in plain["roots"]) >= 20000
    assert paths(tracked) == paths(plain)
    assert (tracked["complete"], tracked["notes"]) == (plain["complete"], plain["notes"])
