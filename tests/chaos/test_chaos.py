import pytest

from flask_jerb.records import Record

from .faults import Fault
from .run import run
from .verdict import Run, Verdict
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
