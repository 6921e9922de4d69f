"""Medians, ratios and the table."""

import os
import platform
import statistics
from importlib.metadata import version

from .contestants import CONTESTANTS
from .rows import IO, IO_CEILING


def describe_machine(names):
    return {
        "cores": os.cpu_count(),
        "architecture": platform.machine(),
        "python": platform.python_version(),
        "versions": {name: version(CONTESTANTS[name].distribution) for name in sorted(names)},
    }


def summarize(row, runs):
    medians = {
        name: statistics.median(run["value"] for run in its_runs)
        for name, its_runs in runs.items()
        if its_runs
    }
    summary = {
        "title": row.title,
        "store": row.store,
        "scenario": row.scenario.name,
        "unit": "ms" if row.scenario.is_latency else "jobs/s",
        "must_reach": row.must_reach,
        "aim_for": row.aim_for,
        "medians": medians,
        "failed": [name for name in runs if name not in medians],
        "runs": runs,
    }
    peers = [value for name, value in medians.items() if name != "jerb"]
    if "jerb" in medians and peers:
        jerb = medians["jerb"]
        ratio = min(peers) / jerb if row.scenario.is_latency else jerb / max(peers)
        summary["ratio"] = ratio
        summary["must_met"] = ratio >= row.must_reach
        summary["aim_met"] = (jerb / IO_CEILING if row.scenario is IO else ratio) >= row.aim_for
    return summary


def table(summaries):
    lines = [
        ["", "Jerb", "Peers", "Ratio", "Must reach", "Aim for"],
        ["---", "--:", "---", "--:", "---", "---"],
        *map(_cells, summaries),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(summary):
    pattern = "{:.2f} ms" if summary["unit"] == "ms" else "{:,.0f}/s"
    figures = {name: pattern.format(value) for name, value in summary["medians"].items()}
    figures |= dict.fromkeys(summary["failed"], "failed")
    jerb = figures.pop("jerb", "")
    aim = "{:.0%} of the ceiling" if summary["scenario"] == IO.name else "{:.2g}x"
    verdicts = {True: ", met", False: ", **missed**", None: ""}
    return [
        summary["title"],
        jerb,
        ", ".join(f"{CONTESTANTS[name].title} {figure}" for name, figure in figures.items()),
        f"{summary['ratio']:.2f}x" if "ratio" in summary else "",
        f"{summary['must_reach']:.2g}x{verdicts[summary.get('must_met')]}",
        aim.format(summary["aim_for"]) + verdicts[summary.get("aim_met")],
    ]
