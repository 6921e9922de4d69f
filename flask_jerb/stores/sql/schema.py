"""The definitions of the SQL store's tables and indexes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Final, NamedTuple

import sqlalchemy as sa

from ...backends import check_namespace
from ...records import MAX_NAME, MAX_REASON, Record
from ..additions import MAX_KIND


def column_of(field: str) -> str:
    """Return the column name for a record's field. ``key`` is a reserved word in MySQL."""
    return "unique_key" if field == "key" else field


COLUMNS: Final = tuple(map(column_of, Record.__struct_fields__))
BODIES: Final = ("payload", "details", "result")


class Index(NamedTuple):
    """An index on the jobs table. It holds only the rows that match ``where``, if that is set."""

    name: str
    columns: tuple[str, ...]
    where: str = ""
    unique: bool = False


CLAIM_ORDER: Final = ("priority DESC", "due_at", "id")
# To keep writes cheap, a plain job is in only two of these indexes: the listing index and, while
# the job is ready, the claim index.
LISTING: Final = Index("listing", ("status", "queue", "name", "at", "id"))
CLAIM: Final = Index("claim", ("queue", *CLAIM_ORDER), "status = 'ready'")
DUE: Final = Index("due", ("due_at", "id"), "(status = 'scheduled' OR status = 'retrying')")
KEYED: Final = Index("keyed", ("unique_key",), "unique_key <> ''", unique=True)
BATCHED: Final = Index("batched", ("batch", "status", "at", "id"), "batch <> ''")
WAITING: Final = Index("waiting", ("waits_on", *CLAIM_ORDER), "waits_on <> ''")
WATCHED: Final = Index("watched", ("status", "at", "id"), "watched")
INDEXES: Final = (LISTING, CLAIM, DUE, KEYED, BATCHED, WAITING, WATCHED)


class Types(NamedTuple):
    """The column types that differ between databases."""

    id: sa.types.TypeEngine[Any]
    #: Returns the type for short text, given its maximum length. Values of the type must compare
    #: exactly and sort by code point.
    short: Callable[[int], sa.types.TypeEngine[Any]]
    long: sa.types.TypeEngine[Any]


class Tables(NamedTuple):
    jobs: sa.Table
    cells: sa.Table
    format: sa.Table


class AddedTables(NamedTuple):
    """The tables that were added after release 0.1. ``additions`` holds their version stamp."""

    entries: sa.Table
    labels: sa.Table
    additions: sa.Table


#: Each table's name is the namespace, an underscore and one of these.
KINDS: Final = (*Tables._fields, *AddedTables._fields)


def _table(metadata: sa.MetaData, name: str, key: tuple[str, ...], /, **columns: Any) -> sa.Table:
    made = [
        sa.Column(column, kind, nullable=False, primary_key=column in key, autoincrement=False)
        for column, kind in columns.items()
    ]
    return sa.Table(name, metadata, *made, quote=True)


def added_table_names(namespace: str) -> list[str]:
    return [f"{namespace}_{name}" for name in AddedTables._fields]


def table_names(namespace: str) -> list[str]:
    """Return the names of the jobs, cells and format tables for a namespace."""
    check_namespace(namespace, "sql")
    return [f"{namespace}_{name}" for name in Tables._fields]


@lru_cache(maxsize=32)
def define_tables(namespace: str, types: Types) -> Tables:
    """Define the tables on their own ``MetaData``, separate from the app's."""
    table = partial(_table, sa.MetaData())
    jobs, cells, format = table_names(namespace)
    name = types.short(MAX_NAME)
    return Tables(
        table(
            jobs,
            ("id",),
            id=types.id,
            due_at=sa.Double(),
            at=sa.Double(),
            started_at=sa.Double(),
            priority=sa.Integer(),
            watched=sa.Boolean(),
            status=types.short(16),
            name=name,
            queue=name,
            token=name,
            unique_key=name,
            batch=name,
            waits_on=name,
            reason=types.short(MAX_REASON),
            # The large columns come last, so that reading the others never has to skip over them.
            **dict.fromkeys(BODIES, types.long),
        ),
        table(cells, ("cell_group", "name"), cell_group=name, name=name, value=types.long),
        table(format, ("version",), version=sa.Integer()),
    )


@lru_cache(maxsize=32)
def define_added_tables(namespace: str, types: Types) -> AddedTables:
    # There are no foreign keys, because adding one would lock the jobs table.
    table = partial(_table, sa.MetaData())
    entries, labels, additions = added_table_names(namespace)
    return AddedTables(
        table(
            entries,
            ("job", "kind", "number"),
            job=types.id,
            kind=types.short(MAX_KIND),
            number=sa.BigInteger(),
            # The value's length in bytes, which SQLite and MySQL could only find by reading it.
            size=sa.Integer(),
            value=types.long,
        ),
        table(labels, ("job", "name"), job=types.id, name=types.short(MAX_NAME), at=sa.Double()),
        table(additions, ("version",), version=sa.Integer()),
    )
