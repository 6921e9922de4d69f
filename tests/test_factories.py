"""A declaration is for all apps. If it is made again, each app keeps its own version."""

import gc
import weakref
from dataclasses import dataclass

import pytest
from flask import Flask, g

from flask_jerb import Jerb, Jobs


class Money:
    def __init__(self, currency=""):
        self.currency = currency


def new_app(name):
    app = Flask(name)
    app.testing = True
    return app


class Shop:
    """A Jerb or a collection with jobs from a module, and the things that factories add to them."""

    def __init__(self, in_collection):
        self.jerb, self.handled = Jerb(), []
        self.jobs = Jobs("shop") if in_collection else self.jerb
        self.whose = self.jobs.job(name="whose")(lambda: g.get("tenants", []))
        self.report = self.jobs.cron("@daily", name="report", args=["all"])(lambda what: what)
        self.pay = self.jobs.job(name="pay")(lambda money: money.currency)
        self.fail = self.jobs.job(name="fail", retries=0)(lambda: 1 / 0)

    def init_app(self, app):
        self.jerb.init_app(app)
        if self.jobs is not self.jerb:
            self.jobs.init_app(app)

    def declare(self, tenant):
        @self.jobs.middleware
        def choose_tenant(job):
            g.setdefault("tenants", []).append(tenant)
            yield

        @self.fail.on_failure
        def handle(job, error):
            self.handled.append((tenant, g.tenants))

        self.jobs.register_type(Money, lambda money: None, lambda _: Money(tenant))
        for part in ("sales", "stock"):
            self.jobs.every(60, args=[f"{tenant} {part}"], schedule_name=part)(self.report)
        self.jobs.cron("@hourly", args=[Money()], schedule_name="fee", meta={"of": tenant})(
            self.pay
        )

    def schedules(self):
        return {info.name.removeprefix("shop."): info.args for info in self.jerb.schedules()}

    def check_has_its_own(self, app):
        with app.app_context():
            self.handled.clear()
            self.fail.delay()
            self.jerb.drain(raise_errors=False)
            assert self.handled == [(app.name, [app.name])]
            assert self.whose.delay().wait(1) == [app.name]
            fee = self.jerb.fire_now(self.pay.name.replace("pay", "fee"))
            assert (fee.wait(1), fee.meta) == (app.name, {"of": app.name})
            assert self.schedules() | {"fee": ()} == {
                "fee": (),
                "report": ("all",),
                "sales": (f"{app.name} sales",),
                "stock": (f"{app.name} stock",),
            }


@pytest.fixture(params=[False, True], ids=["jerb", "collection"])
def shop(request):
    return Shop(request.param)


@pytest.mark.parametrize("init_first", [True, False])
def test_each_app_has_what_its_call_of_the_factory_declared(shop, init_first):
    def create_app(tenant):
        app = new_app(tenant)
        if init_first:
            shop.init_app(app)
        shop.declare(tenant)
        if not init_first:
            shop.init_app(app)
        return app

    for app in [create_app(tenant) for tenant in ("acme", "globex", "initech")]:
        shop.check_has_its_own(app)


@pytest.mark.parametrize("init_first", [True, False])
def test_a_loop_may_take_the_place_of_a_factory(shop, init_first):
    apps = [new_app(tenant) for tenant in ("acme", "globex", "initech")]
    for app in apps:
        if init_first:
            shop.init_app(app)
        shop.declare(app.name)
        if not init_first:
            shop.init_app(app)
    for app in apps:
        shop.check_has_its_own(app)


@pytest.mark.parametrize("init_first", [True, False])
@pytest.mark.parametrize("declaring_call", [0, 1, 2])
def test_what_only_one_call_of_a_factory_declares_is_for_all_apps(shop, init_first, declaring_call):
    def create_app(declares):
        app = new_app("shared")
        if init_first:
            shop.init_app(app)
        if declares:
            shop.declare("shared")
        if not init_first:
            shop.init_app(app)
        return app

    for app in [create_app(call == declaring_call) for call in range(3)]:
        shop.check_has_its_own(app)


def test_nothing_is_added_to_the_variables_of_a_factory(shop):
    def create_app():
        app = new_app("site")
        shop.init_app(app)
        shop.declare("site")
        return locals()

    assert create_app().keys() == {"app", "shop"}


def test_an_app_keeps_its_own_when_init_app_is_called_again(shop):
    def create_app(tenant):
        app = new_app(tenant)
        shop.init_app(app)
        shop.declare(tenant)
        return app

    acme, globex = create_app("acme"), create_app("globex")
    shop.init_app(acme)
    shop.check_has_its_own(acme)
    shop.check_has_its_own(globex)


