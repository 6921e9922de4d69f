"""The SQL store beside tenants, restricted users, other drivers and servers that demand TLS."""

import shutil
import sqlite3
import ssl
import subprocess
from contextlib import closing

import pytest
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy

from flask_jerb import Jerb
from flask_jerb.errors import ConfigError, StoreUnavailable
from flask_jerb.stores.sql import SQLStore
from tests.support.certificates import self_signed
from tests.support.servers import MariaDB, PgBouncer, Postgres
from tests.support.servers.base import HOST

TEXT = "Zoë 🙂 100%s"


class OneConnection(PgBouncer):
    def command(self):
        program, settings = super().command()
        settings.write_text(f"{settings.read_text()}default_pool_size = 1\n")
        return [program, settings]


@pytest.fixture
def admin(backend):
    engine = sa.create_engine(backend.url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        yield connection.exec_driver_sql


def shop(app, url, **engine_options):
    """Return the database, the extension, and a function that commits a row with a job."""
    app.config.update(SQLALCHEMY_DATABASE_URI=url, SQLALCHEMY_ENGINE_OPTIONS=engine_options)
    db, jerb = SQLAlchemy(app), Jerb(app)
    echo = jerb.job(name="echo")(lambda text: text)

    def commit(*statements):
        with app.app_context():
            for statement in statements:
                db.session.execute(sa.text(statement))
            db.session.execute(sa.text("CREATE TEMPORARY TABLE IF NOT EXISTS note (n int)"))
            db.session.execute(sa.text("INSERT INTO note VALUES (1)"))
            job = echo.delay(TEXT)
            db.session.commit()
            assert jerb.drain() == 1
            return jerb.get(job.id).result

    return commit


@pytest.mark.stores("postgresql", "psycopg2", "mariadb")
def test_a_tenant_commits_jobs_to_the_one_table(app, backend, admin):
    tenant = f"{backend.namespace}_acme"
    admin(f"CREATE SCHEMA {tenant}")
    commit = shop(app, backend.url, execution_options={"schema_translate_map": {None: tenant}})
    switch = "USE" if backend.kind == "mariadb" else "SET LOCAL search_path TO"
    assert commit(f"{switch} {tenant}") == TEXT


@pytest.mark.stores("postgresql")
def test_a_search_path_in_connect_args_does_not_hide_jobs(app, backend, admin):
    other = f"{backend.namespace}_other"
    admin(f"CREATE SCHEMA {other}")
    admin(f"CREATE TABLE {other}.{backend.namespace}_jobs (id uuid)")
    assert shop(app, backend.url, connect_args={"options": f"-csearch_path={other}"})() == TEXT


@pytest.mark.stores("postgresql")
def test_a_role_that_may_not_add_jobs_is_told_what_to_grant(app, backend, admin):
    role = backend.namespace
    admin(f"CREATE ROLE {role}")
    commit = shop(app, backend.url)
    with pytest.raises(ConfigError, match="GRANT") as caught:
        commit(f"SET LOCAL ROLE {role}")
    admin(str(caught.value).partition("Run: ")[2])
    assert commit(f"SET LOCAL ROLE {role}") == TEXT


@pytest.mark.stores("mariadb")
@pytest.mark.parametrize("charset", ["utf8", "latin1"])
def test_text_survives_the_character_set_of_the_app(app, backend, charset):
    assert shop(app, f"{backend.url}?charset={charset}")() == TEXT


@pytest.mark.stores("postgresql")
def test_an_app_on_pg8000_commits_jobs(app, backend):
    del app.config["JERB_URL"]
    assert shop(app, backend.url.replace("+psycopg", "+pg8000"))() == TEXT


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"connect_args": {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}}, "ssl_context"),
        ({"creator": lambda: None}, "creator="),
    ],
)
def test_security_that_cannot_be_copied_to_another_driver_is_refused(options, named):
    with pytest.raises(ConfigError, match=named):
        SQLStore(sa.create_engine("postgresql+pg8000://127.0.0.1:1/app", **options))


def test_an_engine_that_connects_elsewhere_is_not_the_stores_database():
    url = "postgresql+psycopg://127.0.0.1:1/app"
    store = SQLStore(url)
    assert store.lives_in(sa.create_engine(url, connect_args={"application_name": "shop"}))
    assert not store.lives_in(sa.create_engine(url, connect_args={"dbname": "other"}))
    assert not store.lives_in(sa.create_engine(url, creator=lambda: None))


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2", "mysql"])
@pytest.mark.parametrize("option", ["colour=s3cret", "sslmode=s3cret"])
def test_an_option_that_cannot_be_honoured_is_named(scheme, option):
    with pytest.raises(ConfigError, match=option.partition("=")[0]) as caught:
        SQLStore(f"{scheme}://127.0.0.1:1/app?{option}")
    assert "s3cret" not in str(caught.value)


