"""What a worker and the import cost a minimal app."""

import statistics
import subprocess
import sys
import time

import psutil

from .rig import judged

IDLE_SECONDS = 10
_IMPORT = (
    "import time, flask_sqlalchemy; started = time.perf_counter(); import flask_jerb;"
    " print(time.perf_counter() - started)"
)


def processes(worker):
    return [psutil.Process(worker.pid), *worker.children()]


def megabytes(process):
    return process.memory_info().rss / 1e6


def footprint(bench):
    """Should stay under 1.5 s, 1% of a core, 90 MB and 50 ms."""
    with bench.rig() as rig:
        rig.jobs.plain.delay()
        started = time.monotonic()
        worker = rig.launch(slots=1000)
        seconds = rig.wait_for(1).first - started
        yield "From the command to the first job", judged(f"{seconds:.2f} s", seconds < 1.5)

        time.sleep(IDLE_SECONDS)  # Stores that poll do so closely for a while after a job.
        before = _cpu_seconds(worker)
        time.sleep(IDLE_SECONDS)
        share = (_cpu_seconds(worker) - before) / IDLE_SECONDS
        yield "Idle CPU, supervisor and worker", judged(f"{share:.1%}", share < 0.01)
        yield "Pickup, with a job every 20 ms", f"{rig.pickup():.1f} ms"

        rig.fill(rig.jobs.nap, 1000)
        rig.wait_for(1001)
        supervisor, *children = map(megabytes, processes(worker))
        size = max(children)
        yield "Worker process with 1,000 busy slots", judged(f"{size:.0f} MB", size < 90)
        yield "Its supervisor", f"{supervisor:.0f} MB"
    runs = [subprocess.check_output([sys.executable, "-c", _IMPORT], timeout=60) for _ in range(3)]
    ms = statistics.median(map(float, runs)) * 1000
    yield "`import flask_jerb` after Flask-SQLAlchemy", judged(f"{ms:.0f} ms", ms < 50)


def _cpu_seconds(worker):
    return sum(sum(process.cpu_times()[:2]) for process in processes(worker))
