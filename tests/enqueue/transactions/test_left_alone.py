"""The app's connections are the app's: Jerb adds rows to its transactions, and no more."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from flask import current_app, g, request
from psycopg_pool import ConnectionPool

from flask_jerb import ConfigError, StoreUnavailable, current_job
from flask_jerb.errors import StepMisuse
from tests.enqueue.transactions.test_outbox import dying, rows, sign_up, state
from tests.stores.sql.test_hosts import OneConnection
from tests.support.project import Project
from tests.support.servers import PgBouncer
from tests.support.standby import Standby
from tests.support.waiting import wait_until

ELSEWHERE = "sqlite:///jobs.sqlite"
stores = pytest.mark.parametrize("store", [None, ELSEWHERE], ids=["beside the data", "elsewhere"])

TENANTS = """
DROP SCHEMA public CASCADE; CREATE SCHEMA public;
GRANT USAGE ON SCHEMA public TO ada, bob;
CREATE TABLE note (id serial PRIMARY KEY, tenant text DEFAULT current_user);
GRANT ALL ON note, note_id_seq TO ada, bob;
ALTER TABLE note ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON note USING (tenant = current_user);
INSERT INTO note (tenant) VALUES ('ada'), ('bob');
ALTER DEFAULT PRIVILEGES GRANT INSERT ON TABLES TO ada, bob;
"""
#: An app that serves some requests, migrates, and prints all that it has seen meanwhile.
APP = """
import json, sys
import flask_migrate, sqlalchemy as sa
from flask import Flask, current_app, has_request_context, request
from flask_sqlalchemy import SQLAlchemy

config = json.loads(sys.argv[1])
app = Flask("tenants", instance_path=config["FOLDER"])
app.config.update(config, TIMEOUT="17s")
db, seen, jerb = SQLAlchemy(app), [], None
flask_migrate.Migrate(app, db, directory=config["FOLDER"] + "/migrations")
if "JERB_URL" in config:
    from flask_jerb import Jerb
    jerb = Jerb(app)
    mail = jerb.job(name="mail")(lambda: None)

