"""What kernels without multi links get. The variable brings that about on any kernel."""

import json
import os

from support.programs import TESTS, compile_source, workload
from support.tracing import TOO_MANY_PROBES, fnbpf, function_counts, paths, run, walk


def trace_classic(root, *command, folder):
    result = fnbpf("-f", root, "-o", folder / "out.json", "--", *command,
                   env=os.environ | {"FNBPF_CLASSIC_UPROBES": "1"})
    assert result.returncode == 0, result.stderr
    assert result.stdout == run(*command).stdout
    return json.loads((folder / "out.json").read_text())


def test_the_demo(tmp_path):
    report = trace_classic("handle", compile_source(TESTS.parent / "examples/shop.c"), 50, folder=tmp_path)
    calls = paths(report)
    assert (calls["handle"], calls["handle/lookup/hash"], calls["handle/pay/write_receipt"]) == (200, 400, 4)
    assert report["locks"]["mutexes"][0]["acquired"] == 200


def test_a_large_call_graph_is_probed_near_the_root_and_sampled_below(tmp_path):
    report = trace_classic("root", workload("sqlite"), 100, 3000, folder=tmp_path)
    assert any(TOO_MANY_PROBES in note for note in report["notes"])
    steps = next(node for _, node in walk(report["roots"]) if node["function"] == "sqlite3_step")
    assert (steps["calls"], steps["estimated"]) == (800, False)
    assert function_counts(report)["root"] == 100
    assert any(len(path) > 4 and node["total_ns"] and not node["counted"]
               for path, node in walk(report["roots"]))
