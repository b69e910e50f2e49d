"""The three executors give the same results."""

import json

import numpy as np
import onnx
import pytest
from support import assert_close, load, make_model, node, normal, spec
from test_networks import convolutional, encoder, tokens
from trainers import LABELS, X, network

import headrace as hr

OTHERS = ["dataflow", "parallel"]
WEIGHTS = [normal(96, 96, seed=seed) / 10 for seed in range(12)]
ROWS = normal(16, 96)


def branches():
    """Six branches of two layers, each of which ends by picking a row."""
    nodes, weights = [], {f"w{i}": weight for i, weight in enumerate(WEIGHTS)}
    for i in range(6):
        nodes += [
            node("MatMul", ["x", f"w{i}"], [f"a{i}"]),
            node("Tanh", [f"a{i}"], [f"b{i}"]),
            node("MatMul", [f"b{i}", f"w{i + 6}"], [f"c{i}"]),
            node("Gather", [f"c{i}", "row"], [f"d{i}"], name=f"pick{i}"),
        ]
    nodes.append(node("Concat", [f"d{i}" for i in range(6)], ["y"], axis=0))
    inputs = [spec("x", [16, 96]), spec("row", [1], np.int64)]
    return make_model(nodes, inputs, [spec("y")], weights)


def picked(row):
    return [np.stack([(np.tanh(ROWS @ WEIGHTS[i]) @ WEIGHTS[i + 6])[row] for i in range(6)])]


@pytest.mark.parametrize("executor", OTHERS)
def test_networks_give_the_same_bits(executor):
    for graph, feeds in [
        (convolutional(), [{"image": normal(n, 3, 40, 33)} for n in (1, 3)]),
        (encoder(), [tokens(2, 64), tokens(1, 5)]),
    ]:
        linear, other = hr.Model(graph, executor="linear"), hr.Model(graph, executor=executor)
        for feed in feeds * 2:
            assert all(map(np.array_equal, other.run(feed), linear.run(feed)))


def test_an_error_in_a_branch_names_the_same_node_and_costs_only_that_run():
    model, messages = load(branches(), executor="parallel"), set()
    for row in range(16):
        assert_close(model.run([ROWS, np.array([row])]), picked(row))
        with pytest.raises(hr.InputError, match=r"pick\d.*index 16 is out of range") as caught:
            model.run([ROWS, np.array([16])])
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_each_executor_has_its_own_plans_in_the_cache(tmp_path):
    for hits in [0, 1]:
        for executor in ["linear", *OTHERS]:
            model = load(branches(), executor=executor, cache_dir=tmp_path)
            assert_close(model.run([ROWS, np.array([3])]), picked(3))
            assert model.stats()["cache_hits"] == hits


def test_a_profile_has_every_kernel_of_every_branch(tmp_path):
    model = load(branches(), executor="parallel")
    model.run([ROWS, np.array([0])])
    with hr.profile(tmp_path):
        for _ in range(20):
            model.run([ROWS, np.array([0])])
    operators = json.loads(next(tmp_path.glob("summary*.json")).read_text())["operators"]
    assert [row["calls"] for row in operators] == [20] * 19


@pytest.mark.parametrize("executor", OTHERS)
def test_training_reaches_the_same_weights(executor):
    trainers = [hr.Trainer(network(), batch_size=8, executor=e) for e in ["linear", executor]]
    for trainer in trainers:
        trainer.fit(X, LABELS, epochs=3)
    for name, weight in trainers[0].weights().items():
        assert_close(trainers[1].weights()[name], weight, 1e-6)


@pytest.mark.parametrize("executor", OTHERS)
def test_a_weight_is_updated_only_after_its_last_reader(executor):
    """The gradient of `second` is there at once, but the long way to that of `first` reads it."""
    first, second = normal(96, 96, seed=1) / 10, normal(96, 96, seed=2) / 10
    graph = hr.Graph()
    hidden = graph.input("x", np.float32, ["n", 96]) @ graph.constant(first, "first")
    graph.output(hidden @ graph.constant(second, "second"))
    trainer = hr.Trainer(graph, loss="mse", optimizer=hr.SGD(5.0), executor=executor)
    for _ in range(5):
        trainer.step(ROWS, ROWS)
        slope = 2 * (ROWS @ first @ second - ROWS) / ROWS.size
        first, second = first - 5 * ROWS.T @ slope @ second.T, second - 5 * (ROWS @ first).T @ slope
    assert_close([trainer.weights()[name] for name in ["first", "second"]], [first, second])


def test_the_command_and_a_pipeline_file_choose_one(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_THREADS", "2")
    onnx.save(branches(), tmp_path / "m.onnx")
    assert "wave" not in command("inspect", "m.onnx", "--plan").stdout
    plan = command("inspect", "m.onnx", "--plan", "--executor", "parallel").stdout
    assert plan.count("(wave 1, branch 6)") == 3
    own = {"name": "m", "model": "m.onnx", "inputs": ["x", "row"], "executor": "eager"}
    flow = {"version": 1, "inputs": ["x", "row"], "nodes": [own], "outputs": ["m"]}
    (tmp_path / "p.json").write_text(json.dumps(flow))
    with pytest.raises(hr.ModelError, match='the executor is "eager", but must be "linear"'):
        hr.FlowGraph.load(tmp_path / "p.json")
    refusal = command("inspect", "p.json", "--executor", "parallel", status=2).stderr
    assert "--executor is for models" in refusal
