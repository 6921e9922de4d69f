"""What only the Redis store has to get right, on one server."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from flask_jerb.errors import JerbError, JobTimeout, StoreUnavailable
from flask_jerb.records import BLOCKED, RUNNING, SCHEDULED, STATUSES, SUCCEEDED
from flask_jerb.stores.base import Query, Swap
from flask_jerb.stores.conformance.support import (
    NOW,
    PATIENCE,
    apply,
    change,
    claim,
    ids,
    in_claim_order,
    job,
    race,
    stored,
    uid,
)
from flask_jerb.stores.redis import RedisStore
from tests.support.proxy import Proxy
from tests.support.servers import Redis
from tests.support.waiting import wait_until


@pytest.fixture
def server():
    with Redis("--appendonly", "yes") as server:
        yield server


@pytest.fixture
def admin(server):
    with server.connect() as client:
        yield client


@pytest.fixture
def store(server):
    with closing(RedisStore(server.url)) as store:
        store.setup()
        yield store


def totals(store):
    return {count.status: count.total for count in store.count()}


def test_flushed_scripts_are_loaded_again(store, admin):
    store.insert([job(1)])
    claim(store, 1)
    admin.script_flush()
    store.insert([job(2)])
    assert ids(claim(store, 9)) == [uid(2)]


def test_a_later_format_is_refused(store, admin):
    admin.set("{jerb}:format", 99)
    with pytest.raises(JerbError, match="format 99"):
        store.setup()


def test_an_evicting_policy_is_called_out(store, admin):
    assert store.warnings() == []
    admin.config_set("maxmemory-policy", "allkeys-lru")
    (warning,) = store.warnings()
    assert "allkeys-lru" in warning
    assert "noeviction" in warning
    admin.execute_command("ACL", "SETUSER", "default", "-info")
    assert store.warnings() == []


def test_evicted_records_block_nothing_and_can_be_cleared(store, admin):
    store.insert([job(1), job(2, SCHEDULED)])
    admin.delete("{jerb}:heads")
    store.insert([job(3)])
    assert store.promote(NOW, 9).next_due is None
    assert ids(claim(store, 1) + claim(store, 1)) == [uid(3)]
    store.clear()
    assert store.count() == []


def test_a_full_server_refuses_inserts_and_still_drains(store, admin):
    store.insert([job(1), job(2, SCHEDULED)])
    admin.config_set("maxmemory", 1)
    for record in (job(3), job(3, key="k")):
        with pytest.raises(StoreUnavailable, match="memory is full"):
            store.insert([record])
    admin.delete("{jerb}:format")
    store.setup()
    assert store.swap_cells([Swap("workers", "a", None, "alive")]) == [True]
    assert store.promote(NOW, 9).queues == ["default"]
    assert store.wait(PATIENCE)
    first, second = claim(store, 9)
    done = change(first, status=SUCCEEDED, result="1")
    assert not apply(store, done, change(second, delete=True)).refused
    assert [(record.id, record.result) for record in stored(store)] == [(uid(1), "1")]
    assert store.holders(["k"]) == {}


def test_deleted_records_leave_no_key_behind(store, admin):
    extras = {"batch": uid(0), "watched": True, "waits_on": "w", "details": "d", "result": "r"}
    statuses = [*STATUSES] * 30
    store.insert([job(n, status, key=f"k{n}", **extras) for n, status in enumerate(statuses)])
    store.promote(NOW, 40)
    claim(store, 50)
    assert not apply(store, *(change(record, delete=True) for record in stored(store))).refused
    assert sorted(admin.keys()) == [b"{jerb}:format", b"{jerb}:news"]


def test_clear_spares_a_namespace_that_its_name_matches_as_a_pattern(store, server):
    store.insert([job(1)])
    store.swap_cells([Swap("g", "n", None, "v")])
    with closing(RedisStore(server.url, "j*")) as other:
        other.clear()
    assert stored(store) == [job(1)]
    assert store.read_cells(["g"])


def test_order_is_exact_for_extreme_priorities_and_times(store):
    priorities = [-(2**31), -129, -128, -33, -1, 0, 255, 2**31 - 2, 2**31 - 1]
    times = [-1e9 - 0.1, -1.0, -0.0, 0.0, 5e-324, 0.1, NOW, NOW + 2.4e-7, 2.0**63, 1e300]
    pairs = [(priority, time) for priority in priorities for time in reversed(times)]
    records = [job(n, priority=p, due_at=t, at=t, name=str(p)) for n, (p, t) in enumerate(pairs)]
    store.insert(records)
    by_time = sorted(records, key=lambda record: (record.at, record.id))
    assert store.find(Query(STATUSES, oldest_first=True), 999) == by_time
    assert {count.oldest for count in store.count()} == {times[0]}
    assert ids(claim(store, 999)) == ids(in_claim_order(records))


def test_long_lists_pass_the_limits_of_lua(store):
    store.insert([job(n, SCHEDULED, waits_on="w") for n in range(20_000)])
    assert len(store.waiting({"w": 9000})) == 9000
    assert store.promote(NOW, 9500).next_due == NOW
    claimed = claim(store, 20_000)
    assert ids(claimed) == [uid(n) for n in range(9500)]
    assert not apply(store, *(change(record, status=BLOCKED) for record in claimed)).refused
    assert totals(store) == {BLOCKED: 9500, SCHEDULED: 10_500}


def test_a_huge_insert_is_seen_whole_or_not_at_all(store):
    seen = set()
    with ThreadPoolExecutor(1) as pool:
        insert = pool.submit(store.insert, [job(n) for n in range(100_000)])
        while not insert.done():
            with suppress(StoreUnavailable):
                seen.add(totals(store).get("ready", 0))
    assert insert.result() == {}
    assert seen <= {0, 100_000}
    assert totals(store) == {"ready": 100_000}


def test_a_long_insert_that_is_cut_short_is_stored_whole_or_not_at_all(store, admin, monkeypatch):
    records, run = [job(n) for n in range(2500)], store._link.run

    def insert_until(step):
        steps = iter(range(step))

        def dying(*arguments, **options):
            if next(steps, None) is None:
                raise KeyboardInterrupt
            return run(*arguments, **options)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(store._link, "run", dying)
            store.insert(records)

    insert_until(2)
    assert (totals(store), claim(store, 1)) == ({}, [])
    assert [admin.ttl(key) > 0 for key in admin.keys("*staged*")] == [True]
    for step in (3, 4, 6):
        store.clear()
        insert_until(step)
        admin.config_set("maxmemory", 1)
        assert totals(store) == {"ready": 2500}
        assert admin.keys("*staged*") == admin.keys("*committed") == []
        admin.config_set("maxmemory", 0)


def test_a_long_insert_lets_others_in_and_reports_taken_keys(store, monkeypatch):
    run, seen = store._link.run, []
    store.insert([job(0, key="held")])

    def watched(script, *arguments, **options):
        if script == "unstage" and len(seen) < 2:
            seen.append(len(claim(store, 5000)))
        return run(script, *arguments, **options)

    monkeypatch.setattr(store._link, "run", watched)
    records = [*(job(n) for n in range(1, 2500)), job(2500, key="held")]
    assert store.insert(records) == {uid(2500): uid(0)}
    assert seen == [1, 1000]


def test_a_long_insert_that_loses_a_part_stores_nothing(store, admin, monkeypatch):
    run = store._link.run

    def forgetful(*arguments, **options):
        for key in admin.keys("*staged*"):
            admin.delete(key)
        return run(*arguments, **options)

    monkeypatch.setattr(store._link, "run", forgetful)
    with pytest.raises(StoreUnavailable, match="none is stored"):
        store.insert([job(n) for n in range(1500)])
    assert totals(store) == {}


def test_a_long_insert_that_fills_the_server_leaves_nothing(store, admin):
    admin.config_set("maxmemory", admin.info("memory")["used_memory"] + (5 << 20))
    with pytest.raises(StoreUnavailable, match="memory is full"):
        store.insert([job(n, payload="x" * 1000) for n in range(8000)])
    assert (totals(store), admin.keys("*staged*")) == ({}, [])


def test_a_silent_server_costs_one_call_however_many_connections_it_had(store, server, admin):
    def opens_several():
        admin.client_pause(200)
        race(4, lambda _: store.now())
        return len(admin.client_list()) > 2

    wait_until(opens_several)
    server.freeze()
    with pytest.raises(StoreUnavailable):
        store.now()
    server.thaw()
    wait_until(lambda: len(admin.client_list()) == 1)


def test_news_does_not_pile_up_for_a_busy_worker(store, admin):
    assert not store.wait(0.01)
    for number in range(500):
        store.insert([job(number)])
    assert admin.xlen("{jerb}:news") <= 101
    assert store.wait(0)
    assert not store.wait(0.01)


def test_no_call_fails_for_a_connection_from_before_a_restart(store, server):
    store.wait(0.01)
    server.restart()
    store.insert([job(1)])
    assert store.wait(PATIENCE)
    server.restart()
    assert ids(claim(store, 9)) == [uid(1)]


def test_a_lost_reply_repeats_an_insert_and_never_a_claim(server):
    with Proxy(server) as proxy, closing(RedisStore(proxy.url)) as store:
        store.insert([job(1), job(2)])
        assert claim(store, 1, "other") == []
        dropped = proxy.drop_reply_to(uid(3).encode())
        assert store.insert([job(3, key="k")]) == {}
        assert dropped.is_set()
        proxy.drop_reply_to(b"my-token")
        with pytest.raises(StoreUnavailable):
            claim(store, 1, token="my-token")
        assert totals(store) == {RUNNING: 1, "ready": 2}


def test_a_server_that_is_down_or_frozen_is_unavailable(store, server):
    store.wait(0.01)
    server.freeze()
    calls = [lambda: store.insert([job(1)]), lambda: claim(store, 1), lambda: store.wait(PATIENCE)]

    def fail(number):
        with pytest.raises(StoreUnavailable, match="Timeout"):
            calls[number]()

    race(len(calls), fail)
    server.kill()
    with closing(RedisStore(server.url)) as new, pytest.raises(StoreUnavailable):
        new.setup()
    server.start()
    store.insert([job(2)])
    assert store.get([uid(2)]) == [job(2)]


def test_a_replica_is_unavailable_until_it_is_promoted(store, admin):
    with Redis() as primary:
        admin.replicaof("127.0.0.1", primary.port)
        for call in (lambda: store.insert([job(1)]), lambda: claim(store, 1)):
            with pytest.raises(StoreUnavailable):
                call()
        admin.replicaof("NO", "ONE")
    store.insert([job(1)])
    assert ids(claim(store, 1)) == [uid(1)]


def test_a_server_stuck_in_a_script_is_unavailable(store, server, admin):
    def is_refused():
        try:
            store.count()
        except StoreUnavailable as error:
            return "BUSY" in str(error)

    admin.config_set("lua-time-limit", 10)
    with ThreadPoolExecutor(1) as pool, server.connect() as other:
        other.ping()
        pool.submit(admin.eval, "while true do end", 0)
        try:
            wait_until(is_refused)
        finally:
            other.script_kill()
    assert store.count() == []


def test_the_reply_to_an_interrupted_call_is_not_given_to_the_next(store, server):
    def interrupt(*_):
        raise JobTimeout

    store.insert([job(1), job(2)])
    store.get([uid(1)])
    server.freeze()
    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(JobTimeout):
            main = threading.get_ident()
            pool.submit(lambda: (time.sleep(0.3), signal.pthread_kill(main, signal.SIGUSR1)))
            store.get([uid(1)])
    finally:
        signal.signal(signal.SIGUSR1, previous)
    server.thaw()
    assert store.get([uid(2)]) == [job(2)]


def test_a_crowd_of_callers_leaves_few_connections(store, admin):
    race(100, lambda number: store.insert([job(number)]))
    assert totals(store) == {"ready": 100}
    wait_until(lambda: len(admin.client_list()) <= 33)
    store.close()
    wait_until(lambda: len(admin.client_list()) == 1)


def test_greenlets_run_while_one_waits(server):
    program = """if True:
        from gevent import monkey; monkey.patch_all()
        import sys, gevent
        from flask_jerb.stores.conformance.support import job
        from flask_jerb.stores.redis import RedisStore

        store = RedisStore(sys.argv[1])
        waiter = gevent.spawn(store.wait, 30)
        gevent.sleep(0.1)
        gevent.joinall([gevent.spawn(store.insert, [job(n)]) for n in range(500)], raise_error=True)
        print(waiter.get(), store.count()[0].total)
    """
    command = [sys.executable, "-c", program, server.url]
    assert subprocess.check_output(command, text=True, timeout=60).split() == ["True", "500"]
