"""The enqueueing side of a run: `python -m benchmarks.producer CONTESTANT ACTION AMOUNT`."""

import asyncio
import importlib
import inspect
import random
import sys
import time

import uvloop

from .rows import PICKUP_INTERVAL
from .workload import app, report


async def call(function, *args):
    result = function(*args)
    if inspect.iscoroutine(result):
        await result


async def fill(contestant, count):
    if hasattr(contestant, "fill"):
        await call(contestant.fill, int(count))
    else:
        for _ in range(int(count)):
            await call(contestant.send, 0)


async def enqueue(contestant, duration):
    send = contestant.send
    await call(send, 0)  # Connects, and creates the schema.
    count, start = 0, time.monotonic()
    while (seconds := time.monotonic() - start) < duration:
        await call(send, 0)
        count += 1
    report(value=count / seconds, count=count, seconds=seconds)


async def trickle(contestant, count):
    for _ in range(int(count)):
        await call(contestant.send, time.monotonic())
        # Uneven, so as not to fall into step with a worker that polls.
        await asyncio.sleep(PICKUP_INTERVAL * random.uniform(0.75, 1.25))


async def main(name, action, amount):
    contestant = importlib.import_module(f"benchmarks.contestants.{name}")
    if hasattr(contestant, "connect"):
        await contestant.connect()
    actions = {"fill": fill, "enqueue": enqueue, "trickle": trickle}
    with app.app_context():
        await actions[action](contestant, float(amount))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
