"""What an app factory declares belongs to its own app."""

import gc
import runpy
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

import pytest
from flask import Flask, g

from flask_jerb import EncodeError, Jerb, Jobs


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
            self.jobs.every(60, args=[f"{tenant} {part}"])(self.report)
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
                "report:2": (f"{app.name} sales",),
                "report:3": (f"{app.name} stock",),
            }

    def check_has_none(self, app):
        with app.app_context():
            self.fail.delay()
            assert self.jerb.drain(raise_errors=False) == 1
            assert self.whose.delay().wait(1) == []
            assert self.schedules() == {"report": ("all",)}
            with pytest.raises(EncodeError):
                self.pay.delay(Money())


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


def test_an_app_does_not_get_what_the_factory_declared_only_for_another(shop):
    def create_app(name):
        app = new_app(name)
        shop.init_app(app)
        if name != "public":
            shop.declare(name)
        return app

    before, acme, after = map(create_app, ("public", "acme", "public"))
    shop.check_has_none(before)
    shop.check_has_its_own(acme)
    shop.check_has_none(after)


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


def test_a_module_that_the_factory_imports_declares_for_all_apps(shop, tmp_path):
    module = tmp_path / "plugin.py"
    module.write_text("shop.declare('shared')")

    def create_app(imports):
        app = new_app("shared")
        shop.init_app(app)
        if imports:
            runpy.run_path(str(module), {"shop": shop})
        return app

    for app in [create_app(imports) for imports in (False, True, False)]:
        shop.check_has_its_own(app)


def test_a_function_that_sets_up_several_apps_declares_for_all_of_them(shop):
    apps = [new_app("shared") for _ in range(3)]
    shop.init_app(apps[0])
    shop.init_app(apps[1])
    shop.declare("shared")
    shop.init_app(apps[2])
    for app in apps:
        shop.check_has_its_own(app)


def test_a_factory_may_override_a_type_for_its_app():
    jerb = Jerb()
    jerb.register_type(Money, lambda money: None, lambda _: Money("USD"))
    pay = jerb.job(name="pay")(lambda money: money.currency)

    def create_app(currency):
        app = new_app(currency)
        jerb.init_app(app)
        if currency != "USD":
            jerb.register_type(Money, lambda money: None, lambda _: Money(currency))
        return app

    for app in [create_app(currency) for currency in ("EUR", "USD", "JPY")]:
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


def test_the_variables_of_a_factory_are_freed_when_it_returns():
    def create_app(jerb):
        connection = Money()
        jerb.init_app(new_app("site"))
        return weakref.ref(connection)

    jerb = Jerb()
    assert create_app(jerb)() is None


def test_factories_may_run_in_several_threads_at_once(shop):
    acme_is_set_up, globex_is_done = Event(), Event()

    def create_app(tenant):
        shop.init_app(app := new_app(tenant))
        if tenant == "acme":
            acme_is_set_up.set()
            assert globex_is_done.wait(30)
        shop.declare(tenant)
        return app

    with ThreadPoolExecutor() as pool:
        acme = pool.submit(create_app, "acme")
        assert acme_is_set_up.wait(30)
        globex = create_app("globex")
        globex_is_done.set()
    shop.check_has_its_own(acme.result())
    shop.check_has_its_own(globex)
