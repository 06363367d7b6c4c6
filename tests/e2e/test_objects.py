"""Data objects as timer samples show them. test_footprints.py has the exact counts."""

from support.programs import program
from support.tracing import attached, release, report_of, trace, waiting


def objects(report):
    return {item["name"]: item for item in report["reads"]["objects"]}


def test_samples_name_only_fields_that_are_read():
    table = objects(trace("-f look --reads=timer", program("fields.cpp"), 100_000_000))["table"]
    assert sum(field["reads"] for field in table["fields"]) == table["reads"] > 0
    assert {field["name"] for field in table["fields"]} <= {
        "table[].id", "table[].in_padding", "table[].key", "table[].box.corners[][].y",
        "table[].{number|ratio}", "table[].{low|middle}", "table[].high", "table[].text"}
    assert "footprint_bytes" not in table and "levels" not in table


def test_samples_in_files_that_replace_each_other(tmp_path):
    paths = [tmp_path / "first", tmp_path / "second"]
    for path in paths:
        path.write_bytes(bytes(8192))
    found = objects(trace("-f get --reads=timer", program("footprints.c"), "files", 2_000_000, *paths))
    assert set(found) - {"[stack]"} == set(map(str, paths))
    for path, (first, last) in zip(paths, [(0, 80), (4096, 4256)]):
        assert all(first <= start < end <= last for start, end in found[str(path)]["touched"]["ranges"])


def test_samples_in_stacks_of_threads_and_coroutines():
    found = objects(trace("-f get --reads=timer", program("footprints.c"), "stacks", 2_000_000))
    assert set(found) == {"[stack]", "data"}


def test_samples_in_the_stack_of_a_thread_outside_the_extent():
    with waiting(program("footprints.c"), "lent", 5_000_000) as process:
        with attached(process.pid, "-f get --reads=timer --budget=off") as tracer:
            release(process)
            assert process.stdout.readline() == "done\n"
            assert set(objects(report_of(tracer, interrupt=True))) == {"[stack]"}
