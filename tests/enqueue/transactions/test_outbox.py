"""Jobs that commit with the app's data although the store is somewhere else."""

import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import gevent
import pytest
import sqlalchemy as sa
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from flask_jerb import Jerb
from flask_jerb.enqueue.transactions import markers
from flask_jerb.enqueue.transactions.outbox import Outbox
from flask_jerb.enqueue.transactions.outbox_table import decode
from flask_jerb.monitoring import health, prometheus
from flask_jerb.records import LabelledRecord, Record
from flask_jerb.stores import DELIVERED
from tests.support.project import close_app
from tests.support.sites import SESSION_STYLES, typed
from tests.support.waiting import wait_until

databases = pytest.mark.stores("sqlite", "postgresql", "psycopg2", "mariadb")


@pytest.fixture
def site(make_site, backend):
    """The app's data is in the backend, and its jobs are in a SQLite file."""
    config = {"JERB_URL": "sqlite:///jobs.sqlite", "JERB_NAMESPACE": backend.namespace}
    return make_site(SQLALCHEMY_DATABASE_URI=backend.url, **config)


@pytest.fixture
def file_site(make_site, tmp_path):
    url = f"sqlite:///{tmp_path}/app.sqlite"
    return lambda *args, **config: make_site(*args, SQLALCHEMY_DATABASE_URI=url, **config)


