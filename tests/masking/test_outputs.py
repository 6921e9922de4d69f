import json
import logging
from dataclasses import dataclass

import pytest

from flask_jerb import ConfigError, Jerb, Retry, current_job, signals
from flask_jerb.core import secrets
from flask_jerb.details import Failure, write_details
from flask_jerb.masking import MASK, Masker
from flask_jerb.records import guarded
from flask_jerb.stores.helpers import write

pytestmark = pytest.mark.stores("sqlite")

# Every three characters of these hold a "z" or a "q", so a test can look for any piece of them.
SECRET = "zq1zq2zq3zq4"
LONG = "".join(f"zq{number % 10}{chr(97 + number % 23)}" for number in range(1000))


@dataclass
class Login:
    user: str
    password: str


@pytest.fixture
def app(app):
    app.config["JERB_SECRET_NAMES"] = "iban"
    return app


def store_as_release_0_1_did(job, message):
    """Replace the job's error by one that is not masked, and cut without regard to secrets."""
    line = f"ValueError: {message}"[:251]
    reason = line if len(line) <= 250 else f"{line[:122]} ... {line[-122:]}"
    message = message if len(message) <= 2000 else f"{message[:997]} ... {message[-997:]}"
    job.refresh()._data.details.errors[:] = [Failure(1, 1e9, "ValueError", message, message)]
    change = guarded(job._data.record, reason=reason, details=write_details(job._data.details))
    assert not write(job._data.state.store, [change])


def test_a_schedule_has_one_masked_form(jerb, get, cli):
    @jerb.job
    def sync(password, login: Login, host):
        pass

    jerb.schedule("stored", "0 3 * * *", sync, args=[SECRET, Login("ada", SECRET), "db"])
    (schedule,) = json.loads(cli("schedules", "--json"))
    assert json.loads(get("api/schedules")) == {"schedules": [schedule]}
    assert schedule["args"] == [MASK, {"$type": "Login", "user": "ada", "password": MASK}, "db"]
    assert schedule["catch_up"] == 1


def test_a_schedule_that_cannot_fire_shows_no_secret(app, jerb, get, cli, caplog):
    @jerb.job
    def sync(token):
        pass

    def refuse(app, job):
        raise ValueError(f"refused {job.args[0]}")

    jerb.schedule("stored", "* * * * *", sync, args=[LONG])
    app.extensions["jerb"].clock.skipped += 120
    with signals.job_enqueuing.connected_to(refuse, app):
        assert "zq" not in cli("tick", exit_code=1)
    for output in (cli("schedules"), cli("schedules", "--json"), get("schedules"), caplog.text):
        assert f"ValueError: refused {MASK}" in output
        assert "zq" not in output
    assert "in refuse" in caplog.text


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("padding", [0, 100, 200])
def test_no_part_of_a_long_secret_is_shown(jerb, shown, padding, old):
    @jerb.job(retries=0)
    def call(token):
        raise ValueError(f"{'-' * padding} {token} was refused")

    job = call.delay(LONG)
    jerb.drain(raise_errors=False)
    if old:
        store_as_release_0_1_did(job, f"{'-' * padding} {LONG} was refused")
    assert "zq" not in shown(job)
    assert f"{MASK} was refused" in shown(job)


@pytest.mark.parametrize("old", [False, True])
def test_a_secret_from_a_checkpoint_is_masked_everywhere(jerb, shown, old):
    @jerb.job(retries=0)
    def export():
        current_job.save_checkpoint({"token": SECRET})
        raise ValueError(f"refused {SECRET}")

    job = export.delay()
    jerb.drain(raise_errors=False)
    if old:
        store_as_release_0_1_did(job, f"refused {SECRET}")
    assert "zq" not in shown(job)


def test_a_secret_from_a_replaced_checkpoint_stays_masked(jerb, shown):
    @jerb.job(retries=1, backoff=1)
    def export():
        earlier = current_job.checkpoint
        current_job.save_checkpoint({"token": f"zq-{current_job.attempt}-token"})
        raise ValueError(f"refused {(earlier or current_job.checkpoint)['token']}")

    job = export.delay()
    jerb.drain(advance=60, raise_errors=False)
    assert [error.message for error in job.refresh().errors] == [f"refused {MASK}"] * 2
    assert "zq" not in shown(job)


@pytest.fixture
def fan_in(jerb):
    @jerb.job
    def log_in(number):
        return {"token": f"{SECRET}-{number}"}

    @jerb.job(retries=0)
    def use():
        raise ValueError(f"refused {current_job.parents[-1].result['token']}")

    def fan_in(count, batched):
        with jerb.batch() as batch:
            parents = [batch.add(log_in, number) for number in range(count)]
        child = use.using(after=batch if batched else parents).delay()
        jerb.drain(raise_errors=False)
        return child

    return fan_in


