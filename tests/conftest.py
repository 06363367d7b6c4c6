import os

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if os.geteuid() != 0 and "e2e" in item.path.parts:
            item.add_marker(pytest.mark.skip(reason="loading BPF needs root"))
        if "EMULATED" in os.environ and item.get_closest_marker("timed"):
            item.add_marker(pytest.mark.skip(reason="needs real speed"))


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    """Ends the run with one plain line of counts."""
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped"))
    print(f"{passed} passed, {failed + errors} failed" + (f", {skipped} skipped" if skipped else ""))
