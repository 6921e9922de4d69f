"""A store that is full of other jobs."""

from .. import dashboard
from .rig import judged

#: The filling leaves finished and future jobs in the first, and ready ones too in all others.
_QUEUE, _PAUSED = "queue-0", "queue-1"


def million(bench):
    """Beside other jobs, drain and pickup should stay within 20%, and pages within 100 ms."""
    others, count = bench.scaled(1_000_000), bench.scaled(30_000)
    # With the default count of succeeded jobs to keep, the worker would remove most of them.
    with bench.rig(JERB_KEEP={"succeeded": 86400}) as rig:
        usual_rate, usual_ms = _drain_and_pickup(rig, count)
        yield "Drain, empty store", f"{usual_rate:,.0f}/s"
        yield "Pickup, empty store", f"{usual_ms:.1f} ms"

        id = dashboard.fill(rig.app.extensions["jerb"], others, dashboard.NAMES)
        rig.jerb.pause(_PAUSED)
        for label, ms in dashboard.time_pages(rig.app, rig.jerb, id, rounds=3).items():
            yield f"`{label}`", judged(f"{ms:.0f} ms", ms <= dashboard.TARGET_MS)

        rate, ms = _drain_and_pickup(rig, count)
        text = f"{rate:,.0f}/s ({rate / usual_rate:.0%})"
        yield f"Drain beside {others:,}", judged(text, rate >= 0.8 * usual_rate)
        text = f"{ms:.1f} ms ({ms / usual_ms:.0%})"
        yield f"Pickup beside {others:,}", judged(text, ms <= 1.2 * usual_ms)


def _drain_and_pickup(rig, count):
    worker = rig.start("--queues", f"{_QUEUE},{_PAUSED}", queue=_QUEUE)
    ms = rig.pickup(_QUEUE)
    rate = rig.drain(count, _QUEUE)
    worker.stop()
    return rate, ms
