"""Footprints, objects and lines of programs whose answers are known."""

import json
import os
import signal

import pytest

from support.programs import TESTS, program
from support.tracing import FNBPF, attached, fnbpf, release, report_of, started, trace, waiting, walk

PAGE = 4096
FIGURES = ("footprint_bytes", "footprint_lines", "footprint_pages", "accessed_bytes", "reuse_bytes",
           "read_after_write_bytes")


def footprints(options, *arguments, build="gcc -O2"):
    report = trace(f"--footprint {options}", program("footprints.c", build), *arguments)
    assert report["complete"], report["notes"]
    return report


def objects(report):
    return {item["name"]: item for item in report["reads"]["objects"]}


def figures(node):
    return tuple(node[name] for name in FIGURES)


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O0", "clang -O2", "gcc -O2 -static", "gcc -O2 -no-pie"])
def test_callees_that_overlap(build):
    report = footprints("-f overlap", "overlap", build=build)
    nodes = {"/".join(path): node for path, node in walk(report["roots"])}
    assert figures(nodes["overlap/put"]) == (PAGE, 64, 1, PAGE, 0, 0)
    assert figures(nodes["overlap/get"]) == (PAGE, 64, 2, 3 * PAGE, 2 * PAGE, 3 * PAGE // 2)
    assert figures(nodes["overlap/skip"]) == (256, 32, 2, 256, 0, 0)
    assert figures(nodes["overlap/on_stack"]) == (0,) * 6
    assert figures(nodes["overlap"]) == (6400, 128, 4, 4 * PAGE + 256, 4 * PAGE - 6144, 3 * PAGE // 2)
    assert nodes["overlap/on_stack/put"]["write_bytes"] >= 10000
    assert 10000 < nodes["overlap"]["stack_bytes"] < 10200
    assert [rank["footprint_bytes"] for rank in report["footprints"]] == [6400, PAGE, PAGE, 256]
    data = objects(report)["data"]
    assert set(objects(report)) == {"data", "[stack]"}
    assert (data["reads"], data["writes"], data["footprint_bytes"]) == (3 * 512 + 32, 512, 6400)
    assert data["touched"]["ranges"] == [[0, 6144]] + [[at, at + 8] for at in range(8 * PAGE, 10 * PAGE, 256)]


def test_a_repeated_instruction_is_a_range():
    report = footprints("-f fill", "fill")
    assert figures(report["roots"][0]) == (10 * PAGE, 641, 11, 10 * PAGE, 0, 0)
    assert objects(report)["data"]["writes"] == 10 * PAGE
    assert objects(report)["data"]["touched"]["ranges"] == [[100, 100 + 10 * PAGE]]


def test_threads_merged_and_apart():
    merged, apart = (footprints(f"-f work {option}", "threads") for option in ("", "--threads"))
    for report in (merged, apart):
        assert report["roots"][0]["footprint_bytes"] == PAGE + 800 + 1600 + 2400
    assert not any("tid" in rank for rank in merged["footprints"])
    roots = [rank for rank in apart["footprints"] if rank["function"] == "work"]
    assert [rank["footprint_bytes"] for rank in roots] == [PAGE + 2400, PAGE + 1600, PAGE + 800]
    assert len({rank["tid"] for rank in roots}) == 3


def test_one_address_in_two_processes_is_two_bytes():
    report = footprints("-f get", "processes")
    assert figures(report["roots"][0]) == (2 * PAGE, 128, 2, 2 * PAGE, 0, 0)
    assert objects(report)["data"]["footprint_bytes"] == 2 * PAGE
    assert objects(report)["data"]["touched"]["ranges"] == [[0, PAGE]]


def test_stacks_of_threads_and_coroutines_are_left_out():
    report = footprints("-f get", "stacks")
    assert set(objects(report)) == {"data", "[stack]"}
    assert report["roots"][0]["footprint_bytes"] == 800
    assert objects(report)["[stack]"]["reads"] >= 300


@pytest.fixture(name="files")
def four_files(tmp_path):
    paths = [tmp_path / name for name in ("first", "second", "steady", "never-read")]
    for path in paths:
        path.write_bytes(bytes(2 * PAGE))
    return list(map(str, paths))


def reads_outside_the_stack(report):
    return {name: item["reads"] for name, item in objects(report).items() if name != "[stack]"}


def test_files_that_replace_each_other(files):
    found = objects(footprints("-f get", "files", 1, *files))
    assert {name: (item["reads"], item["touched"]["ranges"]) for name, item in found.items()
            if name != "[stack]"} == {files[0]: (100, [[0, 80]]), files[1]: (200, [[PAGE, PAGE + 160]])}


def test_no_wrong_file_is_named_where_mappings_are_not_watched(files):
    with waiting(program("footprints.c"), "crowd", 1, *files) as process:
        with attached(process.pid, "-f get --reads=exact -n 21") as tracer:
            release(process)
            reads = reads_outside_the_stack(report_of(tracer))
    assert reads.pop(files[2]) == 1
    assert sum(reads.values()) == 300 and set(reads) <= {*files[:2], "[unknown mapping]"}


def test_no_wrong_file_is_named_after_records_of_mappings_were_lost(files):
    with waiting(program("footprints.c"), "storm", 1, *files) as process:
        with attached(process.pid, "-f get --reads=exact -n 21") as tracer:
            tracer.send_signal(signal.SIGSTOP)
            release(process)
            assert process.stdout.readline() == "ready\n"
            tracer.send_signal(signal.SIGCONT)
            release(process)
            reads = reads_outside_the_stack(report_of(tracer))
    assert sum(reads.values()) == 301 and set(reads) <= {*files[:2], "[unknown mapping]"}


def test_heap_blocks_at_reused_addresses_and_after_realloc():
    report = footprints("-f get", "heap")
    found = {item["name"].split()[0]: (item["kind"], item["reads"], item["touched"]["ranges"])
             for item in report["reads"]["objects"] if item["kind"] != "stack"}
    assert found == {"make_first": ("heap", 50, [[0, 80]]), "make_second": ("heap", 100, [[160, 320]]),
                     "grow": ("heap", 100, [[32000, 32800]])}
    assert report["roots"][0]["footprint_bytes"] == 80 + 160 + 800


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O2 -gdwarf-4 -fdebug-types-section", "clang -O2",
                                   "gcc -O2 -static"])
