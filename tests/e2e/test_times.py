"""Times against the program's own clock in the same run, so a slow machine moves both alike."""

import pytest

from support.programs import program
from support.tracing import figures, paths, trace, walk

pytestmark = pytest.mark.timed


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O0", "clang -O2"])
def test_time_goes_to_the_function_that_spent_it(build):
    report = trace("-f mixed -f rare_call_in_hot_loop", program("timing.c", build))
    own, total, self_ns = (figures(report["stdout"]), paths(report, "total_ns"),
                           paths(report, "self_ns"))
    for root in ("mixed", "rare_call_in_hot_loop"):
        # The program's clock runs on while it waits for new probes.
        assert 0.9 * (own[root] - report["probes"]["held_ns"]) < total[root] < 1.1 * own[root]
    assert total.get("mixed/tiny", 0) < 0.01 * total["mixed"]
    assert total["mixed/sleepy/usleep"] >= 10 * 2_500_000
    assert 1.2 < self_ns["mixed"] / total["mixed/busy"] < 3.5
    assert self_ns["rare_call_in_hot_loop"] > 0.9 * total["rare_call_in_hot_loop"]
    assert report["probes"]["hits"] < 1000
    for _, node in walk(report["roots"]):
        assert node["total_ns"] == node["self_ns"] + sum(c["total_ns"] for c in node["children"])


def test_percentiles():
    report = trace("-f uneven", program("timing.c"))
    own, root = figures(report["stdout"]), report["roots"][0]
    assert root["p50_ns"] == pytest.approx(own["p50"], rel=0.1)
    assert 20_000_000 <= root["p99_ns"] <= root["max_ns"] <= own["max"]


def test_the_cost_of_probes_is_taken_off():
    report = trace("-f recursion", program("shapes.c"))
    probes = report["probes"]
    assert report["roots"][0]["total_ns"] < 0.5 * probes["hits"] * probes["hit_ns"]
