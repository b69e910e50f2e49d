"""Loading, streams, the caller's memory and variables."""

import asyncio
import concurrent.futures
import threading
import weakref

import numpy as np
import onnx
import pytest
from support import assert_close, dense_model, load, normal, outcomes, single

import headrace as hr

W = normal(64, 64)


def affine(rows=2):
    """y = softmax(x @ W) * scale"""
    graph = hr.Graph()
    x, scale = graph.input("x", np.float32, [rows, 64]), graph.input("scale", np.float32, [1])
    graph.output(graph.op("Softmax", x @ W) * scale, "y")
    return hr.Model(graph)


def expected(x, scale):
    powers = np.exp(x @ W - (x @ W).max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True) * np.float32(scale)


def lookup():
    graph = hr.Graph()
    graph.output(graph.op("Gather", [10, 20], graph.input("i", np.int64, [])))
    return hr.Model(graph)


def counter(**options):
    graph = hr.Graph()
    total = graph.variable("total", np.int64(0))
    step = graph.op("Gather", [1, 100], graph.input("i", np.int64, []))
    graph.assign(total, total + step)
    graph.output(total, "before")
    return graph if options.get("as_graph") else hr.Model(graph, **options)


@pytest.fixture
def gate():
    """A stream that stands still until the event is set."""
    stream, opened = hr.Stream(), threading.Event()
    hr.register_operator("com.example", "Gate", lambda: np.array(opened.wait(30), np.float32))
    graph = hr.Graph()
    graph.output(graph.op("com.example.Gate"))
    hr.Model(graph).run_async([], stream=stream)
    yield stream, opened
    opened.set()


def test_each_step_does_the_earlier_ones_and_the_ways_to_run_mix():
    model, x = affine(), normal(2, 64)
    assert model.stats() == {"compiles": 0, "cache_hits": 0, "arena_bytes": 0, "weight_bytes": 0}
    model.load()
    loaded = model.stats()
    assert loaded["compiles"] == 1 and loaded["arena_bytes"] > 0 and loaded["weight_bytes"] > 0
    for run in [
        lambda inputs: model.run_async(inputs).result(),
        model.run,
        lambda inputs: model.run_async(inputs, stream=hr.Stream()).result(),
    ] * 2:
        assert_close(run({"x": x, "scale": [2]})[0], expected(x, 2))
        model.load()
    assert model.stats() == loaded
    model.unload()
    assert (model.stats()["arena_bytes"], model.stats()["weight_bytes"]) == (0, 0)
    assert_close(model.run([x, [3]])[0], expected(x, 3))


def test_loading_open_shapes_packs_the_weights_and_serves_those_compiled():
    model = affine("n")
    model.load()
    assert model.stats()["weight_bytes"] >= W.nbytes
    model.compile({"x": [500, 64]}), model.compile({"x": [3, 64]})
    model.load()
    loaded = model.stats()
    model.run([normal(500, 64), [1]])
    assert model.stats() == loaded


def test_a_stream_keeps_its_order_and_inputs_are_as_they_were_given(gate):
    (stream, opened), model, index = gate, counter(), np.zeros((), np.int64)
    runs = []
    for step in (0, 1, 0):
        index[()] = step
        runs.append(model.run_async([index], stream=stream))
    assert isinstance(runs[0], concurrent.futures.Future) and not runs[0].done()
    with pytest.raises(TimeoutError):
        stream.synchronize(timeout=0.01)
    del model
    opened.set()
    stream.synchronize()
    assert all(run.done() for run in runs)
    assert [run.result()[0] for run in runs] == [0, 1, 101]


def test_events_order_two_streams_that_share_a_buffer(gate):
    (first, opened), second, model = gate, hr.Stream(), affine()
    x, middle = normal(2, 64), np.zeros((2, 64), np.float32)
    model.run_async([x, [9]], stream=first, outputs=[middle])
    second.wait(event := first.record())
    run = model.run_async([middle, [1]], stream=second, share_inputs=True)
    assert not event.done() and not concurrent.futures.wait([run], 0.05).done
    opened.set()
    assert_close(run.result()[0], expected(expected(x, 9), 1))
    assert event.done()


def test_a_failure_reaches_the_next_wait_once_and_the_stream_goes_on():
    model, stream = lookup(), hr.Stream()
    bad, good = model.run_async([5], stream=stream), model.run_async([1], stream=stream)
    with pytest.raises(hr.InputError, match="index 5"):
        stream.synchronize()
    stream.synchronize()
    assert isinstance(bad.exception(), hr.InputError) and good.result() == [20]
    with pytest.raises(hr.InputError, match="index 7"):
        model.run_async([7], stream=stream).result()
    stream.synchronize()
    with pytest.raises(hr.InputError, match="takes 1 input"):
        model.run_async([], stream=stream)


def test_a_future_can_be_awaited():
    async def main():
        return await asyncio.wrap_future(lookup().run_async([0]))

    assert asyncio.run(main()) == [10]


