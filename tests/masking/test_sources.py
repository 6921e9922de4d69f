"""Wherever a job gets a secret from, no output shows it."""

import json
import logging

import pytest

from flask_jerb import current_job
from flask_jerb.core import secrets, step_log
from flask_jerb.masking import MASK
from flask_jerb.worker.logs import recording
from flask_jerb.workflows import events
from tests.support.waiting import wait_until

SECRET = "zq1zq2zq3zq4"
log = logging.getLogger("shop")
sqlite_only = pytest.mark.stores("sqlite")


@pytest.fixture
def shown(shown, caplog):
    # The lines that the app logs itself reach its handlers as they are.
    caplog.handler.addFilter(only_jerb := logging.Filter("flask_jerb"))
    yield shown
    caplog.handler.removeFilter(only_jerb)


def quote_everywhere(secret):
    log.info("using %s", secret)
    current_job.report_progress(1, 2, f"using {secret}")
    raise ValueError(f"refused {secret}")


def assert_stored_masked(job):
    job.refresh()
    assert [line.message for line in job.logs] == [f"using {MASK}"]
    assert (job.progress.message, job.reason) == (f"using {MASK}", f"ValueError: refused {MASK}")


def from_an_old_step():
    login = current_job.step("login", lambda: {"token": SECRET})
    for number in range(210):
        current_job.step(f"page:{number}", lambda: {"next_token": f"cursor{current_job.step_key}"})
    return login["token"]


def from_a_replayed_step():
    token = current_job.step("access_token", lambda: SECRET)
    current_job.sleep("pause", 1)
    return token


def from_a_replaced_checkpoint():
    current_job.save_checkpoint({"token": SECRET})
    current_job.save_checkpoint(2)
    return SECRET


def from_meta():
    current_job.meta["token"] = SECRET
    return SECRET


def from_an_argument(*args, **kwargs):
    current_job.step("login", lambda user, password: None, "ada", *args, **kwargs)
    return SECRET


SOURCES = {
    "step's argument": lambda: from_an_argument(SECRET),
    "step's keyword": lambda: from_an_argument(password=SECRET),
    "named step": lambda: current_job.step("access_token", lambda: SECRET),
    "large step": lambda: current_job.step("a", lambda: {"pin": SECRET, "b": "x" * 30_000})["pin"],
    "old step": from_an_old_step,
    "replayed step": from_a_replayed_step,
    "named event": lambda: current_job.wait_for("reset_code:7"),
    "event": lambda: current_job.wait_for("signed-in")["token"],
    "replaced checkpoint": from_a_replaced_checkpoint,
    "meta": from_meta,
}


@sqlite_only
@pytest.mark.parametrize("source", SOURCES)
def test_a_secret_that_a_job_comes_across_is_masked(jerb, shown, get, source):
    job = jerb.job(name="work", retries=0)(lambda: quote_everywhere(SOURCES[source]())).delay()
    jerb.emit("reset_code:7", SECRET)
    jerb.emit("signed-in", {"token": SECRET})
    jerb.drain(advance=60, raise_errors=False)
    assert_stored_masked(job)
    assert "zq" not in shown(job)
    assert json.loads(get("api/jobs?search=zq1"))["jobs"] == []


@sqlite_only
@pytest.mark.parametrize(
    "config",
    [
        {"RATES_API_KEY": SECRET},
        {"SECRET_KEY": SECRET.encode()},
        {"BROKER_URL": f"amqp://ada:{SECRET}@host/"},
        {"OAUTH": {"github": {"client_secret": SECRET}}},
    ],
    ids=lambda config: next(iter(config)),
)
def test_a_secret_in_the_config_is_masked(app, jerb, shown, config):
    work = jerb.job(name="work", retries=0)(lambda text: quote_everywhere(text))
    job = work.delay(SECRET)
    assert "zq" in shown(job)
    app.config.update(config)
    jerb.drain(raise_errors=False)
    assert_stored_masked(job)
    assert "zq" not in shown(job)


@sqlite_only
def test_ordinary_words_in_the_config_are_not_masked(app, jerb):
    words = {"SECRET_KEY": "dev", "DB_PASSWORD": "postgres", "JWT_JSON_KEY": "access_token"}
    words |= {"SESSION_COOKIE_SAMESITE": "Strict", "AUTH_SERVER": "ldap1.example.com"}
    words["GOOGLE_APPLICATION_CREDENTIALS"] = "/etc/shop/account-2.json"
    words["SECURITY_MSG_INVALID_PASSWORD"] = "Invalid password"
    app.config.update(words, MAIL_PASSWORD="correct horse battery")
    line = " ".join(words.values())
    job = jerb.job(name="work")(lambda: log.info("%s, correct horse battery", line)).delay()
    jerb.drain()
    assert [line.message for line in job.logs] == [f"{line}, {MASK}"]


@sqlite_only
def test_ordinary_values_of_steps_and_checkpoints_are_not_masked(jerb):
    line = "sent page 2 of 3 to user 1042, Approved: done"

    @jerb.job
    def work():
        current_job.step("send_password_reset", lambda: "sent")
        current_job.step("reset_password", lambda: 1042)
        current_job.step("authorization", lambda: "Approved")
        current_job.step("rotate_secret", lambda: {"outcome": "done"})
        current_job.step("page", lambda: {"nextPageToken": "3"})
        current_job.save_checkpoint({"page_token": "2"})
        otp = current_job.step("otp", lambda: 493817)
        password = current_job.step("new_password", lambda: {"password": "word"})["password"]
        log.info("%s %s %s", line, otp, password)
        current_job.report_progress(2, 3, line)

    job = work.delay()
    jerb.drain()
    assert [line.message for line in job.logs] == [f"{line} {MASK} {MASK}"]
    assert job.refresh().progress.message == line


