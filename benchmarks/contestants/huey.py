"""Greenlet workers and no results. Huey deletes a job before running it."""

from huey import PostgresHuey, RedisHuey, SqliteHuey

from ..workload import SLOTS, STORE, URL, work_in_context

if STORE == "redis":
    huey = RedisHuey(url=f"{URL}?max_connections={SLOTS + 50}", results=False)
elif STORE == "postgresql":
    huey = PostgresHuey(dsn=URL.replace("+psycopg", ""), results=False)
else:
    huey = SqliteHuey(filename=URL.removeprefix("sqlite:///"), fsync=True, results=False)

send = huey.task()(work_in_context)


def fill(count):
    if STORE != "redis":
        # Storing is not timed here, and this connection ends with the producer.
        setting = "pragma synchronous=0" if STORE == "sqlite" else "set synchronous_commit=off"
        huey.storage.conn.execute(setting)
    for _ in range(count):
        send(0)
