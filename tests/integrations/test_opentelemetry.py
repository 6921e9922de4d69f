import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from flask_jerb import Snooze, current_job
from flask_jerb.integrations.opentelemetry import instrument

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def traced(app, jerb):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for _ in range(2):
        instrument(app, tracer_provider=provider)
    return provider.get_tracer("test"), exporter.get_finished_spans


def test_a_job_joins_the_trace_of_its_request(app, jerb, traced):
    tracer, spans = traced

    @jerb.job(queue="mail")
    def send():
        with tracer.start_as_current_span("smtp"):
            return baggage.get_baggage("tenant")

    @app.post("/")
    def view():
        token = context.attach(baggage.set_baggage("tenant", "acme"))
        with tracer.start_as_current_span("request"):
            job = send.delay()
        context.detach(token)
        return job.id

    id = app.test_client().post("/").text
    jerb.drain()
    producer, request, inner, consumer = spans()
    for child, parent in ((producer, request), (consumer, producer), (inner, consumer)):
        assert child.parent.span_id == parent.context.span_id
        assert child.context.trace_id == request.context.trace_id
    assert (producer.name, producer.kind) == ("send mail", SpanKind.PRODUCER)
    assert (consumer.name, consumer.kind) == ("process mail", SpanKind.CONSUMER)
    assert [link.context.span_id for link in consumer.links] == [producer.context.span_id]
    assert consumer.attributes["messaging.message.id"] == id
    assert consumer.attributes["messaging.destination.name"] == "mail"
    assert jerb.get(id).result == "acme"


def test_errors_are_recorded_without_secrets_and_a_snooze_is_none(jerb, traced):
    @jerb.job(retries=1, backoff=1)
    def log_in(password):
        if not current_job.checkpoint:
            current_job.save_checkpoint(True)
            raise Snooze(1)
        raise ValueError(f"refused {password}")

    log_in.delay("hunter2")
    jerb.drain(advance=60, raise_errors=False)
    _, snoozed, *failed = traced[1]()
    assert (snoozed.status.status_code, snoozed.events[0].name) == (StatusCode.UNSET, "snoozed")
    assert [span.attributes["jerb.job.attempt"] for span in failed] == [1, 2]
    for span in failed:
        (event,) = span.events
        assert span.status.status_code == StatusCode.ERROR
        assert event.attributes["exception.message"] == "refused ********"
        assert "hunter2" not in span.to_json()


@pytest.mark.parametrize("carrier", [7, {"traceparent": 7}, {"traceparent": "junk"}])
def test_an_unreadable_trace_context_starts_a_new_trace(app, jerb, request, carrier):
    job = jerb.job(name="work")(lambda: None).using(meta={"opentelemetry": carrier}).delay()
    _, spans = request.getfixturevalue("traced")
    jerb.drain()
    assert (job.refresh().status, [span.parent for span in spans()]) == ("succeeded", [None])


def test_a_real_worker_keeps_traces_apart_and_loses_no_span(project):
    app = project.write("""
        from opentelemetry.sdk.trace import TracerProvider, export
        from flask_jerb.integrations.opentelemetry import instrument

        class Exporter(export.SpanExporter):
            def export(self, spans):
                for span in spans:
                    error = span.attributes.get("error.type")
                    job = span.attributes.get("jerb.job.name")
                    name = f"{span.name.split()[0]} {job}" if job else span.name
                    log("span", name=name, trace=span.context.trace_id, error=error)

        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(export.BatchSpanProcessor(Exporter(), None, 3_600_000))
        instrument(app, tracer_provider=provider)
        tracer = provider.get_tracer("test")
        arrived = []

        @jerb.job
        def overlap(number):
            arrived.append(number)
            while len(arrived) < 3:
                time.sleep(0.01)
            tracer.start_span(f"inner {number}").end()

        @jerb.job(isolated=True)
        def alone(): ...

        @jerb.job(timeout=0.1, retries=0)
        def slow():
            time.sleep(60)

        @jerb.job(isolated=True)
        def crash():
            os._exit(3)
    """)
    calls = {f"inner {n}": (app.overlap, n) for n in range(3)}
    calls |= {f"process {job.name}": (job,) for job in (app.crash, app.slow, app.alone)}
    traces = {}
    for name, (job, *args) in calls.items():
        with app.tracer.start_as_current_span("request") as span:
            job.delay(*args)
            traces[name] = span.context.trace_id
    project.burst()
    spans = {span["name"]: span for span in project.events("span")}
    app.provider.shutdown()
    assert {name: spans[name]["trace"] for name in traces} == traces
    errors = {name: span["error"] for name, span in spans.items() if span["error"]}
    assert errors == {"process slow": "JobTimeout", "process crash": "JobCrashed"}


def test_a_secret_from_a_step_is_masked_however_the_attempt_ends(jerb, traced):
    @jerb.job(retries=1, backoff=1)
    def sync():
        token = current_job.step("access_token", lambda: "hunter" + "2")
        # On the second attempt the arguments differ, and Jerb's own error quotes the step's name.
        for _ in range(2):
            current_job.step(f"page:{token}", int, current_job.attempt)
        raise ValueError(f"refused {token}")

    sync.delay()
    jerb.drain(advance=60, raise_errors=False)
    spans = traced[1]()
    first, second = (span.status.description for span in spans if span.status.description)
    assert first == "ValueError: refused ********" and "'page:********'" in second
    assert not any("hunter2" in span.to_json() for span in spans)
