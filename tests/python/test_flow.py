"""Wiring, ids, errors, back-pressure and the ways to stop."""

import asyncio
import functools
import itertools
import threading
import time

import numpy as np
import pytest
from support import (
    assert_close,
    dense_model,
    eventually,
    load,
    normal,
    outcome,
    outcomes,
    same,
    single,
)

import headrace as hr


def evens(n):
    return n if n % 2 == 0 else None


def fussy(n):
    if n == 3:
        raise KeyError("three")
    return n


def fill(flow):
    """Feeds until the flow stays full, and gives the count."""
    for count in range(100_000):
        try:
            flow.feed(count, timeout=0.2)
        except TimeoutError:
            return count
    pytest.fail("the flow never filled")


def test_function_model_function():
    weights = normal(4, 3)
    rows = hr.FlowNode(lambda n: [[n, 0, 0, 1]])(hr.FlowData("n"))
    total = hr.FlowNode(np.sum)(hr.FlowNode(load(dense_model(weights)))(rows))
    expected = [n * weights[0].sum() + weights[3].sum() for n in range(300)]
    assert outcomes(hr.FlowGraph([total]), range(300)) == pytest.approx(expected, abs=1e-3)


def test_several_inputs_and_outputs_in_the_order_of_creation():
    a, b = hr.FlowData("z"), hr.FlowData("y")
    quotient, remainder = hr.FlowNode(divmod, outputs=2)(b, a)
    with hr.FlowGraph([remainder, quotient, a]) as flow:
        assert [flow.feed(2, 7), flow.feed(5, 9)] == [1, 2]
        assert [flow.fetch().values for _ in range(2)] == [[1, 3, 2], [4, 1, 5]]
        with pytest.raises(hr.InputError, match=r'2 values \("z", "y"\), but got 1'):
            flow.feed(1)
    assert outcomes(hr.FlowGraph([quotient], inputs=[b, a]), [(7, 2)]) == [3]


def test_one_bad_message_costs_one_error():
    with hr.FlowGraph([hr.FlowNode(same)(hr.FlowNode(fussy)(hr.FlowData()))]) as flow:
        results = list(flow.map([1, 3, 5]))
        nodes = flow.stats()["nodes"]
    assert [outcome(result) for result in results] == [1, "failed in fussy", 5]
    with pytest.raises(
        hr.NodeError, match="\"fussy\" failed on message 2: KeyError: 'three'"
    ) as caught:
        _ = results[1].values
    assert (caught.value.id, type(caught.value.__cause__)) == (2, KeyError)
    counts = {
        name: (row["processed"], row["failed"], row["skipped"]) for name, row in nodes.items()
    }
    assert counts == {"fussy": (2, 1, 0), "same": (2, 0, 1)}


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda _: 1, {"outputs": 2}, "must give a tuple"),
        (lambda _: (1, 2, 3), {"outputs": 2}, "gave 3 values"),
        (lambda n: (n for _ in "ab"), {}, "yield from"),
        (lambda _: __import__("sys").exit(4), {}, "SystemExit"),
        (
            load(dense_model(normal(2, 2))),
            {},
            'input "x": expected a tensor, but the message holds a Python str',
        ),
    ],
)
def test_misbehaving_nodes(function, options, message):
    with single(function, **options) as flow:
        assert all(message in str(result.error) for result in flow.map("ab"))


def test_joins_pair_by_id_when_branches_drop_delay_and_reorder():
    def slow(n):
        time.sleep(0.003 * (n % 3))
        return -n

    x = hr.FlowData()
    arms = [hr.FlowNode(evens)(x), hr.FlowNode(slow, replicas=3)(x), hr.FlowNode(fussy)(x)]
    joined = hr.FlowNode(lambda a, b, c: a + b + c)(*arms)
    expected = ["failed in fussy" if n == 3 else "skipped" if n % 2 else n for n in range(40)]
    assert outcomes(hr.FlowGraph([joined], queue_depth=1), range(40)) == expected


def test_routing_to_some_outputs():
    def by_sign(n):
        return None if n == 0 else (n, None) if n > 0 else (None, n)

    assert outcomes(single(by_sign, outputs=2), [4, 0, -4]) == [(4, None), "skipped", (None, -4)]


def test_nodes_and_replicas_run_at_the_same_time():
    barrier = threading.Barrier(4, timeout=20)

    def meet(n):
        barrier.wait()
        return n

    x = hr.FlowData()
    flow = hr.FlowGraph([hr.FlowNode(meet, replicas=2)(x), hr.FlowNode(meet, replicas=2)(x)])
    assert outcomes(flow, range(2)) == [(0, 0), (1, 1)]


