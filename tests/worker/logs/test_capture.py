"""A job's log has what the app's logging lets through, and nothing else."""

import copy
import logging
import sys
from logging.handlers import BufferingHandler

import pytest

from flask_jerb.worker.logs import recording
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")
log = logging.getLogger("billing.cards")


@pytest.fixture
def add_handler():
    added = []

    def add_handler(name, *filters, level=0):
        handler = BufferingHandler(100)
        handler.setLevel(level)
        handler.filters += filters
        logging.getLogger(name).addHandler(handler)
        added.append((name, handler))
        return handler

    yield add_handler
    for name, handler in added:
        logging.getLogger(name).removeHandler(handler)


@pytest.fixture
def stored(jerb):
    def stored(function):
        job = jerb.job(name="work")(function).delay()
        jerb.drain()
        return [line.message for line in job.logs]

    return stored


def redact(record):
    record.msg, record.args = record.getMessage().replace("4242", "[card]"), ()
    return record


def speak():
    log.info("own info")
    logging.getLogger("urllib3.pool").info("library info")
    logging.getLogger("urllib3.pool").warning("library warning")


def test_without_a_level_only_the_apps_own_info_is_stored(stored, caplog):
    assert stored(speak) == ["own info", "library warning"]
    assert caplog.messages == ["library warning"]
    assert type(logging.root.level) is int and logging.root.level == logging.WARNING


def test_a_root_logger_that_the_app_has_set_up_keeps_its_level(stored, add_handler):
    add_handler("root")
    assert stored(speak) == ["library warning"]


@pytest.mark.parametrize(
    ("level", "expected"),
    [(logging.ERROR, []), (logging.INFO, ["own info", "library info", "library warning"])],
)
def test_the_apps_level_decides(stored, caplog, level, expected):
    caplog.set_level(level)
    assert stored(speak) == expected


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
@pytest.mark.parametrize("redacting", ["billing.cards", "billing"])
def test_a_line_is_stored_once_as_a_handlers_filter_left_it(stored, add_handler, redacting, level):
    for name in ("billing.cards", "billing"):
        add_handler(name, *[redact] * (name == redacting))
    assert stored(lambda: log.log(level, "card %d", 4242)) == ["card [card]"]


@pytest.mark.only_if(sys.version_info >= (3, 12), reason="Older filters cannot return a record.")
def test_a_filter_may_redact_a_copy(stored, add_handler):
    add_handler("billing", lambda record: redact(copy.copy(record)))
    add_handler("billing")
    assert stored(lambda: log.warning("card 4242")) == ["card [card]"]


def test_a_line_that_was_written_before_a_later_handler_redacted_it_is_replaced(
    app, stored, add_handler
):
    def write_then_redact(record):
        recording._write_running(app.extensions["jerb"])
        return redact(record)

    add_handler("billing")
    add_handler("billing", write_then_redact)
    assert stored(lambda: log.warning("card 4242")) == ["card [card]"]


def test_a_loggers_filter_and_a_redacted_traceback_count(stored, add_handler, monkeypatch):
    def hide_traceback(record):
        record.exc_text = "(hidden)"
        return True

    monkeypatch.setattr(log, "filters", [redact])
    add_handler("billing", hide_traceback)
    assert stored(lambda: log.error("4242", exc_info=ValueError("4242"))) == ["[card]\n(hidden)"]


def test_a_line_that_no_handler_accepts_is_not_stored(stored, add_handler):
    add_handler("billing", lambda record: "private" not in record.msg)
    add_handler("billing", level=logging.ERROR)

    def work():
        log.info("private info")
        log.warning("private warning")
        log.warning("public warning")
        log.error("private error")

    assert stored(work) == ["public warning", "private error"]


def test_a_filter_sees_each_record_once(stored, add_handler):
    seen = []
    handler = add_handler("billing", lambda r: r.msg not in seen and not seen.append(r.msg))
    assert stored(lambda: [log.warning(text) for text in "aab"]) == ["a", "b"]
    assert [record.msg for record in handler.buffer] == ["a", "b"]


@pytest.mark.parametrize("has_handler", [False, True])
def test_a_logger_that_does_not_propagate_needs_a_handler(
    stored, add_handler, monkeypatch, has_handler
):
    monkeypatch.setattr(log, "propagate", False)
    monkeypatch.setattr(log, "handlers", [logging.NullHandler()])
    if has_handler:
        add_handler(log.name)
    assert stored(lambda: log.warning("line")) == ["line"] * has_handler


def test_the_logger_class_is_left_as_it_is(stored):
    stored(speak)
    for method in (logging.Logger.isEnabledFor, logging.Logger.callHandlers):
        assert not method.__module__.startswith("flask_jerb")


@pytest.mark.parametrize("configures", [False, True])
def test_a_real_worker_follows_logging_that_is_set_up_late(project, configures):
    app = project.write("""
        import logging

        def redact(record):
            record.msg = record.msg.replace("4242", "[card]")
            return True

        @jerb.job
        def work(configures):
            if configures:
                handler = logging.StreamHandler()
                handler.addFilter(redact)
                logging.basicConfig(level="WARNING", handlers=[handler])
            logging.getLogger("urllib3").info("library info")
            logging.getLogger("shop").info("own info")
            logging.getLogger("shop").warning("card 4242")
            gate("end")
    """)
    jobs = [app.work.using(isolated=isolated).delay(configures) for isolated in (False, True)]
    project.worker("--concurrency", "2")
    wait_until(lambda: all("card" in str(job.logs) for job in jobs), 60)
    project.open("end")
    for job in jobs:
        expected = ["card [card]"] if configures else ["own info", "card 4242"]
        assert [line.message for line in job.logs] == expected
