"""The database's address changes while outbox rows and receipts wait in it."""

from contextlib import closing

import pytest

from flask_jerb import current_job
from flask_jerb.steps.history import History
from tests.enqueue.transactions.test_outbox import dying, rows, sign_up, state
from tests.support.project import Project
from tests.support.servers import PgBouncer
from tests.support.sites import typed
from tests.support.standby import Standby
from tests.support.waiting import wait_until

ELSEWHERE = "sqlite:///jobs.sqlite"


@pytest.fixture
def make_shop(make_site):
    def style(table):
        db, user = typed(table)
        # A bind may be down when the app starts.
        db.create_all = lambda: db.metadata.create_all(db.engine)
        return db, user

    def make(url, store, **config):
        site = make_site(style, SQLALCHEMY_DATABASE_URI=url, JERB_URL=store, **config)

        def charge():
            site.ran.append("charge")
            site.add(None)
            return 7

        site.pay = site.jerb.job(name="pay", backoff=0, retries=5)(
            lambda: current_job.step("charge", charge)
        )
        return site

    return make


def leave_only_a_receipt(site):
    """Run a job up to its step's commit, and stop before the store has learned of it."""
    job = site.pay.delay()

    def crash(self, entries):
        site.jerb.pause("default")
        raise OSError("The process dies here.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(History, "append", crash)
        site.jerb.drain(raise_errors=False)
    site.jerb.resume("default")
    assert site.ran == ["charge"]
    return job


@pytest.mark.stores("postgresql", "mariadb")
def test_nothing_is_left_behind_when_the_app_takes_the_stores_address(make_shop, backend):
    other_name = backend.url.replace("127.0.0.1", "127.1")
    before = make_shop(other_name, backend.url, JERB_NAMESPACE=backend.namespace)
    job = leave_only_a_receipt(before)
    with dying():
        sign_up(before, "ada")
    assert len(rows(before)) == 1

    after = make_shop(backend.url, backend.url, JERB_NAMESPACE=backend.namespace)
    assert state(after).outbox().status(True).backlog == 1
    after.jerb.drain()
    assert (after.ran, job.refresh().result, rows(before)) == (["ada"], 7, [])


@pytest.mark.stores("postgresql")
def test_a_worker_beside_the_store_delivers_for_a_site_behind_a_pooler(
    make_site, backend, tmp_path
):
    with closing(Project(tmp_path, backend.config)) as project:
        project.write(
            """
            from flask_sqlalchemy import SQLAlchemy

            db = SQLAlchemy(app)
            mail = jerb.job(name="mail")(lambda: "sent")
            """,
            SQLALCHEMY_DATABASE_URI=backend.url,
        )
        project.worker()
        with PgBouncer(backend.server) as pooler:
            site = make_site(SQLALCHEMY_DATABASE_URI=pooler.url, **backend.config)
            mail = site.jerb.job(name="mail")(lambda: None)
            with dying(), site.app.app_context():
                site.add("ada")
                job = mail.delay()
                site.db.session.commit()
            wait_until(site.jerb.jobs, 30, "the delivery")
            assert job.wait(60) == "sent"


@pytest.mark.stores("postgresql")
def test_rows_are_delivered_after_the_primary_and_its_replica_have_swapped(
    make_shop, own_backend, caplog
):
    old = own_backend.server
    with Standby(old) as new:
        before = make_shop(old.url, ELSEWHERE, SQLALCHEMY_BINDS={"replica": new.url})
        with dying():
            sign_up(before, "ada")
        new.catch_up()
        old.stop()
        with new.connect() as connection:
            connection.execute("SELECT pg_promote()")
        after = make_shop(new.url, ELSEWHERE, SQLALCHEMY_BINDS={"replica": old.url})
        # The row may be a copy for as long as nobody can tell what has become of its database.
        assert (after.jerb.drain(), state(after).outbox().status(True).backlog) == (0, 1)
        assert "remove that bind" in caplog.text
        (old.data / "standby.signal").touch()
        old.start()
        assert (after.jerb.drain(), after.jerb.drain(), after.ran) == (1, 0, ["ada"])
        assert state(after).outbox().status(True).backlog == 0


@pytest.mark.stores("postgresql")
def test_a_receipt_counts_while_the_address_leads_to_a_standby(make_shop, own_backend):
    with Standby(own_backend.server) as standby:
        before = make_shop(own_backend.url, ELSEWHERE)
        job = leave_only_a_receipt(before)
        standby.catch_up()
        after = make_shop(standby.url, ELSEWHERE)
        after.jerb.drain(raise_errors=False)
        assert (after.ran, job.refresh().result) == ([], 7)
