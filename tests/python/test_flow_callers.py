"""Several callers of one flow, and the sources of `map`."""

import contextlib
import contextvars
import itertools
import os
import queue
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import eventually, outcome, outcomes, same, single

import headrace as hr

PATIENCE = 20  # seconds


def mapped(flow, items):
    return [outcome(result) for result in flow.map(items)]


def lazily(items):
    yield from items


def twice(n):
    yield from (n, n)


@pytest.mark.parametrize("wrap", [list, lazily])
@pytest.mark.parametrize("depth", [1, 128])
@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (same, {"replicas": 2}, list),
        (twice, {}, lambda items: [n for n in items for _ in "ab"]),
        (
            same,
            {"window": hr.CountBatch(3)},
            lambda items: [list(items[at : at + 3]) for at in range(0, len(items), 3)],
        ),
    ],
    ids=["replicas", "parts", "windows"],
)
def test_each_thread_gets_the_results_of_its_own_map(function, options, expected, depth, wrap):
    requests = [range(1000 * n, 1000 * n + 7 * n) for n in range(16)]
    with single(function, flow_depth=depth, **options) as flow, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda items: mapped(flow, wrap(items)), requests))
    assert found == [expected(items) for items in requests]


def test_maps_beside_a_feeder_and_a_fetcher():
    with single(same, flow_depth=2) as flow, ThreadPoolExecutor(3) as pool:
        fed = pool.submit(lambda: [flow.feed(-n) for n in range(300)])
        fetched = pool.submit(lambda: [flow.fetch(PATIENCE) for _ in range(300)])
        assert [mapped(flow, range(50)) for _ in range(6)] == [list(range(50))] * 6
        assert [(r.id, outcome(r)) for r in fetched.result()] == list(
            zip(fed.result(), range(0, -300, -1), strict=True)
        )


@pytest.mark.parametrize("wrap", [list, lazily])
def test_one_thread_may_interleave_its_maps_and_feeds(wrap):
    with single(same, flow_depth=2) as flow:
        flow.feed("early")
        pairs = zip(flow.map(wrap(range(40))), flow.map(wrap(range(40, 80))), strict=True)
        assert [(outcome(a), outcome(b)) for a, b in pairs] == [(n, n + 40) for n in range(40)]
        assert outcome(flow.fetch()) == "early"
        for result in flow.map(wrap(range(40))):
            flow.feed(-outcome(result), timeout=PATIENCE)
            assert outcome(flow.fetch(PATIENCE)) == -outcome(result)
            assert mapped(flow, "ab") == ["a", "b"]


def test_results_that_a_map_sets_aside_still_hold_the_feeder_back():
    with single(same, flow_depth=2) as flow, pytest.raises(TimeoutError):
        for n in range(20):
            flow.feed(n, timeout=0.05)
            assert mapped(flow, "a") == ["a"]


def test_a_dropped_map_skips_its_work_and_stops_its_generator():
    started = []

    def endless(n):
        started.append(n)
        yield from itertools.count() if n < 100 else [n]

    with single(endless) as flow:
        assert outcome(next(flow.map(range(100)))) == 0
        flow.feed(100)
        assert outcome(flow.fetch(PATIENCE)) == 100
    assert started == [0, 100]


def test_finished_results_come_while_the_source_waits():
    requests = queue.Queue()
    with single(same) as flow:
        results = flow.map(iter(lambda: requests.get(timeout=PATIENCE), None))
        for burst in ([1], [2, 3, 4], range(5, 400)):
            for n in burst:
                requests.put(n)
            assert [outcome(next(results)) for _ in burst] == list(burst)
        requests.put(None)
        assert list(results) == []


def test_a_map_can_be_dropped_or_cancelled_while_its_source_waits():
    release = threading.Event()

    def source():
        yield 1
        release.wait()

    with single(same) as flow:
        assert outcome(next(flow.map(source()))) == 1
        results = flow.map(source())
        assert outcome(next(results)) == 1
        threading.Timer(0.05, flow.cancel).start()
        assert list(results) == []
    release.set()


def test_an_endless_source_is_read_only_so_far_ahead_and_can_be_used_again():
    source = lazily(itertools.count())
    with single(same, flow_depth=4) as flow:
        assert [outcome(r) for r in itertools.islice(flow.map(source), 100)] == list(range(100))
        assert 100 <= next(source) < 200


def test_a_source_on_its_own_thread_sees_the_context_and_is_closed_there():
    setting, threads = contextvars.ContextVar("setting"), []

    def source():
        threads.append(threading.get_ident())
        try:
            yield from itertools.repeat(setting.get())
        finally:
            threads.append(threading.get_ident())

    setting.set("mine")
    with single(same) as flow:
        assert outcome(next(flow.map(source()))) == "mine"
    eventually(lambda: len(threads) == 2)
    assert threads[0] == threads[1]


