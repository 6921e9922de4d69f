"""Tests for changes, which only apply while a record's status and token match."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from ...records import BLOCKED, FAILED, FINISHED, READY, RETRYING, RUNNING, SUCCEEDED, Change
from ..base import Query, Store
from .support import NOW, apply, change, claim, ids, job, stored, uid


class ChangeTests:
    def test_a_change_needs_both_status_and_token(self, store: Store) -> None:
        records = [job(n, RUNNING, token="mine") for n in range(7)]
        store.insert(records)
        good = change(records[0], status=SUCCEEDED, result="1")
        receipt = apply(
            store,
            good,
            Change(uid(1), RUNNING, "other", status=SUCCEEDED),
            Change(uid(2), READY, "mine", status=SUCCEEDED, key="k"),
            Change(uid(3), RUNNING, "", delete=True),
            # A change with a stale guard is refused, even if the record already has the new values.
            Change(uid(4), READY, "mine", status=RUNNING),
            # A change whose guard matches counts as applied, even if it alters nothing.
            change(records[5]),
            change(records[6], status=RUNNING),
            Change(uid(8), RUNNING, "mine", status=READY),
            Change(uid(9), RUNNING, "mine", delete=True),
        )
        assert sorted(receipt.refused) == [uid(n) for n in (1, 2, 3, 4, 8, 9)]
        assert (list(receipt.claimed), receipt.watched) == ([], False)
        assert list(apply(store, good).refused) == [good.id]
        assert sorted(apply(store, good, change(records[1])).refused) == [good.id]
        assert stored(store) == [replace(records[0], status=SUCCEEDED, result="1"), *records[1:]]

    def test_a_change_writes_only_what_it_names(self, store: Store) -> None:
        texts = ("result", "details", "reason", "token", "key", "waits_on")
        edits: list[dict[str, Any]] = [
            *({name: value} for name in texts for value in ("new", "")),
            *({name: value} for name in ("at", "due_at") for value in (0.0, NOW + 1 / 3)),
            {"status": FAILED},
            {"watched": False},
        ]
        # A new field needs an edit above. These are the guard, and fields with tests of their own.
        others = {"id", "was", "claim", "delete", "started_at", "payload", "queue", "priority"}
        assert others.union(*edits) == set(Change.__struct_fields__)
        records = [
            job(n, BLOCKED, watched=True, started_at=5.5, **dict.fromkeys(texts, f"old {n}"))
            for n in range(len(edits))
        ]
        store.insert(records)
        pairs = list(zip(records, edits, strict=True))
        assert not apply(store, *(change(record, **edit) for record, edit in pairs)).refused
        assert stored(store) == [replace(record, **edit) for record, edit in pairs]

    def test_a_change_takes_and_frees_keys(self, store: Store) -> None:
        holder, other, third, fourth = records = [job(0, key="a"), job(1), job(2), job(3, key="d")]
        store.insert(records)
        receipt = apply(
            store,
            change(other, key="a", status=FAILED, result="lost", watched=True),
            change(fourth, key="a"),
            change(third, reason="applied"),
        )
        assert (sorted(receipt.refused), receipt.watched) == ([other.id, fourth.id], False)
        assert stored(store) == [holder, other, replace(third, reason="applied"), fourth]
        assert not apply(store, change(holder, key="a"), change(fourth, key="e")).refused
        assert store.holders(["a", "d", "e"]) == {"a": holder.id, "e": fourth.id}

        (loser,) = apply(store, change(other, key="b"), change(third, key="b")).refused
        assert {loser, store.holders(["b"])["b"]} == {other.id, third.id}
        assert store.get([loser])[0].key == ""

        assert not apply(store, change(holder, key=""), change(fourth, delete=True)).refused
        assert store.holders(["a", "d", "e"]) == {}
        assert store.insert([job(4, key="a"), job(5, key="d"), job(6, key="e")]) == {}

    def test_a_deleted_record_leaves_no_trace(self, store: Store) -> None:
        records = [
            job(n, status, key=status, batch=uid(9), waits_on="limit", watched=True)
            for n, status in enumerate((READY, RETRYING, BLOCKED, SUCCEEDED))
        ]
        store.insert(records)
        receipt = apply(store, *(change(record, delete=True) for record in records))
        assert (list(receipt.refused), receipt.watched) == ([], False)
        assert store.get(ids(records)) == stored(store) == store.waiting({"limit": 9}) == []
        assert store.find(Query(FINISHED, watched=True), 9) == claim(store, 9) == []
        assert store.count() == store.count(uid(9)) == []
        outlook = store.promote(0.0, 9)
        assert (list(outlook.queues), outlook.next_due) == ([], None)
        assert store.insert(records) == {}
        assert stored(store) == records

    def test_the_receipt_reports_a_finished_watched_record(self, store: Store) -> None:
        cases: list[tuple[str, bool, dict[str, Any], bool]] = [
            *((RUNNING, True, {"status": status}, True) for status in FINISHED),
            (RUNNING, False, {"status": SUCCEEDED}, False),
            (RUNNING, False, {"status": SUCCEEDED, "watched": True}, True),
            (RUNNING, True, {"status": SUCCEEDED, "watched": False}, False),
            (RUNNING, True, {"status": RETRYING}, False),
            (RUNNING, False, {"watched": True}, False),
            (FAILED, False, {"watched": True}, True),
            (FAILED, True, {"reason": "still watched"}, True),
            (FAILED, True, {"status": READY}, False),
        ]
        records = [job(n, case[0], watched=case[1]) for n, case in enumerate(cases)]
        store.insert(records)
        for record, (_, _, edit, expected) in zip(records, cases, strict=True):
            assert apply(store, change(record, **edit)).watched == expected, (record, edit)
        assert not apply(store, change(records[0], status=SUCCEEDED)).watched
