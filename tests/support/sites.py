"""Fixtures for apps with a database of their own. A folder's conftest.py imports them."""

import textwrap
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from flask_jerb import Jerb
from tests.support.project import Project, close_app

SQL = ("sqlite", "postgresql", "psycopg2", "mariadb", "mysql")


def database_for(backend, folder):
    """The store's own database if it has one, and otherwise a SQLite file."""
    return backend.url if backend.kind in SQL else f"sqlite:///{folder / 'app.sqlite'}"


def classic(table):
    db = SQLAlchemy()

    class User(db.Model):
        __tablename__ = table
        id = db.Column(db.Integer, primary_key=True)
        name = db.Column(db.String(50), unique=True)

    return db, User


def typed(table):
    class Base(DeclarativeBase):
        pass

    db = SQLAlchemy(model_class=Base)

    class User(db.Model):
        __tablename__ = table
        id: Mapped[int] = mapped_column(primary_key=True)
        name: Mapped[str | None] = mapped_column(sa.String(50), unique=True)

    return db, User


@pytest.fixture
def make_site(tmp_path):
    """Makes an app with a `User` model, and a job `note` that adds its argument to `ran`."""
    apps = []

    def make(style=typed, jerb_first=False, **config):
        app = Flask("site", instance_path=str(tmp_path / "instance"))
        app.config.update({"SQLALCHEMY_DATABASE_URI": "sqlite://", **config})
        table = f"{config.get('JERB_NAMESPACE', 'site')}_user"
        (db, user), jerb, ran = style(table), Jerb(), []
        for extension in (jerb, db) if jerb_first else (db, jerb):
            extension.init_app(app)
        apps.append(app)

        @jerb.job
        def note(value):
            ran.append(value.name if isinstance(value, user) else value)

        def add(name, flush=False):
            db.session.add(row := user(name=name))
            if flush:
                db.session.flush()
            return row

        def names():
            with app.app_context():
                return sorted(db.session.scalars(sa.select(user.name)))

        with app.app_context():
            db.create_all()
        return SimpleNamespace(
            app=app,
            db=db,
            User=user,
            table=table,
            jerb=jerb,
            note=note,
            ran=ran,
            add=add,
            names=names,
        )

    yield make
    for app in apps:
        close_app(app)


@pytest.fixture
def site(make_site, backend, tmp_path):
    """On each store. The SQL stores share the app's database."""
    return make_site(**backend.config, SQLALCHEMY_DATABASE_URI=database_for(backend, tmp_path))


@pytest.fixture
def test_site(make_site):
    """As in a user's test suite, for what does not depend on the store."""
    return make_site(TESTING=True)


MODELS = """
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy

db = SQLAlchemy(app)

class User(db.Model):
    __tablename__ = app.config["JERB_NAMESPACE"] + "_user"
    id = db.Column(db.Integer, primary_key=True)
    visits = db.Column(db.Integer, default=0)
"""


@pytest.fixture
def write_site(project, backend, tmp_path):
    """Writes an app for real processes, with `db` and `User`."""

    def write(source, **config):
        config.setdefault("SQLALCHEMY_DATABASE_URI", database_for(backend, tmp_path))
        module = project.write(MODELS + textwrap.dedent(source), **config)
        with module.app.app_context():
            module.db.create_all()
        return module

    return write


@pytest.fixture
def folder(tmp_path):
    """A project whose store does not matter."""
    with closing(Project(tmp_path, {"JERB_URL": f"sqlite:///{tmp_path}/jobs.sqlite"})) as project:
        yield project