def test_frozen_inputs_are_read_in_place_and_host_inputs_are_copied(gate):
    (stream, opened), model = gate, affine("n")
    x, scale = normal(3, 64), np.ones(1, np.float32)
    model.load(stream=stream, frozen_inputs={"x": x}, host_inputs=["scale"])
    assert model.stats()["compiles"] == 0
    run = model.run_async([scale], stream=stream, share_inputs=True)
    x *= 2
    scale[0] = 5
    opened.set()
    assert_close(run.result()[0], expected(x, 1))
    x += 1
    assert_close(model.run({"scale": scale})[0], expected(x, 5))
    assert outcomes(single(model), [scale]) == [model.run([scale])[0].tolist()]
    for inputs in [{"x": x, "scale": scale}, [x, scale]]:
        with pytest.raises(hr.InputError, match="frozen"):
            model.run(inputs)
    model.unload()
    assert_close(model.run([-x, scale])[0], expected(-x, 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen_inputs": {"scale": [1.0]}}, "in place, so it cannot be a list"),
        ({"frozen_inputs": {"scale": np.ones(1)}}, "but it is float64"),
        ({"frozen_inputs": {"x": normal(64, 2).T}}, "must be packed"),
        ({"frozen_inputs": {"x": normal(3, 64)}}, "axis 0 must have size 2"),
        ({"host_inputs": ["z"]}, 'no input named "z"'),
        ({"frozen_inputs": {"scale": normal(1)}, "host_inputs": ["scale"]}, "both frozen and"),
        ({"arena": bytearray(8)}, "more than was given"),
        ({"arena": bytes(9999)}, "read-only"),
        ({"stream": 1}, "must be a Stream"),
    ],
)
def test_a_load_that_is_refused_changes_nothing(options, message):
    model, x = affine(), normal(2, 64)
    with pytest.raises(hr.InputError, match=message):
        model.load(**options)
    assert_close(model.run([x, [1]])[0], expected(x, 1))


def test_the_callers_arena_and_outputs():
    model, x = affine("n"), normal(9, 64)
    summary = model.compile({"x": x.shape})
    assert summary.is_static and summary.outputs[0].shape == [9, 64]
    arena, y = np.zeros(summary.arena_bytes + 1, np.uint8)[1:], np.empty((9, 64), np.float32)
    model.load(arena=arena)
    assert model.run([x, normal(1) * 0 + 2], outputs={"y": y})[0] is y
    assert_close(y, expected(x, 2))
    assert arena.any()
    with pytest.raises(hr.InputError, match="load the model with a larger one"):
        model.run([normal(99, 64), [1]])
    for wrong in [np.empty((9, 63), np.float32), np.empty((9, 64))]:
        with pytest.raises(hr.InputError, match="but its buffer is"):
            model.run([x, [1]], outputs=[wrong])


def test_an_output_may_be_written_over_an_input():
    model, x = load(dense_model(W)), normal(200, 64)
    wanted = x @ W @ W
    for _ in range(2):
        model.run([x], outputs=[x])
    assert_close(x, wanted)


def test_training_lets_go_of_the_batches_that_a_function_hands_back():
    batches, alive = [], []

    def prepare(batch):
        alive.append(sum(each() is not None for each in batches))
        batches.append(weakref.ref(batch))
        return batch

    trainer = hr.Trainer(dense_model(W).SerializeToString(), loss="mse", batch_size=2)
    trainer.fit(normal(100, 64), normal(100, 64), epochs=1, prepare=prepare)
    assert len(alive) >= 50 and max(alive) < 10


def test_unloading_waits_for_the_runs_in_flight(gate):
    (stream, opened), model = gate, affine()
    model.load(frozen_inputs={"x": (x := normal(2, 64))})
    run = model.run_async([[1]], stream=stream)
    threading.Timer(0.05, opened.set).start()
    model.unload()
    assert opened.is_set()
    wanted, x[:] = expected(x, 1), 0
    assert_close(run.result()[0], wanted)


def test_variables_last_and_can_be_set_and_shared():
    first, apart = counter(), counter()
    second = counter(variables=first.variables)
    assert [model.run([0])[0] for model in (first, second, apart, first)] == [0, 1, 0, 2]
    first.variables["total"].set(50)
    with pytest.raises(hr.InputError, match="out of range"):
        second.run([9])
    first.unload()
    assert second.variables["total"].get() == first.run([0])[0] == 50


def test_runs_that_assign_take_turns():
    first = counter()
    models = [first, counter(variables=first.variables)]
    first.load()

    def count(index):
        return int(
            models[index % 2].run([0], outputs=[np.zeros((), np.int64)] if index % 3 else None)[0]
        )

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(count, range(400))) == list(range(400))


def test_a_graph_with_variables_is_saved_and_opened(tmp_path):
    counter(as_graph=True).save(path := tmp_path / "counter.onnx")
    onnx.checker.check_model(path)
    model = hr.Model(path)
    assert [each.name for each in model.inputs] == ["i"]
    assert [model.run([1])[0] for _ in range(3)] == [0, 100, 200]


def test_mistakes_with_variables():
    with pytest.raises(hr.InputError, match='no variable "totl"; did you mean "total"'):
        counter(variables={"totl": hr.Variable(0)})
    with pytest.raises(hr.InputError, match="the one given is float32"):
        counter(variables={"total": hr.Variable(0.5)})
    for value, message in [([1, 2], "has shape"), (0.5, "cannot hold")]:
        with pytest.raises(hr.InputError, match=message):
            counter().variables["total"].set(value)
    graph = hr.Graph()
    state = graph.variable("state", [1.0])
    with pytest.raises(hr.ModelError, match="not a variable"):
        graph.assign(state + 1, state)
    graph.assign(state, [1.0, 2.0])
    with pytest.raises(hr.ModelError, match=r"is assigned float32 \[2\]"):
        hr.Model(graph).run([])


def test_streams_at_a_fork_and_at_exit(python):
    script = """
        graph = hr.Graph()
        graph.output(-graph.input("x", np.float32, []))
        model, stream = hr.Model(graph), hr.Stream()
        model.run_async([1]).result()
        if os.fork() == 0:
            try:
                model.run_async([1], stream=stream)
            except hr.Error as error:
                print("parent process" in str(error), model.run_async([2]).result()[0], flush=True)
            os._exit(0)
        os.wait()
        for _ in range(2000):
            last = model.run_async([3], stream=stream)
        last.add_done_callback(lambda run: print(run.result()[0]))
    """
    assert python(script).split() == ["True", "-2.0", "-3.0"]
