"""All or none, without transactions.

Several records are inserted under a *stage*, out of sight. One write to the stage's marker
commits them, and they are then released. Anyone can finish what a dead writer left:

- The marker is committed: release the records, then remove the marker.
- The marker is open: removing it calls the insert off. A writer that lives starts again.
- There is no marker: remove the records.
"""

from __future__ import annotations

import time
from typing import Final

from bson import ObjectId

from .link import Doc, Link
from .schema import SOME_TEXT

#: Seconds of silence after which an open stage is called off: if it is in someone's way,
IN_THE_WAY: Final = 2.0
#: and otherwise.
ABANDONED: Final = 60.0

MARKERS: Final[Doc] = {"committed": {"$exists": True}}
_RELEASE: Final[list[Doc]] = [{"$set": {"status": "$becomes"}}, {"$unset": ["stage", "becomes"]}]


def begin(link: Link) -> str:
    """Open a stage. Stages sort roughly by age."""
    stage = str(ObjectId())
    with link.deadline():
        link.markers.update_one(
            {"_id": stage, "committed": False}, {"$currentDate": {"at": True}}, upsert=True
        )
    return stage


def renew(link: Link, stage: str, *, commit: bool = False) -> bool:
    """Show a sign of life, or commit. False if the stage was called off."""
    update: Doc = {"$currentDate": {"at": True}, "$set": {"committed": commit}}
    with link.deadline():
        return link.markers.update_one({"_id": stage}, update).matched_count == 1


def release(link: Link, stage: str) -> None:
    for part in link.in_parts(link.jobs, {"stage": stage}):
        link.update(part, _RELEASE)
    link.delete(link.markers, {"_id": stage})


def discard(link: Link, stage: str) -> None:
    for part in link.in_parts(link.jobs, {"stage": stage}):
        link.delete(link.jobs, part)


def settle(link: Link, stage: str, patience: float) -> bool:
    """Release or remove a stage's records. False if it is open, and was lately heard from."""
    fields = {"committed": 1, "silence": {"$subtract": ["$$NOW", "$at"]}}
    while markers := link.find(link.markers, {"_id": stage}, fields):
        if markers[0]["committed"]:
            release(link, stage)
            return True
        if patience and markers[0]["silence"] < patience * 1000:
            return False
        link.delete(link.markers, {"_id": stage, "committed": False})
    discard(link, stage)
    return True


def make_way(link: Link, stage: str, own: str | None = None) -> None:
    """Settle a stage that holds an id or a key, waiting for its writer if need be."""
    # Of two stages that want each other's keys, only the younger waits.
    while not settle(link, stage, 0 if own and own < stage else IN_THE_WAY):
        time.sleep(0.01)


def release_committed(link: Link) -> None:
    """Call before a read that must not see part of an insert."""
    for marker in link.find(link.markers, {"committed": True}):
        release(link, marker["_id"])


def sweep(link: Link) -> None:
    stages = {marker["_id"] for marker in link.find(link.markers, MARKERS)}
    for stage in stages.union(link.distinct("stage", {"stage": SOME_TEXT})):
        settle(link, stage, ABANDONED)
