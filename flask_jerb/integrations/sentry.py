"""Reports each failed job to Sentry once: ``sentry_sdk.init(integrations=[JerbIntegration()])``."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import sentry_sdk
from flask import Flask
from sentry_sdk.integrations import Integration
from sentry_sdk.scope import add_global_event_processor
from sentry_sdk.utils import capture_internal_exceptions, event_from_exception

from .. import signals
from ..core.job import Job
from ..core.log_masking import current_masker
from ..core.secrets import Call, masked_arguments, masker_for
from ..errors import Retry
from ..log import logger
from ..masking import Masker
from ..worker.logs.context import logging_job
from ..worker.reporting import is_outcome_line
from .flushing import flush_in_workers
from .trace_context import trace_headers

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

#: The key in ``job.meta`` that carries the trace from the caller to the worker.
META_KEY = "sentry"


class JerbIntegration(Integration):
    """Reports each failed job to Sentry once, with the job's details and with secrets masked.

    :param report_retries: Also report, as a warning, each failed attempt that will be retried.
    """

    identifier = "flask_jerb"

    def __init__(self, *, report_retries: bool = False) -> None:
        self.report_retries = report_retries
        #: The scope that receives the tags and context that the app sets during startup. Each
        #: attempt starts with a copy.
        self.startup_scope = sentry_sdk.get_isolation_scope()

    @staticmethod
    def setup_once() -> None:
        signals.job_enqueuing.connect(_enqueuing)
        signals.job_started.connect(_started)
        signals.job_retrying.connect(_retrying)
        signals.job_failed.connect(_failed)
        add_global_event_processor(_process)
        flush_in_workers(sentry_sdk.flush)


def _integration() -> JerbIntegration | None:
    return cast("JerbIntegration | None", sentry_sdk.get_client().get_integration(JerbIntegration))


def _enqueuing(app: Flask, job: Job[Any]) -> None:
    if _integration():
        if caller := logging_job():
            _mask_baggage(masker_for(caller.state, caller))
        headers = {
            "sentry-trace": sentry_sdk.get_traceparent(),
            "baggage": sentry_sdk.get_baggage(),
        }
        job.meta[META_KEY] = {name: value for name, value in headers.items() if value}


def _started(app: Flask, job: Job[Any]) -> None:
    if integration := _integration():
        _mask_before_sending()
        # Each attempt starts with empty context variables, so no other job shares this scope.
        scope = sentry_sdk.get_isolation_scope()
        scope.update_from_scope(integration.startup_scope.fork())
        scope.clear_breadcrumbs()
        scope.set_user(None)
        # Without headers, this starts a new trace.
        sentry_sdk.continue_trace(trace_headers(job, META_KEY))


def _retrying(app: Flask, job: Job[Any], error: BaseException) -> None:
    integration = _integration()
    if integration and integration.report_retries and not isinstance(error, Retry):
        _capture(job, error, final=False)


def _failed(app: Flask, job: Job[Any], error: BaseException) -> None:
    if _integration():
        _capture(job, error, final=True)


def _capture(job: Job[Any], error: BaseException, *, final: bool) -> None:
    event, hint = event_from_exception(error, mechanism={"type": "jerb", "handled": not final})
    event["level"] = "error" if final else "warning"
    if error.__traceback__ is None:
        # A crash has no traceback. Without a fingerprint, Sentry would group the crashes of all
        # jobs into one issue.
        event["fingerprint"] = ["jerb", job.name, type(error).__name__]
    with sentry_sdk.isolation_scope():
        # A job that crashed its process is reported by another one, where it never started.
        if headers := trace_headers(job, META_KEY):
            sentry_sdk.continue_trace(headers)
        sentry_sdk.capture_event(event, hint=hint)


def _process(event: Event, hint: Hint) -> Event | None:
    """Add the current job's details to an event."""
    record, job = hint.get("log_record"), logging_job()
    if not _integration() or not (job or (record and record.name == logger.name)):
        return event
    if job and record and is_outcome_line(record):
        # Drop the log line about a failure, because job_failed reports the same failure.
        return None
    _mask_before_sending()
    if not job:
        return event
    masker = masker_for(job.state, job)
    call = masked_arguments(job.state, Call.stored(job.name, job.record.payload), masker)
    facts = {"id": job.id, "name": job.name, "queue": job.record.queue, "attempt": job.attempt}
    event["tags"] = {**event.get("tags", {}), **{f"jerb.{k}": str(v) for k, v in facts.items()}}
    event.setdefault("contexts", {})["job"] = facts | {"arguments": call["arguments"]}
    event.setdefault("transaction", job.name)
    return event


