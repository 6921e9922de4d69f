import gzip
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import sentry_sdk
from sentry_sdk.envelope import Envelope
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.flask import FlaskIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from flask_jerb import Retry, Snooze, current_job
from flask_jerb.integrations.sentry import JerbIntegration

pytestmark = pytest.mark.stores("sqlite")
# The secret is written in two parts, because Sentry's events quote this file's source.
SECRET = "hunter" + '2"\\é'


@pytest.fixture
def start():
    def start(**options):
        events = []

        class Memory(Transport):
            def capture_envelope(self, envelope):
                events.extend(filter(None, [envelope.get_event()]))

        logs = LoggingIntegration(event_level=logging.ERROR)
        dedupe = DedupeIntegration()
        sentry_sdk.init(
            transport=Memory(),
            default_integrations=False,
            integrations=[JerbIntegration(**options), logs, dedupe, FlaskIntegration()],
        )
        return events

    with sentry_sdk.isolation_scope():
        yield start
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


@pytest.fixture
def log_in(jerb):
    @jerb.job(retries=2, backoff=1, queue="auth")
    def log_in(user, password):
        copy = f"{user}/{password}"
        logging.getLogger("app").warning("trying %s", copy)
        sentry_sdk.set_context("call", {"copy": copy})
        raise ValueError(f"refused {password!r}")

    return log_in


def test_a_failure_is_reported_once_with_its_job_and_without_secrets(jerb, start, log_in):
    events = start()
    sentry_sdk.set_tag("region", "eu")
    job = log_in.delay("ada", SECRET)
    assert jerb.drain(advance=60, raise_errors=False) == 3
    (event,) = events
    assert event["exception"]["values"][-1]["value"] == "refused '********'"
    assert event["tags"] == {
        "region": "eu",
        "jerb.id": job.id,
        "jerb.name": "log_in",
        "jerb.queue": "auth",
        "jerb.attempt": "3",
    }
    assert event["contexts"]["job"]["arguments"] == {"user": "ada", "password": "********"}
    assert event["breadcrumbs"]["values"][0]["message"] == "trying ada/********"
    assert "hunter2" not in json.dumps(event)


def test_retries_are_reported_if_asked_for_but_never_a_jobs_own_wish(jerb, start, log_in):
    events = start(report_retries=True)

    @jerb.job
    def later(snooze):
        raise Snooze(3600) if snooze else Retry(after=3600)

    later.delay(True), later.delay(False), log_in.delay("ada", SECRET)
    jerb.drain(advance=60, raise_errors=False)
    assert [event["level"] for event in events] == ["warning", "warning", "error"]


def test_an_error_that_flask_or_a_log_call_also_sees_is_one_event(app, jerb, start):
    events = start()

    @jerb.job(retries=0)
    def work(token):
        try:
            raise KeyError("missing")
        except KeyError:
            logging.getLogger("app").exception("no use for %s", token)
            raise

    @app.get("/")
    def view():
        work.delay(SECRET)
        jerb.drain()

    with app.test_client().get("/") as response:
        assert response.status_code == 500
    assert [event["tags"]["jerb.name"] for event in events] == ["work"]
    assert "hunter2" not in json.dumps(events)


