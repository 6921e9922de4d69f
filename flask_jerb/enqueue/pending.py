"""A job between the call of ``delay()`` and its write to the store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Protocol, cast
from uuid import UUID

from .. import signals, unique
from ..codec import EncodedCall
from ..compat.flask import app_context
from ..config.options import Options, read_call_options, read_tags
from ..core import debounce, failures, labels
from ..core.fair import lists
from ..core.job import JobData, running
from ..core.registry import JobDefinition
from ..core.secrets import JobWithSecrets
from ..core.state import AppState
from ..details import Details, GivenOptions, write_details
from ..errors import ConfigError, JerbError, NotFound, StoreUnavailable
from ..ids import new_id
from ..log import quote
from ..records import BATCH, FAILED, READY, SCHEDULED, Record
from ..stores.helpers import resolve
from . import fair_keys
from .url_root import url_root

_STORING_FAILED = "storing it failed"


@dataclass(slots=True)
class CallSpec:
    """A job function together with what ``using()`` was given."""

    definition: JobDefinition
    overrides: dict[str, Any] = field(default_factory=dict)
    unique_key: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    after: Sequence[JobData] = ()
    after_finished: Sequence[JobData] = ()
    #: The jobs in ``after`` and in ``after_finished``.
    parents: Sequence[JobData] = ()
    session: Any = None

    def with_options(
        self, unique_key: object = None, meta: Mapping[str, Any] | None = None, **options: Any
    ) -> CallSpec:
        """A copy with more options, which are checked here."""
        where, spec = f"{self.definition.name}.using()", copy(self)
        spec.overrides = self.overrides | read_call_options(options, where)
        if "tags" in options:
            spec.overrides["tags"] = (*self.overrides.get("tags", ()), *spec.overrides["tags"])
        if unique_key is not None:
            if not isinstance(unique_key, str | int | UUID):
                raise ConfigError(f"{where} takes text as unique_key, not {quote(unique_key)}.")
            spec.unique_key = str(unique_key)
        spec.meta = {**self.meta, **(meta or {})}
        return spec


class Stage(Enum):
    #: The job is about to be stored, or storing it has failed.
    NEW = auto()
    #: The job waits for the end of a batch's ``with`` block.
    IN_BATCH = auto()
    #: The job waits for the end of the app's transaction.
    IN_TRANSACTION = auto()
    #: A rollback or an error means that the job will never be stored.
    DISCARDED = auto()
    STORED = auto()


# Each job of a batch needs these several times, and Python 3.11 is slow to look up enum members.
NEW, IN_BATCH, STORED = Stage.NEW, Stage.IN_BATCH, Stage.STORED


class Buffer(Protocol):
    """An open batch or a transaction, which keeps jobs until it ends."""

    def add(self, jobs: Sequence[PendingJob], parents: Sequence[JobData]) -> None: ...


class PendingJob(JobData):
    """A job that this process has created. A batch's header is one too, and has no ``call``."""

    __slots__ = (
        "_arguments",
        "_unique_key",
        "buffer",
        "call",
        "caller",
        "guess",
        "in_outbox",
        "not_stored_reason",
        "options",
        "session",
        "stage",
    )

    def __init__(
        self,
        state: AppState,
        record: Record,
        details: Details | None,
        options: Options,
        call: EncodedCall | None = None,
        arguments: tuple[Sequence[Any], dict[str, Any]] | None = None,
        unique_key: str | None = None,
    ) -> None:
        JobData.__init__(self, state, record, details)
        self.options = options
        self.call = call
        self.stage = NEW
        #: For a unique call that is made inside a job: that job.
        self.caller: JobData | None = None
        #: If the store's time was guessed: the clock's offset then, and the time for ``delay_at``.
        self.guess: tuple[float, float | None] | None = None
        #: Whether the job was committed to the outbox, and could not be delivered at once.
        self.in_outbox = False
        #: The session that was given to ``using()``.
        self.session: Any = None
        #: The batch or transaction that the job waits in.
        self.buffer: Buffer | None = None
        #: Completes the sentence "The job is not stored:" in error messages.
        self.not_stored_reason = _STORING_FAILED
        self._arguments = arguments
        self._unique_key = unique_key

    def wait_in(self, buffer: Buffer, stage: Stage, reason: str) -> None:
        if self.stage is not STORED:
            self.stage, self.buffer, self.not_stored_reason = stage, buffer, reason

    def leave_buffer(self) -> None:
        self.stage, self.buffer, self.not_stored_reason = NEW, None, _STORING_FAILED

    def discard(self, reason: str) -> None:
        if self.stage is not STORED:
            self.stage, self.buffer, self.not_stored_reason = Stage.DISCARDED, None, reason

    def mark_stored(self) -> None:
        """This also lets go of the arguments, which the caller's handle would keep alive."""
        self.stage, self.buffer, self.call, self._arguments = STORED, None, None, None
        self.session = self.caller = None

    def fail(self, reason: str) -> None:
        """Have the job stored as failed, so that someone can find it and retry it."""
        if self.call is not None:
            self.record.status, self.record.at = FAILED, self.state.clock.estimate()
            self.record.reason = failures.reason(reason)

    def note_commit(self) -> None:
        """Have ``expires`` count from now at the earliest, since no worker could see the job yet.

        A scheduled job is left out, because its ``expires`` says how late a slot may still run.
        """
        if self.details.slot is None:
            clock = self.state.clock
            # ``correct_times`` moves all of a job's guessed times by the same amount.
            guess_error = self.guess[0] - clock.offset if self.guess else 0.0
            self.details.renewed_at = clock.estimate() + guess_error

    def final_record(self) -> Record:
        """Complete the record just before the write. Only now do new models have primary keys."""
        record, call = self.record, self.call
        if call is not None:
            if call.finish is not None and record.status != FAILED:
                call.resolve()
            record.payload = call.payload
            if self.options.debounce and (debounced := self.details.debounce):
                debounced.key = unique.key_for(record.name, call, self._unique_key, self.details)
            elif self.options.unique:
                details = self.details
                details.key = unique.key_for(record.name, call, self._unique_key, details)
                details.until_finished = self.options.unique == "until_finished"
                # A slot's job is its schedule's call, even if a job has called `jerb.tick()`.
                caller = self.caller if details.slot is None else None
                if caller and unique.is_own_call(caller, record.name, call, self._unique_key):
                    details.follows = caller.id
        fair_key = ""
        if self._details is not None or record.details:
            record.details = write_details(self.details)
            fair_key = self.details.fair
        if fair_key:
            record.waits_on = lists.list_for(record.status, record.queue, record.priority, fair_key)
        options = self.options
        if fair_key or options.tags or options.debounce or options.keep is not None:
            debounced = self.details.debounce if options.debounce else None
            record = self.record = labels.with_labels(record, options, debounced, fair_key)
        return record

    def tags(self) -> list[str]:
        unwritten = self.stage is not STORED or self.in_outbox
        return sorted(self.options.tags) if unwritten else super().tags()

    def arguments(self) -> tuple[Sequence[Any], dict[str, Any]]:
        return self._arguments or super().arguments()

    def refresh(self) -> None:
        if self.stage is not STORED:
            raise JerbError(f"The job {self.name} is not stored: {self.not_stored_reason}.")
        if self.in_outbox:
            self.state.flush_outbox()
            self.in_outbox = False
        super().refresh()


