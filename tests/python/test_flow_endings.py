"""What becomes of accepted work when a block, a flow or the program ends."""

import asyncio
import gc
import itertools
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import eventually, outcome, same, single

import headrace as hr


def slowly(action):
    def call(value):
        time.sleep(0.002)
        return action(value)

    return call


def test_leaving_the_block_finishes_what_was_fed_and_keeps_the_results():
    with single(slowly(np.sum), window=hr.CountBatch(4), flow_depth=8) as flow:
        for n in range(30):
            flow.feed(n)
    assert [outcome(result) for result in flow] == [
        sum(range(30)[n : n + 4]) for n in range(0, 30, 4)
    ]


def test_a_full_flow_is_finished_though_nobody_fetches():
    seen = []

    def parts(n):
        yield from range(n)

    sink = hr.FlowNode(lambda n: seen.append(n) or n)(hr.FlowNode(parts)(hr.FlowData()))
    with hr.FlowGraph([sink], queue_depth=1) as flow:
        flow.feed(500)
    assert seen == list(range(500))


def test_ports_are_finished_too():
    seen = []
    a, b = hr.FlowData(), hr.FlowData()
    with hr.FlowGraph([hr.FlowNode(slowly(seen.append))(a), b], queue_depth=8) as flow:
        for n in range(12):
            flow.input(0).feed(n)
        flow.input(1).feed("b")
    assert seen == list(range(12))
    assert outcome(flow.output(1).fetch()) == "b"


def test_other_threads_get_all_their_results():
    entered = threading.Event()
    with ThreadPoolExecutor(2) as pool, single(slowly(lambda n: entered.set() or n)) as flow:
        own = pool.submit(lambda: [outcome(result) for result in flow.map([-1])])
        entered.wait()
        fetched = pool.submit(lambda: [outcome(result) for result in flow])
        for n in range(50):
            flow.feed(n)
    assert (own.result(), fetched.result()) == ([-1], list(range(50)))


def test_a_map_that_the_block_cuts_short_says_so():
    def endless(_):
        yield from itertools.count()

    with single(endless) as flow:
        next(results := flow.map([0]))
    with pytest.raises(hr.Error, match="ended before this map"):
        list(results)


