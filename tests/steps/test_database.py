import contextlib
import threading

import pytest
import sqlalchemy as sa

from flask_jerb import JerbError, current_job
from flask_jerb.core import outcomes
from flask_jerb.steps import receipts
from flask_jerb.stores.helpers import write
from flask_jerb.worker.progress import DirectWriter
from tests.steps.conftest import Bank
from tests.support.project import Project, close_app
from tests.support.waiting import wait_until

on_sqlite = pytest.mark.stores("sqlite")


def crash_once(monkeypatch, target):
    def crash(*args, **kwargs):
        monkeypatch.undo()
        raise OSError("The process dies here.")

    monkeypatch.setattr(target, crash)


@pytest.mark.parametrize(
    "crash_in",
    [
        "sqlalchemy.orm.Session.commit",
        "flask_jerb.enqueue.transactions.buffer.after_commit",
        "flask_jerb.steps.history.History.recorded",
    ],
)
def test_writes_jobs_and_events_happen_once_wherever_a_run_dies(bank, monkeypatch, crash_in):
    jerb, children = bank.jerb, []
    child = jerb.job(name="child")(lambda n: children.append(n))

    def pay():
        child.delay("before the write")
        bank.deposit(10)
        child.delay("after the write")
        jerb.emit("paid", bank.db.session.get(bank.Account, 1).balance)
        return "receipt"

    @jerb.job(backoff=0)
    def flow():
        return current_job.step("pay", pay), current_job.wait_for("paid")

    job = flow.delay()
    crash_once(monkeypatch, crash_in)
    jerb.drain(raise_errors=False)
    with bank.app.app_context():
        bank.app.extensions["jerb"].flush_outbox()
    jerb.drain()
    assert (job.refresh().result, len(job.errors), bank.balance) == (("receipt", 10), 1, 10)
    assert sorted(children) == ["after the write", "before the write"]


def test_a_step_that_has_lost_its_claim_commits_nothing(bank):
    def pay():
        bank.jerb.cancel(current_job.id)
        bank.deposit(10)

    job = bank.jerb.job(name="flow")(lambda: current_job.step("pay", pay)).delay()
    bank.jerb.drain()
    assert (job.refresh().status, job.steps, bank.balance) == ("cancelled", [], 0)


@pytest.mark.parametrize("bank", ["elsewhere"], indirect=True)
@pytest.mark.parametrize("table_exists", [True, False])
def test_the_next_run_waits_for_a_frozen_one_that_may_still_commit(bank, monkeypatch, table_exists):
    jerb, runs = bank.jerb, []
    if table_exists:
        assert bank.app.test_cli_runner().invoke(args=["jerb", "setup"]).exit_code == 0
    frozen, probing = threading.Event(), threading.Event()
    append, find = DirectWriter.append, receipts.ReceiptTable.find

    def freeze_after_the_check(writer, job, entries, patience=None):
        accepted = append(writer, job, entries)
        if not entries:
            frozen.set()
            probing.wait(30)
        return accepted

    monkeypatch.setattr(DirectWriter, "append", freeze_after_the_check)
    monkeypatch.setattr(receipts.ReceiptTable, "find", lambda *a: probing.set() or find(*a))
    pay = lambda: runs.append(1) or bank.deposit(10) or len(runs)  # noqa: E731
    job = jerb.job(name="flow")(lambda: current_job.step("pay", pay)).delay()
    first = threading.Thread(target=jerb.drain)
    first.start()
    wait_until(frozen.is_set)
    write(jerb.store, [outcomes.handed_back(record) for record in jerb.store.get([job.id])])
    jerb.drain()
    first.join()
    jerb.drain()
    assert (job.refresh().result, bank.balance) == (1, 10)
    if table_exists:
        assert runs == [1]


