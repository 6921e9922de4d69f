"""Large numbers of one thing: batch members, parents, parked jobs, workers, jobs to prune."""

import time

from flask_jerb.chunking import chunks
from flask_jerb.ids import new_id
from flask_jerb.records import READY, SUCCEEDED, Record
from flask_jerb.stores import Query
from tests.support.waiting import wait_until

from .features import LINEAR
from .rig import PATIENCE, judged


def batch(bench):
    """Jobs stored per second. A batch should reach 10x."""
    count = bench.scaled(100_000)
    with bench.rig() as rig:
        rig.jobs.plain.delay(0)
        calls, started = 0, time.monotonic()
        while (seconds := time.monotonic() - started) < 1:
            rig.jobs.plain.delay(calls := calls + 1)
        single, started = calls / seconds, time.monotonic()
        rig.fill(rig.jobs.plain, count)
        rate = count / (time.monotonic() - started)
    yield "Single calls", f"{single:,.0f}"
    yield (
        f"A batch of {count:,}",
        judged(f"{rate:,.0f} ({rate / single:.1f}x)", rate >= 10 * single),
    )


def fan_in(bench):
    """Seconds from the first member's start to the child's. Ten times the members may take 12x."""
    seconds = []
    for count in (bench.scaled(10_000), bench.scaled(100_000)):
        with bench.rig() as rig:
            rig.start()
            with rig.paused():
                rig.jobs.plain.using(after=rig.fill(rig.jobs.plain, count)).delay()
            reading = rig.wait_for(count + 1)
        seconds.append(reading.last - reading.first)
        yield f"Fan-in over {count:,}", f"{seconds[-1]:.2f}"
    growth = seconds[1] / seconds[0]
    yield "Growth", judged(f"{growth:.1f}x", growth <= LINEAR)


def parked(bench):
    """Jobs per second. Beside jobs that wait for one key, others should keep 80%."""
    count, others = bench.scaled(100_000), bench.scaled(30_000)
    with bench.rig() as rig:
        rig.start()
        usual = rig.drain(others)
        yield "Drain", f"{usual:,.0f}"
        with rig.paused(), rig.jerb.batch() as hogs:
            for _ in range(count + 1):
                hogs.add(rig.jobs.hog)
            rig.jobs.plain.using(priority=-1).delay()
        started = time.monotonic()
        yield f"Parking {count:,}", f"{count / (rig.wait_for(1).last - started):,.0f}"
        wait_until(lambda: not rig.store.find(Query([READY]), 1), PATIENCE, "the parking")
        rate = rig.drain(others)
        yield "Drain beside them", judged(f"{rate:,.0f} ({rate / usual:.0%})", rate >= 0.8 * usual)


def eight_workers(bench):
    """Jobs per second in total, at 100 slots each. Eight should be no slower than one."""
    count = bench.scaled(50_000)
    with bench.rig() as rig:
        rig.start()
        one = rig.drain(count)
    with bench.rig() as rig:
        rig.start(count=8)
        time.sleep(2)  # A worker is listed a moment before its process has loaded the app.
        eight = rig.drain(count)
    yield "One worker", f"{one:,.0f}"
    yield "Eight workers", judged(f"{eight:,.0f} ({eight / one:.0%})", eight >= one)


def pruning(bench):
    """Succeeded jobs that an idle worker removes per second. It should match the drain."""
    count, long_ago = bench.scaled(50_000), time.time() - 3600
    with bench.rig(JERB_KEEP_COUNT=1) as rig:
        times = [long_ago + number / 1000 for number in range(count)]
        old = [Record(new_id(at), "plain", "default", SUCCEEDED, 0, at, at) for at in times]
        for part in chunks(old):
            rig.store.insert(part)
        rig.launch()
        wait_until(lambda: not rig.store.get([old[0].id]), PATIENCE, "the first removal")
        started = time.monotonic()
        wait_until(lambda: not rig.store.get([old[-2].id]), PATIENCE, "the last removal")
        yield f"Pruning {count:,}", f"{count / (time.monotonic() - started):,.0f}"
