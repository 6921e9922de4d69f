"""The SQL store's labels: the index from names to jobs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, starmap
from operator import attrgetter

from ...ids import is_id
from ..additions import Label
from .connections import Connection
from .dialect import Dialect


def add(
    connection: Connection, db: Dialect, labels: Sequence[Label], *, are_new: bool = False
) -> None:
    # One statement cannot write a row twice. Sorting prevents deadlocks between writers.
    latest = {(label.job, label.name): label.at for label in labels}
    rows = [(*key, at) for key, at in sorted(latest.items())]
    db.upsert(connection, db.labels, ("job", "name"), ("at",), rows, are_new=are_new)


def remove(connection: Connection, db: Dialect, labels: Sequence[Label]) -> None:
    connection.write(db.begin)
    for name, group in groupby(sorted(labels), attrgetter("name")):
        for test, params in db.in_parts([label.job for label in group if is_id(label.job)]):
            sql = f"DELETE FROM {db.labels} WHERE name = %s AND job {test}"
            connection.write(sql, (name, *params))
    connection.write("COMMIT")


def find(
    connection: Connection,
    db: Dialect,
    name: str,
    limit: int,
    cursor: tuple[float, str] | None,
    oldest_first: bool,
) -> list[Label]:
    sign, direction = (">", "") if oldest_first else ("<", " DESC")
    test, params = ("1 = 1", ()) if cursor is None else db.after_cursor("at", sign, *cursor, "job")
    sql = (
        f"SELECT name, {db.job_text}, at FROM {db.labels_by_name} WHERE name = %s AND {test}"
        f" ORDER BY at{direction}, job{direction} LIMIT {max(limit, 0):d}"
    )
    return list(starmap(Label, db.read(connection, sql, (name, *params))))


def of_jobs(connection: Connection, db: Dialect, ids: Sequence[str]) -> list[Label]:
    found: list[Label] = []
    for test, params in db.in_parts(list(set(filter(is_id, ids)))):
        sql = f"SELECT name, {db.job_text}, at FROM {db.labels} WHERE job {test}"
        found += starmap(Label, db.read(connection, sql, params))
    return found
