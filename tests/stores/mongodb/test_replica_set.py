import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import pytest

from flask_jerb.errors import StoreUnavailable
from flask_jerb.records import READY, RUNNING, SUCCEEDED
from flask_jerb.stores.base import Query
from flask_jerb.stores.conformance import StoreConformance
from flask_jerb.stores.conformance.lifecycle import consume_wakeups
from flask_jerb.stores.conformance.support import NOW, apply, change, claim, job, stored
from flask_jerb.stores.mongodb import MongoStore
from tests.support.replica_set import ReplicaSet, only_on_request
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.stores("mongodb"), pytest.mark.usefixtures("store_kind")]


@pytest.fixture(scope="module")
def url():
    with ReplicaSet() as replica_set:
        yield replica_set.url


@pytest.fixture
def store(url, patience_with_emulation):
    with closing(MongoStore(url)) as store:
        store.setup()
        store.clear()
        yield store


@only_on_request
class TestOneNode(StoreConformance):
    many = 150  # The standalone server gets the thousands.
    # MongoDB has neither of these optional ways to claim.
    test_claims_from_lists_take_each_share = None
    test_turns_go_round_the_lists_with_a_prefix = None


def test_only_new_work_ends_a_wait_and_a_burst_ends_one(store):
    consume_wakeups(store)
    for number in range(20):
        store.insert([job(number)])
    assert store.wait(30)
    consume_wakeups(store)
    apply(store, *(change(record, status=SUCCEEDED) for record in claim(store, 20)))
    assert not store.wait(0.3)


@only_on_request
@pytest.mark.timeout(400)
def test_the_store_keeps_working_through_an_election():
    def persist(call):
        def attempt():
            with suppress(StoreUnavailable):
                return [call()]

        return wait_until(attempt, timeout=120)[0]

    inserted, finished, claims, stop = [], [], [], threading.Event()

    def produce():
        for first in count(0, 3):
            if stop.is_set():
                return
            records = [job(first + n, key=str(first + n)) for n in range(3)]
            assert persist(lambda records=records: store.insert(records)) == {}
            inserted.extend(records)

    def work():
        claims.extend(claimed := store.exchange([], {"default": 9}, "worker", NOW).claimed)
        # The reply to a claim may have been lost, so ask the store which jobs are running.
        held = store.find(Query([RUNNING]), 99)
        assert not apply(store, *(change(r, status=SUCCEEDED) for r in held)).refused
        finished.extend(held)
        if not claimed:
            store.wait(0.2)

    def work_until(done):
        wait_until(lambda: persist(work) or done(), timeout=120)

    with ReplicaSet(3) as replica_set, closing(MongoStore(replica_set.url)) as store:
        persist(store.setup)
        with ThreadPoolExecutor(1) as pool:
            producer = pool.submit(produce)
            try:
                work_until(lambda: len(finished) >= 15)
                replica_set.primary().kill()
                target = len(inserted) + 15
                work_until(lambda: len(finished) >= target)
            finally:
                stop.set()
            producer.result()
        work_until(lambda: not store.find(Query([READY, RUNNING]), 1))
        assert [(r.id, r.status) for r in stored(store)] == [(r.id, SUCCEEDED) for r in inserted]
        assert len({record.id for record in claims}) == len(claims)
        consume_wakeups(store)
        store.insert([job(10**6)])
        assert store.wait(30)
