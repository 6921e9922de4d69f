"""Requests, jobs and commands that end while jobs still wait."""

import contextlib
import sys

import click
import pytest
import sqlalchemy as sa
from flask import Flask, abort
from flask.ctx import AppContext
from flask_sqlalchemy import SQLAlchemy

from flask_jerb import Jerb, JerbError, NeverCommitted
from tests.support.project import close_app


def add_views(site):
    with site.app.app_context():
        site.add("ada")
        site.db.session.commit()

    @site.app.before_request
    def last_seen():
        site.db.session.get(site.User, 1).name = "seen"

    @site.app.get("/<int:status>")
    def view(status):
        site.db.session.flush()
        site.note.delay(status)
        if status == 403:
            abort(403)
        return "", 1 // 0 if status == 500 else status


def test_a_forgotten_commit_leaves_a_failed_job_that_can_be_run(site, caplog):
    add_views(site)
    assert site.app.test_client().get("/200").status_code == 200
    [job] = site.jerb.jobs()
    assert job.status == "failed"
    assert "request ended with neither a commit nor a rollback" in job.reason
    assert job.id in caplog.text
    assert site.jerb.drain() == 0
    assert site.jerb.run_now(job.id)
    site.jerb.drain()
    assert (site.ran, site.names()) == ([200], ["ada"])


@pytest.mark.parametrize("borrowed", [False, True])
@pytest.mark.parametrize("status", [403, 422, 500])
def test_an_error_drops_the_waiting_jobs(test_site, status, borrowed):
    add_views(test_site)
    test_site.app.config["PROPAGATE_EXCEPTIONS"] = False
    with test_site.app.app_context() if borrowed else contextlib.nullcontext():
        assert test_site.app.test_client().get(f"/{status}").status_code == status
        if borrowed:
            test_site.db.session.commit()
    assert test_site.jerb.jobs() == []


@pytest.mark.parametrize("borrowed", [False, True])
def test_under_testing_a_forgotten_commit_raises(test_site, borrowed):
    add_views(test_site)
    with test_site.app.app_context() if borrowed else contextlib.nullcontext():
        with pytest.raises(JerbError, match="neither db.session.commit"):
            test_site.app.test_client().get("/200")
    assert test_site.jerb.stats()["failed"] == 1


def test_the_apps_teardown_may_still_commit(make_site):
    site = make_site(TESTING=True)
    site.app.teardown_appcontext(lambda error: site.db.session.commit())
    add_views(site)
    site.app.test_client().get("/200")
    assert site.jerb.drain() == 1


@pytest.mark.parametrize(("code", "failed"), [(None, 1), (0, 1), (2, 0)])
def test_a_command_is_judged_by_its_exit_status(test_site, code, failed):
    @test_site.app.cli.command()
    def load():
        test_site.note.delay(test_site.add("ada"))
        if code is not None:
            sys.exit(code)

    test_site.app.test_cli_runner().invoke(args=["load"])
    assert [job.status for job in test_site.jerb.jobs()] == ["failed"] * failed


class OldClickContext(click.Context):
    """Closes its resources without the command's error, as Click did before 8.3."""

    def __exit__(self, *error):
        return super().__exit__(None, None, None)


@pytest.mark.parametrize("context_class", [click.Context, OldClickContext])
@pytest.mark.parametrize(
    ("error", "failed"),
    [(ValueError(), 0), (click.Abort(), 0), (SystemExit(2), 0), (SystemExit(0), 1)],
)
def test_a_command_that_raises_drops_its_jobs_on_any_click(test_site, context_class, error, failed):
    @test_site.app.cli.command()
    def load():
        test_site.note.delay(test_site.add("ada"))
        raise error

    load.context_class = context_class
    test_site.app.test_cli_runner().invoke(args=["load"])
    assert [job.status for job in test_site.jerb.jobs()] == ["failed"] * failed


@pytest.mark.parametrize(("code", "error", "failed"), [(3, SystemExit, 0), (0, NeverCommitted, 1)])
def test_a_command_that_calls_exit_is_judged_by_its_code(test_site, code, error, failed):
    @test_site.app.cli.command()
    def load():
        test_site.note.delay(test_site.add("ada"))
        click.get_current_context().exit(code)

    result = test_site.app.test_cli_runner().invoke(args=["load"])
    assert isinstance(result.exception, error)
    assert [job.status for job in test_site.jerb.jobs()] == ["failed"] * failed


def test_an_error_that_the_app_is_handling_drops_no_jobs(test_site):
    @test_site.app.cli.command()
    def load():
        test_site.note.delay(test_site.add("ada"))

    try:
        raise ValueError
    except ValueError:
        result = test_site.app.test_cli_runner().invoke(args=["load"])
    assert isinstance(result.exception, NeverCommitted)
    assert test_site.jerb.stats()["failed"] == 1


@pytest.mark.parametrize("others", [[], [OSError()]])
def test_a_forgotten_commit_is_grouped_only_with_other_errors(test_site, monkeypatch, others):
    pop = AppContext.pop

    def pop_and_group(context, error):
        """Raise what Flask does after 3.1."""
        try:
            pop(context, error)
        except* NeverCommitted as group:
            raise ExceptionGroup("teardown", [*group.exceptions, *others]) from None

    monkeypatch.setattr(AppContext, "pop", pop_and_group)
    with pytest.raises(ExceptionGroup if others else NeverCommitted), test_site.app.app_context():
        test_site.note.delay(test_site.add("ada"))


def test_closing_the_session_is_not_a_rollback(test_site):
    with pytest.raises(JerbError, match="stored as failed"), test_site.app.app_context():
        test_site.add("ada")
        test_site.note.delay(1)
        test_site.db.session.remove()
        test_site.db.session.commit()
    assert test_site.jerb.stats()["failed"] == 1


def test_the_same_rules_hold_inside_a_job(test_site, caplog):
    site = test_site

    @site.jerb.job(retries=0)
    def parent(ending):
        site.add(ending)
        site.note.delay(ending)
        if ending == "commit":
            site.db.session.commit()
        if ending == "raise":
            raise ValueError

    parent.delay("commit"), parent.delay("raise")
    site.jerb.drain(raise_errors=False)
    assert "uncommitted" not in caplog.text
    forgetful = parent.delay("forget")
    with pytest.raises(JerbError, match="A job ended with neither"):
        site.jerb.drain()
    assert f"parent {forgetful.id} left writes uncommitted" in caplog.text
    assert forgetful.refresh().status == "succeeded"
    assert [job.args for job in site.jerb.jobs("failed", name="note")] == [("forget",)]
    assert site.ran == site.names() == ["commit"]


def test_writes_made_before_jerb_is_set_up_count():
    app = Flask("late")
    app.config.update(TESTING=True, SQLALCHEMY_DATABASE_URI="sqlite://")
    db, jerb = SQLAlchemy(app), Jerb()
    with app.app_context():
        db.session.execute(sa.text("CREATE TABLE t (n int)"))
        db.session.execute(sa.text("INSERT INTO t VALUES (1)"))
        jerb.init_app(app)
        jerb.job(name="late")(lambda: None).delay()
        db.session.rollback()
        assert jerb.jobs() == []
    close_app(app)


def test_another_extension_named_sqlalchemy_is_left_alone():
    app = Flask("other")
    app.testing, app.extensions["sqlalchemy"] = True, object()
    jerb = Jerb(app)
    with app.app_context():
        jerb.job(name="plain")(lambda: None).delay()
        assert jerb.drain() == 1
    close_app(app)
