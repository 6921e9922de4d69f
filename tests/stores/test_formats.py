"""What a release has stored opens, whole, in every later one. The samples never change."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from flask_jerb import current_job


@pytest.mark.stores("sqlite")
def test_format_1(app, jerb, backend):
    sample = Path(__file__).with_name("format_1.sql").read_text()
    with closing(sqlite3.connect(backend.url.removeprefix("sqlite:///"))) as database:
        database.executescript(sample.replace("jerb_", f"{backend.namespace}_"))
    echo = jerb.job(name="echo", unique=True)(lambda value: value)
    jerb.job(name="resume")(lambda: (current_job.checkpoint, current_job.meta))
    jerb.job(name="gather")(lambda: [parent.result for parent in current_job.parents])
    jobs = {job.name: job for job in jerb.jobs()}

    assert [error.summary for error in jobs["resume"].errors] == ["ValueError: once"]
    assert [(s.name, s.cron, s.timezone) for s in jerb.schedules()] == [
        ("nightly", "0 3 * * *", "Europe/Berlin")
    ]
    assert [queue.name for queue in jerb.queues() if queue.paused] == ["held"]
    assert echo.delay(Decimal("1.10")).duplicate

    jerb.resume("held")
    jerb.run_now(jobs["resume"].id)
    jerb.drain()
    assert jobs["resume"].wait(0) == ((1, b"\xff"), {"locale": "de"})
    assert jobs["gather"].wait(0) == [{1: datetime(2020, 1, 2, tzinfo=UTC)}, Decimal("1.10")]
