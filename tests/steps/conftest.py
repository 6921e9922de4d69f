import pytest
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from flask_jerb import Jerb
from tests.support.project import close_app

NOT_SQL = ("redis", "mongodb")


def pytest_collection_modifyitems(items):
    """Only a SQL store can be beside the data, but pytest combines every pair of parameters."""

    def is_possible(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return params.get("bank") != "beside the data" or params["store_kind"] not in NOT_SQL

    items[:] = filter(is_possible, items)


class Bank:
    """An app with one table, and jobs that are kept in its database or somewhere else."""

    def __init__(self, database, config, tmp_path):
        self.app = app = Flask("bank", instance_path=str(tmp_path / "instance"))
        app.config.update(config, SQLALCHEMY_DATABASE_URI=database)
        app.config["SQLALCHEMY_BINDS"] = {"audit": f"sqlite:///{tmp_path / 'audit.db'}"}
        self.db = db = SQLAlchemy(app)
        self.jerb = Jerb(app)

        class Account(db.Model):
            __tablename__ = f"accounts_{config.get('JERB_NAMESPACE', '')}"
            id = db.Column(db.Integer, primary_key=True, autoincrement=False)
            balance = db.Column(db.Integer, default=0)

        class Audit(db.Model):
            __bind_key__ = "audit"
            id = db.Column(db.Integer, primary_key=True)

        self.Account, self.Audit = Account, Audit
        with app.app_context():
            db.create_all()
            db.session.add(Account(id=1))
            db.session.commit()

    def deposit(self, amount):
        self.db.session.get(self.Account, 1).balance += amount

    @property
    def balance(self):
        with self.app.app_context():
            return self.db.session.get(self.Account, 1).balance


@pytest.fixture(params=["beside the data", "elsewhere"])
def bank(request, backend, tmp_path):
    """On a SQL server, the data is on that server. "Elsewhere" then means a SQLite file."""
    config, database = dict(backend.config), backend.url
    if backend.kind in NOT_SQL:
        database = f"sqlite:///{tmp_path / 'data.db'}"
    elif request.param == "elsewhere":
        config["JERB_URL"] = f"sqlite:///{tmp_path / 'other-jobs.db'}"
    bank = Bank(database, config, tmp_path)
    bank.has_receipts = request.param == "elsewhere"
    yield bank
    close_app(bank.app)
