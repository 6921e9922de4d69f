"""A seeded run of mixed calls, checked against a dictionary."""

from __future__ import annotations

from random import Random
from typing import Any

from msgspec.structs import replace

from ...records import BLOCKED, DELAYED, FINISHED, READY, RUNNING, STATUSES, Record
from ..base import Query, Store
from .queries import counts, matches
from .support import NOW, apply, bare, by_id, change, claim, in_claim_order, job, stored, uid

KEYS = [f"k{n}" for n in range(6)]


class Run:
    """Each step makes one random call on the store, and does the same to ``records``."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.random = Random(4)
        self.records: dict[str, Record] = {}

    def holders(self) -> dict[str, str]:
        return {record.key: record.id for record in self.records.values() if record.key}

    def state(self) -> dict[str, Any]:
        status = self.random.choice((*STATUSES, *DELAYED, READY, READY, READY, BLOCKED))
        return {
            "status": status,
            "waits_on": self.random.choice("vw") if status == BLOCKED else "",
            "due_at": NOW + self.random.random(),
            "at": NOW + self.random.randrange(5),
            "watched": self.random.random() < 0.3,
        }

    def insert(self) -> None:
        pick = self.random.choice
        new = [
            job(
                number,
                queue=pick("ab"),
                name=pick("xy"),
                priority=pick((-1, 0, 1)),
                key=pick(("", "", key)),
                batch=pick(("", uid(1))),
                **self.state(),
            )
            for number, key in zip(
                self.random.sample(range(80), 4), self.random.sample(KEYS, 4), strict=True
            )
        ]
        holders = self.holders()
        fresh = [record for record in new if record.id not in self.records]
        taken = {record.id: holders[record.key] for record in fresh if record.key in holders}
        assert self.store.insert(new) == taken
        self.records |= {record.id: record for record in fresh if record.id not in taken}

    def change(self) -> None:
        changes, refused, watched = [], [], False
        holders = self.holders()
        chosen = self.random.sample(list(self.records.values()), min(5, len(self.records)))
        # Whether a key that a call frees can be taken in the same call is left to the store.
        keys = [key for key in KEYS if key not in {record.key for record in chosen}]
        self.random.shuffle(keys)
        for record in chosen:
            edit = self.state()
            for name in self.random.sample(("due_at", "at", "watched"), 2):
                del edit[name]
            if keys and self.random.random() < 0.4:
                edit["key"] = self.random.choice(("", keys.pop()))
            dice = self.random.random()
            if dice < 0.15:
                changes.append(change(record, delete=True))
                del self.records[record.id]
            elif dice < 0.3:
                changes.append(change(replace(record, token="stale"), **edit))
                refused.append(record.id)
            elif edit.get("key") in holders:
                changes.append(change(record, **edit))
                refused.append(record.id)
            else:
                changes.append(change(record, **edit))
                after = self.records[record.id] = replace(record, **edit)
                watched |= after.watched and after.status in FINISHED
        receipt = apply(self.store, *changes)
        assert (sorted(receipt.refused), receipt.watched) == (sorted(refused), watched)

    def claim(self) -> None:
        queue, token = self.random.choice("ab"), str(self.random.random())
        ready = in_claim_order(matches(self.records.values(), Query([READY], queue)))
        expected = [replace(r, status=RUNNING, token=token, started_at=NOW) for r in ready[:2]]
        assert claim(self.store, 2, queue, token) == expected
        self.records |= {record.id: record for record in expected}

    def promote(self) -> None:
        now = NOW + self.random.random()
        delayed = sorted(matches(self.records.values(), Query(DELAYED)), key=lambda r: r.due_at)
        due = [record for record in delayed[:2] if record.due_at <= now]
        self.records |= {record.id: replace(record, status=READY) for record in due}
        outlook = self.store.promote(now, 2)
        assert outlook.next_due == min((r.due_at for r in delayed[len(due) :]), default=None)
        queues = {record.queue for record in self.records.values() if record.status == READY}
        assert sorted(outlook.queues) == sorted(queues)

    def read(self) -> None:
        pick, records = self.random.choice, list(self.records.values())
        query = Query(
            self.random.sample(STATUSES, 5),
            queue=pick((None, "a")),
            name=pick((None, "x")),
            batch=pick((None, uid(1))),
            watched=pick((False, False, True)),
            oldest_first=pick((False, True)),
        )
        assert self.store.find(query, 5) == matches(records, query)[:5], query
        assert sorted(self.store.count(query.batch)) == counts(records, query.batch)
        assert self.store.holders(KEYS) == self.holders()
        waiting = in_claim_order(bare(record) for record in records if record.waits_on == "w")
        assert self.store.waiting({"w": 3}) == waiting[:3]


class ModelTests:
    def test_a_random_run_agrees_with_a_model(self, store: Store) -> None:
        run = Run(store)
        steps = (run.insert, run.change, run.change, run.claim, run.promote, run.read)
        for _ in range(200):
            run.random.choice(steps)()
        assert stored(store) == by_id(run.records.values())
