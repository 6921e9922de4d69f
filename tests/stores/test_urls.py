import subprocess
import sys
from contextlib import closing

import pytest
from flask import Flask

from flask_jerb import Jerb
from flask_jerb.errors import ConfigError
from flask_jerb.stores.sql import SQLStore
from flask_jerb.stores.urls import open_store


@pytest.mark.parametrize(
    "url", ["sqlite:///jerb.sqlite", "sqlite://jerb.sqlite?mode=rwc", " SQLite:///jerb.sqlite\n"]
)
def test_a_relative_file_appears_in_the_instance_folder_on_first_use(url, tmp_path):
    instance = tmp_path / "an instance?"
    with closing(open_store(url, "jerb", str(instance))) as store:
        assert not instance.exists()
        store.setup()
        assert (instance / "jerb.sqlite").exists()


@pytest.mark.parametrize(
    ("scheme", "driver"),
    [
        ("postgres", "postgresql+psycopg"),
        (" PostgreSQL", "postgresql+psycopg"),
        ("postgresql+psycopg2", "postgresql+psycopg2"),
        ("mysql", "mysql+pymysql"),
        ("mariadb", "mysql+pymysql"),
    ],
)
def test_a_cooperative_driver_is_picked_and_the_password_hidden(scheme, driver):
    store = open_store(f"{scheme}://ada:secret@127.0.0.1:1/app?password=secret", "jerb", "")
    assert store.describe() == f"{driver}://ada:***@127.0.0.1:1/app"


@pytest.mark.parametrize(
    "url",
    [
        "amqp://ada:secret@127.0.0.1/",
        "ada:secret@127.0.0.1",
        "postgres://ada:secret@127.0.0.1:port/app",
        "postgres://ada:a@secret@127.0.0.1:port/app",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError, match="postgresql://") as caught:
        open_store(url, "jerb", "")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "package"),
    [("postgres", '"psycopg[binary]"'), ("mysql", '"PyMySQL[rsa]"'), ("mongodb", "pymongo")],
)
def test_a_missing_driver_is_named(scheme, package, monkeypatch):
    for module in ("psycopg", "psycopg2", "pymysql", "MySQLdb", "pymongo"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError) as caught:
        open_store(f"{scheme}://127.0.0.1:1/app", "jerb", "")
    assert str(caught.value).endswith(f"pip install {package}")


def test_only_the_needed_store_is_imported():
    script = (
        "import sys; from flask_jerb.stores.urls import open_store;"
        "open_store('sqlite://', 'jerb', '').setup();"
        "assert not {'gevent', 'redis', 'pymongo', 'psycopg', 'pymysql'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_store_must_be_in_the_namespace_that_is_set():
    def make(**options):
        app = Flask("shop")
        app.config.update(JERB_STORE=SQLStore("sqlite://", **options), JERB_NAMESPACE="shop")
        return Jerb(app)

    make(namespace="shop")
    with pytest.raises(ConfigError, match="namespace='shop'"):
        make()
