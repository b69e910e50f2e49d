"""`submit`: each caller of a shared flow gets its own results, whatever older messages do."""

import asyncio
import gc
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from profiles import trace
from support import eventually, outcome, same, single

import headrace as hr

PATIENCE = 20  # seconds
SLOW = -1


class Gate:
    """`pass_on` holds SLOW until the gate is opened, which leaving the block does."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()
        self.seen = []

    def pass_on(self, value):
        self.seen.append(value)
        if np.any(np.asarray(value) == SLOW):
            self.entered.set()
            assert self.opened.wait(PATIENCE)
        return value

    def hold(self, flow, value=SLOW):
        future = flow.submit(value)
        assert self.entered.wait(PATIENCE)
        return future

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.opened.set()


def answer(future):
    return [outcome(result) for result in future.result(PATIENCE)]


def thrice(value):
    yield from (0, value, 0)


def chain(slow, x):
    return hr.FlowNode(same)(hr.FlowNode(slow, replicas=2)(hr.FlowNode(same)(x)))


def arms(slow, x):
    return hr.FlowNode(min)(hr.FlowNode(same)(x), hr.FlowNode(slow, replicas=2)(x), x)


def slow_part(slow, x):
    return hr.FlowNode(sum, gather=True)(hr.FlowNode(slow, replicas=2)(hr.FlowNode(thrice)(x)))


def slow_generator(slow, x):
    def parts(value):
        yield 0
        yield slow(value)

    return hr.FlowNode(sum, gather=True)(hr.FlowNode(parts, replicas=2)(x))


def batches(slow, x):
    rows = hr.FlowNode(lambda value: np.array([value]))(x)
    return hr.FlowNode(lambda row: int(row[0]))(
        hr.FlowNode(slow, batch=hr.Batch(4), replicas=2)(rows)
    )


def objects(slow, x):
    class Caller:
        def __call__(self, value):
            return slow(value)

    return hr.FlowNode(Caller, replicas=2)(x)


def nested(slow, x):
    return hr.FlowNode(hr.FlowGraph([arms(slow, hr.FlowData())]))(x)


def window_after(slow, x):
    return hr.FlowNode(sum, window=hr.CountBatch(3))(hr.FlowNode(slow, replicas=2)(x))


@pytest.mark.parametrize("depth", [1, 128])
@pytest.mark.parametrize(
    "wire", [chain, arms, slow_part, slow_generator, batches, objects, nested, window_after]
)
def test_requests_overtake_a_slow_one(wire, depth):
    gate = Gate()
    with hr.FlowGraph([wire(gate.pass_on, hr.FlowData())], queue_depth=depth) as flow, gate:
        slow = gate.hold(flow)
        quick = [flow.submit(n) for n in range(200)]
        assert [answer(future) for future in quick] == [[n] for n in range(200)]
        assert not slow.done()
    assert answer(slow) == [SLOW]


def test_a_request_that_is_skipped_or_fails_needs_no_replica():
    gate, x = Gate(), hr.FlowData()
    negative = hr.FlowNode(lambda n: n if 1 / n < 0 else None, name="route")(x)
    with hr.FlowGraph([hr.FlowNode(gate.pass_on)(negative), x]) as flow, gate:
        slow = gate.hold(flow)
        assert answer(flow.submit(5)) == [(None, 5)]
        assert answer(flow.submit(0)) == ["failed in route"]
    assert answer(slow) == [(SLOW, SLOW)]


def test_many_threads_get_their_own_parts_headers_and_errors():
    def parts(n):
        yield from range(n % 4)
        if n % 7 == 0:
            raise ValueError(n)

    def ask(n):
        results = flow.submit(n, user_data=n).result(PATIENCE)
        assert {result.header.user_data for result in results} == {n}
        return [outcome(result) for result in results]

    def expected(n):
        failure = ["failed in parts"] if n % 7 == 0 else []
        return [*range(n % 4), *failure] or ["skipped"]

    with single(parts, replicas=3, flow_depth=2) as flow, ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(300))) == [expected(n) for n in range(300)]


def test_requests_are_batched_together_and_a_bad_one_fails_alone():
    sizes = []

    def inverse(rows):
        sizes.append(len(rows))
        return np.array([1 / int(row) for row in rows])

    with single(inverse, batch=hr.Batch(4, timeout_ms=1e6), flow_depth=1) as flow:
        futures = [flow.submit(np.array([n])) for n in (1, 0, 2, 4)]
        assert [answer(f) for f in futures] == [[[1]], ["failed in inverse"], [[0.5]], [[0.25]]]
        assert sizes[0] == 4
        alone = flow.submit(np.array([8]))
    assert answer(alone) == [[0.125]]


def test_a_request_does_not_wait_for_a_group_of_another_shape():
    gate = Gate()
    with single(gate.pass_on, batch=hr.Batch(2, timeout_ms=1e6)) as flow, gate:
        slow = flow.submit(np.full((1, 2), SLOW))
        assert answer(flow.submit(np.full((1, 1), 0))) == [[[0]]]
        assert not slow.done()


def test_one_replica_sees_messages_in_the_order_of_their_coming():
    gate = Gate()
    with single(gate.pass_on) as flow, gate:
        gate.hold(flow)
        for n in range(30):
            (flow.submit if n % 3 == 0 else flow.feed)(n)
    assert gate.seen == [SLOW, *range(30)]


def test_cancelling_and_timeouts_drop_the_work_that_has_not_begun():
    first, second = Gate(), Gate()
    output = hr.FlowNode(second.pass_on)(hr.FlowNode(first.pass_on)(hr.FlowData()))
    with hr.FlowGraph([output]) as flow, first:
        running = first.hold(flow)
        waiting, late, kept = flow.submit(1), flow.submit(2, timeout=0.01), flow.submit(3)
        assert running.cancel()
        assert waiting.cancel()
        assert not wait([running, waiting, late], PATIENCE).not_done
        assert isinstance(late.exception(), TimeoutError)
    assert answer(kept) == [3]
    assert (first.seen, second.seen) == ([SLOW, 3], [3])


def test_cancelling_stops_a_generator():
    started = threading.Event()

    def endless(n):
        started.set()
        yield from itertools.count() if n == SLOW else [n]

    with single(endless) as flow:
        future = flow.submit(SLOW)
        assert started.wait(PATIENCE)
        future.cancel()
        assert answer(flow.submit(1)) == [1]


def test_a_full_flow_makes_a_thread_wait_until_its_timeout():
    gate = Gate()
    with single(gate.pass_on, flow_depth=2) as flow, gate:
        gate.hold(flow)
        accepted = [flow.submit(n) for n in (1, 2)]
        refused = flow.submit(3, timeout=0.05)
        assert flow.stats()["nodes"]["pass_on"]["skipped"] == 0
        assert isinstance(refused.exception(PATIENCE), TimeoutError)
        assert flow.stats()["queues"]["pass_on"]["high_water"] == 2
    assert [answer(future) for future in accepted] == [[1], [2]]


def test_requests_share_the_room_for_parts():
    gate = Gate()

    def many(value):
        yield from [value] * 8

    output = hr.FlowNode(gate.pass_on, name="last")(hr.FlowNode(many, replicas=2)(hr.FlowData()))
    with hr.FlowGraph([output], queue_depth=8) as flow, gate:
        gate.hold(flow)
        futures = [flow.submit(n) for n in range(8)]
        eventually(lambda: flow.stats()["queues"]["last"]["depth"] >= 8)
    assert [answer(future) for future in futures] == [[n] * 8 for n in range(8)]
    # Beyond the depth, each request has room for as many parts as the widest node has replicas.
    assert flow.stats()["queues"]["last"]["high_water"] <= 8 + 9 * 2


def test_a_full_flow_does_not_block_an_event_loop():
    gate = Gate()

    async def main():
        async with single(gate.pass_on, flow_depth=1) as flow:
            with gate:
                slow = asyncio.wrap_future(flow.submit(SLOW))
                futures = [asyncio.wrap_future(flow.submit(n)) for n in range(50)]
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(asyncio.wrap_future(flow.submit(99)), 0.01)
                await asyncio.sleep(0)
            return await asyncio.gather(slow, *futures)

    assert [outcome(result) for (result,) in asyncio.run(main())] == [SLOW, *range(50)]
    assert 99 not in gate.seen


def test_a_callback_may_submit_to_a_full_flow():
    gate, later = Gate(), []
    with single(gate.pass_on, flow_depth=1) as flow:
        with gate:
            gate.hold(flow).add_done_callback(lambda _: later.extend(map(flow.submit, range(9))))
        eventually(lambda: len(later) == 9)
    assert [answer(future) for future in later] == [[n] for n in range(9)]


def test_a_request_has_windows_of_its_own():
    parts = hr.FlowNode(lambda n: (yield from range(n)))(hr.FlowData())
    with hr.FlowGraph([hr.FlowNode(same, window=hr.CountBatch(2))(parts)]) as flow:
        futures = [flow.submit(n) for n in (3, 1)]
        assert [answer(future) for future in futures] == [[[0, 1], [2]], [[0]]]
    with single(same, window=hr.CountBatch(2)) as flow:
        flow.feed(1)
        assert answer(flow.submit(2)) == [[2]]
        flow.feed(3)
        assert flow.fetch(PATIENCE).ids == [1, 3]


def test_a_queue_that_drops_answers_the_oldest_requests_as_skipped():
    gate = Gate()
    with single(gate.pass_on, queue_depth=2, overflow="drop_oldest", flow_depth=1) as flow, gate:
        gate.hold(flow)
        futures = [flow.submit(n) for n in range(20)]
        assert [answer(future) for future in futures[:18]] == [["skipped"]] * 18
    assert [answer(future) for future in futures[18:]] == [[18], [19]]
    assert flow.stats()["queues"]["pass_on"]["dropped"] == 18


def test_a_queue_that_drops_never_blocks_feeds_that_alternate_with_requests():
    gate = Gate()
    fed = []
    with single(gate.pass_on, queue_depth=2, overflow="drop_oldest") as flow, gate:
        gate.hold(flow)
        for n in range(10_000):
            fed.append(flow.feed(n, timeout=0))
            for _ in range(n % 3):
                flow.submit(n)
        fed.append(flow.feed(10_000, timeout=0))
    results = list(flow)
    assert [result.id for result in results] == fed
    assert all(result.skipped for result in results[:-2])
    assert [result.values for result in results[-2:]] == [[9_999], [10_000]]


@pytest.mark.parametrize("count", [1, 4])
def test_results_that_nobody_reads_hold_up_no_request(count):
    def repeat(n):
        yield from [n] * count

    with single(repeat, flow_depth=1) as flow:
        ids = [flow.feed(n) for n in (1, 2)]
        assert answer(flow.submit(3)) == [3] * count
        assert [flow.fetch(PATIENCE).id for _ in range(2 * count)] == sorted(ids * count)
        results = flow.map(range(9))
        next(results)
        assert answer(flow.submit(4)) == [4] * count
        assert len(list(results)) == 9 * count - 1


def test_what_is_refused():
    with single(same) as flow:
        with pytest.raises(hr.InputError, match="takes 1 value"):
            flow.submit(1, 2)
        with pytest.raises(hr.InputError, match="timeout"):
            flow.submit(1, timeout=-1)
        flow.input(0).feed(1)
        with pytest.raises(hr.Error, match="either whole or by ports"):
            flow.submit(1)
    with single(same) as flow:
        flow.close()
        with pytest.raises(hr.Error, match="closed"):
            flow.submit(1)


def test_cancelling_the_flow_settles_every_future():
    gate = Gate()
    with single(gate.pass_on) as flow, gate:
        futures = [gate.hold(flow)]
        flow.feed(1)
        futures.append(flow.submit(2))
        assert flow.cancel() == 3
        for future in futures:
            with pytest.raises(hr.Error, match="the flow was cancelled"):
                future.result(PATIENCE)


def test_answered_requests_do_not_count_as_abandoned():
    with single(same, window=hr.CountBatch(9)) as flow:
        for n in range(3):
            flow.feed(n)
            answer(flow.submit(n))
        assert flow.cancel() == 3


def test_a_pending_future_keeps_its_flow_and_a_done_one_does_not():
    gate, closed = Gate(), threading.Event()

    class Node:
        __call__ = staticmethod(gate.pass_on)
        close = staticmethod(closed.set)

    with gate:
        future = gate.hold(single(Node))
        gc.collect()
    assert answer(future) == [SLOW]
    assert closed.wait(PATIENCE)


def test_exit_answers_what_was_submitted(python):
    printed = python("""
        flow = hr.FlowGraph([hr.FlowNode(lambda n: time.sleep(0.05) or n)(hr.FlowData())])
        for n in range(3):
            flow.submit(n).add_done_callback(lambda done: print(done.result()[0].values, end=""))
    """)
    assert printed == "[0][1][2]"


@pytest.mark.parametrize("is_nested", [False, True])
def test_requests_overtake_a_slow_one_in_worker_processes(is_nested, tmp_path):
    def work(path):
        if path:
            while not path.exists():
                threading.Event().wait(0.005)
        return "slow" if path else "quick"

    opened = tmp_path / "opened"
    with single(single(work) if is_nested else work, replicas=2, place="process") as flow:
        try:
            assert [answer(flow.submit("")) for _ in range(5)] == [["quick"]] * 5
            slow = flow.submit(opened)
            quick = [flow.submit("") for _ in range(30)]
            assert [answer(future) for future in quick] == [["quick"]] * 30
            assert not slow.done()
        finally:
            opened.touch()
    assert answer(slow) == ["slow"]


def test_requests_cross_together_to_fill_a_batch_inside_a_worker(tmp_path):
    opened, entered = tmp_path / "opened", tmp_path / "entered"

    def sizes(rows):
        entered.touch()
        while not opened.exists():
            threading.Event().wait(0.005)
        return np.full(len(rows), len(rows))

    with single(single(sizes, batch=hr.Batch(4, timeout_ms=1e6)), place="process") as flow:
        first = flow.submit(np.zeros(1))
        eventually(entered.exists)
        others = [flow.submit(np.zeros(1)) for _ in range(4)]
        opened.touch()
    assert [answer(future) for future in [first, *others]] == [[[1]], *[[[4]]] * 4]


def test_a_profile_follows_a_request_to_its_answer(tmp_path):
    with hr.profile(tmp_path), single(same) as flow:
        answer(flow.submit(1))
    events = trace(tmp_path)["traceEvents"]
    names = [event["name"] for event in events if event.get("ph") == "X"]
    assert {"FlowGraph.submit", "same", "request answered"} <= set(names)


def test_callbacks_may_pass_requests_between_two_full_flows():
    gate, done = Gate(), []
    with single(same, flow_depth=1) as first, single(gate.pass_on, flow_depth=1) as second:

        def there_and_back(_):
            second.submit(1).add_done_callback(lambda _: done.append(first.submit(2)))

        with gate:
            gate.hold(second)

            # In a loop, because a callback whose future is done runs at once on this thread.
            async def start():
                for n in range(20):
                    future = first.submit(n)
                    future.add_done_callback(there_and_back)
                return future

            assert answer(asyncio.run(start())) == [19]
        eventually(lambda: len(done) == 20)
    assert [answer(future) for future in done] == [[2]] * 20


def splitting_flow(gate, depth):
    def split(values):
        yield from values

    parts = hr.FlowNode(gate.pass_on, replicas=2)(hr.FlowNode(split)(hr.FlowData()))
    return hr.FlowGraph([hr.FlowNode(len, gather=True)(parts)], queue_depth=depth)


@pytest.mark.parametrize(("count", "cancels"), [(100, False), (5000, True)])
def test_a_request_with_many_parts_gives_up_its_generator(count, cancels):
    gate = Gate()
    with splitting_flow(gate, depth=4) as flow, gate:
        slow = gate.hold(flow, [SLOW] + [0] * count)
        if cancels:
            slow.cancel()
        assert answer(flow.submit([1, 2])) == [2]


def test_parts_that_others_have_parked_leave_a_request_all_replicas():
    gate, together, x = Gate(), threading.Barrier(3, timeout=PATIENCE), hr.FlowData()
    parts = hr.FlowNode(lambda n: (yield from [n] * (4 if n == SLOW else 3)))(x)

    def meet(n):
        # Calls that look cheap would be given to one replica together.
        time.sleep(0.002)
        if n != SLOW:
            together.wait()
        return n

    met = hr.FlowNode(meet, replicas=3)(parts)
    joined = hr.FlowNode(min)(parts, met, hr.FlowNode(gate.pass_on, replicas=2)(x))
    with hr.FlowGraph([joined], queue_depth=4) as flow, gate:
        gate.hold(flow)
        eventually(lambda: flow.stats()["queues"]["min:1"]["depth"] == 4)
        assert answer(flow.submit(0)) == [0, 0, 0]


def test_a_request_leaves_a_map_its_back_pressure():
    made = []

    def endless(n):
        while n == SLOW:
            made.append(n)
            yield n

    with single(endless, flow_depth=2) as flow:
        results = flow.map([SLOW])
        next(results)
        assert isinstance(flow.submit(1, timeout=0.2).exception(), TimeoutError)
        # The map has taken at most 64 at once.
        assert len(made) <= 64 + 2 + 4 * 2 + 1
        flow.cancel()


def test_cancelling_stops_a_generator_in_a_worker():
    def count(n):
        yield from range(10**12 if n == SLOW else n)

    with single(count, place="process") as flow:
        assert answer(flow.submit(1)) == [0]
        assert isinstance(flow.submit(SLOW, timeout=0.1).exception(), TimeoutError)
        assert answer(flow.submit(2)) == [0, 1]


def test_a_cancelled_request_is_left_out_of_a_batch_that_has_not_run_it():
    gate = Gate()
    with single(gate.pass_on, batch=hr.Batch(2, timeout_ms=1e6)) as flow, gate:
        later = flow.submit(np.full((1, 2), 0))
        gate.hold(flow, np.full((1, 1), SLOW))
        later.cancel()
    assert [value.shape for value in gate.seen] == [(1, 1)]


def test_submit_does_not_wait_for_the_flow_to_start():
    gate = Gate()

    class Node:
        def __init__(self):
            gate.pass_on(SLOW)
            raise ValueError("no luck")

        def __call__(self, value):
            return value

    flow = single(Node)
    with gate:
        future = gate.hold(flow, 1)
    with pytest.raises(hr.NodeError, match="no luck"):
        future.result(PATIENCE)
