"""Redis streams, which acknowledge a job after it has run. The worker picks uvloop by itself."""

import asyncio

from taskiq_redis import RedisStreamBroker

from ..workload import SLOTS, URL, async_work_in_context

# Reading from id 0 includes the jobs that were stored before the worker started.
# A small pool is faster than a connection per slot.
broker = RedisStreamBroker(
    URL, consumer_id="0", xread_count=max(SLOTS, 100), max_connection_pool_size=20
)
send = broker.task("work")(async_work_in_context).kiq
connect = broker.startup


async def fill(count):
    for done in range(0, count, 20):
        await asyncio.gather(*(send(0) for _ in range(min(20, count - done))))