def test_a_full_flow_waits_or_times_out_and_names_the_edge():
    with single(same, flow_depth=4) as flow:
        count = fill(flow)
        assert count <= 3 * 4
        with pytest.raises(hr.Error, match='"same" -> "output:0" is full'):
            flow.feed(0, timeout=0)
        flow.close()
        assert [(result.id, outcome(result)) for result in flow] == [
            (n + 1, n) for n in range(count)
        ]
        assert {row["high_water"] for row in flow.stats()["queues"].values()} == {4}


def test_a_node_output_that_nobody_reads_is_let_go():
    kept, _ = hr.FlowNode(lambda n: (n, n), outputs=2)(hr.FlowData())
    assert outcomes(hr.FlowGraph([kept], queue_depth=1), range(500)) == list(range(500))


def test_drop_oldest_never_blocks_and_accounts_for_every_message():
    entered, release = threading.Event(), threading.Event()

    def held(n):
        entered.set()
        release.wait()
        return n

    with single(held, queue_depth=3, overflow="drop_oldest") as flow:
        flow.feed(0)
        entered.wait()
        for n in range(1, 20_000):
            flow.feed(n, timeout=0)
        release.set()
        flow.close()
        results = list(flow)
        assert flow.stats()["queues"]["held"]["dropped"] == 19_996
    assert [result.id for result in results] == list(range(1, 20_001))
    assert [outcome(r) for r in results if not r.skipped] == [0, 19_997, 19_998, 19_999]


def test_no_result_differs_from_not_finished():
    with single(evens) as flow:
        with pytest.raises(TimeoutError):
            flow.fetch(timeout=0.01)
        flow.feed(1)
        assert flow.fetch().skipped
        flow.close()
        flow.close()
        assert (flow.fetch(), flow.fetch(timeout=0)) == (None, None)
        with pytest.raises(hr.Error, match="closed"):
            flow.feed(2)


def test_cancel_returns_at_once_wakes_callers_and_counts():
    release, woken = threading.Event(), []

    def feed_more():
        with pytest.raises(hr.Error, match="cancelled"):
            flow.feed(0)
        woken.append("feeder")

    with single(lambda _: release.wait(), flow_depth=2) as flow:
        count = fill(flow)
        threading.Thread(target=feed_more).start()
        threading.Thread(target=lambda: woken.append(flow.fetch())).start()
        assert (flow.cancel(), flow.cancel()) == (count, 0)
        eventually(lambda: set(woken) == {"feeder", None})
        release.set()


def test_map_is_lazy_and_the_flow_stays_usable():
    source = itertools.count()
    with single(same, flow_depth=4) as flow:
        assert [outcome(r) for r in itertools.islice(flow.map(source), 10)] == list(range(10))
        assert next(source) < 30
        for _ in range(3):
            assert [outcome(r) for r in flow.map("ab")] == ["a", "b"]
        next(flow.map(range(100)))
        flow.feed("c")
        assert outcome(flow.fetch()) == "c"


