"""Tests that inserted records are stored exactly once and read back unchanged."""

from __future__ import annotations

import math

from msgspec.structs import fields, replace

from ...records import BLOCKED, FAILED, MAX_REASON, RUNNING, STATUSES, SUCCEEDED, Record
from ..base import Query, Store
from .support import NAMES, NOW, apply, bare, by_id, change, claim, ids, job, stored, uid


class InsertTests:
    def test_every_field_comes_back_exactly(self, store: Store) -> None:
        times = (0.0, 0.1 + 0.2, 1e-9, -1.5, NOW, math.nextafter(NOW, math.inf), 253402300799.999)
        records = [
            Record(
                id=f"{number:08x}-89ab-7def-bfff-0123456789ab",
                name=text,
                queue=text,
                status=STATUSES[number % len(STATUSES)],
                priority=(-(2**31), -1, 0, 2**31 - 1)[number % 4],
                due_at=times[number % 7],
                at=times[(number + 1) % 7],
                started_at=times[(number + 2) % 7],
                token=text,
                key=text,
                batch=uid(7),
                waits_on=text,
                watched=number % 3 == 0,
                reason=(text * MAX_REASON)[:MAX_REASON],
                payload=text,
                details=f'{{"b": 1.0,  "a": "\\u0000{text}"}} ',
                result=f"\x01\x1f\r\n\u2028\uffff{text}",
            )
            for number, text in enumerate(NAMES)
        ]
        # A field that was always at its default would come back without having been stored.
        for field in fields(Record):
            assert any(getattr(r, field.name) != field.default for r in records), field.name
        records.insert(0, job(1, payload=""))
        assert store.insert(records) == {}
        assert by_id(store.get([*ids(records), uid(2)])) == records
        assert by_id(store.get(ids(records), bodies=False)) == [bare(r) for r in records]
        assert stored(store) == records
        (plain,) = store.get([uid(1)])
        assert plain.watched is False
        assert (type(plain.priority), type(plain.at), type(plain.started_at)) == (int, float, float)

    def test_bodies_take_megabytes(self, store: Store) -> None:
        body = "'\"\\\u00e9\U0001f600 abcdef" * (4 * 2**20 // 16)
        record = job(1, payload=body)
        store.insert([record, job(2)])
        (running,) = claim(store, 1)
        done = change(running, status=SUCCEEDED, details=body + "d", result=body + "r")
        assert not apply(store, done).refused
        (found,) = store.get([record.id])
        # Compare outside the assertion, because a failed assertion would print megabytes.
        intact = [running.payload == body, found.payload == body]
        intact += [found.details == done.details, found.result == done.result]
        assert intact == [True] * 4

    def test_an_insert_is_safe_to_repeat(self, store: Store) -> None:
        records = [job(1), job(2, key="two"), job(3, key="three")]
        assert store.insert(records) == {}
        assert store.insert(records) == {}
        running = claim(store, 2)
        assert store.insert(records[:1]) == {}
        assert store.insert([*records, job(4), job(4)]) == {}
        # A record whose id exists is skipped, whether its key is free or held by another record.
        assert store.insert([job(1, key="three", payload="other"), job(2, key="free")]) == {}
        assert store.insert([job(1, key="three")]) == {}
        assert stored(store) == [*running, records[2], job(4)]
        assert store.holders(["two", "three", "free"]) == {"two": uid(2), "three": uid(3)}
        assert ids(claim(store, 9)) == [uid(3), uid(4)]

    def test_a_key_has_one_holder(self, store: Store) -> None:
        first = job(1, FAILED, key="a", name="other", queue="other")
        assert store.insert([first]) == {}
        assert store.insert([job(2, key="a")]) == {uid(2): uid(1)}
        several = [job(3, key="b"), job(4, key="a"), job(5), job(6, key="b"), job(7)]
        for _ in range(2):
            assert store.insert(several) == {uid(4): uid(1), uid(6): uid(3)}
        assert stored(store) == [first, job(3, key="b"), job(5), job(7)]
        assert store.holders(["a", "b", "c"]) == {"a": uid(1), "b": uid(3)}
        assert sum(count.total for count in store.count()) == 4

    def test_names_are_compared_exactly(self, store: Store) -> None:
        named = {
            text: job(n, name=text, queue=text, key=text, token=text)
            for n, text in enumerate(NAMES)
        }
        blocked = [job(100 + n, BLOCKED, waits_on=text) for n, text in enumerate(NAMES)]
        assert store.insert([*named.values(), *blocked]) == {}
        assert store.holders(NAMES) == {text: record.id for text, record in named.items()}
        assert store.holders(["a"]) == {"a": named["a"].id}
        assert sorted(store.promote(NOW, 1).queues) == sorted(NAMES)
        counted = [(c.queue, c.name, c.total) for c in store.count() if c.status != BLOCKED]
        assert sorted(counted) == sorted((text, text, 1) for text in NAMES)
        for (text, record), waiter in zip(named.items(), blocked, strict=True):
            assert store.find(Query([record.status], queue=text), 9) == [record]
            assert store.find(Query([record.status], name=text), 9) == [record]
            assert store.waiting({text: 9}) == [bare(waiter)]
        for near_miss in NAMES[1:5]:
            wrong = change(replace(named["a"], token=near_miss), status=FAILED)
            assert list(apply(store, wrong).refused) == [wrong.id]
        assert ids(claim(store, 9, "a", token="$token")) == [named["a"].id]
        token = NAMES[-1]
        claimed = store.exchange([], dict.fromkeys(NAMES, 2), token, NOW).claimed
        rest = list(named.values())[1:]
        assert by_id(claimed) == [
            replace(record, status=RUNNING, token=token, started_at=NOW) for record in rest
        ]
        rewrites = [change(r, reason=r.name, result=r.name, token=r.name) for r in by_id(claimed)]
        assert not apply(store, *rewrites).refused
        found = by_id(store.get(ids(rest)))
        assert [(r.reason, r.result, r.token) for r in found] == [(r.name,) * 3 for r in rest]