def _mask_before_sending() -> None:
    """Put masking in front of the client's callbacks, since nothing else sees all that it sends.

    Spans, logs and metrics pass no event processor, and a message gets its stack trace after them.
    """
    options = sentry_sdk.get_client().options
    for name in ("before_send", "before_send_span", "before_send_log", "before_send_metric"):
        if not isinstance(callback := options.get(name), _MaskFirst):
            options[name] = _MaskFirst(name, callback)


class _MaskFirst:
    def __init__(self, option: str, callback: Callable[[Any, Hint], Any] | None) -> None:
        self._option = option
        self._callback = callback or (lambda item, hint: item)

    def __call__(self, item: dict[str, Any], hint: Hint) -> Any:
        job, record = logging_job(), hint.get("log_record")
        if not (job or (record and record.name == logger.name)):
            return self._callback(item, hint)
        masker = masker_for(job.state, job) if job else current_masker()
        _mask_baggage(masker)
        (_mask_event if self._option == "before_send" else _mask_attributes)(item, masker)
        if self._option != "before_send_span":
            return self._callback(item, hint)
        # If a span's callback raises or returns no span, Sentry sends the original, unmasked.
        with capture_internal_exceptions():
            if isinstance(changed := self._callback(item, hint), dict) and "name" in changed:
                return changed
        return item


def _mask_baggage(masker: Masker) -> None:
    """The baggage holds a copy of the root span's name, and is sent along with each span."""
    baggage = sentry_sdk.get_current_span() and sentry_sdk.get_current_scope().get_baggage()
    if baggage and (name := baggage.sentry_items.get("transaction")):
        baggage.sentry_items["transaction"] = masker.text(name)


def _mask_attributes(item: dict[str, Any], masker: Masker) -> None:
    """Mask a span, a log or a metric. Unlike ``Masker.value``, this shortens nothing."""

    def masked(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(masked, value)]
        return masker.text(value) if isinstance(value, str) else masker.value(value)

    item.update({key: masked(item[key]) for key in ("name", "body") if key in item})
    item["attributes"] = {name: masked(value) for name, value in item["attributes"].items()}


def _mask_event(event: dict[str, Any], masker: Masker) -> None:
    def hide(holder: dict[str, Any], *keys: str) -> None:
        for key in keys:
            if value := holder.get(key):
                holder[key] = masker.text(value) if isinstance(value, str) else masker.value(value)

    hide(event, "message", "extra", "tags", "user", "request", "transaction", "fingerprint")
    hide(event.get("logentry", {}), "message", "formatted", "params")
    contexts = event.get("contexts", {})
    hide(contexts, *(key for key in contexts if key not in ("trace", "runtime", "job")))
    hide(contexts.get("trace", {}).get("dynamic_sampling_context", {}), "transaction")
    for kind in ("exception", "threads", "breadcrumbs"):
        for entry in event.get(kind, {}).get("values", ()):
            hide(entry, "value", "message", "data")
            for frame in (entry.get("stacktrace") or {}).get("frames", ()):
                if (frame.get("module") or "").startswith("flask_jerb."):
                    # Jerb's own frames hold the job's arguments in encoded forms, in which masking
                    # would not recognize a secret.
                    frame.pop("vars", None)
                hide(frame, "vars")