def new_job(
    state: AppState,
    spec: CallSpec,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    delay: float = 0.0,
    at: float | None = None,
) -> PendingJob:
    """Check and encode a call. Nothing is stored yet."""
    bound = state.bind(spec.definition)
    options = bound.options
    if spec.overrides:
        options = replace(options, **spec.overrides)
        if "tags" in spec.overrides:
            tags = read_tags((*bound.options.tags, *options.tags), f"{bound.name}.using()")
            options = replace(options, tags=tags)
    if options.tags or options.debounce or options.keep is not None:
        _require_additions(state, "tags, debounce or keep")
    if (spec.unique_key is not None or options.debounce) and not options.unique:
        options = replace(options, unique=True)
    call = bound.codec.encode(args, kwargs, bool(options.unique) and spec.unique_key is None)
    details = _details(state, spec)
    now, offset = state.now_for_new_job()
    due_at = max(now, now + delay if at is None else at)
    status = SCHEDULED if due_at > now else READY
    record = Record(
        new_id(now), bound.name, options.queue, status, options.priority, due_at, due_at
    )
    if options.fair and (key := fair_keys.key_for(options.fair, bound, args, kwargs)):
        _require_additions(state, "fair")
        details = details or Details()
        details.fair = key
    caller = running.get()
    if isinstance(caller, JobWithSecrets) and (secrets := caller.secrets_in(call.payload)):
        details = details or Details()
        details.secrets = secrets
    job = PendingJob(state, record, details, options, call, (args, kwargs), spec.unique_key)
    if options.debounce:
        job.details.debounce = debounce.postpone(record, options.debounce, state.clock.skipped)
    elif options.unique:
        # The plain call of a job function hides the running job, but its app context still has it.
        job.caller = caller or getattr(app_context(), "jerb_job", None)
    if offset is not None:
        job.guess = offset, at
    if spec.session is not None and (transactions := state.transactions(always=True)):
        job.session = transactions.adopt(spec.session)
    if spec.meta or options.meta or signals.job_enqueuing.receivers:
        _gather_meta(job, spec.meta)
    return job


