"""A small app's jobs, and ways to put a store into a known state."""

from types import SimpleNamespace

import msgspec
from flask import Flask

from flask_jerb import Jerb
from flask_jerb.core.fleet import PoolInfo, WorkerInfo
from flask_jerb.ids import new_id
from flask_jerb.records import Record
from flask_jerb.stores import cells
from flask_jerb.stores.cells import WORKERS


def _readable_paths():
    """The rule of each GET route that takes no argument other than a job's id."""
    app = Flask(__name__, static_folder=None)
    app.register_blueprint(Jerb().dashboard())
    return [
        rule.rule.removeprefix("/")
        for rule in app.url_map.iter_rules()
        if "GET" in rule.methods and rule.arguments <= {"id"} and rule.rule != "/find"
    ]


# The paths come from the routes, so that a new one is tested too. "find" only redirects.
_PATHS = _readable_paths()
_OF_THE_STORE = [path for path in _PATHS if "<id>" not in path]
API = [path for path in _OF_THE_STORE if path.startswith(("api/", "metrics"))]
PAGES = [path for path in _OF_THE_STORE if path not in API]


def paths_of(job):
    return [path.replace("<id>", job.id) for path in _PATHS if "<id>" in path]


def define_jobs(jerb):
    @jerb.job
    def echo(value=None):
        return value

    @jerb.job(retries=0)
    def boom(message="no", kind="value"):
        raise {"value": ValueError, "key": KeyError}[kind](message)

    @jerb.job(retries=0)
    def log_in(user, password, options=None):
        raise PermissionError(f"{user} cannot log in with {password!r} and {options}")

    @jerb.cron("0 9 29 2 *")
    def leap_day():
        pass

    return SimpleNamespace(echo=echo, boom=boom, log_in=log_in)


def put_jobs(state, count, name="echo", status="ready", *, age=0, queue="default", **fields):
    at = state.now() - age
    fields.setdefault("payload", "[[],{}]")
    records = [Record(new_id(at), name, queue, status, 0, at, at, **fields) for _ in range(count)]
    state.store.insert(records)
    return records


def put_worker(state, queues=None):
    now, pools = state.now(), [PoolInfo(5, queues)]
    info = WorkerInfo("w1", "web-1", 7, pools, list(state.registry.by_name), 600, now, now)
    cells.put(state.store, WORKERS, info.id, msgspec.json.encode(info).decode())