def connects(url_or_engine):
    with closing(SQLStore(url_or_engine)) as store:
        try:
            return store.now() > 0
        except StoreUnavailable:
            return False


@pytest.mark.stores("postgresql", "mariadb")
def test_a_url_that_requires_tls_never_connects_without_it(backend):
    assert connects(f"{backend.url}?ssl-mode=PREFERRED")
    for option in (
        *("ssl-mode=REQUIRED", "sslaccept=strict", "ssl=true", "requireSSL=true"),
        *("useSSL=true&verifyServerCertificate=false", "sslmode=require&sslmode=disable"),
    ):
        assert not connects(f"{backend.url}?{option}"), option
    assert connects(f"{backend.url}?useSSL=false&requireSSL=false")


@pytest.mark.parametrize(
    "option", ["useSSL=ture", "ssl_disabled=flase", "allowPublicKeyRetrieval=false"]
)
def test_a_switch_that_is_mistyped_or_cannot_be_turned_off_is_refused(option):
    with pytest.raises(ConfigError, match=option.partition("=")[0].lower()):
        SQLStore(f"mysql://127.0.0.1:1/app?{option}")


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("options", [{"sslmode": "require"}, {"requiressl": "1"}])
def test_jerb_url_takes_over_the_tls_options_of_the_apps_engine(app, backend, options):
    shop(app, backend.url, connect_args=options)
    with pytest.raises(StoreUnavailable, match="SSL"):
        app.extensions["jerb"].now()


def certificate_for(server):
    files = self_signed(server.directory)
    for file in files:
        shutil.chown(file, server.directory.stat().st_uid)
    return files


def postgres_with_tls():
    server = Postgres()
    certificate, key = certificate_for(server)
    server.extra_args += ("--ssl=on", f"--ssl_cert_file={certificate}", f"--ssl_key_file={key}")
    return server, certificate


@pytest.mark.stores("postgresql")
@pytest.mark.usefixtures("store_kind")
def test_the_postgresql_urls_of_hosts():
    server, certificate = postgres_with_tls()
    server.extra_args += (f"--unix_socket_directories={server.directory}",)
    with server:
        with server.connect() as connection:
            connection.execute("ALTER ROLE postgres PASSWORD 'pw'")
            (server.data / "pg_hba.conf").write_text(
                "local all all trust\nhostssl all all all scram-sha-256\n"
            )
            connection.execute("SELECT pg_reload_conf()")
        url = server.url.replace("postgresql+psycopg://postgres", "postgres://postgres:pw")
        for query in (
            "",
            "sslmode=require&channel_binding=require",
            "sslmode=require&supa=base-pooler.x",
            "pgbouncer=true&connection_limit=1&schema=public",
            "sslmode=no-verify",
            "ssl=true",
            "ssl=True&sslmode=require&sslmode=require",
            f"sslmode=verify-full&sslrootcert={certificate}",
        ):
            assert connects(f"{url}?{query}"), query
        for query in ("sslaccept=strict", "sslrootcert=system", "ssl=true&sslmode=verify-full"):
            assert not connects(f"{url}?{query}"), query
        # An engine whose driver Jerb cannot use has its arguments translated, and True verifies.
        other_driver = url.replace("postgres:", "postgresql+pg8000:", 1)
        assert connects(sa.create_engine(other_driver))
        assert not connects(sa.create_engine(other_driver, connect_args={"ssl": True}))
        socket = f"{server.directory}/.s.PGSQL.{server.port}"
        assert connects(f"postgresql+pg8000://postgres@/postgres?unix_sock={socket}")


@pytest.mark.stores("postgresql")
@pytest.mark.usefixtures("store_kind")
def test_ssl_true_verifies_with_an_authority_and_warns_without_one(monkeypatch, caplog):
    server, certificate = postgres_with_tls()

    def check_name_is_verified(query):
        assert connects(f"{server.url}?{query}")
        assert not connects(f"{server.url.replace(HOST, 'localhost')}?hostaddr={HOST}&{query}")

    with server:
        check_name_is_verified(f"ssl=true&sslrootcert={certificate}")
        check_name_is_verified(f"ssl=true&sslmode=require&sslrootcert={certificate}")
        assert connects(f"{server.url}?sslmode=require")
        assert "not verified" not in caplog.text
        assert connects(f"{server.url}?ssl=true")
        assert caplog.text.count("not verified") == 1
        monkeypatch.setenv("PGSSLROOTCERT", str(certificate))
        check_name_is_verified("ssl=true&sslmode=verify-ca")


