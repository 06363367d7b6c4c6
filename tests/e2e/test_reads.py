import pytest

from support.programs import program
from support.tracing import has_multi_links, paths, trace, trace_events

RECORD, FIELD, TABLE = 64, 8, 64 * 1024


@pytest.mark.parametrize("build", ["gcc -O2", "clang -O2", "gcc -O2 -static"])
def test_every_sampled_address_is_a_field_that_is_read(build):
    events, output = trace_events("-f scan --reads=timer", program("reads.c", build))
    tables = [int(address, 16) for address in output.split()]
    reads = [event for event in events if event["event"] == "read" and event["function"] == "chase"
             and event["size"] != 8]
    assert len(reads) > 50
    for read in reads:
        offsets = [int(read["address"], 16) - table for table in tables]
        assert any(0 <= offset < TABLE and offset % RECORD == FIELD for offset in offsets), read
        assert read["size"] == 4


def test_reads_are_summed_by_object_and_context():
    report = trace("-f scan --reads=timer", program("reads.c"))
    reads = report["reads"]
    assert reads["source"] == "timer"
    blocks = ({("heap", "main reads.c:39"), ("heap", "main reads.c:40")} if has_multi_links() else
              {("heap", "[heap, allocations not tracked]"), ("mapping", "[anonymous]")})
    assert {(item["kind"], item["name"]) for item in reads["objects"]} == {
        ("static", "table"), ("stack", "[stack]"), ("tls", "per_thread"), *blocks}
    assert min(item["reads"] for item in reads["objects"]) > reads["count"] / 20
    assert reads["count"] == sum(item["reads"] for item in reads["objects"])
    assert reads["count"] == sum(paths(report, "reads").values())
    assert paths(report, "reads")["scan/chase"] >= 0.95 * reads["count"]
    assert reads["instructions"][0]["function"] == "chase"


def test_reads_off():
    reads = trace("-f scan --reads=off", program("reads.c"))["reads"]
    assert (reads["source"], reads["count"], reads["objects"]) == ("off", 0, [])