def test_an_app_that_is_set_up_again_gets_what_was_declared_again_for_it(shop):
    app = new_app("new")
    for tenant in ("old", "new"):
        shop.declare(tenant)
        shop.init_app(app)
    shop.check_has_its_own(app)


def labelled(label):
    def middleware(job):
        g.setdefault("labels", []).append(label)
        yield

    return middleware


def test_middleware_from_one_function_may_be_added_before_and_after_init_app():
    jerb, app = Jerb(), new_app("site")
    jerb.middleware(labelled("before"))
    jerb.init_app(app)
    jerb.middleware(labelled("after"))
    assert jerb.job(name="labels")(lambda: g.labels).delay().wait(1) == ["before", "after"]


def test_the_same_middleware_from_two_factories_wraps_jobs_once():
    jerb = Jerb()
    labels = jerb.job(name="labels")(lambda: g.labels)

    def create_site():
        jerb.init_app(app := new_app("site"))
        jerb.middleware(labelled("timing"))
        return app

    def create_admin():
        jerb.init_app(app := new_app("admin"))
        jerb.middleware(labelled("timing"))
        return app

    for app in [create_site(), create_admin(), create_site()]:
        with app.app_context():
            assert labels.delay().wait(1) == ["timing"]


def test_a_helper_may_add_schedules_before_and_after_init_app():
    jerb = Jerb()
    sync = jerb.job(name="sync")(lambda region: None)

    def sync_hourly(region):
        jerb.cron("@hourly", args=[region])(sync)

    def create_app():
        sync_hourly("eu")
        jerb.init_app(app := new_app("site"))
        sync_hourly("us")
        return app

    apps = []
    for _ in range(3):
        apps.append(create_app())
        for app in apps:
            with app.app_context():
                found = {info.name: info.args for info in jerb.schedules()}
            assert found == {"sync": ("eu",), "sync:2": ("us",)}


def test_each_app_has_its_own_version_of_schedules_without_names():
    jerb = Jerb()
    sync = jerb.job(name="sync")(lambda tenant, part: None)

    def create_app(tenant):
        jerb.init_app(app := new_app(tenant))
        for part in ("sales", "stock"):
            jerb.every(60, args=[tenant, part])(sync)
        return app

    for app in [create_app(tenant) for tenant in ("acme", "globex", "initech")]:
        with app.app_context():
            found = {info.name: info.args for info in jerb.schedules()}
        assert found == {"sync": (app.name, "sales"), "sync:2": (app.name, "stock")}


def test_an_app_never_has_a_schedule_twice():
    jerb = Jerb()
    sync = jerb.job(name="sync")(lambda region: None)

    def create_app(*regions):
        jerb.init_app(app := new_app("site"))
        for region in regions:
            jerb.every(60, args=[region])(sync)
        return app

    for app in [create_app("eu", "us"), create_app("us"), create_app("us", "eu", "us")]:
        with app.app_context():
            assert [info.args for info in jerb.schedules()] == [("eu",), ("us",)]


def test_a_factory_may_override_a_type_for_its_app():
    jerb = Jerb()
    jerb.register_type(Money, lambda money: None, lambda _: Money("USD"))
    pay = jerb.job(name="pay")(lambda money: money.currency)

    def create_app(currency):
        app = new_app(currency)
        jerb.init_app(app)
        jerb.register_type(Money, lambda money: None, lambda _: Money(currency))
        return app

    for app in [create_app(currency) for currency in ("EUR", "CHF", "JPY")]:
        with app.app_context():
            assert pay.delay(Money()).wait(1) == app.name


def test_each_app_keeps_the_class_that_its_factory_defined():
    jerb = Jerb()
    echo = jerb.job(name="echo")(lambda value: value)

    def create_app():
        @dataclass
        class Point:
            x: int

        jerb.init_app(app := new_app("maps"))
        jerb.register_type(Point, lambda point: point.x, Point)
        return app, Point(1)

    for app, point in [create_app(), create_app()]:
        with app.app_context():
            assert echo.delay(point).wait(1) == point


def test_each_app_has_its_own_dashboard_check():
    jerb = Jerb()

    def create_app(admits):
        jerb.init_app(app := new_app("site"))
        app.register_blueprint(jerb.dashboard(authorize=lambda: admits))
        return app

    apps = [create_app(admits) for admits in (False, True, False)]
    assert [app.test_client().get("/api/health").status_code for app in apps] == [403, 200, 403]


def test_an_earlier_app_is_freed_with_what_was_declared_for_it():
    jerb = Jerb()

    def create_app():
        jerb.init_app(app := new_app("site"))

        @jerb.middleware
        def log(job):
            yield app.logger.info(job.name)

        return weakref.ref(app)

    apps = [create_app() for _ in range(3)]
    gc.collect()
    assert [app() is None for app in apps] == [True, True, False]