def test_a_failure_that_nobody_fetched_is_reported_once(capfd):
    with single(lambda n: 1 // n, name="invert") as flow:
        for n in (0, 1, 0, 0):
            flow.feed(n)
        assert flow.fetch().error
    del flow
    report = capfd.readouterr().err
    assert report.count("2 failures") == 1 and '"invert" failed on message 3' in report


def test_an_exception_cancels():
    entered, seen = threading.Event(), []

    def held(n):
        entered.set()
        eventually(lambda: flow.stats()["queues"]["held"]["depth"] == 0 and has_raised)
        seen.append(n)

    has_raised = False
    with pytest.raises(KeyError), single(held) as flow:
        for n in range(5):
            flow.feed(n)
        entered.wait()
        has_raised = True
        raise KeyError
    assert seen == [0]


def test_async_with_finishes():
    seen = []

    async def main():
        async with single(slowly(seen.append)) as flow:
            for n in range(30):
                await flow.feed_async(n)

    asyncio.run(main())
    assert seen == list(range(30))


def test_ctrl_c_stops_the_finishing(python):
    python("""
        try:
            with hr.FlowGraph([hr.FlowNode(time.sleep)(hr.FlowData())]) as flow:
                for _ in range(100):
                    flow.feed(0.5)
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            assert flow.stats()["nodes"]["sleep"]["processed"] < 100
    """)


@pytest.mark.parametrize("ending", ["del flow", "pass"])
def test_a_flow_without_a_block_is_finished_when_it_is_dropped_or_at_exit(python, ending):
    printed = python(f"""
        flow = hr.FlowGraph([hr.FlowNode(lambda n: time.sleep(0.03) or print(n))(hr.FlowData())])
        for n in range(50):
            flow.feed(n)
        {ending}
    """)
    assert printed.split() == [str(n) for n in range(50)]


def test_a_dataflow_graph_is_finished_at_exit(python):
    printed = python("""
        import headrace.dataflow as df

        df.init({})
        x = df.FlowData()
        graph = df.FlowGraph([df.pyflow(lambda n: time.sleep(0.005) or print(n)).fnode()(x)])
        for n in range(50):
            graph.feed({x: n})
    """)
    assert printed.split() == [str(n) for n in range(50)]


class Caller:
    def __init__(self, owner):
        self.owner = owner

    def __call__(self, n):
        return self.owner.note(n)


@pytest.mark.parametrize(
    "point",
    [
        lambda owner: owner.note,
        lambda owner: hr.FunctionPp(lambda n, owner: owner.note(n), owner),
        lambda owner: hr.FunctionPp(Caller, owner),
        lambda owner: hr.Shared(Caller, owner).method("__call__"),
        lambda owner: single(owner.note),
    ],
    ids=["method", "argument", "class", "shared", "nested"],
)
def test_a_flow_that_calls_its_owner_finishes_and_is_collected(point):
    release, seen = threading.Event(), []

    class Owner:
        def __init__(self):
            self.factor = 2
            self.flow = hr.FlowGraph([hr.FlowNode(same)(hr.FlowNode(point(self))(hr.FlowData()))])

        def note(self, n):
            release.wait()
            seen.append(n * self.factor)

    owner = Owner()
    for n in range(20):
        owner.flow.feed(n)
    gc.collect()
    release.set()
    owner.flow.feed(20)
    alive = weakref.ref(owner)
    del owner
    eventually(lambda: gc.collect() >= 0 and alive() is None)
    eventually(lambda: seen == list(range(0, 42, 2)))
    eventually(lambda: gc.collect() >= 0 and Owner not in map(type, gc.get_objects()))


@pytest.mark.parametrize("left", ["failure", "result", "finished result", "map"])
def test_an_owner_is_collected_though_what_is_left_in_its_flow_refers_to_it(left):
    class Holder:
        def __init__(self):
            self.flow = single(self.answer)

        def answer(self, n):
            return [self, 1 // n]

        def source(self):
            yield from itertools.repeat(1)

    holder = Holder()
    if left == "map":
        holder.flow = single(same)
        holder.results = holder.flow.map(holder.source())
        next(holder.results)
    else:
        holder.flow.feed(0 if left == "failure" else 1)
    if left == "finished result":
        holder.flow.__exit__()
    del holder
    eventually(lambda: gc.collect() >= 0 and Holder not in map(type, gc.get_objects()))


def test_the_collector_leaves_the_results_of_a_flow_in_use_alone():
    def cycle(n):
        loop = [n]
        loop.append(loop)
        return loop

    node = hr.FlowNode(cycle)(hr.FlowData())
    with hr.FlowGraph([node, node]) as flow:
        for n in range(5):
            flow.feed(n)
            gc.collect()
    gc.collect()
    assert [result.values[1][1][0] for result in flow] == list(range(5))


def test_exit_waits_for_a_generator_that_gets_on(python):
    printed = python("""
        def parts(n):
            yield from range(n)

        slow = hr.FlowNode(lambda n: time.sleep(0.1) or print(n))
        flow = hr.FlowGraph([slow(hr.FlowNode(parts)(hr.FlowData()))], queue_depth=2)
        flow.feed(70)
    """)
    assert len(printed.split()) == 70


def test_at_exit_a_function_can_use_an_executor_and_a_handler_the_flow(python):
    printed = python("""
        import atexit
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(1)
        pool.submit(int)  # The first releases of Python 3.12 start no thread at exit.

        def show(n):
            time.sleep(0.05)
            pool.submit(print, n).result() if n < 3 else print(n)

        flow = hr.FlowGraph([hr.FlowNode(show)(hr.FlowData())])
        for n in range(3):
            flow.feed(n)
        atexit.register(flow.feed, 3)
    """)
    assert printed.split() == ["0", "1", "2", "3"]


def test_a_forked_process_finishes_its_runs_and_flows(python):
    printed = python("""
        import multiprocessing

        def work():
            global flow
            hr.register_operator("com.example", "Slow", lambda x: time.sleep(0.05) or print(x) or x)
            graph = hr.Graph()
            graph.output(graph.op("com.example.Slow", graph.input("x", np.float32, [])))
            model = hr.Model(graph)
            for n in range(3):
                model.run_async([n])
            flow = hr.FlowGraph([hr.FlowNode(print, window=hr.CountBatch(4))(hr.FlowData())])
            flow.feed(7)

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
    """)
    assert printed.split() == ["0.0", "1.0", "2.0", "[7]"]


def gated_model(gate):
    hr.register_operator("com.example", "Wait", lambda x: x[:1] * gate.wait(60))
    graph = hr.Graph()
    graph.output(graph.op("com.example.Wait", graph.input("x", np.float32, ["n"])))
    return hr.Model(graph)


@pytest.mark.parametrize(("size", "room"), [(1, 1024), (8 << 20, 4)], ids=["tasks", "bytes"])
def test_a_full_stream_holds_its_caller_back(size, room):
    gate, runs = threading.Event(), []
    model, x = gated_model(gate), np.ones(size, np.float32)
    with ThreadPoolExecutor(1) as pool:
        launching = pool.submit(
            lambda: [runs.append(model.run_async([x])) for _ in range(room + 3)]
        )
        eventually(lambda: len(runs) > room)
        time.sleep(0.05)
        accepted = len(runs)
        gate.set()
        launching.result()
    assert accepted == room + 1
    assert all(run.result()[0] == 1 for run in runs)


def test_a_callback_may_launch_on_its_own_full_stream():
    gate, later = threading.Event(), []
    model = gated_model(gate)
    first = model.run_async([[1]])
    first.add_done_callback(lambda _: later.extend(model.run_async([[2]]) for _ in range(1100)))
    gate.set()
    eventually(lambda: len(later) == 1100)
    assert later[-1].result()[0] == 2


def test_exit_finishes_runs_and_those_that_their_callbacks_launch(python):
    printed = python("""
        hr.register_operator("com.example", "Slow", lambda x: time.sleep(0.05) or print(x) or x)
        graph = hr.Graph()
        graph.output(graph.op("com.example.Slow", graph.input("x", np.float32, [])))
        model = hr.Model(graph)
        runs = [model.run_async([n]) for n in range(4)]
        runs[-1].add_done_callback(lambda _: time.sleep(0.1) or model.run_async([4]))
    """)
    assert printed.split() == ["0.0", "1.0", "2.0", "3.0", "4.0"]


def test_a_stages_thread_local_may_ask_for_the_gil_as_it_is_freed(python):
    script = """
    import ctypes
    local = threading.local()
    class Native:
        def __del__(self):
            ctypes.CFUNCTYPE(None)(lambda: print("freed"))()
    keep = hr.FlowNode(lambda _: setattr(local, "x", Native()))
    with hr.FlowGraph([keep(hr.FlowData())]) as flow:
        list(flow.map([1]))
    """
    assert python(script) == "freed"
