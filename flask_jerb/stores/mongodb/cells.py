"""Cells. The ``_id`` is the group, a NUL and the name, and a null value stands for no cell."""

from __future__ import annotations

from collections.abc import Sequence

from pymongo import UpdateOne

from ...chunking import chunks, chunks_by_weight
from .. import weights
from ..base import PAUSED, Cell, Swap
from .link import MOST_WEIGHT, Doc, Link, guarded


def in_group(group: str) -> Doc:
    """The range of a group's ids."""
    return {"$gte": f"{group}\0", "$lt": f"{group}\1"}


def read(link: Link, groups: Sequence[str], names: Sequence[str] | None = None) -> list[Cell]:
    matches: list[Doc]
    if names is None:
        matches = [{"$or": [{"_id": in_group(g)} for g in part]} for part in chunks([*{*groups}])]
    else:
        ids = {_id(group, name) for group in groups for name in names}
        matches = [{"_id": {"$in": part}} for part in chunks([*ids])]
    return [
        Cell._make((*doc["_id"].split("\0"), doc["value"]))
        for match in matches
        for doc in link.find(link.cells, match)
        if doc["value"] is not None
    ]


def paused(link: Link) -> set[str]:
    return {cell.name for cell in read(link, [PAUSED])}


def swap(link: Link, swaps: Sequence[Swap]) -> list[bool]:
    done = []
    for part in chunks_by_weight(swaps, weights.of_swap, most=MOST_WEIGHT):
        done += link.attempt(link.cells, [_write(swap) for swap in part])
        if emptied := [_id(swap.group, swap.name) for swap in part if swap.new is None]:
            link.delete(link.cells, {"_id": {"$in": emptied}, "value": None})
    return done


def _id(group: str, name: str) -> str:
    return f"{group}\0{name}"


def _write(swap: Swap) -> UpdateOne:
    guard = {"_id": _id(swap.group, swap.name), "value": swap.old}
    update = {"$set": {"value": swap.new}}
    return UpdateOne(guard, update, upsert=True) if swap.old is None else guarded(guard, update)
