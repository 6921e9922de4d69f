import pytest

from flask_jerb.records import Record

from .faults import Fault
from .run import run
from .verdict import Run, Verdict, read_runs
from .workload import Accepted


@pytest.mark.timeout(600)
def test_no_job_is_lost_in_one_round_of_every_fault(store_kind, tmp_path):
    result = run(store_kind, tmp_path, jobs=1500, seconds=12, seed=1)
    assert result.problems == []
    assert result.accepted >= 1500
    assert len(result.faults) == (6 if store_kind == "sqlite" else 8)


def test_the_verdict_sees_lost_repeated_and_early_jobs():
    def ran(id, start, pid=1):
        return Run(id, "plain", 1, None, start, {pid}, start, start + 1)

    accepted = [Accepted(id, "plain", 0) for id in ("lost", "twice", "killed")]
    accepted.append(Accepted("child", "plain", 0, ("twice",)))
    claims = {"lost": 5, "twice": 20, "killed": 20, "child": 15}
    records = {id: Record(id, "plain", "q", "succeeded", 0, 0, 0, at) for id, at in claims.items()}
    runs = {
        "twice": [ran("twice", 10), ran("twice", 20)],
        "killed": [ran("killed", 10, pid=2), ran("killed", 20)],
        "child": [ran("child", 15)],
    }
    verdict = Verdict(accepted, records, runs, [Fault("kill process", 10.5, 10.5, frozenset([2]))])
    assert verdict.repeated == 2
    assert [problem.split()[0] for problem in verdict.problems()] == [
        "Lost:",
        "Repeated",
        "Started",
    ]


@pytest.mark.parametrize(
    ("attempt", "claimed", "problem"),
    [(1, 10, "One claim ran twice"), (2, 9, "Attempts miscounted"), (1, 17, "Claimed again")],
)
def test_no_fault_excuses_these_second_runs(attempt, claimed, problem):
    job = {"id": "a", "name": "plain", "key": None, "parent": 0}
    first = job | {"attempt": 1, "claimed": 10, "pid": 1}
    second = job | {"attempt": attempt, "claimed": claimed, "pid": 2}
    events = [
        run | {"event": event, "at": start + taken}
        for run, start in ((first, 10), (second, 17))
        for event, taken in (("start", 0), ("end", 1))
    ]
    records = {"a": Record("a", "plain", "q", "succeeded", 0, 0, 0, 10)}
    faults = [Fault("freeze past lease", 0, 16, frozenset([2]))]
    verdict = Verdict([Accepted("a", "plain", 0)], records, read_runs(events), faults)
    assert any(found.startswith(problem) for found in verdict.problems())
