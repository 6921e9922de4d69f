import re
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from flask_jerb.records import STATUSES
from flask_jerb.stores import conformance
from flask_jerb.stores.additions import FAIR_LISTS
from flask_jerb.stores.base import PAUSED, Query, Round, Swap
from flask_jerb.stores.conformance import StoreConformance
from flask_jerb.stores.conformance.lifecycle import assert_empty, consume_wakeups
from flask_jerb.stores.conformance.support import NOW, PATIENCE, claim, ids, job, race, stored, uid
from flask_jerb.stores.sql import SQLStore
from flask_jerb.stores.urls import open_store
from tests.support.backends import ALL_KINDS

CLAIM_FROM_LISTS = [kind for kind in ALL_KINDS if kind != "mongodb"]
DIVIDE_TURNS = ["redis"]


@pytest.fixture
def connect(backend, tmp_path, patience_with_emulation):
    with ExitStack() as stack:
        yield lambda suffix="": stack.enter_context(
            closing(open_store(backend.url, backend.namespace + suffix, str(tmp_path)))
        )


def test_every_conformance_test_is_inherited():
    modules = Path(conformance.__file__).parent.glob("*.py")
    written = [name for path in modules for name in re.findall(r"def (test_\w+)", path.read_text())]
    # Lists are compared, because two tests with one name would hide each other.
    assert sorted(written) == [name for name in dir(StoreConformance) if name.startswith("test_")]


@pytest.mark.stores("all")
class TestBuiltInStores(StoreConformance):
    @pytest.fixture
    def store(self, connect, backend):
        if backend.kind == "mongodb":
            self.many = 1100  # Past one command's worth; the server may be emulated.
        store = connect()
        store.setup()
        return store

    @pytest.mark.stores(*CLAIM_FROM_LISTS)
    def test_claims_from_lists_take_each_share(self, store):
        super().test_claims_from_lists_take_each_share(store)

    @pytest.mark.stores(*DIVIDE_TURNS)
    def test_turns_go_round_the_lists_with_a_prefix(self, store):
        super().test_turns_go_round_the_lists_with_a_prefix(store)

    def test_each_optional_way_to_claim_is_tested_where_it_exists(self, store, store_kind):
        assert store.claims_from_lists == (store_kind in CLAIM_FROM_LISTS)
        reply = store.exchange_in_turns([], Round("default", 0, FAIR_LISTS, "", 1), "t", NOW)
        assert (reply is not None) == (store_kind in DIVIDE_TURNS)

    def test_namespaces_do_not_see_each_other(self, store, connect):
        other = connect("_b")
        other.setup()
        store.insert([job(1, key="k")])
        store.swap_cells([Swap(PAUSED, "default", None, "1")])
        assert_empty(other)
        assert other.insert([job(1, key="k", payload="other"), job(2)]) == {}
        assert ids(claim(other, 9)) == [uid(1), uid(2)]
        store.clear()
        assert len(other.find(Query(STATUSES), 9)) == 2
        store.insert([job(3)])
        other.clear()
        assert stored(store) == [job(3)]

    def test_many_set_up_an_empty_store_at_once(self, connect):
        stores = [connect() for _ in range(6)]

        def start(number):
            stores[number].setup()
            return stores[number].insert([job(number, key="k")])

        assert race(len(stores), start).count({}) == 1
        assert len(stored(stores[0])) == 1

    def test_work_from_another_connection_ends_a_wait(self, store, connect):
        producer = connect()
        producer.setup()
        consume_wakeups(store)
        producer.insert([job(1)])
        assert store.wait(PATIENCE)


class TestInMemory(StoreConformance):
    # No other process can reach this store, and it does not divide turns.
    test_parent_and_child_work_after_a_fork = None
    test_turns_go_round_the_lists_with_a_prefix = None

    @pytest.fixture
    def store(self):
        with closing(SQLStore("sqlite://")) as store:
            store.setup()
            yield store
