"""Inserting records, and finding who holds a key."""

from __future__ import annotations

from collections.abc import Sequence

from pymongo import InsertOne

from ...chunking import chunks, chunks_by_weight
from ...records import Record
from .. import weights
from . import staging
from .link import MOST_WEIGHT, Doc, Link
from .schema import SOME_TEXT, STAGED, to_document


def insert(link: Link, records: Sequence[Record]) -> dict[str, str]:
    if len(records) <= 1:
        return _place(link, records, None)
    parts = list(chunks_by_weight(records, weights.of_record, most=MOST_WEIGHT))
    while True:
        stage = staging.begin(link)
        taken: dict[str, str] = {}
        for part in parts:
            taken |= _place(link, part, stage)
            if not staging.renew(link, stage, commit=part is parts[-1]):
                staging.discard(link, stage)
                break
        else:
            staging.release(link, stage)
            return taken


def holders(link: Link, keys: Sequence[str]) -> dict[str, str]:
    return {
        doc["key"]: doc["_id"]
        for part in chunks(keys)
        for doc in _occupants(link, {"key": {"$in": part, **SOME_TEXT}}, None)
    }


def _place(link: Link, records: Sequence[Record], stage: str | None) -> dict[str, str]:
    taken: dict[str, str] = {}
    while records:
        docs = [to_document(record) for record in records]
        if stage:
            for doc in docs:
                doc.update(status=STAGED, becomes=doc["status"], stage=stage)
        done = link.attempt(link.jobs, [InsertOne(doc) for doc in docs])
        failed = [record for record, stored in zip(records, done, strict=True) if not stored]
        if not failed:
            break
        rivals: list[Doc] = [{"_id": {"$in": [record.id for record in failed]}}]
        if keys := [record.key for record in failed if record.key]:
            rivals.append({"key": {"$in": keys, **SOME_TEXT}})
        occupants = _occupants(link, {"$or": rivals}, stage)
        present = {doc["_id"] for doc in occupants}
        held = {doc["key"]: doc["_id"] for doc in occupants if doc["key"]}
        missing = [record for record in failed if record.id not in present]
        taken |= {record.id: held[record.key] for record in missing if record.key in held}
        # What stood in the way of the others has gone since.
        records = [record for record in missing if record.key not in held]
    return taken


def _occupants(link: Link, match: Doc, own: str | None) -> list[Doc]:
    """The matches, once none of them depends on another insert that may yet fail."""
    while True:
        found = link.find(link.jobs, match, {"key": 1, "stage": 1})
        stages = {doc["stage"] for doc in found if doc.get("stage", own) != own}
        if not stages:
            return found
        for stage in stages:
            staging.make_way(link, stage, own)
