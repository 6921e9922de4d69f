"""A pytest plugin that lets no test go missing in silence.

A skip means that this machine lacks something, and `--no-skips` makes that a failure. A test that
is not meant for every run has the mark `only_if` instead. The summary gives the reasons for both.
"""

from collections import Counter

import pytest

#: How many tests `only_if` has deselected, for each reason.
LEFT_OUT = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail each test that would skip.")


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "only_if(condition, reason): deselected unless the condition is true."
        " It may be a function of pytest's config.",
    )
    config.stash[LEFT_OUT] = {}


def reason_to_leave_out(item):
    for mark in item.iter_markers("only_if"):
        (condition,) = mark.args
        if not (condition(item.config) if callable(condition) else condition):
            return mark.kwargs["reason"]
    return None


# This comes last, so that it counts only the tests that the command line has selected.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    reasons = {item: reason for item in items if (reason := reason_to_leave_out(item))}
    items[:] = [item for item in items if item not in reasons]
    config.hook.pytest_deselected(items=list(reasons))
    config.stash[LEFT_OUT] = dict(Counter(reasons.values()))
    # Under xdist the workers collect the tests, and another process writes the summary.
    if hasattr(config, "workeroutput"):
        config.workeroutput["left_out"] = config.stash[LEFT_OUT]


def pytest_testnodedown(node):
    # A worker that has crashed leaves no output.
    node.config.stash[LEFT_OUT].update(getattr(node, "workeroutput", {}).get("left_out", {}))


def reason_for_skip(report):
    if hasattr(report, "wasxfail"):
        return f"Expected to fail: {report.wasxfail}"
    return report.longrepr[2].removeprefix("Skipped: ")


def refuse_skip(report, config):
    if report.skipped and config.getoption("no_skips"):
        report.longrepr = f"--no-skips forbids this skip. {reason_for_skip(report)}"
        report.outcome = "failed"
        # pytest does not count a failure that has this attribute.
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return refuse_skip((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return refuse_skip((yield), collector.config)


def pytest_terminal_summary(terminalreporter, config):
    for reason, count in config.stash[LEFT_OUT].items():
        terminalreporter.write_line(f"{count} left out on purpose: {reason}")
    skipped = Counter(map(reason_for_skip, terminalreporter.stats.get("skipped", [])))
    for reason, count in skipped.items():
        terminalreporter.write_line(f"{count} skipped: {reason}", yellow=True)