def test_commit_and_rollback_inside_a_step_stay_inside_it(bank):
    jerb, session, ran, tries = bank.jerb, bank.db.session, [], []
    child = jerb.job(name="child")(lambda n: ran.append(n))

    def helpers():
        with session.begin_nested():
            bank.deposit(1)
        child.delay("kept")
        session.commit()
        bank.deposit(100)
        child.delay("rolled back")
        session.rollback()
        with contextlib.suppress(sa.exc.IntegrityError), session.begin():
            session.execute(sa.insert(bank.Account).values(id=1))
        with session.begin():
            bank.deposit(2)
        session.close()
        tries.append(1)
        if len(tries) == 1:
            raise OSError("All of the above is rolled back.")

    job = jerb.job(name="flow", backoff=60)(lambda: current_job.step("a", helpers)).delay()
    with pytest.raises(OSError, match="All of the above"):
        jerb.drain()
    assert bank.balance == 0 and len(jerb.jobs()) == 1
    jerb.drain(advance=200)
    assert (job.refresh().status, bank.balance, ran) == ("succeeded", 3, ["kept"])


def test_a_step_sees_current_data(bank):
    @bank.jerb.job
    def flow(account):
        before = account.balance
        with bank.db.engine.begin() as other:
            other.execute(sa.update(bank.Account).values(balance=5))
        return before, current_job.step("read", lambda: account.balance)

    with bank.app.app_context():
        job = flow.delay(bank.db.session.get(bank.Account, 1))
    bank.jerb.drain()
    assert job.refresh().result == (0, 5)


@on_sqlite
def test_what_cannot_be_made_exact_is_refused(bank, caplog):
    session = bank.db.session
    bodies = {
        "uncommitted writes before 'a'": lambda: (bank.deposit(1), current_job.step("a", int)),
        "two databases": lambda: current_job.step(
            "a", lambda: (bank.deposit(1), session.add(bank.Audit()))[0]
        ),
        "remove its session": lambda: current_job.step(
            "a", lambda: (bank.deposit(1), session.commit(), session.remove())[0]
        ),
    }
    flow = bank.jerb.job(name="flow")(lambda message: bodies[message]())
    for message in bodies:
        job = flow.delay(message)
        with pytest.raises(JerbError, match=message):
            bank.jerb.drain()
        assert (job.refresh().status, job.steps, bank.balance) == ("failed", [], 0)
    assert "outside them" not in caplog.text
    bodies["commit"] = lambda: (bank.deposit(1), session.commit(), current_job.step("a", int))
    flow.delay("commit")
    bank.jerb.drain()
    assert "flow has steps, and made a commit outside them" in caplog.text


@on_sqlite
def test_models_are_reloaded_and_a_workflow_can_delete_its_own_row(bank):
    session, seen = bank.db.session, []

    def open_account():
        session.add(account := bank.Account(id=2, balance=1))
        return account

    @bank.jerb.job
    def flow(old):
        new = current_job.step("open", open_account)
        seen.append(new.balance)
        for _ in range(2):
            current_job.step("look", lambda account: account.balance, old)
        current_job.step("top up", setattr, new, "balance", 2)
        current_job.step("close", session.delete, old)
        current_job.sleep("nap", 1)
        assert isinstance(old, bank.Account)
        with pytest.raises(JerbError, match="id=1 no longer exists.*'balance'"):
            _ = old.balance
        return old.id

    with bank.app.app_context():
        job = flow.delay(session.get(bank.Account, 1))
    bank.jerb.drain(advance=1)
    assert job.refresh().result == 1 and seen == [1, 2]


def test_emit_follows_the_sessions_transaction(bank):
    jerb, session = bank.jerb, bank.db.session
    job = jerb.job(name="flow")(lambda: current_job.wait_for("approved")).delay()
    jerb.drain()
    with bank.app.app_context():
        for value, end in (("rolled back", session.rollback), ("committed", session.commit)):
            bank.deposit(1)
            jerb.emit("approved", value)
            assert job.refresh().status == "blocked"
            end()
    assert job.refresh().status == "ready"
    jerb.drain()
    assert job.refresh().result == "committed" and len(jerb.jobs()) == 1


@pytest.mark.parametrize("bank", ["elsewhere"], indirect=True)
def test_receipts_are_removed_once_their_job_is_gone(bank):
    flow = bank.jerb.job(name="flow")(lambda: current_job.step("pay", bank.deposit, 1))
    gone, kept = flow.delay(), flow.delay()
    bank.jerb.drain()
    bank.jerb.delete(gone)
    state = bank.app.extensions["jerb"]
    list(receipts.prune(state))
    with bank.app.app_context():
        rows = bank.db.session.execute(sa.text(f"SELECT job FROM {state.namespace}_receipts"))
        assert rows.scalars().all() == [kept.id]
    bank.jerb.run_now(kept)
    bank.jerb.drain()
    assert bank.balance == 3