class Note(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    tenant = db.Column(db.Text, server_default=sa.text("current_user"))

def connect(connection, entry):
    connection.cursor().execute(f"SET statement_timeout = '{current_app.config['TIMEOUT']}'")
    connection.commit()

def checkout(connection, entry, proxy):
    seen.append(role := request.args["tenant"] if has_request_context() else "NONE")
    connection.cursor().execute(f"SET ROLE {role}")

@app.get("/")
def read():
    sql = "SELECT current_user, current_setting('statement_timeout'), array_agg(tenant) FROM note"
    bind = {"bind": db.engines[request.args.get("bind")]}
    return [*db.session.execute(sa.text(sql), bind_arguments=bind).one()]

@app.post("/")
def write():
    before = read()
    db.session.add(Note())
    db.session.flush()
    if jerb:
        mail.using(tags=["note"]).delay()
    during = read()
    db.session.commit()
    return [before, during, read()]

with app.app_context():
    engines = [db.engine, db.engines["replica"]]
for target in engines if config["LISTEN_ON"] == "engines" else [sa.pool.Pool]:
    sa.event.listen(target, "connect", connect)
    sa.event.listen(target, "checkout", checkout)
for engine in engines:
    for name in ("commit", "rollback", "checkin"):
        sa.event.listen(engine, name, lambda *event, name=name: seen.append(name))

client = app.test_client()
seen.append(client.get("/?tenant=bob&bind=replica").json)
for method in ("GET", "POST"):
    for tenant in ("ada", "bob", "ada"):
        seen.append(client.open(f"/?tenant={tenant}", method=method).json)
        if jerb:
            assert jerb.drain() == (method == "POST")
seen.append([engine.pool.status() for engine in engines])
with app.app_context():
    flask_migrate.init()
    flask_migrate.migrate()
    flask_migrate.upgrade()
seen.append(client.get("/?tenant=bob").json)
print(json.dumps(seen))
"""


@pytest.mark.stores("postgresql", "psycopg2")
@pytest.mark.parametrize("listen_on", ["engines", "all pools"])
def test_an_app_with_tenants_sees_the_same_with_and_without_jerb(own_backend, tmp_path, listen_on):
    def watch(name, **config):
        with own_backend.server.connect() as connection:
            connection.execute(TENANTS)
        replica.catch_up()
        replica_url = sa.make_url(own_backend.url).set(port=replica.port).render_as_string()
        config |= {"FOLDER": str(tmp_path / name), "LISTEN_ON": listen_on}
        config["SQLALCHEMY_DATABASE_URI"] = own_backend.url
        config["SQLALCHEMY_BINDS"] = {"replica": replica_url}
        program = project.spawn(sys.executable, "-c", APP, json.dumps(config))
        assert program.wait() == 0
        assert "No changes in schema detected" in program.output
        return json.loads(program.output.splitlines()[-1])

    with own_backend.server.connect() as connection:
        connection.execute("CREATE ROLE ada; CREATE ROLE bob")
    with Standby(own_backend.server) as replica, closing(Project(tmp_path, {})) as project:
        alone = watch("alone")
        assert alone[-1] == ["bob", "17s", ["bob", "bob"]]
        assert watch("beside", JERB_URL=None) == alone
        assert watch("elsewhere", JERB_URL=ELSEWHERE) == alone


@pytest.fixture
def make_shop(make_site, backend):
    def make(store, url=backend.url, **options):
        config = {"JERB_NAMESPACE": backend.namespace, "SQLALCHEMY_ENGINE_OPTIONS": options}
        site = make_site(SQLALCHEMY_DATABASE_URI=url, JERB_URL=store, **config)
        with site.app.app_context():
            site.engine = site.db.engine
        site.pay = site.jerb.job(name="pay")(lambda: current_job.step("pay", pay, site))
        return site

    def pay(site):
        site.add("paid")

    return make


def table_names(site, namespace):
    with site.app.app_context():
        return {name for name in sa.inspect(site.engine).get_table_names() if namespace in name}


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_a_table_is_created_only_when_a_transaction_needs_it(make_shop, backend):
    site, namespace = make_shop("sqlite:///other.sqlite"), backend.namespace
    site.note.delay(1)
    assert (site.jerb.drain(), site.names()) == (1, [])
    assert table_names(site, namespace) == {site.table}
    sign_up(site, "ada")
    assert table_names(site, namespace) == {site.table, f"{namespace}_outbox"}
    site.pay.delay()
    assert (site.jerb.drain(), site.names()) == (2, ["ada", "paid"])
    assert f"{namespace}_receipts" in table_names(site, namespace)


@pytest.mark.stores("postgresql", "mariadb")
@stores
def test_a_connect_listener_gets_the_app_but_nothing_of_the_request(make_shop, store):
    site, seen = make_shop(store), []
    sa.event.listen(
        site.engine, "connect", lambda *event: seen.append((current_app.name, g.get("tenant")))
    )
    teardowns = []
    site.app.teardown_appcontext(teardowns.append)
    with site.app.test_request_context():
        g.tenant = "ada"
        site.note.delay(site.add("ada"))
        site.db.session.commit()
        assert teardowns == []
        rows(site)  # If the store is elsewhere, this is what needs a connection of Jerb's.
        assert {*seen} == {("site", None)}
    assert site.jerb.drain() == 1


@pytest.mark.stores("postgresql", "mariadb")
def test_a_connect_listener_that_needs_a_request_is_named_as_the_cause(make_shop):
    site = make_shop(None)
    sa.event.listen(site.engine, "connect", lambda *event: request.host)
    with site.app.test_request_context(), pytest.raises(StoreUnavailable, match="but no request"):
        site.note.delay(1)


@pytest.fixture
def make_staging(make_site, own_backend):
    """Makes an app whose listener for an event chooses the schema `staging`."""
    choice = "USE staging" if own_backend.kind == "mariadb" else "SET search_path = staging"

    def choose(connection, *event):
        connection.cursor().execute(choice)
        connection.commit()

    def make(event, url=own_backend.url):
        site = make_site(SQLALCHEMY_DATABASE_URI=url)
        with site.app.app_context():
            site.db.engine.dispose()
            sa.event.listen(site.db.engine, event, choose)
            site.db.session.execute(sa.text("CREATE TABLE IF NOT EXISTS staging.t (n int)"))
            site.db.session.commit()
        return site

    with own_backend.server.connect() as connection:
        connection.cursor().execute("CREATE SCHEMA staging")
    return make


@pytest.mark.stores("postgresql", "mariadb")
def test_jobs_where_a_checkout_listener_leads_are_not_hidden(make_staging, make_site, own_backend):
    job = make_staging("connect").note.delay(1)
    for _ in ("alone", "beside another deployment's tables"):
        with pytest.raises(ConfigError, match=r"tables in 'staging'.*in a connect listener"):
            make_staging("checkout").jerb.get(job.id)
        assert make_site(SQLALCHEMY_DATABASE_URI=own_backend.url).jerb.jobs() == []


@pytest.mark.stores("postgresql")
def test_a_connect_listeners_schema_holds_behind_a_pooler(make_staging, make_site, own_backend):
    class SessionPooler(PgBouncer):
        def command(self):
            program, settings = super().command()
            settings.write_text(settings.read_text().replace("= transaction", "= session"))
            return [program, settings]

    production = make_site(SQLALCHEMY_DATABASE_URI=own_backend.url)
    assert production.jerb.jobs() == []
    with SessionPooler(own_backend.server) as pooler:
        site = make_staging("connect", pooler.url)
        with site.app.app_context():
            site.db.session.execute(sa.text("INSERT INTO t VALUES (1)"))
            site.note.delay(1)
            site.db.session.commit()
        assert (production.jerb.jobs(), site.jerb.drain()) == ([], 1)


@pytest.mark.stores("postgresql", "mariadb")
def test_an_engine_with_one_shared_connection_can_hold_the_store(make_shop):
    site = make_shop(None, poolclass=sa.StaticPool)
    sign_up(site, "ada")
    assert site.jerb.drain() == 1


@pytest.mark.stores("postgresql")
def test_the_store_takes_no_connection_from_a_drivers_pool(make_shop, backend):
    address = backend.url.replace("+psycopg", "")
    with ConnectionPool(address, min_size=1, close_returns=True, open=True) as pool:
        options = {"creator": pool.getconn, "poolclass": sa.NullPool}
        with pytest.raises(ConfigError, match="set JERB_URL"):
            make_shop(None, **options).note.delay(1)
        site = make_shop(backend.url, **options)
        with site.app.app_context():
            site.add("never", flush=True)
        site.pay.delay()
        assert (site.jerb.drain(), site.names()) == (1, ["paid"])


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("pool", [sa.QueuePool, sa.NullPool])
def test_no_connection_of_jerbs_outlasts_the_apps_own(make_shop, backend, pool, monkeypatch):
    monkeypatch.setattr("flask_jerb.enqueue.transactions.own_pool.SPARE_LIFETIME", 3600)
    name = backend.namespace
    site = make_shop(ELSEWHERE, poolclass=pool, connect_args={"application_name": name})
    site.pay.delay()
    assert site.jerb.drain() == 1
    if pool is sa.QueuePool:
        site.engine.dispose()
    with backend.server.connect() as connection:
        query = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s"
        wait_until(lambda: not connection.execute(query, [name]).fetchall())


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("chosen_in", ["the job", "a listener"])
def test_a_step_never_runs_without_the_tenant_that_was_chosen(make_shop, chosen_in):
    site, choice = make_shop(None), sa.text("SET LOCAL app.tenant = 'ada'")

    def tenant():
        return site.db.session.scalar(sa.text("SHOW app.tenant"))

    @site.jerb.job
    def report():
        if chosen_in == "the job":
            site.db.session.execute(choice)
        else:
            sa.event.listen(site.db.session(), "after_begin", lambda s, t, c: c.execute(choice))
        return [tenant(), current_job.step("one", tenant), current_job.step("two", tenant)]

    job = report.delay()
    if chosen_in == "the job":
        with pytest.raises(StepMisuse, match="Set it inside the step"):
            site.jerb.drain()
    else:
        site.jerb.drain()
        assert job.refresh().result == ["ada"] * 3


@pytest.mark.stores("postgresql")
def test_a_listener_may_choose_a_tenant_on_a_connection_that_a_test_shares(make_shop):
    site, choice = make_shop(None), sa.text("SET LOCAL app.tenant = 'ada'")

    def tenant():
        return site.db.session.scalar(sa.text("SHOW app.tenant"))

    job = site.jerb.job(name="report")(lambda: [tenant(), current_job.step("one", tenant)]).delay()
    with site.app.app_context(), site.engine.connect() as connection, connection.begin():
        sa.event.listen(site.db.session, "after_begin", lambda s, t, c: c.execute(choice))
        site.db.engines[None] = connection
        site.add("ada")
        site.db.session.commit()
        site.jerb.drain()
    assert job.refresh().result == ["ada", "ada"]


@pytest.mark.stores("postgresql", "mariadb")
def test_a_step_after_a_read_leaves_the_transaction_of_a_tests_fixture_open(make_shop):
    site = make_shop(None)

    def names():
        return site.db.session.scalars(sa.select(site.User.name)).all()

    job = site.jerb.job(name="report")(lambda: [names(), current_job.step("one", names)]).delay()
    with site.app.app_context(), site.engine.connect() as connection:
        connection.begin()
        site.db.engines[None] = connection
        site.add("ada")
        site.db.session.commit()
        site.jerb.drain()
    assert job.refresh().result == [["ada"], ["ada"]]


@pytest.mark.stores("mariadb")
def test_a_setting_for_one_statement_is_no_setting_of_the_session(make_shop, backend):
    site = make_shop(ELSEWHERE)

    def run(sql):
        site.db.session.execute(sa.text(f"SET STATEMENT max_statement_time = 9 FOR {sql}"))

    @site.jerb.job
    def report():
        run("SELECT 1")
        current_job.step("write", run, f"INSERT INTO {site.table} (name) VALUES ('ada')")

    report.delay()
    assert (site.jerb.drain(), site.names()) == (1, ["ada"])
    assert f"{backend.namespace}_receipts" in table_names(site, backend.namespace)


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "pg8000"])
def test_jerbs_reads_do_not_conflict_with_a_serializable_transaction(make_shop, backend, driver):
    url = backend.url.replace("+psycopg", f"+{driver}")
    site = make_shop(ELSEWHERE, url, isolation_level="SERIALIZABLE")
    with dying():
        sign_up(site, "ada")
    with dying(), site.app.app_context():
        site.db.session.execute(sa.select(site.User)).all()
        with site.engine.begin() as other:
            other.execute(sa.insert(site.User).values(name="eve"))
        state(site).outbox().flush()
        site.note.delay(site.add("bob"))
        site.db.session.commit()
    assert (len(rows(site)), site.jerb.drain()) == (1, 2)


@pytest.mark.stores("postgresql")
@stores
def test_an_app_may_have_psycopg_prepare_every_statement(make_shop, store):
    site = make_shop(store, connect_args={"prepare_threshold": 0})
    with dying():
        sign_up(site, "ada")
        sign_up(site, "bob", tags=["b"])
    site.pay.delay()
    assert (site.jerb.drain(), site.names()) == (3, ["ada", "bob", "paid"])


@pytest.mark.stores("postgresql")
def test_the_outbox_and_receipts_work_through_a_driver_that_the_store_lacks(make_shop, backend):
    site = make_shop(ELSEWHERE, backend.url.replace("+psycopg", "+pg8000"))
    with dying():
        sign_up(site, "ada")
    site.pay.delay()
    assert (site.jerb.drain(), site.names(), rows(site)) == (2, ["ada", "paid"], [])


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_rows_are_delivered_and_removed_while_the_app_uses_all_its_connections(make_shop):
    site = make_shop("sqlite:///other.sqlite", pool_size=1, max_overflow=0)
    with dying(), site.app.app_context():
        site.add("ada")
        site.note.delay(1)
        site.db.session.commit()
    with site.engine.connect():
        assert (site.jerb.drain(), rows(site)) == (1, [])


@pytest.mark.stores("postgresql")
def test_the_first_commit_and_step_need_no_second_connection_from_a_pooler(make_shop, backend):
    with OneConnection(backend.server) as pooler:
        site = make_shop(ELSEWHERE, pooler.url, connect_args={"prepare_threshold": None})
        with dying():
            sign_up(site, "ada")
        site.pay.delay()
        assert (site.jerb.drain(), site.names()) == (2, ["ada", "paid"])


@pytest.mark.stores("postgresql")
def test_a_tenants_first_commit_does_not_wait_for_ever_behind_a_full_pooler(make_shop, backend):
    with OneConnection(backend.server) as pooler:
        site = make_shop(ELSEWHERE, pooler.url, connect_args={"prepare_threshold": None})
        with site.app.app_context():
            site.db.session.execute(sa.text("SET LOCAL ROLE pg_write_all_data"))
            site.db.session.execute(sa.text(f"INSERT INTO {site.table} VALUES (1, 'ada')"))
            site.note.delay(1)
            site.db.session.commit()
        wait_until(lambda: len(table_names(site, backend.namespace)) == 2, what="the outbox")
        assert site.jerb.drain() == 1


@pytest.mark.stores("postgresql", "mariadb")
def test_many_first_commits_at_once_all_use_the_outbox(make_shop):
    site, ready = make_shop(ELSEWHERE), threading.Barrier(8)

    def commit(number):
        with site.app.app_context():
            site.note.delay(site.add(str(number), flush=True))
            ready.wait()
            site.db.session.commit()

    with dying(), ThreadPoolExecutor(8) as pool:
        list(pool.map(commit, range(8)))
    assert (len(rows(site)), site.jerb.drain()) == (8, 8)


@pytest.mark.stores("postgresql", "psycopg2")
def test_a_first_enqueue_behind_a_pooler_keeps_the_transactions_settings(make_shop, backend):
    make_shop(None).jerb.store.setup()
    role, namespace = f"{backend.namespace}_role", backend.namespace
    with backend.server.connect() as owner:
        owner.execute(f"CREATE ROLE {role}; GRANT INSERT ON {namespace}_jobs TO {role}")
    with OneConnection(backend.server) as pooler:
        site = make_shop(None, sa.make_url(backend.url).set(port=pooler.port))
        with site.app.app_context():
            execute = site.db.session.execute
            site.add("ada", flush=True)
            execute(sa.text(f"SET LOCAL ROLE {role}; SET LOCAL search_path = tenant"))
            site.note.delay(1)
            query = sa.text("SELECT current_user, current_setting('search_path')")
            assert execute(query).one() == (role, "tenant")
            site.db.session.commit()
        assert (site.jerb.drain(), site.names()) == (1, ["ada"])


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize(
    "choice", ["SET LOCAL app.tenant = 'ada'", "SELECT set_config('app.tenant', 'ada', true)"]
)
def test_drain_does_not_end_a_transaction_that_has_chosen_a_tenant(make_shop, choice):
    site = make_shop(None, isolation_level="REPEATABLE READ")
    with site.app.app_context():
        site.db.session.execute(sa.text(choice))
        site.jerb.drain()
        assert site.db.session.scalar(sa.text("SHOW app.tenant")) == "ada"


@pytest.mark.stores("mariadb")
@stores
def test_a_step_leaves_no_idle_limit_on_a_connection_that_the_app_keeps(make_shop, store):
    site = make_shop(store)
    with site.app.app_context(), site.engine.connect() as connection:
        before = connection.exec_driver_sql("SELECT @@wait_timeout").scalar()
        connection.rollback()
        site.db.engines[None] = connection
        site.pay.delay()
        assert site.jerb.drain() == 1
        assert connection.exec_driver_sql("SELECT @@wait_timeout").scalar() == before
