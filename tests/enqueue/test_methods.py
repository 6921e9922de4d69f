"""Methods, partials and callable objects as jobs, failure handlers and middleware."""

import functools
import inspect
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from flask_jerb import ConfigError, Jerb, Jobs

pytestmark = pytest.mark.stores("sqlite")


@contextmanager
def refused(message):
    with pytest.raises((ConfigError, RuntimeError)) as caught:
        yield
    # Python 3.11 wraps an error that arises while it finishes a class.
    error = caught.value.__cause__ or caught.value
    assert isinstance(error, ConfigError)
    assert message in str(error)
    assert "@staticmethod" in str(error)


def without_wraps(function):
    return lambda *args: function(*args)


DECORATORS = {
    "job": lambda jerb: jerb.job,
    "options": lambda jerb: jerb.job(retries=0),
    "collection": lambda jerb: Jobs("plugin").job,
    "cron": lambda jerb: jerb.cron("@daily", args=["555"]),
    "every": lambda jerb: jerb.every(60, args=["555"]),
    "stacked": lambda jerb: lambda f: jerb.job(jerb.every(60, args=["555"])(f)),
    "wrapped": lambda jerb: lambda f: jerb.job(name="send")(without_wraps(f)),
    "cached": lambda jerb: lambda f: jerb.job(functools.cache(f)),
}


@pytest.mark.parametrize("decorator", DECORATORS)
def test_a_method_is_refused_whatever_its_first_parameter_is_called(jerb, decorator):
    with refused("Texts.send cannot be a job"):

        class Texts:
            @DECORATORS[decorator](jerb)
            def send(this, to="", text=""): ...  # noqa: N805


@pytest.mark.parametrize("decorator", sorted(DECORATORS.keys() - {"wrapped"}))
def test_a_class_method_is_refused(jerb, decorator):
    with refused("Texts.send cannot be a job"):

        class Texts:
            @classmethod
            @DECORATORS[decorator](jerb)
            def send(cls, to="", text=""): ...


@pytest.mark.parametrize("decorator", sorted(DECORATORS.keys() - {"collection"}))
def test_a_class_method_never_runs_whatever_its_first_parameter_is_called(jerb, decorator):
    class Texts:
        @classmethod
        @DECORATORS[decorator](jerb)
        def send(klass, to="", text=""): ...  # noqa: N804

    with refused("Texts.send cannot be a job"):
        jerb.drain()


@pytest.mark.parametrize("kind", [classmethod, property, functools.partialmethod])
@pytest.mark.parametrize("decorator", ["job", "collection", "cron"])
def test_what_only_a_class_can_call_is_refused(jerb, decorator, kind):
    with pytest.raises(ConfigError, match=f"A {kind.__name__} cannot be a job.*@staticmethod"):
        DECORATORS[decorator](jerb)(kind(lambda cls, to: to))


def test_a_schedule_that_lacks_self_says_what_to_write(jerb):
    with refused("Reports.nightly cannot be a job"):

        class Reports:
            @jerb.cron("@daily")
            def nightly(self): ...


def test_a_method_is_refused_as_a_failure_handler_and_as_middleware(jerb):
    work = jerb.job(name="work")(lambda: None)
    with refused("Alerts.failed cannot be a failure handler"):

        class Alerts:
            @work.on_failure
            def failed(self, job, error=None): ...

    with refused("Timing.around cannot be middleware"):

        class Timing:
            @jerb.middleware
            def around(self, job):
                yield


def test_static_methods_are_jobs_with_the_decorators_in_either_order(jerb):
    @jerb.job
    def outside(self, text):
        return [self, text]

    class Texts(SQLAlchemy().Model):
        __abstract__ = True
        borrowed = outside

        @staticmethod
        @jerb.job
        def above(to, text):
            return [to, text]

        @jerb.job
        @jerb.cron("@daily", args=["555", "hello"])
        @staticmethod
        async def below(to, text):
            return [to, text]

        @classmethod
        def not_a_job(cls):
            return super().__repr__

    class Other:
        borrowed = Texts.above

    calls = [Texts.above, Texts().above.using(priority=1), Texts().below, Texts().borrowed]
    calls.append(Other.borrowed)
    jobs = [call.delay("555", "hello") for call in calls] + [jerb.fire_now("below")]
    jerb.drain()
    assert [job.wait(0) for job in jobs] == [["555", "hello"]] * 6
    assert inspect.iscoroutinefunction(Texts.below)
    with pytest.raises(TypeError, match="It takes to, text"):
        Texts.below.delay("555")


@dataclass
class Mailer:
    sender: str

    def send(self, to, text=""):
        return [self.sender, to, text]

    async def __call__(self, to, text=""):
        return self.send(to, text)


CALLABLES = {
    "bound": lambda sender: Mailer(sender).send,
    "object": Mailer,
    "partial": lambda sender: functools.partial(Mailer.send, Mailer(sender)),
}


@pytest.mark.parametrize("kind", CALLABLES)
def test_a_callable_keeps_its_object_in_each_app_of_a_factory(kind):
    jerb = Jerb()

    def create_app(name):
        app = Flask(name)
        app.testing = True
        jerb.init_app(app)
        jerb.every(60, name="send", args=["555", "hello"])(CALLABLES[kind](name))
        return app

    for app in [create_app("eu"), create_app("us")]:
        with app.app_context():
            jobs = [jerb.registry["send"].using().delay("555", "hello"), jerb.fire_now("send")]
            assert [job.wait(1) for job in jobs] == [[app.name, "555", "hello"]] * 2


@pytest.mark.parametrize("kind", CALLABLES)
def test_two_objects_cannot_share_a_name_or_be_handlers_of_one_job(jerb, kind):
    send = jerb.job(name="send")(CALLABLES[kind]("eu"))
    with pytest.raises(ConfigError, match="its own name"):
        jerb.job(name="send")(CALLABLES[kind]("us"))
    send.on_failure(CALLABLES[kind]("eu"))
    with pytest.raises(ConfigError, match="one handler"):
        send.on_failure(CALLABLES[kind]("us"))


def test_bound_methods_work_as_a_failure_handler_and_as_middleware(jerb):
    class Watcher(list):
        def failed(self, job, error):
            self.append((job.name, type(error)))

        def around(self, job):
            self.append(job.name)
            yield

    work, watcher = jerb.job(name="work", retries=0)(lambda: 1 / 0), Watcher()
    work.on_failure(watcher.failed)
    jerb.middleware(watcher.around)
    work.delay()
    jerb.drain(raise_errors=False)
    assert watcher == ["work", "work.on_failure", ("work", ZeroDivisionError)]


def test_a_class_and_an_object_without_a_name_are_refused(jerb):
    with pytest.raises(ConfigError, match=r"is a class.*\(Mailer\(\)\)"):
        jerb.job(Mailer)
    with pytest.raises(ConfigError, match=r"The Mailer object has no name.*name=\.\.\."):
        jerb.job(Mailer("eu"))
