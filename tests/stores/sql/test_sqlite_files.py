"""A SQLite store whose files are deleted or replaced while processes have them open."""

import errno
import fcntl
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from flask_jerb import JerbError
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

SOURCE = """
    import click

    @jerb.job
    def echo(text):
        return text

    @app.cli.command()
    @click.argument("text")
    def send(text):
        echo.delay(text)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "jobs.sqlite"


@pytest.fixture
def app(project, path):
    return project.write(SOURCE, JERB_URL=f"sqlite:///{path}")


def delete_all(path):
    for file in list(path.parent.iterdir()):
        file.unlink(missing_ok=True)


def delete_database(path):
    path.unlink()


def delete_folder(path):
    shutil.rmtree(path.parent.rename(path.parent.with_name("trash")))


def back_up(path):
    backup = path.parent.with_name("backup.sqlite")
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(backup)) as target:
        source.backup(target)
    return backup


def replace(path):
    other = path.parent.with_name("other.sqlite")
    with closing(sqlite3.connect(other)) as connection:
        connection.execute("CREATE TABLE something_else (id)")
    other.replace(path)


def texts_in(path, backend):
    """Check the file, and return which of the tests' texts its jobs hold."""
    with closing(sqlite3.connect(path, timeout=30)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        payloads = str(connection.execute(f"SELECT * FROM {backend.namespace}_jobs").fetchall())
    return [text for text in ("first", "second", "third", "fourth") if f'"{text}"' in payloads]


LOSSES = pytest.mark.parametrize("lose", [delete_all, delete_database, delete_folder, replace])


@LOSSES
def test_a_worker_and_a_web_process_go_on_with_the_new_file(project, app, path, lose, caplog):
    worker = project.worker()
    old = app.echo.delay("first")
    old.wait(60)
    lose(path)
    assert app.echo.delay("second").wait(60) == "second"
    assert len(app.jerb.jobs()) == 1
    worker.says(f"{path} was deleted or replaced")
    assert f"{path} was deleted or replaced" in caplog.text
    wait_until(lambda: len(app.jerb.workers()) == 1)
    assert worker.stop() == 0
    assert "ERROR" not in worker.output


@LOSSES
def test_an_idle_process_does_not_damage_what_others_have_written_since(
    project, backend, app, path, lose
):
    app.echo.delay("first")
    lose(path)
    assert project.flask("send", "second").wait() == 0
    app.echo.delay("third")
    assert project.flask("send", "fourth").wait() == 0
    assert texts_in(path, backend) == ["second", "third", "fourth"]


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_restored_backup_is_not_mixed_with_the_old_log(project, backend, app, path, is_closed):
    app.echo.delay("first")
    app.jerb.store.close()
    backup = back_up(path)
    app.echo.delay("second")
    backup.replace(path)
    if is_closed:
        app.jerb.store.close()
    assert project.flask("send", "third").wait() == 0
    app.echo.delay("fourth")
    assert texts_in(path, backend) == ["first", "third", "fourth"]


def test_a_renamed_database_keeps_its_latest_jobs(backend, app, path):
    app.echo.delay("first")
    renamed = path.rename(path.with_name("old.sqlite"))
    app.echo.delay("second")
    assert (texts_in(renamed, backend), texts_in(path, backend)) == (["first"], ["second"])


@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-wal", "-shm"]])
def test_no_job_is_lost_with_the_log_or_its_index(project, backend, app, path, suffixes, caplog):
    app.echo.delay("first")
    for suffix in suffixes:
        path.with_name(path.name + suffix).unlink()
    wait_until(lambda: app.jerb.jobs() and "was deleted or replaced" in caplog.text)
    assert project.flask("send", "second").wait() == 0
    app.echo.delay("third")
    assert texts_in(path, backend) == ["first", "second", "third"]


def test_closing_the_store_closes_its_files(app, path):
    app.echo.delay("first")
    app.jerb.store.close()
    assert list(path.parent.iterdir()) == [path]


def test_a_lock_that_another_program_holds_on_the_folder_is_no_obstacle(backend, app, path):
    path.parent.mkdir()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        # This is what `flock FOLDER COMMAND` does.
        fcntl.flock(folder, fcntl.LOCK_EX)
        app.echo.delay("first")
    finally:
        os.close(folder)
    assert texts_in(path, backend) == ["first"]


def test_a_file_system_that_cannot_lock_folders_still_works(backend, app, path, monkeypatch):
    def refuse(*args):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    app.echo.delay("first")
    path.unlink()
    app.echo.delay("second")
    assert texts_in(path, backend) == ["second"]


def test_the_log_of_a_database_that_the_app_has_just_created_stays(app, path, monkeypatch):
    path.parent.mkdir()
    stat, own = os.stat, []

    def create_once_found_missing(name, **options):
        try:
            return stat(name, **options)
        finally:
            if name == str(path) and not own:
                own.append(sqlite3.connect(path, check_same_thread=False))
                own[0].executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)")

    monkeypatch.setattr(os, "stat", create_once_found_missing)
    app.echo.delay("first")
    with closing(own[0]), closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT * FROM orders").fetchall() == []


def test_a_replacement_in_a_later_format_is_left_alone(backend, app, path):
    app.echo.delay("first")
    backup = back_up(path)
    with closing(sqlite3.connect(backup, isolation_level=None)) as connection:
        connection.execute(f"INSERT INTO {backend.namespace}_format (version) VALUES (99)")
    backup.replace(path)
    for _ in range(2):
        with pytest.raises(JerbError, match="format 99"):
            app.echo.delay("second")
    assert texts_in(path, backend) == ["first"]
