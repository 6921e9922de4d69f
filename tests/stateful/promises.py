"""What the manual promises. Each function checks the model, as last read from the store.

To add a promise, write a function and mark it with the moment at which it has to hold.
"""

from collections import Counter

import pytest

from flask_jerb import NotFound

from .model import FINISHED, REMOVED

AFTER_EACH_STEP, AT_EACH_START, AFTER_UPKEEP, AT_THE_END = [], [], [], []


def holds(moment):
    def register(promise):
        moment.append(promise)
        return promise

    return register


# docs/guarantees.md


@holds(AFTER_EACH_STEP)
def a_job_is_running_while_exactly_one_claim_is_valid(model, jerb):
    claims = Counter(run.job for run in model.runs if not run.lost)
    for job in model.jobs:
        assert claims[job] == (job.status == "running"), job


@holds(AFTER_EACH_STEP)
def a_job_finishes_or_changes_afterwards_only_for_a_cause(model, jerb):
    for job in model.jobs:
        if job.status == job.previous or job in model.targets:
            continue
        if job.status == REMOVED:
            assert model.pruning, job
        else:
            assert job.previous not in (*FINISHED, REMOVED), job
            assert job.unfinished or (job.status == "cancelled" and job.doomed), job


@holds(AFTER_EACH_STEP)
def only_errors_spend_attempts(model, jerb):
    for job in model.stored:
        assert len(job.seen.errors) == job.errors, job
        assert job.seen.attempt == job.spent + (job.status in ("running", "succeeded")), job


@holds(AT_THE_END)
def every_job_reaches_an_outcome_or_waits_for_a_failed_one(model, jerb):
    for job in model.jobs:
        if job.unfinished:
            assert job.status == "blocked", job
            waits = not all(parent.lets_child_run(must) for parent, must in job.parents)
            assert waits or job.may_wait_for_previous_run, job


# docs/jobs.md


@holds(AFTER_EACH_STEP)
def a_job_has_its_result_once_it_has_succeeded(model, jerb):
    for job in model.stored:
        assert job.seen.result == (job.id if job.status == "succeeded" else None), job


@holds(AFTER_EACH_STEP)
def only_equal_unique_calls_are_merged(model, jerb):
    for call in model.calls.values():
        if call.merged_into:
            assert call.options.get("unique"), call
            assert call.identity == call.survivor.identity, call


@holds(AFTER_UPKEEP)
def equal_unique_calls_make_one_job(model, jerb):
    absorbing = Counter(
        job.identity
        for job in model.jobs
        if job.unfinished and (unique := job.options.get("unique"))
        if unique == "until_finished" or not (job.started or job.rerun_after_claim)
        if not (job.status == "blocked" and job.may_wait_for_previous_run)
    )
    assert max(absorbing.values(), default=1) == 1, absorbing


@holds(AFTER_EACH_STEP)
def only_run_now_cuts_a_backoff_or_a_snooze_short(model, jerb):
    for job in model.stored:
        if job.unfinished:
            assert job.seen.due_at.timestamp() >= job.resumes_at, job


@holds(AFTER_EACH_STEP)
def a_next_run_is_blocked_until_its_job_has_finished(model, jerb):
    for job in model.jobs:
        assert not (job.follows and job.unfinished) or job.status == "blocked", job


@holds(AFTER_UPKEEP)
def a_job_has_one_next_run(model, jerb):
    waiting = Counter(job.follows for job in model.jobs if job.follows and job.unfinished)
    assert max(waiting.values(), default=1) == 1, waiting


@holds(AT_EACH_START)
def an_until_finished_job_does_not_overlap_an_equal_one(model, run, parents):
    if run.job.options.get("unique") == "until_finished":
        equal = [other for other in model.working if other.job.identity == run.job.identity]
        assert len(equal) <= 1, equal


# docs/limits.md


@holds(AT_EACH_START)
def no_limit_is_exceeded(model, run, parents):
    if limit := run.job.options.get("limit"):
        sharing = [other for other in model.working if other.job.limit_key == run.job.limit_key]
        assert len(sharing) <= limit.n, sharing


# docs/workflows.md


@holds(AT_EACH_START)
def a_child_starts_after_its_parents(model, run, parents):
    assert run.job.forced or run.lost or not run.job.awaited, run.job.awaited


@holds(AT_EACH_START)
def a_child_reads_all_results_or_gets_an_error(model, run, parents):
    job = run.job
    if isinstance(parents, Exception):
        lost_empty_batch = job.doomed and any(not parent.members for parent in job.after)
        assert lost_empty_batch or any(p.status != "succeeded" for p, _ in job.parents), parents
        return
    expected = [parent for parent, must in job.parents if must or parent.status != REMOVED]
    assert [id for id, _ in parents] == [parent.id for parent in expected]
    if not job.forced:
        results = dict(parents)
        assert all(results[parent.id] == parent.id for parent, must in job.parents if must)


@holds(AFTER_UPKEEP)
def a_child_is_blocked_only_by_parents_that_may_yet_succeed(model, jerb):
    for job in model.jobs:
        # A job with a limit may be past its parents, and wait for the limit instead.
        if job.status == "blocked" and not (
            job.claimed or job.forced or job.may_wait_for_previous_run
        ):
            assert not all(parent.lets_child_run(must) for parent, must in job.parents), job
            assert not any(must and p.result_status == "cancelled" for p, must in job.parents), job


@holds(AFTER_EACH_STEP)
def a_batch_accounts_for_every_member(model, jerb):
    for batch in model.batches:
        if (found := jerb.get_batch(batch.id)) is None:
            # The job that a member was merged into is independent, and may outlast the batch.
            assert all(job.merged_into or job.status == REMOVED for job in batch.added), batch
            continue
        statuses = Counter(member.result_status for member in batch.members)
        assert found.total == len(batch.members)
        assert +Counter(found.counts()) == statuses, batch
        if any(member.unfinished for member in batch.members):
            assert found.status == "running"
        else:
            worst = next((s for s in ("failed", "cancelled") if statuses[s]), "succeeded")
            assert found.status == worst
        if all(jerb.get(job.id) for job in batch.added):
            assert [job.id for job in found.jobs()] == [member.id for member in batch.members]
        else:
            with pytest.raises(NotFound):
                found.jobs()


# docs/managing.md


@holds(AFTER_EACH_STEP)
def counts_are_exact(model, jerb):
    assert +Counter(jerb.stats()) == Counter(job.status for job in model.stored)


@holds(AFTER_EACH_STEP)
def pruning_removes_no_job_that_is_needed(model, jerb):
    for job in model.jobs:
        if job.status != REMOVED or job.previous == REMOVED or job in model.targets:
            continue
        assert job.previous in FINISHED, job
        if model.pruning == "in parts":
            continue  # The job may have become needed after the pruner chose it.
        for batch in model.batches:
            if job in batch.members:
                assert not any(member.unfinished for member in batch.members), job
        for child in model.jobs:
            if job in dict(child.parents):
                assert not child.unfinished, (job, child)
                assert child.status != "failed", (job, child)
