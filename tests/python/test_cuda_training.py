"""Training on a GPU beside training on the CPU. Without --gpu, it is the emulator in tests/cuda."""

import json

import numpy as np
import pytest
from support import assert_close, integers, normal
from trainers import LABELS, ROWS, TARGETS, B, W, X, linear, network

import headrace as hr


def assert_same_weights(trainer, expected):
    for name, weight in expected.weights().items():
        assert_close(trainer.weights()[name], weight, 2e-4)


def embedder():
    graph = hr.Graph()
    table = graph.constant(normal(9, 4), "table")
    x = graph.op("Gather", table, graph.input("ids", np.int64, ["n", 1, 6]))
    x = graph.op("Conv", x, graph.constant(normal(2, 1, 2, 2), "conv"))
    x = graph.op("Conv", x, graph.constant(normal(2, 1, 2, 2), "own"), group=2, strides=[2, 1])
    x = graph.op("MaxPool", x, kernel_shape=[2, 2])
    graph.output(graph.op("Flatten", x))
    return graph


def test_a_step_is_plain_arithmetic():
    trainer = hr.Trainer(linear(), loss="mse", optimizer=hr.SGD(0.5), device="cuda")
    w, b = W, B
    for _ in range(3):
        error = ROWS @ w + b - TARGETS
        assert trainer.step(ROWS, TARGETS) == pytest.approx(np.mean(error**2), rel=1e-5)
        w, b = w - ROWS.T @ error / error.size, b - error.sum(0) / error.size
    assert_close([trainer.weights()[name] for name in "wb"], [w, b])


@pytest.mark.parametrize(
    ("where", "how"),
    [
        ({"device": "cuda"}, {"optimizer": hr.Adam(0.01, eps=1e-3)}),
        (
            {"device": "cuda"},
            {"optimizer": hr.SGD(0.1, momentum=0.9), "accumulate": 2, "clip_norm": 1},
        ),
        (
            {"device": "cuda", "placement": {"head": "cpu"}, "executor": "parallel"},
            {"optimizer": hr.SGD(0.1)},
        ),
        (
            {"device": "cpu", "placement": {"Conv": "cuda"}, "executor": "dataflow"},
            {"optimizer": hr.SGD(0.1)},
        ),
        (
            {"device": "cuda", "executor": "dataflow", "scheduler": True, "profiling_mode": True},
            {"optimizer": hr.SGD(0.1)},
        ),
    ],
)
def test_a_network_with_batch_norm_and_dropout(where, how):
    trainer = hr.Trainer(network(), batch_size=11, **how, **where)
    expected = hr.Trainer(network(), batch_size=11, **how, device="cpu")
    for each in [trainer, expected]:
        each.fit(X, LABELS, epochs=3, patience=5)
    assert_same_weights(trainer, expected)
    assert trainer.evaluate(X, LABELS) == pytest.approx(expected.evaluate(X, LABELS), rel=1e-3)


def test_a_whole_step_runs_there_and_no_weight_crosses(tmp_path):
    ids, labels = integers(0, 9, 8, 1, 6), integers(0, 2, 8)
    trainer, expected = (
        hr.Trainer(embedder(), optimizer=hr.SGD(0.1), device=d) for d in ["cuda", "cpu"]
    )
    with hr.profile(tmp_path):
        losses = [trainer.step(ids, labels) for _ in range(3)]
    assert losses == pytest.approx([expected.step(ids, labels) for _ in range(3)], rel=1e-4)
    assert_same_weights(trainer, expected)
    rows = json.loads(next(tmp_path.glob("summary*.json")).read_text())["operators"]
    assert all(row["on_gpu"] or row["type"] == "transfer" for row in rows)
    # At each steady step: the ids, the labels, the scale and the coefficients, and two results.
    assert sum(row["calls"] for row in rows if row["type"] == "transfer") == 2 * 6


def test_checkpoints_and_exports_move_between_devices(tmp_path):
    def make(device):
        return hr.Trainer(network(), optimizer=hr.Adam(0.01, eps=1e-3), accumulate=2, device=device)

    unbroken = make("cpu")
    make("cpu").save(tmp_path / "c")
    for trainer in [make("cuda"), make("cpu"), make("cuda")]:
        trainer.step(X[:11], LABELS[:11])
        trainer.restore(tmp_path / "c")
        for _ in range(3):
            trainer.step(X[:11], LABELS[:11]), unbroken.step(X[:11], LABELS[:11])
        trainer.save(tmp_path / "c")
    assert_same_weights(trainer, unbroken)
    for name, each in [("a.onnx", trainer), ("b.onnx", unbroken)]:
        each.step(X[:11], LABELS[:11]), each.export(tmp_path / name)
    assert_close(
        *(hr.Model(tmp_path / n, device="cpu").run([X[:1]]) for n in ["a.onnx", "b.onnx"]), 1e-3
    )


def test_a_loss_that_is_not_finite_leaves_the_weights():
    trainer = hr.Trainer(linear(), loss="mse", device="cuda")
    with pytest.raises(hr.Error, match="the loss is not finite"):
        trainer.step(np.full_like(ROWS, 1e38), TARGETS)
    assert np.array_equal(trainer.weights()["w"], W)


def test_a_bad_index_leaves_the_weights():
    trainer = hr.Trainer(embedder(), optimizer=hr.SGD(0.1), device="cuda")
    ids, labels = integers(0, 9, 8, 1, 6), integers(0, 2, 8)
    trainer.step(ids, labels)
    before = trainer.weights()
    with pytest.raises(hr.Error, match="index 9"):
        trainer.step(np.full_like(ids, 9), labels)
    assert all(np.array_equal(weight, before[name]) for name, weight in trainer.weights().items())
