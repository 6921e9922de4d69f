"""Alembic never drops a table that Jerb has made, however Alembic is run."""

import sys
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.project import Project

databases = pytest.mark.stores("sqlite", "postgresql", "mariadb")

#: Releases of Alembic before 1.18 load no plugins.
WITHOUT_PLUGINS = """
from alembic.runtime import plugins
plugins._all_plugins["alembic.autogenerate.flask_jerb"].remove()
"""
COMPARE = """
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

with sa.create_engine({url!r}).connect() as connection:
    changes = compare_metadata(MigrationContext.configure(connection), sa.MetaData())
print(*(change[1].name for change in changes if change[0] == "remove_table"))
"""
SHOP = """
from flask_migrate import Migrate
from flask_sqlalchemy import SQLAlchemy

db = SQLAlchemy(app)
Migrate(app, db)

class Charge(db.Model):
    id = db.Column(db.Integer, primary_key=True)

def charge():
    log("charge")
    db.session.add(Charge())

@jerb.job(tags=["order"])
def order():
    current_job.step("charge", charge)
    return current_job.wait_for("approved")
"""


@pytest.fixture
def tables(make_site, backend):
    """Every table that Jerb can make, as the database lists them, and the app's own table."""
    config = {"SQLALCHEMY_DATABASE_URI": backend.url, "JERB_NAMESPACE": backend.namespace}
    for store in (backend.url, "sqlite:///elsewhere.sqlite"):
        site = make_site(**config, JERB_URL=store)
        assert site.app.test_cli_runner().invoke(args=["jerb", "setup"]).exit_code == 0
    with site.app.app_context():
        names = sa.inspect(site.db.engine).get_table_names()
    ours = {name for name in names if name.startswith(backend.namespace)}
    assert len(ours) > 5
    return ours


def changes(url, metadata, namespace):
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        options = {"include_name": lambda name, kind, _: kind != "table" or namespace in name}
        found = compare_metadata(MigrationContext.configure(connection, opts=options), metadata)
    return {(change[0], change[1].name) for change in found if "table" in change[0]}


@databases
@pytest.mark.parametrize(
    "start",
    ["", f"{WITHOUT_PLUGINS}\nimport flask_jerb; flask_jerb.Jerb()"],
    ids=["without importing Jerb", "without plugins or an app"],
)
def test_alembic_needs_no_app_to_know_the_tables(tables, backend, folder, start):
    program = folder.spawn(sys.executable, "-c", start + COMPARE.format(url=backend.url))
    assert program.wait() == 0
    assert tables & {*program.output.split()} == {f"{backend.namespace}_user"}


@databases
def test_an_apps_own_tables_are_compared_even_if_they_are_named_like_jerbs(tables, backend):
    prefix, metadata = f"{backend.namespace}_shop", sa.MetaData()
    lookalikes = [
        sa.Table(f"{prefix}_{kind}", metadata, sa.Column("version", sa.Integer))
        for kind in ("jobs", "format", "outbox")
    ]
    metadata.create_all(sa.create_engine(backend.url, poolclass=sa.NullPool))
    removed = {("remove_table", table.name) for table in lookalikes}
    assert changes(backend.url, sa.MetaData(), prefix) == removed


@pytest.mark.stores("sqlite")
def test_tables_that_the_app_has_reflected_are_not_created_again(tables, backend):
    metadata = sa.MetaData()
    metadata.reflect(sa.create_engine(backend.url, poolclass=sa.NullPool))
    assert changes(backend.url, metadata, backend.namespace) == set()


@pytest.mark.stores("sqlite", "postgresql")
@pytest.mark.parametrize("store", ["beside the data", "elsewhere"])
def test_a_suspended_job_finishes_after_flask_migrate(own_backend, tmp_path, store):
    url = own_backend.url if store == "beside the data" else "sqlite:///elsewhere.sqlite"
    config = {"SQLALCHEMY_DATABASE_URI": own_backend.url, "JERB_URL": url}
    with closing(Project(tmp_path, config)) as project:
        shop = project.write(SHOP)
        with shop.app.app_context():
            shop.db.create_all()
            job = shop.order.delay()
            project.burst()
            shop.db.session.execute(sa.text("CREATE TABLE unwanted (id int)"))
            shop.db.session.commit()
            before = {*sa.inspect(shop.db.engine).get_table_names()}
        for command in ("init", "migrate", "upgrade"):
            run = project.flask("db", command)
            assert (run.wait(), "jerb_" in run.output) == (0, False)
        with shop.app.app_context():
            after = {*sa.inspect(shop.db.engine).get_table_names()}
            assert after == before - {"unwanted"} | {"alembic_version"}
            assert job.refresh().status == "blocked"
            shop.jerb.emit("approved", "yes")
        project.burst()
        assert (job.refresh().result, len(project.events("charge"))) == ("yes", 1)