@pytest.mark.stores("postgresql", "mariadb")
def test_the_server_ends_a_transaction_that_freezes_before_its_commit(bank):
    limits = []
    with bank.app.app_context():
        engine = bank.db.engine
    query = "SELECT @@wait_timeout"
    if engine.dialect.name == "postgresql":
        query = "SHOW idle_in_transaction_session_timeout"

    def read_limit(session):
        limits.append(str(session.scalar(sa.text(query))).removesuffix("s"))

    def pay():
        bank.deposit(1)
        read_limit(bank.db.session)
        sa.event.listen(bank.db.session(), "before_commit", read_limit, once=True)

    @bank.jerb.job
    def flow():
        current_job.step("pay", pay)
        read_limit(bank.db.session)

    flow.delay()
    bank.jerb.drain()
    before, at_commit, after = limits
    assert at_commit == "10" != before == after


@pytest.mark.parametrize("setup", ["in memory", "without the outbox"])
def test_steps_write_and_enqueue_in_other_setups(tmp_path, monkeypatch, setup):
    if setup == "in memory":
        bank = Bank("sqlite://", {"TESTING": True}, tmp_path)
    else:
        config = {"JERB_OUTBOX": False, "JERB_URL": f"sqlite:///{tmp_path / 'jobs.db'}"}
        bank = Bank(f"sqlite:///{tmp_path / 'data.db'}", config, tmp_path)
    ran = []
    child = bank.jerb.job(name="child")(lambda: ran.append(1))

    @bank.jerb.job(backoff=0)
    def flow():
        current_job.wait_for(current_job.step("pay", lambda: bank.deposit(1) or child.delay()))

    job = flow.delay()
    crash_once(monkeypatch, "flask_jerb.steps.history.History.recorded")
    bank.jerb.drain(raise_errors=False)
    assert (job.refresh().status, len(job.errors), bank.balance, ran) == ("succeeded", 1, 1, [1])
    close_app(bank.app)


@pytest.mark.stores("postgresql", "mariadb")
def test_a_resuming_job_waits_for_the_apps_database(own_backend, tmp_path):
    config = {"JERB_URL": f"sqlite:///{tmp_path / 'jobs.db'}"}
    with contextlib.closing(Project(tmp_path, config)) as project:
        site = project.write(
            """
            from flask_sqlalchemy import SQLAlchemy

            db = SQLAlchemy(app)

            @jerb.job(retries=0)
            def flow():
                current_job.step("first", log, "first")
                return current_job.wait_for("approved")
            """,
            SQLALCHEMY_DATABASE_URI=own_backend.url,
        )
        worker, job = project.worker(), site.flow.delay()
        wait_until(lambda: job.refresh().status == "blocked", 60, "the job to wait")
        own_backend.server.kill()
        site.jerb.emit("approved", "by ada")
        wait_until(
            lambda: "waits for the app's database" in worker.output or job.refresh().errors,
            60,
            "the job to resume",
        )
        own_backend.server.start()
        assert (job.wait(60), job.errors, len(project.events("first"))) == ("by ada", [], 1)


@on_sqlite
def test_a_session_is_created_only_for_a_step_that_uses_it(bank):
    sessions, seen = bank.db.session.registry, []

    def pay_and_fail():
        bank.deposit(5)
        bank.db.session.commit()
        raise KeyError

    @bank.jerb.job
    def flow():
        seen.append(current_job.step("call", sessions.has))
        with contextlib.suppress(KeyError):
            current_job.step("pay", pay_and_fail)
        with bank.app.app_context():
            current_job.step("in a context of its own", bank.deposit, 1)

    flow.delay()
    bank.jerb.drain()
    assert (seen, bank.balance) == ([False], 1)


@on_sqlite
def test_a_step_cannot_put_another_session_in_place(bank):
    def replace():
        bank.db.session.registry.set(bank.db.session.session_factory())

    bank.jerb.job(name="flow")(lambda: current_job.step("a", replace)).delay()
    with pytest.raises(JerbError, match="put another in its place"):
        bank.jerb.drain()