@sqlite_only
def test_a_parents_secret_is_masked_in_progress(jerb, shown):
    parent = jerb.job(name="log_in")(lambda: {"token": SECRET}).delay()

    @jerb.job(retries=0)
    def use():
        current_job.report_progress(0, 2, "starting")
        quote_everywhere(current_job.parents[0].result["token"])

    job = use.using(after=parent).delay()
    jerb.drain(raise_errors=False)
    assert_stored_masked(job)
    assert "zq" not in shown(job)


@sqlite_only
@pytest.mark.parametrize("secret", [SECRET, 'zq1"zq2\\é'])
def test_a_job_knows_the_secrets_that_its_caller_has_passed_on(jerb, shown, secret):
    @jerb.job(retries=0)
    def fetch(request):
        quote_everywhere(request["path"].removeprefix("/v1/"))

    @jerb.job
    def forward(path):
        return fetch.delay({"path": path}).id

    @jerb.job
    def work():
        token = current_job.step("access_token", lambda: secret)
        return current_job.step("forward", forward.delay, f"/v1/{token}").id

    job = work.delay()
    jerb.drain(raise_errors=False)
    grandchild = jerb.get(jerb.get(job.refresh().result).result)
    assert_stored_masked(grandchild)
    assert "zq" not in shown(grandchild)


@sqlite_only
def test_a_failure_handler_knows_the_secrets_of_its_job(jerb, caplog):
    @jerb.job(retries=0)
    def work(password):
        current_job.step("access_token", lambda: SECRET)
        raise ValueError

    @work.on_failure
    def undo(job, error):
        raise RuntimeError(f"{job.args[0]} and {job.steps[0].result}")

    work.delay("zq-password")
    jerb.drain(raise_errors=False)
    assert f"RuntimeError: {MASK} and {MASK}" in caplog.text
    assert "zq" not in caplog.text


@sqlite_only
def test_progress_is_masked_before_it_is_cut(jerb):
    @jerb.job
    def work(token):
        current_job.report_progress(1, 2, "-" * 490 + token)

    job = work.delay(SECRET)
    jerb.drain()
    assert job.refresh().progress.message == "-" * 490 + MASK


def test_what_a_step_says_of_its_own_result_is_masked_once_it_returns(app, jerb, shown, get):
    def log_in():
        log.info("got %s", SECRET)
        recording._write_running(app.extensions["jerb"])
        log.info("still %s", SECRET)
        current_job.report_progress(1, 2, f"got {SECRET}")
        return {"token": SECRET}

    @jerb.job
    def work():
        current_job.step("login", log_in)
        current_job.wait_for("go")

    job = work.delay()
    jerb.drain()
    assert [line.message for line in job.logs] == [f"got {MASK}", f"still {MASK}"]
    assert f"got {MASK}" in get("api/jobs") and f"got {MASK}" in get(f"api/jobs/{job.id}/logs")
    assert "zq" not in shown(job)


def test_a_watcher_learns_new_steps_and_reads_no_old_one_again(jerb, get, monkeypatch):
    @jerb.job
    def work():
        log.info("expecting %s", SECRET)
        for number in range(5):
            current_job.step(f"page:{number}", int)
        current_job.wait_for("otp:7")

    job = work.delay()
    jerb.drain()
    assert SECRET in get(f"api/jobs/{job.id}/logs")
    jerb.emit("otp:7", SECRET)
    jerb.drain()
    parsed, parse = [], step_log.parse
    monkeypatch.setattr(step_log, "parse", lambda text: parsed.append(text) or parse(text))
    assert SECRET not in get(f"api/jobs/{job.id}/logs")
    assert [parse(text).name for text in parsed] == ["otp:7"]


@sqlite_only
@pytest.mark.parametrize("speaks", [False, True])
def test_a_result_is_searched_once_and_only_if_the_job_says_something(jerb, monkeypatch, speaks):
    searched, peek = [], secrets.peek
    monkeypatch.setattr(secrets, "peek", lambda text: searched.append(text) or peek(text))

    @jerb.job
    def work():
        for number in range(20):
            current_job.step(f"page:{number}", int, number)
            if speaks:
                log.info("done")
                current_job.report_progress(number, 20, "done")

    work.delay()
    jerb.drain()
    assert searched == [str(number) for number in range(20) if speaks]


@sqlite_only
def test_an_event_that_is_not_published_yet_hides_its_value(jerb, get, monkeypatch):
    monkeypatch.setattr(events, "publish", lambda state, records: None)
    jerb.emit("otp:7", SECRET)
    (row,) = json.loads(get("api/jobs?status=blocked"))["jobs"]
    assert row["kwargs"] == {"value": MASK}


@sqlite_only
def test_a_real_worker_masks_a_replayed_secret_in_every_kind_of_process(project):
    app = project.write("""
        @jerb.job(retries=0)
        def work():
            token = current_job.step("access_token", os.environ.get, "TOKEN")
            current_job.wait_for("go")
            app.logger.info("using %s", token)
            current_job.report_progress(1, 2, f"using {token}")
            gate("end")
            raise ValueError(f"refused {token}")
    """)
    jobs = [app.work.using(isolated=isolated).delay() for isolated in (False, True)]
    project.burst(env={"TOKEN": SECRET})
    app.jerb.emit("go")
    worker = project.worker("--burst")
    wait_until(lambda: all(job.logs for job in jobs), 60)
    project.open("end")
    assert worker.wait() == 0
    for job in jobs:
        assert_stored_masked(job)
        assert f"{job.id}: using {MASK}" in worker.output
    assert "zq" not in worker.output