def new_batch_header(state: AppState) -> PendingJob:
    now, offset = state.now_for_new_job()
    header = PendingJob(
        state, Record(new_id(now), BATCH, BATCH, BATCH, 0, now, now), None, Options()
    )
    if offset is not None:
        header.guess = offset, None
    header.not_stored_reason = "its `with` block has not begun"
    return header


def unstored(jobs: Iterable[JobData]) -> list[PendingJob]:
    return [job for job in jobs if isinstance(job, PendingJob) and job.stage is not STORED]


def _require_additions(state: AppState, feature: str) -> None:
    """While the store is down, a job that can go to the outbox is not checked."""
    outbox = state.outbox()
    if outbox is None or not outbox.tables():
        state.store.require_additions(feature)
    elif not outbox.store_is_down:
        try:
            state.store.require_additions(feature)
        except StoreUnavailable as error:
            outbox.note_outage(error)


def _details(state: AppState, spec: CallSpec) -> Details | None:
    """A plain job gets ``None``, because each extra object slows a large batch's collections."""
    given, root = spec.overrides, url_root(state.app)
    if not (given or root or spec.parents):
        return None
    if spec.parents:
        _check_parents(state, spec.parents)
    for_worker = {name: given[name] for name in given if name in GivenOptions.__annotations__}
    return Details(
        options=cast(GivenOptions, for_worker),
        after=[parent.id for parent in spec.after],
        after_finished=[parent.id for parent in spec.after_finished],
        url_root=root,
    )


def _check_parents(state: AppState, parents: Sequence[JobData]) -> None:
    """Each parent must be in the store, or in a batch or transaction that is still open."""
    pending = {parent.id: parent for parent in unstored(parents)}
    for parent in pending.values():
        if parent.buffer is None:
            raise JerbError(f"The parent {parent.id} is not stored: {parent.not_stored_reason}.")
    ids = [parent.id for parent in parents if parent.id not in pending]
    if not ids:
        return
    outbox = state.outbox()
    if outbox is None or not outbox.tables():
        return _require_stored(state, ids)
    # While the store is down, the job goes to the outbox unchecked. If a parent turns out to be
    # missing, the job is cancelled.
    if not outbox.store_is_down:
        try:
            try:
                _require_stored(state, ids)
            except NotFound:
                state.flush_outbox()
                _require_stored(state, ids)
        except StoreUnavailable as error:
            outbox.note_outage(error)


def _require_stored(state: AppState, ids: Sequence[str]) -> None:
    found = resolve(state.store, ids, bodies=False)
    if missing := [id for id in ids if id not in found]:
        raise NotFound(f"The parent {missing[0]} is not in the store. It may have been removed.")


def _gather_meta(job: PendingJob, given: dict[str, Any]) -> None:
    app = job.state.app
    job.meta.update(given)
    signals.job_enqueuing.send(app, job=job.handle(), _async_wrapper=app.ensure_sync)
    job.encode_meta()
