"""Jerb's tables in a database that is replicated."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from flask_jerb import StoreUnavailable, current_job
from flask_jerb.steps import receipts
from flask_jerb.stores import DELIVERED
from tests.enqueue.transactions.test_outbox import dying, reasons, sign_up, state
from tests.support.servers import Postgres
from tests.support.standby import Standby
from tests.support.waiting import wait_until

ELSEWHERE = {"JERB_URL": "sqlite:///jobs.sqlite"}


def forget_deliveries(site):
    """Leave the store as it is a few minutes later, without the jobs and their markers."""
    site.jerb.store.clear()
    assert site.jerb.store.read_cells([DELIVERED]) == []


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("replica_is", ["a bind", "another service's database"])
def test_a_lagging_replica_delivers_nothing(make_site, own_backend, replica_is):
    with Standby(own_backend.server) as replica:
        binds = {"replica": replica.url} if replica_is == "a bind" else {}
        config = {"SQLALCHEMY_DATABASE_URI": own_backend.url, "SQLALCHEMY_BINDS": binds}
        site = reader = make_site(**config, **ELSEWHERE)
        with dying():
            sign_up(site, "ada")
        replica.fall_behind()
        if not binds:
            reader = make_site(SQLALCHEMY_DATABASE_URI=replica.url, **ELSEWHERE)
        assert site.jerb.drain() == 1
        forget_deliveries(site)
        with replica.connect() as connection:
            assert len(connection.execute("TABLE jerb_outbox").fetchall()) == 1
        assert (reader.jerb.drain(), state(reader).outbox().status(True).backlog) == (0, 0)


@pytest.mark.stores("mariadb")
def test_a_read_only_server_delivers_only_once_it_is_the_primary(make_site, own_backend):
    site = make_site(SQLALCHEMY_DATABASE_URI=own_backend.url, **ELSEWHERE)
    with dying():
        sign_up(site, "ada")
    with own_backend.server.connect() as connection:
        connection.query("SET GLOBAL read_only = ON")
        assert site.jerb.drain() == 0
        connection.query("SET GLOBAL read_only = OFF")
    assert site.jerb.drain() == 1


@pytest.mark.parametrize("primary", [None, "writer"])
def test_a_copy_that_takes_writes_is_neither_delivered_from_nor_changed(
    make_site, tmp_path, primary
):
    files = {bind: tmp_path / str(bind) / "app.sqlite" for bind in (None, "writer", "reader")}
    for file in files.values():
        file.parent.mkdir()
    urls = {bind: f"sqlite:///{file}" for bind, file in files.items()}
    site = make_site(SQLALCHEMY_DATABASE_URI=urls.pop(None), SQLALCHEMY_BINDS=urls, **ELSEWHERE)

    def write():
        engine = {"bind": site.db.engines[primary]}
        site.db.session.execute(sa.text("CREATE TABLE IF NOT EXISTS t (n)"), bind_arguments=engine)
        site.db.session.execute(sa.text("INSERT INTO t VALUES (1)"), bind_arguments=engine)

    @site.jerb.job
    def work():
        current_job.step("write", write)

    work.delay()
    site.jerb.drain()
    with dying(), site.app.app_context():
        write()
        site.note.delay(1)
        site.db.session.commit()
    copies = [file for bind, file in files.items() if bind != primary]
    for copy in copies:
        shutil.copy(files[primary], copy)
    content = files[primary].read_bytes()
    assert site.jerb.drain() == 1
    forget_deliveries(site)
    assert site.jerb.drain() == 0
    list(receipts.prune(state(site)))
    assert [copy.read_bytes() == content for copy in copies] == [True, True]
    with site.app.app_context(), site.db.engines[primary].connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM jerb_receipts").scalar() == 0


@pytest.fixture(params=["ALL TABLES", "TABLES IN SCHEMA public"])
def publisher(request, store_kind):
    with Postgres("--wal_level=logical") as server, server.connect() as connection:
        connection.execute(f"CREATE PUBLICATION everything FOR {request.param}")
        query = "SELECT tablename FROM pg_publication_tables"
        server.published = lambda: {name for (name,) in connection.execute(query)}
        yield server


def set_up(site):
    assert site.app.test_cli_runner().invoke(args=["jerb", "setup"]).exit_code == 0


@pytest.mark.stores("postgresql")
def test_only_setup_creates_an_outbox_that_would_be_published(make_site, publisher):
    site = make_site(SQLALCHEMY_DATABASE_URI=publisher.url, **ELSEWHERE)
    sign_up(site, "ada")
    assert "publication 'everything'" in reasons(site)["no_outbox"]
    assert (site.jerb.drain(), publisher.published()) == (1, {site.table})
    set_up(site)
    with dying():
        sign_up(site, "bob")
    assert (site.jerb.drain(), "no_outbox" in reasons(site)) == (1, False)


@pytest.mark.stores("postgresql")
def test_only_setup_creates_a_store_that_would_be_published(make_site, publisher):
    site = make_site(SQLALCHEMY_DATABASE_URI=publisher.url)
    with pytest.raises(StoreUnavailable, match=r"publication 'everything'.*flask jerb setup"):
        site.note.delay(1)
    assert publisher.published() == {site.table}
    set_up(site)
    sign_up(site, "ada", tags=["new"])
    assert site.jerb.drain() == 1


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("only", ["store", "app"])
def test_the_manuals_steps_keep_a_subscriber_replicating(make_site, publisher, tmp_path, only):
    page = (Path(__file__).parents[3] / "docs" / "stores.md").read_text()
    steps = re.findall(r"(?m)^\$ (.*)", page.split("## Logical replication")[1].split("\n## ")[0])
    config = {"JERB_URL": f"sqlite:///{tmp_path}/jobs.sqlite"} if only == "app" else {}
    config["SQLALCHEMY_DATABASE_URI"] = publisher.url
    site = make_site(**config)
    (tmp_path / "app.py").write_text(
        "import flask, flask_jerb, flask_sqlalchemy\n"
        f"app = flask.Flask(__name__); app.config.update({config!r})\n"
        "flask_sqlalchemy.SQLAlchemy(app); flask_jerb.Jerb(app)\n"
    )
    with Postgres() as subscriber, subscriber.connect() as copy:
        make_site(SQLALCHEMY_DATABASE_URI=subscriber.url)
        source, target = (server.url.replace("+psycopg", "") for server in (publisher, subscriber))
        copy.execute(f"CREATE SUBSCRIPTION name CONNECTION '{source}' PUBLICATION everything")
        folders = [Path(sys.executable).parent, Path(subscriber.binary).resolve().parent]
        path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
        env = os.environ | {"PATH": path, "SUBSCRIBER_URL": target}
        script = " && ".join(steps).replace("--only store", f"--only {only}")
        subprocess.run(["bash", "-o", "pipefail", "-c", script], cwd=tmp_path, env=env, check=True)
        syncing = "SELECT 1 FROM pg_subscription_rel WHERE srsubstate <> 'r'"
        wait_until(lambda: not copy.execute(syncing).fetchall(), 60, "the first copy")
        sign_up(site, "ada", tags=["new"])
        wait_until(lambda: copy.execute(f"TABLE {site.table}").fetchall(), 60, "the app's row")
        tables = copy.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        assert {name for (name,) in tables} == publisher.published() > {site.table}
