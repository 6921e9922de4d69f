"""The SQL of a stopped job stops on the server too."""

from contextlib import ExitStack, closing

import pytest

from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer
from tests.support.waiting import wait_until

from ..support import reaches, write

pytestmark = pytest.mark.stores("postgresql", "psycopg2", "mariadb", on_request="mysql")

# Each job waits for a row that the test has locked. MySQL would end a plain SLEEP by itself.
SOURCE = """
    from concurrent.futures import ThreadPoolExecutor
    from flask import current_app
    from flask_sqlalchemy import SQLAlchemy
    from sqlalchemy import event

    db = SQLAlchemy(app)
    with app.app_context():
        engine = db.engine
    # The jobs are given a connection that was opened before the worker started.
    engine.connect().close()
    threads = ThreadPoolExecutor()

    # On MySQL, Jerb connects in order to cancel. That is no checkout, and it belongs to no job.
    @event.listens_for(engine, "checkout")
    def on_checkout(*args):
        log("checkout")

    @event.listens_for(engine, "connect")
    def on_connect(*args):
        if os.path.exists("cancelling"):
            log("connect", app=current_app.name, job=bool(current_job))

    def sql():
        return f"UPDATE {app.config['TABLE']} SET id = id /* {current_job.id} */"

    def execute(statement):
        with engine.connect() as connection:
            connection.exec_driver_sql(statement)

    def session():
        db.session.execute(db.text(sql()))

    async def coroutine():
        session()

    def cursor():
        db.session.connection().connection.cursor().execute(sql())

    def task():
        threads.submit(execute, sql()).result()

    def stubborn():
        while True:
            with contextlib.suppress(BaseException):
                execute(sql())

    @jerb.job(retries=0)
    def greenlet(how):
        return globals()[how]()

    @jerb.job(retries=0, isolated=True)
    def isolated(how):
        return globals()[how]()

    @jerb.job(retries=0, isolated=False)
    def hang():
        log("hanging")
        ctypes.CDLL(None).system(b"exec sleep 600")

    @jerb.job(retries=0)
    def clean_up():
        try:
            session()
        finally:
            db.session.rollback()
            log("cleaned", value=db.session.scalar(db.text("SELECT 7")))
"""


class Database:
    """The app's database, in which a row stays locked."""

    def __init__(self, backend, stack):
        self.backend, self.table = backend, f"{backend.namespace}_locked"
        self.is_postgresql = backend.url.startswith("postgresql")
        self.holder = stack.enter_context(closing(backend.server.connect())).cursor()
        self.observer = stack.enter_context(closing(backend.server.connect())).cursor()
        self.holder.execute(f"CREATE TABLE {self.table} (id int)")
        self.holder.execute(f"INSERT INTO {self.table} VALUES (1)")
        self.holder.execute("BEGIN")
        self.holder.execute(f"UPDATE {self.table} SET id = 2")

    def write_app(self, project, url=None, **config):
        return write(
            project,
            SOURCE,
            SQLALCHEMY_DATABASE_URI=url or self.backend.url,
            TABLE=self.table,
            JERB_URL=f"sqlite:///{project.folder / 'jobs.sqlite'}",
            JERB_NAMESPACE=self.backend.namespace,
            **config,
        )

    def copies(self, job):
        """Count the job's statements that the server is running."""
        self.observer.execute(
            "SELECT query FROM pg_stat_activity WHERE state = 'active'"
            if self.is_postgresql
            else "SELECT info FROM information_schema.processlist"
        )
        return sum(job.id in (text or "") for (text,) in self.observer.fetchall())

    def runs(self, *jobs):
        wait_until(lambda: all(map(self.copies, jobs)), 60, "the statements to start")

    def stops(self, *jobs):
        wait_until(lambda: not any(map(self.copies, jobs)), 20, "the statements to stop")


@pytest.fixture
def database(backend):
    with ExitStack() as stack:
        yield Database(backend, stack)


