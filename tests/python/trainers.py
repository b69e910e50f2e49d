"""Small models to train, and data for them."""

import numpy as np
from support import integers, make_model, node, normal, spec

import headrace as hr

X, LABELS = normal(22, 2, 6, 6, seed=5), integers(0, 3, 22)
W, B = normal(4, 3, seed=1), normal(3, seed=2)
ROWS, TARGETS = normal(10, 4, seed=3), normal(10, 3, seed=4)


def linear(closing=None, dtype=np.float32):
    graph = hr.Graph()
    y = graph.input("x", dtype, ["n", 4]) @ graph.constant(W.astype(dtype), "w")
    y = y + graph.constant(B.astype(dtype), "b")
    graph.output(graph.op(closing, y) if closing else y, "y")
    return graph


def network(batch=1, dropout=0.25):
    """As an exporter writes it in training mode, with its batch baked in."""
    weights = {
        "conv.w": normal(4, 2, 3, 3) / 3,
        "norm.scale": np.ones(4, np.float32),
        "norm.shift": np.zeros(4, np.float32),
        "head.w": normal(3, 64, seed=1) / 8,
        "head.b": normal(3, seed=2),
        "ratio": np.float32(dropout),
        "trains": True,
        "flat": np.array([batch if isinstance(batch, int) else -1, 64]),
    }
    statistics = ["norm.mean", "norm.variance"]
    nodes = [
        node("Identity", ["norm.shift"], statistics[:1]),
        node("Identity", ["norm.scale"], statistics[1:]),
        node("Conv", ["x", "conv.w"], ["a"], name="conv"),
        node(
            "BatchNormalization",
            ["a", "norm.scale", "norm.shift", *statistics],
            ["b", "m", "v"],
            name="norm",
            training_mode=1,
        ),
        node("Relu", ["b"], ["c"]),
        node("Reshape", ["c", "flat"], ["d"]),
        node("Dropout", ["d", "ratio", "trains"], ["e"]),
        node("Gemm", ["e", "head.w", "head.b"], ["y"], name="head", transB=1),
    ]
    ports = [spec("x", [batch, 2, 6, 6])], [spec("y", [batch, 3])]
    return make_model(nodes, *ports, weights).SerializeToString()


def normalising(closing="Sigmoid"):
    """A linear model between constants that scale its input and its output."""
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n", 4]) - graph.constant(np.float32([1, 0, -1, 2]), "mean")
    y = x / graph.constant(np.float32([2, 3, 1, 4]), "std") @ graph.constant(W, "w")
    y = (y + graph.constant(B, "b")) * graph.constant(np.float32([2, 1, 3]), "output_std")
    graph.output(graph.op(closing, y), "y")
    return graph


def saved(trainer, folder):
    """All that training changes."""
    trainer.save(folder / "saved")
    return (folder / "saved").read_bytes()


def log_softmax(z, axis=-1):
    return z - np.logaddexp.reduce(z.astype(float), axis, keepdims=True)


def changed(before, after):
    assert before.keys() == after.keys()
    return {name for name in before if not np.array_equal(before[name], after[name])}
