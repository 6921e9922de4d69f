"""asyncpg and uvloop, with the largest batches that the slots allow."""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from ..workload import SLOTS, URL, async_work_in_context

queries = None


async def connect():
    global queries
    queries = Queries(AsyncpgDriver(await asyncpg.connect(URL.replace("+psycopg", ""))))
    if not await queries.has_table("pgqueuer"):
        await queries.install()


def send(sent):
    return queries.enqueue("work", str(sent).encode())


def fill(count):
    return queries.enqueue(["work"] * count, [b"0"] * count, [0] * count)


async def run_worker():
    await connect()
    manager = QueueManager(queries)

    @manager.entrypoint("work")
    async def work(job):
        await async_work_in_context(float(job.payload))

    await manager.run(batch_size=SLOTS // 2, max_concurrent_tasks=SLOTS)


if __name__ == "__main__":
    uvloop.run(run_worker())