def test_a_cancellation_stops_the_statement_and_no_other(project, database):
    app = database.write_app(project, JERB_CONCURRENCY=20, JERB_ISOLATED_PROCESSES=4)
    jobs = [app.greenlet.delay(how) for how in ("session", "coroutine", "cursor", "task")]
    jobs += [app.isolated.delay(how) for how in ("session", "task", "stubborn")]
    jobs.append(app.clean_up.delay())
    bystander = app.greenlet.delay("session")
    project.worker()
    database.runs(*jobs, bystander)
    for job in jobs:
        app.jerb.cancel(job.id)
    database.stops(*jobs)
    assert project.wait_for("cleaned")[0]["value"] == 7
    assert database.copies(bystander) == 1
    database.holder.execute("COMMIT")
    bystander.wait(60)


@pytest.mark.stores("mariadb", on_request="mysql")
@pytest.mark.parametrize("is_killed", [False, True])
def test_the_connection_that_cancels_runs_only_connect_listeners(project, database, is_killed):
    app = database.write_app(project)
    job = app.greenlet.delay("session")
    project.worker()
    database.runs(job)
    (project.folder / "cancelling").touch()
    if is_killed:
        app.hang.using(timeout=1).delay()
        project.wait_for("hanging")
        app.jerb.pause("default")
    else:
        app.jerb.cancel(job.id)
    database.stops(job)
    assert [(e["app"], e["job"]) for e in project.events("connect")] == [(app.app.name, False)]
    assert len(project.events("checkout")) == 1


def test_no_statement_is_left_once_a_job_has_timed_out(project, database):
    app = database.write_app(project)
    project.worker()
    for function, how in [(app.greenlet, "task"), (app.isolated, "session")]:
        job = function.using(timeout=1, retries=1, backoff=0).delay(how)
        assert "JobTimeout" in reaches(job, "failed").reason
        assert database.copies(job) == 0


def test_a_shutdown_stops_statements_even_if_the_job_goes_on(project, database):
    app = database.write_app(project, JERB_SHUTDOWN_TIMEOUT=0)
    jobs = [app.greenlet.delay("session"), app.greenlet.delay("stubborn")]
    worker = project.worker()
    database.runs(*jobs)
    assert worker.stop() == 0
    database.stops(*jobs)


def test_a_process_that_is_killed_leaves_no_statement_of_its_other_jobs(project, database):
    app = database.write_app(project)
    neighbours = [app.greenlet.delay("session"), app.isolated.delay("session")]
    project.worker()
    database.runs(*neighbours)
    hanging = app.hang.using(timeout=1).delay()
    project.wait_for("hanging")
    app.jerb.pause("default")
    reaches(hanging, "failed")
    assert not any(reaches(neighbour, "ready").errors for neighbour in neighbours)
    database.stops(*neighbours)


@pytest.mark.stores("postgresql", "psycopg2")
def test_statements_stop_behind_pgbouncer(project, backend, database):
    with PgBouncer(backend.server) as bouncer:
        url = backend.url.replace(f":{backend.server.port}", f":{bouncer.port}")
        app = database.write_app(project, url)
        jobs = [app.greenlet.delay("session"), app.isolated.delay("session")]
        project.worker()
        database.runs(*jobs)
        for job in jobs:
            app.jerb.cancel(job.id)
        database.stops(*jobs)


def test_a_frozen_server_holds_up_no_job_and_gets_the_cancellation_later(project, own_backend):
    with ExitStack() as stack:
        database = Database(own_backend, stack)
        app = database.write_app(project)
        job, neighbour = app.greenlet.delay("session"), app.hold.delay("a")
        worker = project.worker()
        database.runs(job)
        own_backend.server.freeze()
        stack.callback(own_backend.server.thaw)
        app.jerb.cancel(job.id)
        worker.says("SQL may still run on the server")
        project.open("a")
        assert neighbour.wait(60) == project.events("start")[0]["pid"]
        own_backend.server.thaw()
        database.stops(job)


@pytest.mark.stores("mariadb")
def test_nothing_is_killed_on_another_server_behind_the_same_address(
    project, backend, database, own_backend
):
    with Proxy(backend.server, backend.url) as proxy:
        app = database.write_app(project, proxy.url)
        job = app.greenlet.delay("session")
        worker = project.worker()
        database.runs(job)
        proxy._target = (proxy._target[0], own_backend.server.port)
        app.jerb.cancel(job.id)
        worker.says("reached another server")
    with own_backend.server.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SHOW GLOBAL STATUS LIKE 'Com_kill'")
        assert cursor.fetchone()[1] == "0"