@pytest.fixture
def sink():
    events = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            events.extend(filter(None, [Envelope.deserialize(body).get_event()]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://key@127.0.0.1:{server.server_port}/1", events
        server.shutdown()


def test_a_real_worker_keeps_jobs_apart_and_loses_no_event(project, sink):
    dsn, events = sink
    app = project.write("""
        import logging, sentry_sdk
        from sentry_sdk.integrations.logging import LoggingIntegration
        from flask_jerb.integrations.sentry import JerbIntegration

        if dsn := os.environ.get("SINK"):
            integrations = [JerbIntegration(), LoggingIntegration(event_level=logging.ERROR)]
            sentry_sdk.init(
                dsn,
                integrations=integrations,
                auto_enabling_integrations=False,
                shutdown_timeout=60,  # By default a flush gives up after 2 s.
            )
        arrived = []

        @jerb.job(retries=0)
        def overlap(who):
            sentry_sdk.set_tag(who, "here")
            sentry_sdk.set_user({"id": who})
            sentry_sdk.add_breadcrumb(category="mine", message=who)
            arrived.append(who)
            while len(arrived) < 3:
                time.sleep(0.01)
            raise ValueError(who)

        @jerb.job(isolated=True)
        def alone():
            sentry_sdk.capture_message("just before the process is ended")

        @jerb.job(timeout=0.1, retries=0)
        def slow():
            time.sleep(60)

        @jerb.job(isolated=True)
        def crash():
            os._exit(3)
    """)
    people = {"ann", "bob", "cy", "di"}
    jobs = [*map(app.overlap.delay, people), app.crash.delay(), app.slow.delay(), app.alone.delay()]
    project.burst("--concurrency", "3", env={"SINK": dsn})
    assert sorted(event["tags"]["jerb.id"] for event in events) == sorted(job.id for job in jobs)
    by_name = {event["transaction"]: event for event in events}
    assert by_name["slow"]["exception"]["values"][-1]["type"] == "JobTimeout"
    assert by_name["crash"]["exception"]["values"][-1]["type"] == "JobCrashed"
    for event in events:
        own = list(event["contexts"]["job"]["arguments"].values())
        crumbs = event.get("breadcrumbs", {}).get("values", [])
        assert [crumb["message"] for crumb in crumbs if crumb["category"] == "mine"] == own
        assert list(people & event["tags"].keys()) == own
        assert list(event.get("user", {}).values()) == own


def test_a_job_continues_the_trace_of_its_request(app, jerb, start):
    events = start()

    @jerb.job(retries=0)
    def fail():
        sentry_sdk.capture_message("working")
        raise ValueError

    app.post("/")(lambda: fail.delay().id)
    traces = ["a" * 32, "b" * 32]
    for trace in traces:
        app.test_client().post("/", headers={"sentry-trace": f"{trace}-{'c' * 16}-1"})
    jerb.drain(raise_errors=False)
    assert [event["contexts"]["trace"]["trace_id"] for event in events] == sorted(2 * traces)


@pytest.mark.parametrize("callback", [None, lambda item, hint: item, lambda item, hint: 1 / 0])
@pytest.mark.parametrize("in_thread", [False, True])
def test_nothing_that_sentry_sends_from_a_job_has_its_secrets(jerb, start, callback, in_thread):
    sent = []

    class Memory(Transport):
        def capture_envelope(self, envelope):
            sent.append(envelope.serialize().decode())

    sentry_sdk.init(
        transport=Memory(),
        traces_sample_rate=1.0,
        default_integrations=False,
        integrations=[JerbIntegration(), LoggingIntegration()],
        before_send_span=callback,
    )

    def speak(text):
        with sentry_sdk.start_span(name=f"outer {text}"):
            # An outgoing request does this, which copies the root span's name into the baggage.
            sentry_sdk.get_baggage()
            with sentry_sdk.start_span(name=f"inner {text}", attributes={"argv": ["a", text]}):
                logging.getLogger("app").warning("logged %s", text)
            sentry_sdk.metrics.count("calls", 1, attributes={"with": f"counted {text}"})
            sentry_sdk.set_user({"id": f"user {text}"})
            sentry_sdk.capture_message("a message has a stack trace with local variables")

    @jerb.job
    def work(password):
        both = f"{password}/{current_job.step('access_token', lambda: 'hunter' + str(2345))}"
        if in_thread:
            with ThreadPoolExecutor() as pool:
                pool.submit(speak, both).result()
        else:
            speak(both)

    work.delay(SECRET)
    jerb.drain()
    sentry_sdk.flush()
    everything = "\n".join(sent)
    for word in ("outer", "inner", "logged", "counted", "user"):
        assert f"{word} ********/********" in everything
    assert '"text":"\'********/********\'"' in everything
    assert "hunter2" not in everything