def test_sources_that_are_tied_to_their_thread():
    database, local, lock = sqlite3.connect(":memory:"), threading.local(), threading.RLock()
    query, local.factor = "select 1 union select 2", 10

    class Store:
        def __init__(self):
            self.database = database

        def numbers(self):
            for (number,) in self.database.execute(query):
                yield number

    def locked():
        if lock.acquire(blocking=False):
            lock.release()
            yield 1

    with single(same) as flow, lock:
        assert mapped(flow, database.execute(query)) == [(1,), (2,)]
        assert mapped(flow, (row[0] for row in database.execute(query))) == [1, 2]
        assert mapped(flow, map(abs, Store().numbers())) == [1, 2]
        assert mapped(flow, (n * local.factor for n in (1, 2))) == [10, 20]
        assert mapped(flow, locked()) == [1]
    database.close()


def test_a_connection_that_is_reached_through_a_method_keeps_its_source_here():
    class Store:
        database = sqlite3.connect(":memory:")

        def query(self):
            return self.database.execute("select 1")

        def rows(self):
            yield from self.query()

    with single(same) as flow:
        assert mapped(flow, Store().rows()) == [(1,)]
    Store.database.close()


def test_a_source_may_set_a_signal_handler():
    def source():
        signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))
        yield 1

    with single(same) as flow:
        assert mapped(flow, source()) == [1]


def test_what_a_source_made_stays_usable_in_later_maps():
    def rows():
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            for n in range(20):
                yield database.execute("select ?", [n]).fetchone()[0]

    source = rows()
    with single(same) as flow:
        chunks = [mapped(flow, itertools.islice(source, 2)) for _ in range(11)]
    assert list(itertools.chain(*chunks)) == list(range(20))


def test_a_length_or_an_unused_connection_does_not_hold_results_back():
    seen = threading.Event()

    class Video:
        database = sqlite3.connect(":memory:")

        def __len__(self):
            return 2

        def __iter__(self):
            yield True
            yield seen.wait(PATIENCE)

    with single(lambda n: time.sleep(0.01) or n) as flow:
        assert [seen.set() or outcome(result) for result in flow.map(Video())] == [True, True]
    Video.database.close()


@pytest.mark.parametrize("kind", ["generator", "queue", "wrapper"])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_later_map_takes_over_the_read_of_a_dropped_one(kind, is_late):
    requests, asked = queue.Queue(), threading.Semaphore(0)

    def get():
        asked.release()
        return requests.get(timeout=PATIENCE)

    def put_the_rest():
        for n in (2, 3, None):
            requests.put(n)

    kept = {"generator": lazily(iter(get, None)), "wrapper": map(abs, iter(get, None))}
    requests.put(1)
    # The first result comes only once the second read is under way.
    with single(lambda n: (n > 1 or (asked.acquire() and asked.acquire())) and n) as flow:
        assert outcome(next(flow.map(kept.get(kind) or iter(get, None)))) == 1
        if is_late:
            threading.Timer(0.05, put_the_rest).start()
        else:
            put_the_rest()
            eventually(lambda: requests.qsize() == 2)
        assert mapped(flow, kept.get(kind) or iter(get, None)) == [2, 3]


def test_a_new_wrapper_waits_for_the_generator_that_a_dropped_map_is_reading(caplog):
    requests, asked = queue.Queue(), threading.Semaphore(0)

    def get():
        asked.release()
        return requests.get(timeout=PATIENCE)

    def put_the_rest():
        for n in (2, 3, 4, None):
            requests.put(n)

    source = lazily(iter(get, None))
    requests.put(1)
    with single(lambda n: (n > 1 or (asked.acquire() and asked.acquire())) and n) as flow:
        assert outcome(next(flow.map(n for n in source))) == 1
        threading.Timer(0.05, put_the_rest).start()
        assert mapped(flow, (10 * n for n in source)) == [30, 40]
    assert "one item is skipped" in caplog.text


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_a_pipe_can_be_closed_after_its_map_is_dropped(mode):
    reader, writer = os.pipe()
    with single(len) as flow, ThreadPoolExecutor(1) as pool, os.fdopen(writer, "wb", 0) as out:
        lines = os.fdopen(reader, mode)
        out.write(b"one\n")
        assert outcome(next(flow.map(lines))) == 4
        out.write(b"three\n")
        assert outcome(next(flow.map(lines))) == 6
        pool.submit(lines.close).result(PATIENCE)


def test_the_error_of_a_source_says_where_it_ran():
    with single(same) as flow, pytest.raises(ZeroDivisionError) as caught:
        mapped(flow, (1 // n for n in (1, 0)))
    assert "thread of its own" in caught.value.__notes__[0]


def test_exit_while_standard_input_is_being_read(python):
    printed = python("""
        reader, writer = os.pipe()
        os.write(writer, b"one\\n")
        os.dup2(reader, 0)
        slow = hr.FlowNode(lambda line: time.sleep(0.05) or line)
        with hr.FlowGraph([slow(hr.FlowData())]) as flow:
            print(next(flow.map(sys.stdin.buffer)).values)
    """)
    assert printed == r"[b'one\n']"


def test_a_source_that_exits_ends_the_map():
    def source():
        yield 1
        raise SystemExit

    with pytest.raises(SystemExit):
        outcomes(single(same), source())


def test_a_map_gives_what_the_flow_took_before_it_was_closed():
    def source():
        yield np.int64(1)
        flow.close()
        yield np.int64(2)

    seen = []
    with single(same) as flow, pytest.raises(hr.Error, match="closed"):
        seen.extend(outcome(result) for result in flow.map(source()))
    assert seen == [1]
