"""Real web servers, workers and migrations beside the app's database."""

import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from textwrap import dedent

import pytest
import requests

from tests.support.servers.base import free_port


def gunicorn(project, *options):
    port = free_port()
    command = (sys.executable, "-m", "gunicorn", "--no-control-socket", "-b", f"127.0.0.1:{port}")
    server = project.spawn(*command, *options, "app:app")
    server.says("Booting worker")
    return server, f"http://127.0.0.1:{port}"


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_row_and_job_both_outlive_a_web_process_killed_at_its_commit(project, write_site):
    site = write_site("""
        @jerb.job(unique=True)
        def greet(user):
            return user.id

        @app.post("/")
        def signup():
            db.session.add(user := User())
            greet.delay(user)
            sa.event.listen(db.session(), "after_commit", lambda _: os.kill(os.getpid(), 9))
            db.session.commit()
    """)
    _, url = gunicorn(project)
    with pytest.raises(requests.ConnectionError):
        requests.post(url, timeout=60)
    assert site.jerb.drain() == 1
    assert [job.result for job in site.jerb.jobs()] == [1]


def test_preloaded_workers_that_recycle_store_every_job(project, write_site, backend):
    site = write_site("""
        @jerb.job
        def count(n): ...

        if "gunicorn" in os.environ.get("SERVER_SOFTWARE", ""):
            count.delay(-1)

        @app.post("/<int:start>")
        def enqueue(start):
            return [count.delay(start + n).id for n in range(10)]
    """)
    server, url = gunicorn(project, "--preload", "-w", "4", "--max-requests", "10")
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda n: requests.post(f"{url}/{n}", timeout=60), range(0, 1000, 10))
        ids = {id for reply in replies for id in reply.json()}
    jobs = site.jerb.jobs(limit=None)
    assert len(ids) == 1000
    assert sorted(job.args[0] for job in jobs) == list(range(-1, 1000))
    assert "Autorestarting" in server.output
    assert "Traceback" not in server.output
    if backend.kind == "sqlite":
        with closing(sqlite3.connect(backend.url.removeprefix("sqlite:///"))) as file:
            assert file.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.stores("postgresql", "mariadb", "redis", on_request="mongodb")
def test_a_unique_job_runs_after_the_commit_though_a_duplicate_started_before(project, write_site):
    site = write_site("""
        @jerb.job(unique=True)
        def index():
            log("ran", users=db.session.query(User).count())
    """)
    site.index.delay()
    with site.app.app_context():
        site.db.session.add(site.User())
        site.db.session.flush()
        site.index.delay()
        project.worker()
        project.wait_for("ran")
        site.db.session.commit()
    assert [event["users"] for event in project.wait_for("ran", 2)] == [0, 1]


def test_requests_with_the_same_keys_in_opposite_order_do_not_deadlock(site):
    both = threading.Barrier(2)

    def request(keys):
        for _ in range(10):
            with site.app.app_context():
                site.add(None)
                jobs = [site.note.using(unique=True).delay(key) for key in keys]
                both.wait(60)
                site.db.session.commit()
        return {job.refresh().id for job in jobs}

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(request, ["AB", "BA"])
    assert first == second
    site.jerb.drain()
    assert sorted(site.ran) == ["A", "B"]


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_a_fixture_that_drops_every_table_keeps_working(site):
    site.note.delay("dropped")
    with site.app.app_context():
        everything = site.db.MetaData()
        everything.reflect(site.db.engine, only=lambda name, _: name.startswith(site.table[:-4]))
        everything.drop_all(site.db.engine)
        site.db.create_all()
        site.note.delay(site.add("ada"))
        site.db.session.commit()
    site.jerb.drain()
    assert site.ran == ["ada"]


SESSIONS = {
    "lite": """
        from flask_sqlalchemy_lite import SQLAlchemy
        db = SQLAlchemy(app)
        session = lambda: db.session
    """,
    "scoped": """
        session = orm.scoped_session(orm.sessionmaker(sa.create_engine(URL)))
        jerb = Jerb(session=session)
        app = Flask(__name__, instance_path=app.instance_path)
        app.config["JERB_URL"] = STORE
        jerb.init_app(app)
    """,
}
COUNTER = """
    class Base(orm.DeclarativeBase): ...

    class Counter(Base):
        __tablename__ = "counter"
        id = sa.Column(sa.Integer, primary_key=True)
        value = sa.Column(sa.Integer, default=0)

    @jerb.job(retries=0)
    def count(counter):
        counter.value += 1
        session().flush()
        time.sleep(0.01)
        if counter.value < 3:
            count.delay(counter)
        session().commit()
        log("counted")
"""


@pytest.mark.parametrize("kind", SESSIONS)
def test_a_worker_gives_each_job_a_session_and_shares_sqlite_between_them(folder, tmp_path, kind):
    url = f"sqlite:///{tmp_path}/app.sqlite"
    head = "import sqlalchemy as sa\nfrom sqlalchemy import orm\n"
    head += f"URL, STORE = {url!r}, app.config['JERB_URL']\n"
    source = head + dedent(SESSIONS[kind]) + dedent(COUNTER)
    site = folder.write(source, SQLALCHEMY_ENGINES={"default": url})
    with site.app.app_context(), site.session() as session:
        site.Base.metadata.create_all(session.bind)
        for counter in (counters := [site.Counter() for _ in range(5)]):
            session.add(counter)
            site.count.delay(counter)
        session.commit()
        worker = folder.worker()
        folder.wait_for("counted", 15)
        assert [counter.value for counter in counters] == [3] * 5
    assert worker.stop() == 0
    assert "Traceback" not in worker.output