@pytest.mark.parametrize("batched", [False, True])
def test_a_secret_from_any_parent_is_masked_without_reading_all_parents(
    fan_in, shown, get, monkeypatch, batched
):
    child = fan_in(secrets.MAX_PARENTS_READ + 30, batched)
    assert "zq" not in shown(child)
    store, read = child._data.state.store, set()
    real_get = store.get
    monkeypatch.setattr(store, "get", lambda ids, **kw: read.update(ids) or real_get(ids, **kw))
    assert f"refused {MASK}" in get("api/jobs?status=failed")
    # The child and the record of the batch are read as well.
    assert len(read) <= secrets.MAX_PARENTS_READ + 2


@pytest.mark.parametrize("batched", [False, True])
def test_a_secret_from_a_parent_is_masked_in_an_old_error(fan_in, shown, batched):
    child = fan_in(2, batched)
    store_as_release_0_1_did(child, f"refused {SECRET}-1")
    assert "zq" not in shown(child)


def test_an_error_while_an_error_is_handled_shows_no_secret(jerb, shown):
    class Later(Retry):
        def __init__(self, message):
            Exception.__init__(self, message)
            self.after = "whenever"

    @jerb.job(retries=1, backoff=1, secrets=["answer"])
    def verify(answer, payee):
        raise Later(f"refused {answer} for iban={payee}")

    job = verify.delay(SECRET, "zq-two")
    jerb.drain(raise_errors=False)
    (error,) = job.refresh().errors
    assert error.message.startswith("Could not handle the job's Later.")
    assert f"refused {MASK} for iban={MASK}" in error.traceback


def test_further_secrets_can_be_named(jerb, shown):
    @jerb.job(retries=0, secrets=["answer", "rest"])
    def verify(answer, payee, city, **rest):
        raise ValueError(f"{answer} {payee['IBAN']} {city} {rest['hint']}")

    job = verify.delay("zq-one", {"IBAN": "zq-two"}, "Paris", hint="zq-three")
    jerb.drain(raise_errors=False)
    assert "zq" not in shown(job)
    assert job.refresh().reason == f"ValueError: {MASK} {MASK} Paris {MASK}"


def test_secrets_must_name_parameters(app):
    app.config["JERB_JOBS"] = {"verify": {"secrets": "anser"}}
    jerb = Jerb(app)

    def verify(answer):
        pass

    with pytest.raises(ConfigError, match="'anwser', which is not a parameter.* takes answer"):
        jerb.job(secrets=["anwser"])(verify)
    jerb.job(verify)
    with app.app_context(), pytest.raises(ConfigError, match="JERB_JOBS.*'anser', which is not"):
        jerb.drain()


def test_a_logged_traceback_is_masked_for_every_handler(app, jerb, caplog):
    @jerb.job
    def call(token):
        pass

    def receiver(app, job):
        raise ValueError(f"could not audit {job.args[0]}")

    call.delay(SECRET)
    with signals.job_started.connected_to(receiver, app):
        jerb.drain()
    (record,) = (record for record in caplog.records if record.levelno == logging.ERROR)
    assert f"ValueError: could not audit {MASK}" in caplog.text
    assert "zq" not in repr(vars(record))


def test_a_job_that_succeeds_needs_no_masker(jerb, caplog, monkeypatch):
    @jerb.job
    def call(token):
        pass

    caplog.set_level(logging.DEBUG, "flask_jerb")
    made, real_init = [], Masker.__init__
    monkeypatch.setattr(Masker, "__init__", lambda *args: made.append(args) or real_init(*args))
    job = call.delay(SECRET)
    jerb.drain()
    assert f"{job.id} succeeded" in caplog.text
    assert not made


def test_a_real_worker_logs_no_secret(project):
    source = """
        @jerb.job(retries=0)
        def call(token, answer, to):
            raise ValueError(f"{to} {answer} {token}")
    """
    app = project.write(source, JERB_JOBS={"call": {"secrets": ["answer"]}})
    job = app.call.delay(LONG, SECRET, "ada")
    output = project.burst()
    assert f"ValueError: ada {MASK} {MASK}" in output
    assert "zq" not in output
    assert job.refresh().args == (LONG, SECRET, "ada")


@pytest.mark.parametrize("secret", [LONG, " ".join([SECRET] * 40)], ids=["one word", "many words"])
def test_a_decoding_error_shows_no_part_of_a_long_secret(jerb, shown, secret):
    class Token:
        pass

    def load(text):
        raise ValueError(f"Could not parse {text}")

    jerb.register_type(Token, lambda _: secret, load)

    @jerb.job(retries=0)
    def call(session: Token, password):
        pass

    job = call.delay(Token(), secret)
    jerb.drain(raise_errors=False)
    message = job.refresh().reason
    assert "Could not parse" in message
    assert "zq" not in message + shown(job)