def test_fields(build):
    rounds = 20000  # more accesses than wait for the types to be loaded
    report = trace("-f look --reads=exact", program("fields.cpp", build), rounds)
    fields = {field["name"].replace("look::inner", "inner"): (field["reads"], field["read_bytes"])
              for item in report["reads"]["objects"] for field in item["fields"]}
    sizes = {"table[].id": 4, "table[].in_padding": 1, "table[].key": 8, "table[].box.corners[][].y": 2,
             "table[].{number|ratio}": 4, "table[].{low|middle}": 1, "table[].high": 1, "table[].text": 1,
             "cursor.y": 2, "space::origin.x": 2, "inner.y": 2}
    assert fields == {name: (rounds, rounds * size) for name, size in sizes.items()}
    assert objects(report)["cursor"]["kind"] == "tls"


def test_counts_by_line_and_block():
    report = footprints("-f overlap", "overlap", build="gcc -O0")
    source = (TESTS / "programs/footprints.c").read_text().splitlines()
    lines = {source[line["line"] - 1].strip(): line for line in report["lines"]}
    store = lines["*(volatile long *)(start + at) = at;"]
    assert (store["count"], store["writes"], store["function"]) == (512 + 1250, 512 + 1250, "put")
    assert lines["return size;"]["count"] == 2
    assert sum(block["count"] * block["instructions"] for block in report["blocks"]) == sum(
        line["instructions"] for line in report["lines"])


@pytest.mark.skipif("EMULATED" in os.environ, reason="takes too long under emulation")
def test_memory_does_not_grow_with_the_number_of_accesses(tmp_path):
    peaks = []
    for rounds in (40_000, 400_000):
        output = tmp_path / "report.json"
        with started(FNBPF, "--footprint", "-f", "sweep", "-o", output, "--", program("footprints.c"),
                     "many", rounds) as tracer:
            peaks.append(os.wait4(tracer.pid, 0)[2].ru_maxrss * 1024)
        data = objects(json.loads(output.read_text()))["data"]
        assert (data["reads"], data["footprint_bytes"]) == (256 * rounds, 16 * PAGE)
    assert peaks[1] - peaks[0] < 16 << 20, peaks


def test_the_text_report():
    text = fnbpf("--footprint", "-f", "overlap", "--", program("footprints.c"), "overlap").stdout
    assert "footprint 6.25 KiB in 128 lines and 4 pages" in text
    assert "4.00 KiB  put ← overlap" in text
    assert "███·············▁▁▁▁············  6.25 KiB touched" in text
    assert "\nHottest lines  " in text and "samples)" not in text
