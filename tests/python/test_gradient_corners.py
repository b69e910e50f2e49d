"""Gradients where a formula has a corner or a hole, and PyTorch's are finite."""

import numpy as np
import pytest
from support import assert_close, normal

import headrace as hr

LAST = np.array([-1])


def gradient(build, x, batch, opset=23):
    """Of the sum of squared distances from 1, by `x` itself."""
    graph = hr.Graph(opset=opset)
    one = graph.input("one", np.float32, [batch] + [1] * x.ndim)
    graph.output(build(graph, one * graph.constant(x, "w")))
    ones = np.ones([1] * (1 + x.ndim), np.float32)
    (y,) = hr.Model(graph).run([ones])
    trainer = hr.Trainer(graph, loss="mse", reduction="sum", trainable="w")
    return trainer.gradients(ones.repeat(2, 0), np.ones_like(y).repeat(2, 0))["w"] / 2


def numeric_gradient(function, x):
    x, slopes = x.astype(float), np.zeros_like(x)
    for at in np.ndindex(x.shape):
        step = np.zeros_like(x)
        step[at] = 1e-6
        up, down = (np.sum((function(x + sign * step) - 1) ** 2) for sign in (1, -1))
        slopes[at] = (up - down) / 2e-6
    return slopes


def total(g, x):
    return g.op("ReduceSum", x, LAST)


def length(x, p=2):
    return np.linalg.norm(x, p, -1, keepdims=True)


NORMS = {
    "ReduceL2": (lambda g, x: g.op("ReduceL2", x, LAST), length),
    "written out": (lambda g, x: total(g, x**2) ** 0.5, length),
    "kept above 0": (lambda g, x: g.op("Sqrt", g.op("Max", total(g, x**2), np.float32(0))), length),
    "cubes": (lambda g, x: total(g, g.op("Abs", x) ** 3) ** (1 / 3), lambda x: length(x, 3)),
    "LpPool": (lambda g, x: g.op("LpPool", x, kernel_shape=[4]), length),
    "hypotenuse": (lambda g, x: g.op("Sqrt", x * x + (2 * x) ** 2), lambda x: np.hypot(x, 2 * x)),
    "deviation": (
        lambda g, x: g.op("Sqrt", total(g, (x - total(g, x) / 4) ** 2) / 3),
        lambda x: x.std(-1, ddof=1),
    ),
    "L2 normalisation": (lambda g, x: g.op("LpNormalization", x), lambda x: x / length(x)),
    "L1 normalisation": (lambda g, x: g.op("LpNormalization", x, p=1), lambda x: x / length(x, 1)),
    "x log x": (
        lambda g, x: g.op("Where", g.op("Equal", x, 0 * x), 0 * x, x * g.op("Log", x * x)),
        lambda x: x * np.log(x * x),
    ),
}


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize("name", NORMS)
def test_a_row_of_zeros_has_no_gradient(name, batch):
    build, function = NORMS[name]
    x = normal(2, 4)
    x[0] = 0
    expected = np.vstack([x[:1], numeric_gradient(function, x[1:])])
    assert_close(gradient(build, x, batch), expected)


def test_a_normalisation_with_a_floor_divides_by_that():
    def normalise(g, x):
        return x / g.op("Clip", g.op("ReduceL2", x, LAST), np.float32(1e-3))

    zeros = np.zeros((1, 4), np.float32)
    assert_close(gradient(normalise, zeros, "n"), zeros - 2e3)


def test_softplus_has_half_a_slope_at_zero():
    zeros = np.zeros((1, 4), np.float32)
    expected = zeros + np.float32(np.log(2) - 1)
    assert_close(gradient(lambda g, x: g.op("Softplus", x), zeros, "n"), expected)


SEES = np.tril(np.ones((4, 4), bool)) & (np.arange(4) > 0)
BIAS = np.where(SEES, np.float32(0), np.float32(-np.inf))


def exported_attention(g, x):
    weights = g.op("Softmax", x @ g.op("Transpose", x, perm=[0, 1, 3, 2]) / 2 + BIAS)
    return g.op("Where", g.op("IsNaN", weights), np.float32(0), weights) @ x


@pytest.mark.parametrize(
    "build",
    [
        exported_attention,
        lambda g, x: g.op("Attention", x, x, x, SEES),
        lambda g, x: g.op("Attention", x, x, x, BIAS),
        lambda g, x: g.op("Attention", x, x, x, np.tile(np.arange(4) > 0, (4, 1)), is_causal=1),
    ],
)
def test_a_query_that_sees_no_key(build):
    def attention(x):
        powers = np.exp(x[0] @ x[0].T / 2) * SEES
        return powers[1:] / powers[1:].sum(1, keepdims=True) @ x[0]

    x = normal(1, 4, 4)
    assert_close(gradient(build, x, "n"), numeric_gradient(attention, x))


def unguarded(form, source):
    """Attention and a head, where the first query sees no key. Gives the graph and its inputs."""
    graph, inputs = hr.Graph(), [normal(2, 4, 4)]
    h = graph.input("x", np.float32, ["n", 4, 4]) @ graph.constant(WEIGHTS["w"], "w")
    scores = h @ graph.op("Transpose", h, perm=[0, 2, 1])
    mask = {"added": BIAS, "chosen": SEES}[form]
    if source == "input":
        inputs.append(np.stack([mask, mask]))
        mask = graph.input("mask", mask.dtype, ["n", 4, 4])
    if form == "added":
        scores = scores + mask
    else:
        scores = graph.op("Where", mask, scores, np.float32(-np.inf))
    y = h + graph.op("Softmax", scores) @ h
    y = graph.op("Tanh", graph.op("LayerNormalization", y, graph.constant(WEIGHTS["gain"], "gain")))
    graph.output(y @ graph.constant(WEIGHTS["head"], "head"))
    return graph, inputs


WEIGHTS = {"w": normal(4, 4, seed=1) / 2, "gain": normal(4, seed=2), "head": normal(4, 3, seed=3)}


@pytest.mark.parametrize("form", ["added", "chosen"])
@pytest.mark.parametrize("source", ["constant", "input"])
def test_a_row_of_nan_whose_label_is_ignored(form, source):
    graph, inputs = unguarded(form, source)
    labels = np.array([[-100, 0, 1, 2], [-100, 2, 2, 0]])

    def loss(w, gain, head):
        h = inputs[0].astype(float) @ w
        powers = (np.exp(h @ h.swapaxes(1, 2)) * SEES)[:, 1:]
        y = h[:, 1:] + powers / powers.sum(-1, keepdims=True) @ h
        y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)
        z = np.tanh(y * gain) @ head
        logs = z - np.logaddexp.reduce(z, -1, keepdims=True)
        return -np.take_along_axis(logs, labels[:, 1:, None], -1).mean()

    trainer = hr.Trainer(graph)
    gradients = trainer.gradients(inputs, labels)
    for name, value in WEIGHTS.items():
        # `numeric_gradient` squares the distance from 1, which leaves the loss.
        expected = numeric_gradient(
            lambda v, name=name: 1 + loss(**WEIGHTS | {name: v}) ** 0.5, value
        )
        assert_close(gradients[name], expected)
    assert trainer.step(inputs, labels) == pytest.approx(loss(**WEIGHTS), rel=1e-5)
    with pytest.raises(hr.Error, match="not finite"):
        trainer.step(inputs, labels.clip(0))
