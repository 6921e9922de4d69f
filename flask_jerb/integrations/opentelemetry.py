"""Traces jobs with OpenTelemetry: ``instrument(app)``."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from flask import Flask
from opentelemetry import context, propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from .. import signals
from ..core.failures import describe
from ..core.job import Job, data_of, running
from ..core.secrets import masker_for
from ..core.step_hooks import Suspended
from ..errors import JobInterrupted, Snooze
from .flushing import flush_in_workers
from .trace_context import trace_headers

#: The key in ``job.meta`` that carries the trace context from the caller to the worker.
META_KEY = "opentelemetry"
_EXTENSION = "jerb.opentelemetry"
#: Whether a span has already recorded the current attempt's error. Each attempt runs with fresh
#: context variables, so this never needs resetting.
_error_recorded = ContextVar("flask_jerb.error_recorded", default=False)


def instrument(app: Flask, *, tracer_provider: TracerProvider | None = None) -> None:
    """Create a span when a job is enqueued, and one for each attempt. A second call does nothing.

    :param app: The app whose jobs are traced.
    :param tracer_provider: The provider to use instead of the global one.
    """
    if _EXTENSION in app.extensions:
        return
    tracing = app.extensions[_EXTENSION] = _Tracing(tracer_provider)
    signals.job_enqueuing.connect(tracing.enqueuing, app)
    signals.job_running.connect(tracing.running, app)
    signals.job_retrying.connect(tracing.attempt_failed, app)
    signals.job_failed.connect(tracing.attempt_failed, app)
    flush_in_workers(tracing.flush, app)


class _Tracing:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer("flask_jerb", tracer_provider=provider)

    def enqueuing(self, app: Flask, job: Job[Any]) -> None:
        # The span does not cover storing the job, which may happen at a later commit, or never.
        carrier: dict[str, str] = {}
        with self._tracer.start_as_current_span(
            f"send {job.queue}", kind=SpanKind.PRODUCER, attributes=_attributes(job, "send")
        ):
            propagate.inject(carrier)
        if carrier:
            job.meta[META_KEY] = carrier

    @contextmanager
    def running(self, app: Flask, job: Job[Any]) -> Iterator[None]:
        with self._consumer_span(job) as span:
            try:
                yield
            except BaseException as error:
                if isinstance(error, Snooze):
                    span.add_event("snoozed", {"jerb.seconds": error.seconds})
                elif isinstance(error, Suspended):
                    span.add_event("suspended")
                elif type(error) is JobInterrupted:
                    span.add_event("interrupted")
                else:
                    _record(span, job, error)
                raise

    def attempt_failed(self, app: Flask, job: Job[Any], error: BaseException) -> None:
        """Record a failure that ``running`` did not see, in a span of its own.

        This happens when the job's process died, or its arguments could not be decoded.
        """
        if not _error_recorded.get():
            with self._consumer_span(job, int(data_of(job).record.started_at * 1e9)) as span:
                _record(span, job, error)

    def flush(self) -> None:
        # Only the SDK's provider buffers spans. The API's base class has no force_flush().
        if flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            flush(2_000)

    @contextmanager
    def _consumer_span(self, job: Job[Any], started: int | None = None) -> Iterator[Span]:
        creation = propagate.extract(trace_headers(job, META_KEY))
        sender = trace.get_current_span(creation).get_span_context()
        token = context.attach(creation)
        try:
            with self._tracer.start_as_current_span(
                f"process {job.queue}",
                kind=SpanKind.CONSUMER,
                attributes=_attributes(job, "process") | {"jerb.job.attempt": job.attempt},
                links=[trace.Link(sender)] if sender.is_valid else [],
                start_time=started,
                record_exception=False,
                set_status_on_exception=False,
            ) as span:
                yield span
        finally:
            context.detach(token)


def _attributes(job: Job[Any], operation: str) -> dict[str, str | int]:
    return {
        "messaging.system": "jerb",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job.queue,
        "messaging.message.id": job.id,
        "jerb.job.name": job.name,
    }


def _record(span: Span, job: Job[Any], error: BaseException) -> None:
    """Record an error as ``Span.record_exception`` does, but truncated and with secrets masked."""
    _error_recorded.set(True)
    if not span.is_recording():
        return
    # Receivers of an outcome get a copy of the job, which does not know the secrets in its steps.
    data = own if (own := running.get()) and own.id == job.id else data_of(job)
    failure = describe(error, job.attempt, 0, masker_for(data.state, data))
    span.set_attribute("error.type", failure.type)
    span.set_status(StatusCode.ERROR, failure.summary)
    span.add_event(
        "exception",
        {
            "exception.type": failure.type,
            "exception.message": failure.message,
            "exception.stacktrace": failure.traceback,
        },
    )