@pytest.mark.stores("postgresql", "psycopg2")
def test_the_systems_authorities_verify_certificate_and_name(store_kind, monkeypatch, tmp_path):
    server, certificate = postgres_with_tls()
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    # A test must not add to the system's authorities, so Python is told of another file.
    paths = ssl.get_default_verify_paths()._replace(cafile=str(certificate))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    with server:
        url = server.url.replace("+psycopg", "+psycopg2" if store_kind == "psycopg2" else "")
        for query in (
            "sslrootcert=system",
            "sslmode=verify-full&sslrootcert=system",
            "ssl=true&sslrootcert=system",
            "sslmode=require&sslaccept=strict",
        ):
            assert connects(f"{url}?{query}"), query
            assert not connects(f"{url.replace(HOST, 'localhost')}?hostaddr={HOST}&{query}"), query

        paths = paths._replace(cafile=str(self_signed(tmp_path)[0]))
        assert not connects(f"{url}?sslrootcert=system")

        authorities = tmp_path / "authorities"
        authorities.mkdir()
        shutil.copy(certificate, authorities)
        subprocess.run(["openssl", "rehash", authorities], check=True)
        monkeypatch.setenv("SSL_CERT_DIR", str(authorities))
        assert connects(f"{url}?sslrootcert=system")


@pytest.mark.stores("mariadb")
@pytest.mark.usefixtures("store_kind")
def test_the_mysql_urls_of_hosts_and_statement_based_logs():
    server = MariaDB("--log-bin=binlog", "--binlog-format=STATEMENT")
    certificate, key = certificate_for(server)
    server.extra_args += (f"--ssl-cert={certificate}", f"--ssl-key={key}")
    with server:
        with server.connect() as connection:
            connection.cursor().execute("SET GLOBAL require_secure_transport = ON")
        url = server.url.replace("+pymysql", "")
        for query in (
            "ssl-mode=REQUIRED",
            "reconnect=true&sslaccept=accept_invalid_certs",
            "useSSL=true&verifyServerCertificate=false",
            "useSSL=true&requireSSL=false&serverTimezone=UTC&allowPublicKeyRetrieval=true",
            f"useSSL=true&verifyServerCertificate=true&ssl-ca={certificate}",
            f"ssl-mode=VERIFY_IDENTITY&ssl-ca={certificate}",
            f"ssl_ca={certificate}&ssl_verify_cert=true&ssl_verify_identity=true",
            f"ssl_ca={certificate}&ssl_verify_cert=required",
        ):
            assert connects(f"{url}?{query}"), query
        for query in (
            *("sslaccept=strict", 'ssl={"rejectUnauthorized":true}', "ssl=true"),
            *("useSSL=true&verifyServerCertificate=true", "ssl-mode=DISABLED", "useSSL=false"),
        ):
            assert not connects(f"{url}?{query}"), query
        misnamed = f"{url.replace(HOST, 'localhost')}?ssl-mode=REQUIRED&ssl_ca={certificate}"
        assert connects(misnamed)
        assert not connects(f"{misnamed}&ssl_check_hostname=true")
        with closing(SQLStore(url)) as store, pytest.raises(StoreUnavailable, match="to ROW or"):
            store.setup()


def test_an_old_database_is_refused(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(ConfigError, match=r"SQLite 3\.33 or later, but this is 3\.31\.1"):
        SQLStore("sqlite://").setup()


@pytest.mark.stores("postgresql")
def test_a_request_that_holds_the_last_pooled_connection_can_enqueue(app, backend, monkeypatch):
    with OneConnection(backend.server) as pooler:
        del app.config["JERB_URL"]
        commit = shop(app, pooler.url, connect_args={"prepare_threshold": None})
        app.extensions["jerb"].now()
        monkeypatch.setattr("flask_jerb.core.state._RESYNC", 0)
        assert commit("SELECT 1") == TEXT


@pytest.mark.stores("postgresql", "psycopg2")
def test_a_first_enqueue_needs_no_second_connection_from_a_full_pooler(app, backend):
    store = SQLStore(backend.url, backend.namespace)
    with closing(store), OneConnection(backend.server) as pooler:
        store.setup()
        url = backend.url.replace(f":{backend.server.port}", f":{pooler.port}")
        del app.config["JERB_URL"]
        app.config.update(SQLALCHEMY_DATABASE_URI=url, JERB_NAMESPACE=backend.namespace)
        db, jerb = SQLAlchemy(app), Jerb(app)
        work = jerb.job(name="work")(lambda: None)
        with app.app_context():
            db.session.execute(sa.text("CREATE TEMP TABLE data (n int) ON COMMIT DROP"))
            job = work.using(tags=["first"]).delay()
            db.session.commit()
        assert job.refresh().status == "ready"
