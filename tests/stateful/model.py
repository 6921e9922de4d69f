"""What the test has asked for and seen. It says nothing about how Jerb stores any of it."""

from dataclasses import dataclass, field
from typing import Any

from .world import FUNCTIONS

FINISHED = ("succeeded", "failed", "cancelled")
REMOVED = "removed"


@dataclass(eq=False)
class Job:
    id: str
    name: str
    key: int
    #: Jobs and batches, as they were given.
    after: list = field(repr=False)
    after_finished: list = field(repr=False)
    #: The status as it was last seen, and as it was one step earlier.
    status: str = "new"
    previous: str = "new"
    seen: Any = field(default=None, repr=False)
    #: The status that it had when it was removed.
    final: str = ""
    merged_into: "Job | None" = field(default=None, repr=False)
    #: How many attempts have been spent, and how many of them on errors.
    spent: int = 0
    errors: int = 0
    crashes: int = 0
    claimed: bool = False
    started: bool = False
    rerun_after_claim: bool = False
    #: Whether `run_now` has let it go ahead of its parents.
    forced: bool = False
    #: The parents that have not yet been seen done, each with whether it has to succeed.
    awaited: list = field(default_factory=list, repr=False)
    #: Whether a parent that has to succeed has been seen cancelled or removed.
    doomed: bool = False
    #: The job whose next run this is, and the same for as long as it has not been seen finished.
    enqueued_by: "Job | None" = field(default=None, repr=False)
    follows: "Job | None" = field(default=None, repr=False)
    #: For a member of a batch: when the batch's block ended.
    committed_at: float = 0.0
    #: The end of the backoff or snooze that it was last given.
    resumes_at: float = 0.0

    @property
    def options(self):
        return FUNCTIONS[self.name]

    @property
    def survivor(self):
        """The job that this one's id refers to."""
        return self.merged_into.survivor if self.merged_into else self

    @property
    def members(self):
        return [self.survivor]

    @property
    def identity(self):
        """Equal for calls that `unique` treats as equal."""
        return self.name, self.key, *(tuple(p.id for p in ps) for ps in self.given_parents)

    @property
    def given_parents(self):
        return self.after, self.after_finished

    @property
    def parents(self):
        """Each parent job, with whether it has to succeed."""
        return [
            (member, given is self.after)
            for given in self.given_parents
            for parent in given
            for member in parent.members
        ]

    @property
    def limit_key(self):
        """Equal for jobs that count against one limit."""
        limit = self.options.get("limit")
        return limit and (limit.name or self.name, limit.key and limit.key(self.key))

    @property
    def unfinished(self):
        return self.status not in (*FINISHED, REMOVED)

    @property
    def may_wait_for_previous_run(self):
        """A job that is run again before its next run has been woken holds that run back again."""
        return bool(self.enqueued_by and self.enqueued_by.survivor.unfinished and not self.claimed)

    @property
    def result_status(self):
        """The status that a batch or a child sees for this job."""
        if self.status != REMOVED:
            return self.status
        return "succeeded" if self.final == "succeeded" else "cancelled"

    def lets_child_run(self, must_succeed):
        return self.result_status == "succeeded" if must_succeed else not self.unfinished


@dataclass(eq=False)
class Batch:
    id: str
    added: list[Job]

    @property
    def members(self):
        return [job.survivor for job in self.added]


@dataclass(eq=False)
class Run:
    """One claim. Its stage goes from claimed through working to ended."""

    job: Job
    worker_id: str
    task: Any = field(repr=False)
    stage: str = "claimed"
    #: Why the claim is no longer valid: "cancelled", "lease", or "" while it is valid.
    lost: str = ""
    #: How the function ended, or "" if it was never called.
    ending: str = ""
    outcome: Any = field(default=None, repr=False)
    #: Whether the job was claimed after its `expires` had passed.
    is_late: bool = False


class Model:
    def __init__(self):
        #: Every job whose id has been handed out, including those that were merged.
        self.calls = {}
        self.batches = []
        self.runs = []
        #: The chores that have been begun and paused.
        self.chores = []
        #: What the current step may change: the jobs that it names, and how it prunes, if it
        #: does: "at once", or "in parts" with other steps in between.
        self.targets = []
        self.pruning = ""

    @property
    def jobs(self):
        return [job for job in self.calls.values() if not job.merged_into]

    @property
    def stored(self):
        return [job for job in self.jobs if job.status != REMOVED]

    @property
    def working(self):
        """The runs inside their function, but for those whose worker has lost its lease."""
        return [run for run in self.runs if run.stage == "working" and run.lost != "lease"]

    def read(self, jerb):
        """Look every id up, and note what has changed."""
        for job in self.jobs:
            job.previous, job.seen = job.status, jerb.get(job.id)
            if job.seen is None:
                job.status, job.final = REMOVED, job.final or job.previous
            elif job.seen.id != job.id:
                job.merged_into = self.calls[job.seen.id]
            else:
                job.status = job.seen.status.value
        for job in self.jobs:
            if job.follows and not job.follows.survivor.unfinished:
                job.follows = None
            job.awaited = [(p, m) for p, m in job.awaited if not p.survivor.lets_child_run(m)]
            job.doomed |= any(m and p.status in ("cancelled", REMOVED) for p, m in job.parents)
            # An empty batch has no member whose removal would show that the batch is gone.
            job.doomed |= any(not p.members and jerb.get_batch(p.id) is None for p in job.after)