def test_an_error_in_the_source_comes_after_the_results_before_it():
    seen = []
    with single(same) as flow, pytest.raises(ZeroDivisionError):
        for result in flow.map(6 // n for n in (3, 2, 0)):
            seen.append(outcome(result))
    assert seen == [2, 3]


def test_arrays_pass_without_copies_and_are_read_only():
    def make(n):
        array = np.full(1000, n)
        return array, array.ctypes.data

    def write(array, address):
        assert array.ctypes.data == address
        array[0] = 1

    made = hr.FlowNode(make, outputs=2)(hr.FlowData())
    with hr.FlowGraph([hr.FlowNode(write)(made)]) as flow:
        assert "read-only" in str(next(flow.map([1])).error)


def test_a_models_output_is_not_copied_by_the_function_that_slices_it():
    y = hr.FlowNode(load(dense_model(normal(4, 3))))(hr.FlowData())
    with hr.FlowGraph([y, hr.FlowNode(lambda y: y[1:])(y)]) as flow:
        assert np.shares_memory(*next(flow.map([normal(2, 4)])).values)


def test_results_never_change_though_feeder_and_function_reuse_their_buffers():
    fed, scratch = np.zeros(4), np.zeros(4)

    def refill():
        for n in range(500):
            fed[:] = n
            yield np.broadcast_to(fed, (4,)) if n % 2 else fed

    with single(lambda x: np.add(x, 1, out=scratch)[:2], flow_depth=8) as flow:
        results = list(flow.map(refill()))
    del flow
    assert [outcome(result) for result in results] == [[n + 1] * 2 for n in range(500)]
    assert fed.flags.writeable and scratch.flags.writeable


def test_a_read_only_array_is_shared():
    (array := normal(1000)).flags.writeable = False
    with single(same) as flow:
        assert np.shares_memory(next(flow.map([array])).values[0], array)


def test_arguments_follow_the_inputs():
    assert outcomes(single(hr.FunctionPp(lambda x, a, *, b: (x - a) * b, 1, b=10)), [3]) == [20]
    assert outcomes(single(functools.partial(pow, 2)), [5]) == [32]


def test_objects_are_set_up_called_and_torn_down_on_one_thread():
    events = []

    class Counter:
        def __init__(self, start):
            self.count, self.threads = start, {threading.get_ident()}

        def __call__(self, step):
            self.threads.add(threading.get_ident())
            self.count += step
            return self.count

        def close(self):
            events.append(len(self.threads | {threading.get_ident()}))

    assert outcomes(single(hr.FunctionPp(Counter, 10)), [1] * 300) == list(range(11, 311))
    outcomes(single(hr.FunctionPp(Counter, start=0), replicas=3), range(50))
    assert events == [1] * 4
    with (
        pytest.raises(hr.NodeError, match=r'"Counter" could not be set up.*start'),
        single(Counter),
    ):
        pass


def test_headers_are_read_set_and_inherited():
    def stamp(n):
        hr.set_header(
            end_time=hr.header().start_time + n, user_data=(hr.header().user_data, hr.message_id())
        )
        return n

    with hr.FlowGraph([hr.FlowNode(same)(hr.FlowNode(stamp)(hr.FlowData()))]) as flow:
        flow.feed(5, start_time=2**60, end_of_stream=True, user_data="mine")
        assert flow.fetch().header == hr.Header(2**60, 2**60 + 5, False, True, 0, ("mine", 1))
        with pytest.raises(hr.InputError, match="no field 'start'"):
            flow.feed(1, start=3)
    with pytest.raises(hr.Error, match="inside a pipeline function"):
        hr.header()


def test_a_function_may_use_a_model_and_a_flow_of_its_own():
    weights = normal(4, 3)
    model = load(dense_model(weights))

    def both(x):
        with single(np.negative) as inner:
            return next(inner.map(model.run([x]))).values[0]

    with single(both, replicas=2) as flow:
        for result in flow.map([x := normal(2, 4)] * 5):
            assert_close(result.values[0], -x @ weights)


def test_nested_flows():
    inner = single(fussy)
    x = hr.FlowData()
    twice = hr.FlowNode(inner, name="second")(hr.FlowNode(lambda n: n + 1)(hr.FlowNode(inner)(x)))
    assert outcomes(hr.FlowGraph([twice]), [1, 2, 3]) == [
        2,
        "failed in second/fussy",
        "failed in flow/fussy",
    ]


def test_ports_with_a_shared_object():
    class Store:
        def __init__(self):
            self.items = []

        def put(self, item):
            self.items.append(item)
            return len(self.items)

        def get(self, index):
            return self.items[index]

    store = hr.Shared(Store)
    items, indexes = hr.FlowData(), hr.FlowData()
    with hr.FlowGraph(
        [hr.FlowNode(store.method("put"))(items), hr.FlowNode(store.method("get"))(indexes)]
    ) as flow:
        assert [flow.input(0).feed(letter) for letter in "abc"] == [1, 2, 3]
        flow.input(0).close()
        assert [outcome(result) for result in flow.output(0)] == [1, 2, 3]
        assert flow.input(1).feed(1) == 1
        assert outcome(flow.output(1).fetch()) == "b"
        with pytest.raises(hr.Error, match="either whole or by ports"):
            flow.feed(1, 2)


def test_ports_let_go_of_orphans_and_name_a_stuck_edge():
    a, b = hr.FlowData("a"), hr.FlowData("b")
    with hr.FlowGraph([hr.FlowNode(max)(a, b)], queue_depth=2) as flow:
        flow.input(1).feed(9)
        with pytest.raises(
            hr.Error, match='stuck: the edge "a" -> "max" is full and waits for "b" -> "max"'
        ):
            for n in range(10):
                flow.input(0).feed(n)
        flow.close()
        assert [outcome(result) for result in flow.output(0)] == [9, "skipped", "skipped"]


def test_asyncio():
    async def main():
        async with single(lambda n: time.sleep(0.001) or -n, flow_depth=2) as flow:
            with pytest.raises(TimeoutError, match=r"within 0\.01 s"):
                await flow.fetch_async(timeout=0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(flow.fetch_async(), 0.01)

            async def produce():
                for n in range(100):
                    await flow.feed_async(n)
                flow.close()

            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(produce())
                return [outcome(result) async for result in flow]

    assert asyncio.run(main()) == [-n for n in range(100)]
