"""Jobs under decorators, and annotations that cannot be evaluated when the job is defined."""

import sys
from dataclasses import dataclass
from functools import update_wrapper, wraps

import pytest
from flask import Flask

from flask_jerb import ConfigError, Jerb, Limit

pytestmark = pytest.mark.stores("sqlite")


@dataclass
class Point:
    x: int


def supplies_first(f):
    @wraps(f)
    def wrapper(*args, **kwargs):
        return f("db", *args, **kwargs)

    return wrapper


def names_its_own(f):
    @wraps(f)
    def wrapper(point, scale=1):
        return f("db", point, scale)

    return wrapper


def passes_on(f):
    @wraps(f)
    def wrapper(*args, **kwargs):
        return f(*args, **kwargs)

    return wrapper


def sets_a_keyword(f):
    @wraps(f)
    def wrapper(*args, **kwargs):
        kwargs["db"] = kwargs.pop("database", "db")
        return f(*args, **kwargs)

    return wrapper


class SuppliesFirst:
    def __init__(self, f):
        update_wrapper(self, f)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__("db", *args, **kwargs)


@pytest.mark.parametrize(
    "decorate",
    [supplies_first, names_its_own, SuppliesFirst, lambda f: passes_on(supplies_first(f))],
)
def test_a_decorator_may_supply_the_first_argument(jerb, decorate):
    @jerb.job
    @decorate
    def move(db, point: Point, scale=1):
        return db, point.x * scale

    jobs = [move.delay(Point(2)), move.delay(Point(2), 3), move.delay(point=Point(4))]
    jerb.drain()
    assert [job.wait(0) for job in jobs] == [("db", 2), ("db", 6), ("db", 4)]


def test_keys_and_duplicates_go_by_the_parameter_that_an_argument_reaches(jerb):
    keys = []

    @jerb.job(unique=True, limit=Limit(1, key=lambda a: keys.append(a)))
    @supplies_first
    def add(db, a=1, b=2):
        return a + b

    first, other, same = add.delay(5), add.delay(5, 1), add.delay(a=5, b=2)
    assert (other.duplicate, same.id) == (False, first.id)
    jerb.drain()
    assert (first.wait(0), other.wait(0), set(keys)) == (7, 6, {5})


def test_a_decorator_may_set_and_take_keywords(jerb):
    @jerb.job(unique=True, limit=Limit(1, key=lambda n: n))
    @sets_a_keyword
    def read(n, db):
        return n, db

    jobs = [read.delay(1), read.delay(1, database="replica")]
    jerb.drain()
    assert [job.wait(0) for job in jobs] == [(1, "db"), (1, "replica")]


@pytest.mark.parametrize("decorate", [passes_on, names_its_own])
def test_a_call_that_is_sure_to_fail_is_still_refused(jerb, decorate):
    @jerb.job
    @decorate
    def move(db, point, scale=1): ...

    with pytest.raises(TypeError, match="missing"):
        move.delay()


@pytest.mark.only_if(sys.version_info >= (3, 14), reason="Annotations are lazy since Python 3.14.")
def test_annotations_may_name_what_is_defined_later_or_never(jerb):
    @jerb.job(secrets=["token"], limit=Limit(1, key=lambda token: token))
    @passes_on
    def pack(box: Box | Missing, token: Missing = "") -> list[Box]:  # noqa: F821
        return [box]

    @dataclass
    class Box:
        lid: Lid  # noqa: F821
        note: Missing = None  # noqa: F821

    @dataclass
    class Lid:
        size: int

    job = pack.delay(Box(Lid(3)))
    jerb.drain()
    assert job.wait(0) == [Box(Lid(3))]


def test_a_secret_is_masked_although_a_decorator_shifts_it(jerb):
    @jerb.job(retries=0, secrets=["phrase"])
    @SuppliesFirst
    def enter(db, phrase=""):
        raise ValueError(f"Refused {phrase}")

    job = enter.delay("open-sesame")
    jerb.drain(raise_errors=False)
    assert "Refused" in job.refresh().reason
    assert "open-sesame" not in job.reason


def without_wraps(f):
    return lambda: f()


def test_two_jobs_under_a_decorator_without_wraps_cannot_share_its_name(jerb):
    jerb.job(without_wraps(lambda: "charge"))
    app = Flask("between")
    app.testing = True
    jerb.init_app(app)
    with pytest.raises(ConfigError, match=r"functools\.wraps"):
        jerb.job(without_wraps(lambda: "refund"))


def test_two_jobs_of_one_factory_cannot_share_a_name(jerb):
    def make(region, calls):
        @jerb.job
        def sync():
            calls.append(region)

        return sync

    make("eu", [])()
    sync = make("eu", calls := [])
    with pytest.raises(ConfigError, match="its own name"):
        make("us", [])
    sync.delay()
    jerb.drain()
    assert calls == ["eu"]


@pytest.mark.parametrize("init_first", [False, True])
def test_an_app_factory_may_define_a_job_again_with_other_values(init_first):
    jerb = Jerb()
    for name in ("first", "second"):
        app = Flask(name)
        app.testing = True
        if init_first:
            jerb.init_app(app)
        job = jerb.job(name="which")(lambda app=app: app.name)
        if not init_first:
            jerb.init_app(app)
        with app.app_context():
            assert job.delay().wait(1) == name


@pytest.mark.parametrize("init_first", [False, True])
def test_each_app_of_a_factory_runs_the_jobs_that_were_defined_for_it(init_first):
    jerb, handled = Jerb(), []

    def create_app(name):
        app = Flask(name)
        app.testing = True
        if init_first:
            jerb.init_app(app)

        @jerb.job(retries=0)
        def which(fail=False):
            assert not fail
            return app.name

        which.on_failure(lambda job, error: handled.append(app.name))
        if not init_first:
            jerb.init_app(app)
        return app, which

    for app, which in [create_app(name) for name in ("eu", "us", "asia")]:
        with app.app_context():
            assert which.delay().wait(1) == jerb.registry["which"]() == app.name
            which.delay(fail=True)
            jerb.drain(raise_errors=False)
    assert handled == ["eu", "us", "asia"]


@pytest.mark.parametrize("init_first", [False, True])
def test_an_app_factory_may_stack_decorators_on_a_job(init_first):
    jerb = Jerb()

    def create_app(name):
        app = Flask(name)
        app.testing = True
        if init_first:
            jerb.init_app(app)

        @jerb.job(retries=0)
        @jerb.cron("@daily")
        def which():
            return name

        if not init_first:
            jerb.init_app(app)
        return app

    for app in [create_app(name) for name in ("eu", "us", "asia")]:
        with app.app_context():
            assert [info.name for info in jerb.schedules()] == ["which"]
            assert jerb.fire_now("which").wait(1) == app.name