@contextmanager
def dying():
    """Commits in this block stop where a killed process would, just after the commit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Outbox, "deliver", lambda self, row, jobs: [j.mark_stored() for j in jobs])
        yield


def sign_up(site, name, **options):
    with site.app.app_context():
        job = site.note.using(**options).delay(site.add(name))
        site.db.session.commit()
    return job


def state(site):
    return site.app.extensions["jerb"]


def rows(site):
    return [id for table in state(site).outbox().tables() for id in table.ids(100)]


def reasons(site):
    return {reason["code"]: reason["message"] for reason in health.check(state(site))["reasons"]}


@databases
def test_a_job_is_delivered_at_once_and_its_row_is_removed_later(site):
    assert site.jerb.get(sign_up(site, "ada").id).status == "ready"
    assert len(site.jerb.store.read_cells([DELIVERED])) == 1
    wait_until(lambda: not rows(site), 30, "the row's removal")


@pytest.mark.parametrize("remover", ["the process that delivered it", "a worker"])
def test_a_row_stays_until_its_delivery_is_on_the_disk(file_site, monkeypatch, remover):
    site = file_site()
    outbox, store = state(site).outbox(), site.jerb.store
    monkeypatch.setattr(outbox, "_start_thread", lambda: None)
    outbox.flush()
    sign_up(site, "ada")
    if remover == "a worker":
        outbox.forget_parent_process()
    [table] = outbox.tables()
    raw, steps, remove = store._db.pool._raw, [], table.remove
    log = Path(raw.execute("PRAGMA database_list").fetchone()[2] + "-wal")
    size = log.stat().st_size

    def note_removal(ids):
        # SQLite flushes its log at a commit that adds to it, if `synchronous` is 2 (FULL).
        steps.append((log.stat().st_size > size, raw.execute("PRAGMA synchronous").fetchone()))
        return remove(ids)

    monkeypatch.setattr(table, "remove", note_removal)
    assert raw.execute("PRAGMA synchronous").fetchone() == (1,)
    outbox.flush()
    assert (steps, rows(site), len(site.jerb.jobs())) == ([(True, (2,))], [], 1)


@databases
def test_only_committed_jobs_outlive_their_process(site):
    large = "é🙂'%s\\" * 150_000
    with dying(), site.app.app_context():
        site.note.delay(site.add("never", flush=True))
        site.db.session.rollback()
        first = site.note.using(unique=True).delay(site.add("ada"))
        site.note.using(after=first).delay(large)
        site.db.session.commit()
    assert site.jerb.jobs() == []
    assert "jerb_outbox_backlog 1\n" in prometheus.render(state(site))
    site.jerb.drain()
    assert (site.ran == ["ada", large], rows(site)) == (True, [])


def test_a_committed_job_runs_although_a_timeout_interrupted_its_delivery(file_site):
    site = file_site()
    store_type = type(site.jerb.store)
    with site.app.app_context():
        job = site.note.delay(site.add("ada"))
        # Unlike most errors, gevent's Timeout is no Exception.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(store_type, "insert_once_unflushed", Mock(side_effect=gevent.Timeout()))
            with pytest.raises(gevent.Timeout):
                site.db.session.commit()
    wait_until(site.jerb.jobs, 30, "the delivery")
    assert site.jerb.get(job.id).status == "ready"


@pytest.mark.parametrize("style", SESSION_STYLES)
def test_every_kind_of_session_has_an_outbox(file_site, style):
    site = file_site(SESSION_STYLES[style], True)
    with dying():
        sign_up(site, "ada")
    assert site.jerb.drain() == 1


def test_a_deleted_job_does_not_come_back_and_its_marker_outlives_the_row(file_site, monkeypatch):
    site = file_site()
    monkeypatch.setattr(markers, "WINDOW", 0.5)
    monkeypatch.setattr(markers, "MARGIN", 0.01)
    outbox, store = state(site).outbox(), site.jerb.store
    [table] = outbox.tables()
    with monkeypatch.context() as patch:
        patch.setattr(table, "remove", lambda ids: None)
        assert site.jerb.delete(sign_up(site, "ada"))
        until = time.monotonic() + 1.2
        while time.monotonic() < until:
            assert site.jerb.drain() == 0
        assert len(rows(site)) == len(store.read_cells([DELIVERED])) == 1
    wait_until(lambda: site.jerb.drain() or not store.read_cells([DELIVERED]), 30, "pruning")
    assert (site.ran, rows(site)) == ([], [])


def test_clearing_the_store_empties_the_outbox(file_site):
    site = file_site()
    with dying():
        sign_up(site, "ada")
    site.jerb.clear()
    assert site.jerb.drain() == 0


@pytest.mark.stores("redis", on_request="mongodb")
def test_sign_ups_go_on_while_the_store_is_down(file_site, own_backend, monkeypatch):
    site = file_site(**own_backend.config)
    own_backend.server.kill()
    parent = sign_up(site, "ada")
    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "_insert", lambda *args: pytest.fail("The store was asked again"))
        sign_up(site, "bob", after=parent)
        orphan = sign_up(site, "eve", after="01900000-0000-7000-8000-000000000000")
    assert "3 commits" in reasons(site)["outbox_backlog"]
    own_backend.server.start()
    wait_until(lambda: not rows(site), 60, "the delivery")
    site.jerb.drain()
    assert (site.ran, orphan.refresh().status) == (["ada", "bob"], "cancelled")


def test_a_row_is_delivered_only_to_its_own_store(file_site):
    ours, theirs = file_site(), file_site(JERB_URL="sqlite:///theirs.sqlite")
    with dying():
        sign_up(ours, "ada")
    assert (theirs.jerb.drain(), ours.jerb.drain()) == (0, 1)


def test_a_damaged_row_holds_up_no_other(file_site, monkeypatch):
    site = file_site()
    with dying(), site.app.app_context():
        sign_up(site, "ada")
        site.db.session.execute(sa.text("UPDATE jerb_outbox SET records = X'00'"))
        site.db.session.commit()
        sign_up(site, "bob")
    site.jerb.drain()
    monkeypatch.setattr(health, "OLD_OUTBOX", -1)
    assert site.ran == ["bob"]
    assert "1 commit " in reasons(site)["outbox_backlog"]


def test_with_several_binds_the_jobs_commit_once(file_site, tmp_path):
    site = file_site(SQLALCHEMY_BINDS={"logs": f"sqlite:///{tmp_path}/logs.sqlite"})

    class Line(site.db.Model):
        __bind_key__ = "logs"
        id = sa.Column(sa.Integer, primary_key=True)

    with dying(), site.app.app_context():
        site.db.create_all()
        for added in ([Line()], [Line(), site.User()], [site.User()]):
            site.db.session.add_all(added)
            site.note.delay(len(added))
            site.db.session.commit()
    site.jerb.drain()
    assert sorted(site.ran) == [1, 1, 2]


@pytest.mark.stores("sqlite", "redis")
def test_debounce_and_tags_survive_rows_that_are_delivered_out_of_order(file_site, backend):
    site = file_site(**backend.config)
    options = {"debounce": 30, "unique_key": "k"}
    with dying():
        early = sign_up(site, "ada", tags=["early"], **options)
    last = sign_up(site, "bob", tags=["last"], **options)
    assert site.jerb.drain() == 0
    site.jerb.drain(advance=31)
    assert (site.ran, early.refresh().id, last.tags) == (["bob"], last.id, ["early", "last"])


def test_rows_carry_labels(file_site):
    site = file_site()
    plain = Record("01900000-0000-7000-8000-000000000000", "a", "q", "ready", 0, 1.5, 1.5)
    records = [plain, LabelledRecord(plain.id, "b", "q", "ready", 0, 2.0, 2.0, labels=(("t", 1),))]
    [table] = state(site).outbox().tables()
    with table.engine.begin() as connection:
        id = table.add(connection, "0", 1.0, records)
    assert decode(table.page(["0"], (), "", (0, 0))[id]) == records


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("translated", [False, True])
def test_a_tenants_schema_does_not_hide_the_table(site, backend, translated):
    tenant = f"{backend.namespace}_tenant"
    with site.app.app_context():
        session = site.db.session
        session.execute(sa.text(f"CREATE SCHEMA {tenant}"))
        session.execute(sa.text(f"CREATE TABLE {tenant}.{site.table} (id serial, name text)"))
        session.commit()
        with dying():
            if translated:
                session.connection(execution_options={"schema_translate_map": {None: tenant}})
            else:
                session.execute(sa.text(f"SET LOCAL search_path = {tenant}"))
            site.add("ada")
            site.note.delay(1)
            session.commit()
        assert session.scalar(sa.text(f"SELECT name FROM {tenant}.{site.table}")) == "ada"
        session.execute(sa.text(f"DROP SCHEMA {tenant} CASCADE"))
        session.commit()
    assert site.jerb.drain() == 1


@databases
def test_the_next_commit_creates_a_table_that_was_dropped(site, backend):
    sign_up(site, "eve")
    assert site.jerb.drain() == 1
    with site.app.app_context(), site.db.engine.begin() as connection:
        connection.exec_driver_sql(f"DROP TABLE {backend.namespace}_outbox")
    with dying():
        sign_up(site, "ada")
    assert (site.jerb.drain(), site.ran) == (1, ["eve", "ada"])


@databases
def test_a_transaction_with_an_old_snapshot_can_write_the_first_row(site):
    with dying(), site.app.app_context():
        site.db.session.connection(execution_options={"isolation_level": "SERIALIZABLE"})
        site.db.session.scalars(sa.select(site.User)).all()
        site.note.delay(site.add("ada"))
        site.db.session.commit()
    assert (site.jerb.drain(), site.names()) == (1, ["ada"])


@pytest.mark.stores("postgresql", "mariadb")
def test_rows_are_delivered_after_the_server_has_ended_jerbs_connection(make_site, own_backend):
    site = make_site(SQLALCHEMY_DATABASE_URI=own_backend.url, JERB_URL="sqlite:///jobs.sqlite")
    with dying():
        sign_up(site, "ada")
    assert len(rows(site)) == 1
    own_backend.server.restart()
    state(site).outbox().flush()
    assert (len(site.jerb.jobs()), rows(site)) == (1, [])


@pytest.mark.stores("postgresql")
def test_a_role_that_cannot_create_the_table_works_without_it(site, make_site, backend):
    role = f"{backend.namespace}_role"
    with site.app.app_context(), site.db.engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE ROLE {role}")
        connection.exec_driver_sql(f"GRANT ALL ON {site.table}, {site.table}_id_seq TO {role}")
    options = {"connect_args": {"options": f"-c role={role}"}}
    limited = make_site(typed, **{**site.app.config, "SQLALCHEMY_ENGINE_OPTIONS": options})
    assert "flask jerb setup" in reasons(limited)["no_outbox"]
    assert sign_up(limited, "ada").refresh().status == "ready"


def test_the_outbox_can_be_turned_off(file_site):
    site = file_site(JERB_OUTBOX="false")
    sign_up(site, "ada")
    with site.app.app_context():
        assert sa.inspect(site.db.engine).get_table_names() == [site.table]
    assert site.jerb.drain() == 1


def test_a_guess_at_the_stores_time_is_corrected(file_site, monkeypatch):
    site = file_site()
    monkeypatch.setattr(site.jerb.store, "now", lambda: time.time() + 3600)
    with site.app.app_context():
        site.add("ada")
        job = site.note.delay_in(60, 1)
        site.db.session.commit()
    [record] = site.jerb.store.get([job.id])
    assert record.due_at == pytest.approx(time.time() + 3660, abs=30)


def test_setup_prints_or_creates_the_table(file_site):
    run = file_site().app.test_cli_runner().invoke
    assert "CREATE TABLE IF NOT EXISTS jerb_outbox" in run(args=["jerb", "setup", "--sql"]).output
    assert "app.sqlite is ready" in run(args=["jerb", "setup"]).output


def test_a_database_without_tables_stays_so(tmp_path, caplog):
    app = Flask("new", instance_path=str(tmp_path))
    app.config.update(SQLALCHEMY_DATABASE_URI="sqlite:///app.sqlite", JERB_URL="sqlite:///j.sqlite")
    db, jerb = SQLAlchemy(app), Jerb(app)
    with app.app_context():
        jerb.drain()
        assert not (tmp_path / "app.sqlite").exists()
        assert sa.inspect(db.engine).get_table_names() == []
        jerb.drain()
        health.check(app.extensions["jerb"])
        assert sa.inspect(db.engine).get_table_names() == []
    assert "outbox" not in caplog.text
    close_app(app)


def test_removing_rows_does_not_wait_for_a_reader_who_may_write_next(file_site, tmp_path):
    site = file_site()
    with dying():
        sign_up(site, "ada")
    [table], ids = state(site).outbox().tables(), rows(site)
    with closing(sqlite3.connect(tmp_path / "app.sqlite")) as reader:
        reader.execute("BEGIN")
        reader.execute(f"SELECT * FROM {site.table}").fetchall()
        assert not table.remove(ids)
    assert table.remove(ids)
    assert rows(site) == []


def test_a_process_removes_no_rows_during_its_own_sqlite_transaction(file_site):
    site = file_site()
    with site.app.app_context():
        session = site.db.session
        session.execute(sa.text("PRAGMA journal_mode = WAL"))
        site.note.delay(site.add("ada"))
        session.commit()
        session.execute(sa.text("BEGIN"))
        session.scalars(sa.select(site.User)).all()
        state(site).outbox().remove_delivered(when_idle=True)
        site.add("bob")
        session.commit()
    assert site.names() == ["ada", "bob"]
    wait_until(lambda: not rows(site), 30, "the row's removal")


def test_a_deleted_sqlite_file_is_not_created_again(file_site, tmp_path):
    site = file_site(SQLALCHEMY_ENGINE_OPTIONS={"poolclass": sa.NullPool})
    sign_up(site, "ada")
    (tmp_path / "app.sqlite").unlink()
    state(site).outbox().flush()
    assert not (tmp_path / "app.sqlite").exists()


def test_a_health_check_that_finds_the_file_locked_leaves_the_outbox_on(file_site, tmp_path):
    site = file_site()
    with closing(sqlite3.connect(tmp_path / "app.sqlite")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert "no_outbox" not in reasons(site)
    with dying():
        sign_up(site, "ada")
    assert site.jerb.drain() == 1


def test_a_worker_delivers_from_a_bind_that_is_named_like_its_own_database(make_site, tmp_path):
    (tmp_path / "web").mkdir()
    theirs, ours = f"sqlite:///{tmp_path}/web/app.sqlite", f"sqlite:///{tmp_path}/app.sqlite"
    with dying():
        sign_up(make_site(SQLALCHEMY_DATABASE_URI=theirs), "ada")
    worker = make_site(SQLALCHEMY_DATABASE_URI=ours, SQLALCHEMY_BINDS={"web": theirs})
    state(worker).outbox().flush()
    assert len(worker.jerb.jobs()) == 1
