"""``@job.on_failure``: a handler that runs at least once after its job has failed for good.

The write that fails a job also marks its record, in ``waits_on``, so no crash can separate the
two. Any process that knows the handler then enqueues it as a job of its own, and removes the mark.
The id of that job is derived from the failure, so doing this twice still adds only one job.
"""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

from ..core import edges, stored_errors
from ..core.job import Job, JobData, read_through_outage, running
from ..core.registry import JobDefinition, Registry, define
from ..core.secrets import JobWithSecrets
from ..core.state import AppState
from ..details import Details, Failure, parse_details, read_details, write_details
from ..errors import ConfigError, Fail, JobFailed
from ..ids import derived_id
from ..masking import Masker
from ..records import FAILED, READY, Change, Record, guarded
from ..stores.helpers import PAGE, load, write

Handler = Callable[[Job[Any], BaseException], object]
_SUFFIX, _MARK = ".on_failure", "failed:"


def define_handler(registry: Registry, job: JobDefinition, handler: Handler) -> JobDefinition:
    """Register the job that calls a handler."""
    where = f"The on_failure handler of {job.name}"
    try:
        inspect.signature(handler).bind(None, None)
    except TypeError:
        raise ConfigError(f"{where} must be a function of two arguments: job, error.") from None
    if inspect.isgeneratorfunction(handler):
        raise ConfigError(f"{where} is a generator, which a call does not run.")

    def on_failure(job_id: str) -> Any:
        if not isinstance(own := running.get(), JobWithSecrets):
            raise Fail(f"{where} runs only as a job. Call your own function instead.")
        state = own.state
        found = read_through_outage(lambda: state.store.get([job_id]))
        if not found:
            raise Fail(f"The failed job {job_id} has been removed.")
        failed = JobData(state, found[0])
        own.add_secrets_of(failed)
        result = handler(Job(failed), _error_of(failed, own.details))
        # The worker awaits the coroutine of an `async def` handler, as it does a job's.
        return result if inspect.iscoroutine(result) else None

    aliases = [alias + _SUFFIX for alias in job.aliases]
    definition = define(on_failure, job.name + _SUFFIX, aliases)
    definition.handler = handler
    registry.add(definition)
    return definition


def mark(
    state: AppState,
    record: Record,
    outcome: Change,
    cause: tuple[BaseException, Masker] | None = None,
) -> Change:
    """If an outcome fails a job that may have a handler, add the mark to it. Return the outcome.

    :param cause: The exception and the job's masker, unless the exception is one of Jerb's own.
    """
    if outcome.status != FAILED:
        return outcome
    known = state.registry.by_name_or_alias
    # A worker of another service may be the one that recovers a job after a crash.
    if record.name + _SUFFIX in known or record.name not in known:
        # The store reports a watched job that has finished, so the handler is enqueued at once.
        outcome.waits_on, outcome.watched = _MARK + record.name, True
        if outcome.details:
            details = parse_details(outcome.details)
            details.final_error = stored_errors.take_apart(*cause) if cause else None
            outcome.details = write_details(details)
    return outcome


def is_marked(record: Record) -> bool:
    return record.status == FAILED and record.waits_on.startswith(_MARK)


def enqueue_marked(state: AppState) -> bool:
    """Enqueue the handlers of marked jobs, and return whether there were any."""
    names = [name for name in list(state.registry.by_name_or_alias) if name.endswith(_SUFFIX)]
    wanted = {_MARK + name.removesuffix(_SUFFIX): PAGE for name in names}
    store, found = state.store, False
    while wanted and (ids := [job.id for job in store.waiting(wanted) if is_marked(job)]):
        found = True
        for page in load(store, ids):
            failed = [record for record in page if is_marked(record)]
            handlers = [_handler_record(state, record) for record in failed]
            store.insert(handlers)
            # These edges make retention keep each failed job until its handler has succeeded.
            edges.add_to_parents(store, handlers)
            write(store, [guarded(record, waits_on="") for record in failed])
    return found


def _handler_record(state: AppState, failed: Record) -> Record:
    handler, given = state.bind(state.require_job(failed.name + _SUFFIX)), read_details(failed)
    digest = hashlib.blake2b(f"{failed.id} {failed.token}".encode(), digest_size=8).digest()
    # The handler runs where its job ran, unless the settings say otherwise.
    place: dict[str, Any] = {"queue": failed.queue, "priority": failed.priority}
    place |= state.settings.jobs.get(handler.name, {})
    details = Details(
        after_finished=[failed.id],
        meta=given.meta,
        url_root=given.url_root,
        final_error=given.final_error,
        handles_attempt=given.spent,
    )
    now = state.now()
    queue, priority = place["queue"], place["priority"]
    record = Record(derived_id(failed.at, digest), handler.name, queue, READY, priority, now, now)
    record.payload = handler.codec.encode((failed.id,), {}).payload
    record.details = write_details(details)
    return record


def _error_of(failed: JobData, handler: Details) -> BaseException:
    """Return the error that the handler was enqueued for. The job may have run again since."""
    errors: list[Failure] = failed.details.errors
    errors = [error for error in errors if error.attempt == handler.handles_attempt] or errors
    if not errors:
        return JobFailed(failed.record.reason)
    return stored_errors.rebuild(handler.final_error, errors[-1])
