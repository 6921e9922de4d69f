"""The real `flask jerb worker` at ordinary work."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.support.waiting import wait_until


def test_a_worker_logs_its_setup_runs_jobs_on_time_and_stops(project):
    app = project.write("""
        from flask_jerb import signals

        @jerb.job
        def add(a, b):
            return a + b

        @jerb.job(retries=0)
        def quit(kind):
            import greenlet
            raise [SystemExit, KeyboardInterrupt, greenlet.GreenletExit][kind]

        @signals.worker_stopping.connect
        @signals.worker_started.connect
        def note(app):
            log("signal")
    """)
    worker = project.worker()
    (process,) = wait_until(app.jerb.workers)
    quitters = [app.quit.delay(kind) for kind in range(3)]
    later = app.add.using(queue="unlisted").delay_in(0.5, 1, 2)
    assert later.wait(30) == 3
    assert later.started_at >= later.due_at
    wait_until(lambda: app.jerb.stats()["failed"] == 3)
    errors = [job.refresh().errors[0].type for job in quitters]
    assert errors == ["SystemExit", "KeyboardInterrupt", "GreenletExit"]
    assert [info.pid for info in app.jerb.workers()] == [process.pid]
    assert worker.stop() == 0
    for text in ("Store: ", "5 slots", "add, quit", f"add {later.id} succeeded in"):
        assert text in worker.output
    assert (app.jerb.workers(), len(project.events("signal"))) == ([], 2)


@pytest.mark.stores("sqlite")
def test_a_job_named_in_the_settings_must_exist(project):
    project.write("jerb.job(name='send_email')(lambda: None)", JERB_JOBS={"send_mail": {}})
    worker = project.worker()
    assert worker.wait() == 1
    assert "Did you mean 'send_email'" in worker.output


def test_an_old_worker_leaves_a_new_job_for_a_new_worker(project):
    known = "known = jerb.job(name='known')(lambda: 1)\n"
    project.write(known, name="old")
    app = project.write(known + "novel = jerb.job(name='novel', retries=0)(lambda: 2)")
    novel, known = app.novel.using(priority=1).delay(), app.known.delay()
    assert "knows no job named novel" in project.burst("--concurrency", "1", app="old")
    assert known.wait(0) == 1
    assert (novel.refresh().status, novel.attempt) == ("blocked", 0)
    assert "a worker that knows" in novel.reason
    project.worker()
    assert (novel.wait(60), novel.attempt) == (2, 1)


def test_each_attempt_starts_clean(project):
    app = project.write("""
        import contextvars, threading
        from flask import g
        from flask_sqlalchemy import SQLAlchemy

        app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///app.db"
        db = SQLAlchemy(app)
        local, variable = threading.local(), contextvars.ContextVar("variable", default=None)

        class Row(db.Model):
            id = db.Column(db.Integer, primary_key=True)

        @app.teardown_appcontext
        def teardown(error):
            if current_job:
                log("teardown", job=current_job.name)

        @jerb.job(retries=0)
        def messy():
            g.left = local.left = variable.set(1)
            db.session.add(Row(id=1))
            db.session.flush()
            db.session.execute(db.text("SELECT * FROM missing"))

        @jerb.job
        def tidy():
            db.session.commit()
            return g.get("left"), vars(local), variable.get(), db.session.query(Row).count()
    """)
    with app.app.app_context():
        app.db.create_all()
    messy, tidy = app.messy.delay(), app.tidy.delay()
    project.burst("--concurrency", "1")
    assert "no such table: missing" in messy.refresh().reason
    assert tidy.wait(0) == (None, {}, None, 0)
    assert [event["job"] for event in project.events("teardown")] == ["messy", "tidy"]


def test_gevent_patches_before_the_app_is_imported(project):
    options = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
    command = ["openssl", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=project.folder, check=True, capture_output=True)
    server = project.spawn(sys.executable, "-c", TLS_SERVER)
    server.says("\n")
    app = project.write("""
        import threading, requests
        lock, local, inside = threading.Lock(), threading.local(), []

        @jerb.job(retries=0)
        def fetch(port, n):
            local.n = n
            text = requests.get(f"https://127.0.0.1:{port}", verify="cert.pem").text
            with lock:
                inside.append(n)
                time.sleep(0.01)
                return text, local.n, inside.pop(), len(inside)
    """)
    jobs = [app.fetch.delay(int(server.output), n) for n in range(5)]
    environment = {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    assert "Warning" not in project.burst(env=environment)
    assert [job.wait(0) for job in jobs] == [("hello", n, n, 0) for n in range(5)]


# This server answers only when five requests are open at the same time.
TLS_SERVER = """
import http.server, ssl, threading
together = threading.Barrier(5)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        together.wait(60)
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Length: 5\\r\\n\\r\\nhello")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert.pem", "key.pem")
server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
print(server.server_port, flush=True)
server.serve_forever()
"""


def test_starts_follow_the_weights_and_no_slot_idles(project):
    app = project.write(
        """
        together = []

        @jerb.job
        def note():
            log("start", queue=current_job.queue)

        @jerb.job(priority=-1, timeout=30, retries=0)
        def meet():
            together.append(1)
            while len(together) < 5:
                time.sleep(0.01)
        """,
        JERB_QUEUES={"a": 5, "b": 3},
    )
    with app.jerb.batch() as batch:
        for queue in "abc" * 200:
            batch.add(app.note.using(queue=queue))
        for _ in range(5):
            batch.add(app.meet.using(queue="c"))
    project.burst()
    starts = [event["queue"] for event in project.events("start")]
    assert Counter(starts[:270]) == pytest.approx({"a": 150, "b": 90, "c": 30}, abs=4)
    assert Counter(starts[370:450]) == pytest.approx({"b": 60, "c": 20}, abs=4)
    assert batch.status == "succeeded"


def test_dedicated_pools_and_chosen_queues(project):
    app = project.write(
        """
        @jerb.job
        def hold():
            log("start", queue=current_job.queue)
            gate("go")
        """,
        JERB_WORKERS={"mail": 2, "off": 0},
    )
    for queue in ("mail", "off", "default", "other") * 4:
        app.hold.using(queue=queue).delay()
    worker = project.worker("--burst", "--queues", "mail, off,default", "--concurrency", "3")
    project.wait_for("start", 5)
    assert Counter(job.queue for job in app.jerb.jobs(status="running")) == {
        "mail": 2,
        "default": 3,
    }
    project.open("go")
    assert worker.wait() == 0
    assert Counter(job.queue for job in app.jerb.jobs(status="ready")) == {"off": 4, "other": 4}
