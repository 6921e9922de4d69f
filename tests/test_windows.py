"""Everything but a worker runs on Windows, which these tests imitate."""

import sys

import pytest

from tests.support import windows

APP = """
import click
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy

db = SQLAlchemy(app)
app.register_blueprint(jerb.dashboard(authorize=lambda: True), url_prefix="/jerb")


@jerb.job(name="double", timeout=60)
def double(n):
    app.logger.warning("doubling")
    return current_job.step("multiply", lambda: 2 * n)


@jerb.job(name="negate", isolated=True)
async def negate(n):
    return -n


@jerb.cron("0 9 * * *", name="daily", timezone="Europe/Berlin", retries=0)
def daily():
    raise ValueError


def run(*words):
    result = app.test_cli_runner().invoke(args=["jerb", *words], catch_exceptions=False)
    assert result.exit_code == 0, (words, result.output)
    return result.output


@app.cli.command()
def tour():
    db.session.execute(sa.text("CREATE TEMPORARY TABLE note (n int)"))
    db.session.execute(sa.text("INSERT INTO note VALUES (1)"))
    jobs = [double.delay(2)]
    db.session.commit()
    jobs += [negate.delay(2), daily.delay()]
    assert jerb.drain(raise_errors=False) == 3
    assert [job.refresh().status for job in jobs] == ["succeeded", "succeeded", "failed"]
    done, failed = jobs[0].id, jobs[2].id

    client = app.test_client()
    for page in f"/ /jobs /jobs/{done} /failures /queues /types /schedules /workers".split():
        assert client.get(f"/jerb{page}").status_code == 200, page
    assert "jerb_" in client.get("/jerb/metrics").text
    assert client.get("/jerb/assets/live.js").mimetype == "text/javascript"

    assert "doubling" in run("logs", done)
    lines = f"setup, status, jobs, show {done}, schedules, tick, emit paid, enqueue double 3"
    lines += f", pause default, resume default, retry {failed}, cancel {failed}, delete {done}"
    for line in f"{lines}, cleanup".split(", "):
        run(*line.split())
    click.echo("The tour is over.")
"""


def flask(project, *arguments, env=None):
    command = project.spawn(sys.executable, windows.__file__, "flask", *arguments, env=env)
    return command.wait(), command.output


def test_enqueueing_drain_the_dashboard_and_commands_work(project):
    is_sql = project.config["JERB_URL"].startswith(("postgresql", "mysql"))
    project.write(
        APP, SQLALCHEMY_DATABASE_URI=project.config["JERB_URL"] if is_sql else "sqlite://"
    )
    code, output = flask(project, "tour")
    assert (code, output.splitlines()[-1]) == (0, "The tour is over."), output


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("command", ["worker", "worker --reload", "dev"])
def test_the_commands_that_run_a_worker_refuse(project, command):
    project.write("")
    code, output = flask(project, "jerb", *command.split())
    assert code == 1
    assert output.startswith("Error: A worker cannot run on Windows")


@pytest.mark.stores("sqlite")
def test_an_embedded_worker_refuses(project):
    project.write("app.cli.command('serve')(lambda: jerb.start())")
    code, output = flask(project, "serve")
    assert code == 1
    assert "JerbError: A worker cannot run on Windows" in output


@pytest.mark.stores("sqlite")
def test_any_text_can_be_written_to_a_file(project):
    app = project.write("greet = jerb.job(name='greet')(lambda name: None)")
    job = app.greet.delay("Łukasz 🙂")
    code, output = flask(project, "jerb", "show", job.id, env={"PYTHONIOENCODING": "cp1252"})
    assert (code, "Łukasz 🙂" in output) == (0, True)
