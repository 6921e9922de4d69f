"""The documents and their indexes."""

from __future__ import annotations

from typing import Final

from msgspec.structs import asdict
from pymongo import IndexModel

from ...records import DELAYED, READY, UNFINISHED, Record
from .link import Doc

#: The status of a document that is not a record, yet or any more. Its ``stage`` says why.
STAGED: Final = "staged"
#: The stage of deleted records. It has no marker, so whoever meets them removes them.
DELETED: Final = "deleted"

NO_BODIES: Final[Doc] = {"payload": 0, "details": 0, "result": 0}
CLAIM_ORDER: Final = {"priority": -1, "due_at": 1, "_id": 1}
SOME_TEXT: Final = {"$gt": ""}


def _index(name: str, *fields: str | tuple[str, int], only: Doc | None = None) -> IndexModel:
    partial: Doc = {"partialFilterExpression": only} if only else {}
    return IndexModel(fields, name=name, **partial)


# A plain job is in the first two, and in the third while it is ready.
INDEXES: Final = [
    _index("listed", "status", "at", "_id"),
    _index("grouped", "status", "queue", "name", "at", "_id"),
    _index("ready", "queue", *CLAIM_ORDER.items(), only={"status": READY}),
    _index("delayed", "due_at", only={"status": {"$in": DELAYED}}),
    _index("waiting", "waits_on", *CLAIM_ORDER.items(), only={"waits_on": SOME_TEXT}),
    _index("watched", "watched", "status", "at", "_id", only={"watched": True}),
    _index("batch", "batch", "status", "at", "_id", only={"batch": SOME_TEXT}),
    # A scan is no snapshot: it misses a record that moves to a range that it has passed.
    # In these two a record never moves, so they can be trusted to say that a batch has finished.
    _index("members", "batch", only={"batch": SOME_TEXT}),
    _index("unfinished", "batch", only={"batch": SOME_TEXT, "status": {"$in": UNFINISHED}}),
    _index("staged", "stage", only={"stage": SOME_TEXT}),
    IndexModel("key", name="key", unique=True, partialFilterExpression={"key": SOME_TEXT}),
]


def to_document(record: Record) -> Doc:
    doc = asdict(record)
    doc["_id"] = doc.pop("id")
    return doc


def to_record(doc: Doc) -> Record:
    return Record(doc["_id"], **{f: doc[f] for f in Record.__struct_fields__ if f in doc})
