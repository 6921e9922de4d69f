"""Real web servers, workers and migrations beside the app's database."""

import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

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


@pytest.mark.stores("postgresql", "mariadb", "redis")
def test_a_unique_job_runs_after_the_commit_though_its_twin_started_before(project, write_site):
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


def test_more_slots_than_connections_do_not_deadlock(project, write_site):
    site = write_site(
        """
        @jerb.job(retries=0)
        def child(user=None): ...

        @jerb.job(retries=0)
        def parent():
            db.session.query(User).count()
            time.sleep(0.01)
            child.delay()
            db.session.add(user := User())
            child.delay(user)
            db.session.commit()
        """,
        SQLALCHEMY_ENGINE_OPTIONS={"pool_size": 5, "max_overflow": 0},
    )
    for _ in range(60):
        site.parent.delay()
    output = project.burst("--concurrency", "50")
    assert "There are 50 slots, but the app's database pool has 5 connections" in output
    assert site.jerb.stats()["succeeded"] == 180


@pytest.mark.stores("sqlite", "postgresql", "psycopg2", "mariadb")
def test_jobs_that_lock_one_row_all_finish(project, write_site):
    site = write_site("""
        @jerb.job(retries=0)
        def visit():
            db.session.execute(sa.update(User).values(visits=User.visits + 1))
            time.sleep(0.05)
            db.session.commit()
    """)
    with site.app.app_context():
        site.db.session.add(site.User())
        for _ in range(10):
            site.visit.delay()
        site.db.session.commit()
    project.burst("--concurrency", "10")
    assert site.jerb.stats()["succeeded"] == 10
    with site.app.app_context():
        assert site.db.session.get(site.User, 1).visits == 10


def test_a_driver_that_cannot_cooperate_is_named_at_start_up(folder):
    # PyMySQL stands in for mysqlclient under its name; nothing connects to it.
    source = """
        import pymysql
        from flask_sqlalchemy import SQLAlchemy

        pymysql.install_as_MySQLdb()
        SQLAlchemy(app)
    """
    (folder.folder / "app.py").write_text(
        "from flask import Flask\nfrom flask_jerb import Jerb\napp = Flask(__name__)\n"
        f"app.config.update({folder.config!r}, SQLALCHEMY_DATABASE_URI='mysql+mysqldb:///shop')\n"
        f"Jerb(app)\nif True:{source}"
    )
    assert "mysqldb, blocks all other jobs while it waits. Install PyMySQL" in folder.burst()


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_migrations_leave_the_jobs_tables_alone(project, write_site, backend):
    site = write_site("""
        from flask_migrate import Migrate

        Migrate(app, db)

        @jerb.job
        def greet(): ...
    """)
    job = site.greet.delay()
    with site.app.app_context():
        site.db.drop_all()
    assert project.flask("db", "init").wait() == 0
    migrate = project.flask("db", "migrate")
    assert migrate.wait() == 0
    [revision] = (project.folder / "migrations" / "versions").glob("*.py")
    assert f"op.create_table('{backend.namespace}_user'" in revision.read_text()
    for table in ("jobs", "cells", "format"):
        assert f"{backend.namespace}_{table}" not in revision.read_text() + migrate.output
    with site.app.app_context():
        site.db.session.execute(site.sa.text("DROP TABLE alembic_version"))
        site.db.session.commit()
        site.db.create_all()
    assert site.jerb.drain() == 1
    assert job.refresh().status == "succeeded"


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


@pytest.mark.stores("sqlite")
def test_in_a_worker_a_checkpoint_does_not_wait_for_the_jobs_own_lock(project, write_site):
    site = write_site("""
        from flask_jerb import current_job

        @jerb.job(retries=0, timeout=30)
        def load():
            db.session.add(User())
            db.session.flush()
            for n in range(50):
                current_job.save_checkpoint(n)
            db.session.commit()
    """)
    job = site.load.delay()
    project.burst()
    assert job.refresh().status == "succeeded"
