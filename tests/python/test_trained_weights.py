"""Which of a file's tensors are trained: what PyTorch holds as parameters, and not as buffers.

The tensors have names that say nothing, unless a test is about names.
"""

import subprocess
import sys

import numpy as np
import pytest
from support import make_model, node, normal, spec
from tflite_files import File, Tensor, fed, made
from trainers import ROWS, TARGETS, changed, normalising

import headrace as hr

LENGTH, WIDTH = 6, 8
X = normal(3, LENGTH, WIDTH)
FREQUENCIES = 100.0 ** -np.linspace(0, 1, WIDTH // 2)
ANGLES = np.arange(LENGTH)[:, None] * FREQUENCIES
TWICE = np.hstack([ANGLES, ANGLES])
SINUSOIDS = np.stack([np.sin(ANGLES), np.cos(ANGLES)], -1).reshape(1, LENGTH, WIDTH)
CAUSAL = np.tril(np.ones((LENGTH, LENGTH)))
DISTANCES = abs(np.arange(LENGTH) - np.arange(LENGTH)[:, None])
VECTOR, POSITIVE = normal(WIDTH, seed=1), 0.5 + abs(normal(WIDTH, seed=2))
ONES, ZEROS = np.ones(WIDTH), np.zeros(WIDTH)


class Net:
    """Builds a graph, and notes which tensors are meant to be trained."""

    def __init__(self):
        self.graph, self.count, self.parameters = hr.Graph(opset=23), 0, set()
        self.op = self.graph.op

    def buffer(self, value, name=None):
        self.count += 1
        return self.graph.constant(np.float32(value), name or f"t{self.count}")

    def parameter(self, value, name=None):
        self.parameters.add(name or f"t{self.count + 1}")
        return self.buffer(value, name)

    def dense(self, x):
        return x @ self.parameter(normal(WIDTH, WIDTH, seed=self.count) / 3)

    def attend(self, x, on_scores=lambda scores: scores, on_queries=lambda queries: queries):
        scores = on_queries(self.dense(x)) @ self.op("Transpose", self.dense(x), perm=[0, 2, 1])
        return self.op("Softmax", on_scores(scores)) @ x

    def mean(self, x):
        return self.op("ReduceMean", x, np.array([-1]))

    def first_rows(self, table):
        return self.op("Slice", table, np.array([0]), np.array([LENGTH]))

    def layer_norm(self, x, gain, shift):
        centred = x - self.mean(x)
        variance = self.mean(centred * centred) + self.buffer([1e-5])
        return centred / self.op("Sqrt", variance) * self.parameter(gain) + self.parameter(shift)


def masked_attention(n, x):
    heads = n.op("Unsqueeze", n.dense(x), np.array([1]))
    y = n.op("Attention", heads, heads, heads, n.buffer(-1e9 * (1 - CAUSAL)))
    return n.op("Squeeze", y, np.array([1]))


def class_token(n, x):
    tokens = n.op("Concat", n.parameter(np.zeros((1, 1, WIDTH))), n.dense(x), axis=1)
    return n.attend(tokens + n.parameter(np.zeros((1, LENGTH + 1, WIDTH))))


def frozen_batch_norm(n, x):
    deviation = n.op("Sqrt", n.buffer(POSITIVE) + 1e-5)
    return (n.dense(x) - n.buffer(VECTOR)) / deviation * n.parameter(POSITIVE)


def distances_to_centres(n, x):
    offsets = n.op("Unsqueeze", x, np.array([2])) - n.parameter(normal(WIDTH, WIDTH))
    return n.dense(n.op("ReduceL2", offsets, np.array([-1]), keepdims=0))


def undoing_its_normalisation(n, x):
    centre, spread = n.buffer(VECTOR), n.buffer(POSITIVE)
    return n.dense((x - centre) / spread) * spread + centre


def range_of_the_input(n, x):
    low = n.buffer(VECTOR)
    return n.dense((x - low) / (n.buffer(VECTOR + POSITIVE) - low))


def attend_with_heads(n, x, on_scores):
    heads = n.op("Reshape", n.dense(x), np.array([1, -1, LENGTH, 2]))
    scores = heads @ n.op("Transpose", heads, perm=[0, 1, 3, 2])
    return n.op("Softmax", on_scores(scores)) @ heads


def retention(n, x, decay):
    return n.dense(x) @ n.op("Transpose", x, perm=[0, 2, 1]) * decay @ x


def rotated(n, x, cosines, sines):
    return n.attend(x, on_queries=lambda q: q * n.buffer(cosines) - q * n.buffer(sines))


def to_bfloat16(x):
    return ((np.float32(x).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


AXIAL = np.tile(np.indices([2, 3]).reshape(2, LENGTH).T.repeat(2, 1) * [1, 0.01, 1, 0.01], 2)
SLOPES = 2.0 ** -np.arange(2, 10, 2).reshape(4, 1, 1)
DECAY = 0.9**DISTANCES * CAUSAL
LONG_TWICE = np.arange(50)[:, None] * np.tile(FREQUENCIES, 2)
CASES = {
    "mean and deviation": lambda n, x: n.dense((x - n.buffer(VECTOR)) / n.buffer(POSITIVE)),
    "idle normalisation": lambda n, x: n.dense((x / 255 - n.buffer(ZEROS)) / n.buffer(ONES)),
    "mean image": lambda n, x: n.dense(x - n.buffer(X[0])),
    "folded normalisation": lambda n, x: n.dense(x * n.buffer(POSITIVE) + n.buffer(VECTOR)),
    "negated mean": lambda n, x: n.dense((x + n.buffer(-POSITIVE)) * n.buffer(POSITIVE)),
    "normalised, then affine": lambda n, x: n.dense(
        (x - n.buffer(VECTOR)) / n.buffer(POSITIVE) * n.parameter(POSITIVE) + n.parameter(VECTOR)
    ),
    "affine model": lambda n, x: x * n.parameter(POSITIVE) + n.parameter(VECTOR),
    "affine model of two numbers": lambda n, x: x * n.parameter([2]) + n.parameter([1]),
    "nothing else to learn": lambda n, x: (x - n.parameter(VECTOR)) / n.parameter(POSITIVE),
    "fresh affine input": lambda n, x: n.dense(x * n.parameter(ONES) + n.parameter(ZEROS)),
    "named affine input": lambda n, x: n.dense(x * n.parameter(POSITIVE, "input.weight")),
    "named shift of the input": lambda n, x: n.dense(x - n.parameter(VECTOR, "b_dec")),
    "fresh shift of the input": lambda n, x: n.dense(x - n.parameter(ZEROS)),
    "named divisor of the input": lambda n, x: n.dense(x / n.parameter(POSITIVE, "weight")),
    "fresh divisor of the input": lambda n, x: n.dense(x / n.parameter(ONES)),
    "divisor around one": lambda n, x: n.dense(x / (1 + n.parameter(ZEROS))),
    "divisor by its logarithm": lambda n, x: n.dense(x / n.op("Exp", n.parameter(VECTOR))),
    "statistics of logarithms": lambda n, x: n.dense(
        (x - n.buffer(VECTOR, "log_mean")) / n.buffer(POSITIVE, "log_std")
    ),
    "normalised features": lambda n, x: n.dense(
        (n.op("Log", x * x + 1) - n.buffer(VECTOR)) / n.buffer(POSITIVE)
    ),
    "negated mean of both signs": lambda n, x: n.dense((x + n.buffer(VECTOR)) * n.buffer(POSITIVE)),
    "deviation with an epsilon": lambda n, x: n.dense(
        (x - n.buffer(VECTOR)) / (n.buffer(POSITIVE) + 1e-6)
    ),
    "range of the input": range_of_the_input,
    "normalisation undone": undoing_its_normalisation,
    "scaled before it is normalised": lambda n, x: n.dense(
        (x / n.buffer(255 * ONES) - n.buffer(VECTOR)) / n.buffer(POSITIVE)
    ),
    "offset, halved": lambda n, x: (n.dense(x) - n.parameter(VECTOR)) / 2,
    "threshold and width": lambda n, x: n.dense(
        (n.dense(x) - n.parameter(VECTOR)) / n.parameter(POSITIVE)
    ),
    "frozen norm with its root taken": lambda n, x: (
        (n.dense(x) - n.buffer(VECTOR)) / n.buffer(POSITIVE, "sqrt")
    ),
    "learned bounds": lambda n, x: n.op("Max", n.dense(x), n.parameter(ZEROS)),
    "fresh temperature": lambda n, x: n.attend(x, lambda s: s * n.parameter([[[1]]])),
    "temperature of each head": lambda n, x: attend_with_heads(
        n, x, lambda s: s * n.parameter(np.ones((4, 1, 1)))
    ),
    "scale of each head": lambda n, x: attend_with_heads(
        n, x, lambda s: s * n.buffer(np.full((4, 1, 1), 2**-0.5))
    ),
    "slopes of ALiBi": lambda n, x: attend_with_heads(
        n, x, lambda s: s + n.buffer(SLOPES) * n.op("CumSum", n.op("Sign", s), np.array(-1))
    ),
    "token for masked ones": lambda n, x: n.dense(
        n.op("Concat", n.parameter(X[:1, :1], "mask_emb"), x, axis=1)
    ),
    "learned eps": lambda n, x: n.dense(x) * (1 + n.parameter([0], "eps")),
    "snake": lambda n, x: n.op(
        "Sin", n.dense(x) * n.parameter(np.linspace(0.5, 2, WIDTH), "alpha")
    ),
    "axial rotary tables": lambda n, x: rotated(n, x, np.cos(AXIAL), np.sin(AXIAL)),
    "rotary tables once in float16": lambda n, x: rotated(
        n, x, np.float16(np.cos(TWICE)), np.float16(np.sin(TWICE))
    ),
    "rotary tables once in bfloat16": lambda n, x: rotated(
        n, x, to_bfloat16(np.cos(TWICE)), to_bfloat16(np.sin(TWICE))
    ),
    "sinusoids once in bfloat16": lambda n, x: n.dense(x) + n.buffer(to_bfloat16(SINUSOIDS)),
    "learned positions once in bfloat16": lambda n, x: n.dense(x) + n.parameter(to_bfloat16(X[:1])),
    "decay": lambda n, x: retention(n, x, n.buffer(DECAY)),
    "decay with scaled rows": lambda n, x: retention(
        n, x, n.buffer(DECAY / np.sqrt(DECAY.sum(1, keepdims=True)))
    ),
    "tuned decay": lambda n, x: retention(n, x, n.parameter(DECAY * (1 + X[0, :, :LENGTH] / 50))),
    "centres": distances_to_centres,
    "bias": lambda n, x: n.dense(x) + n.parameter(VECTOR),
    "bias of one": lambda n, x: x @ n.parameter(VECTOR[:, None]) + n.parameter([0.5], "val_3"),
    "layer scale": lambda n, x: x + n.dense(x) * n.parameter(1e-5 * ONES),
    "ramp of gains": lambda n, x: n.dense(x) * n.parameter(np.linspace(0.5, 1.5, WIDTH)),
    "closed gate": lambda n, x: x + n.attend(x) * n.parameter([0], "val_3"),
    "slope": lambda n, x: n.op("PRelu", n.dense(x), n.parameter([0.25], "onnx::PRelu_7")),
    "temperature": lambda n, x: n.op("Softmax", n.dense(x) / n.parameter([1.5])),
    "norm of the input": lambda n, x: n.dense(n.layer_norm(x, POSITIVE, VECTOR)),
    "fresh norm": lambda n, x: n.layer_norm(n.dense(x), ONES, ZEROS),
    "frozen batch norm": frozen_batch_norm,
    "norm without a gain": lambda n, x: n.op(
        "LayerNormalization", n.dense(x), n.buffer(ONES, "val_4"), n.parameter(ZEROS)
    ),
    "coordinates": lambda n, x: n.dense(x) + n.buffer(np.indices([LENGTH, WIDTH])[1] + 0.5),
    "computed by the exporter": lambda n, x: n.dense(x) * n.buffer(POSITIVE, "clone_2"),
    "class token": class_token,
    "learned positions": lambda n, x: n.dense(x + n.parameter(X[:1] / 50)),
    "sinusoids": lambda n, x: n.dense(x) + n.buffer(SINUSOIDS),
    "sinusoids with a padding row": lambda n, x: (
        n.dense(x) + n.buffer(SINUSOIDS * (np.arange(LENGTH) != 1)[:, None])
    ),
    "tuned sinusoids": lambda n, x: n.dense(x) + n.parameter(SINUSOIDS + X[:1] / 50),
    "rotary tables": lambda n, x: n.attend(
        x, on_queries=lambda q: q * n.buffer(np.cos(TWICE)) - q * n.buffer(np.sin(TWICE))
    ),
    "long table in half precision": lambda n, x: (
        n.dense(x)
        * n.op("Cast", n.first_rows(n.graph.constant(np.float16(np.cos(LONG_TWICE)))), to=1)
    ),
    "frequencies": lambda n, x: n.dense(
        n.op("Cos", n.mean(x) * n.buffer(np.geomspace(1, 0.01, WIDTH)))
    ),
    "sine layer": lambda n, x: n.op("Sin", n.dense(x) * n.parameter(POSITIVE)),
    "scale of scores": lambda n, x: n.attend(x, lambda s: s * n.buffer([[[0.25]]])),
    "scale of queries": lambda n, x: n.attend(x, on_queries=lambda q: q / n.buffer([4])),
    "root of the width": lambda n, x: n.dense(x) * n.buffer([np.sqrt(512)]),
    "literal": lambda n, x: n.dense(x) * np.float32([3]) + n.buffer([1], "val_12"),
    "added mask": lambda n, x: n.attend(x, lambda s: s + n.buffer(-100 * (1 - CAUSAL))),
    "multiplied mask": lambda n, x: n.attend(x, lambda s: s * n.buffer(CAUSAL)),
    "reshaped mask": lambda n, x: n.attend(
        x,
        lambda s: s * n.op("Reshape", n.buffer(CAUSAL), n.op("Constant", value_ints=[LENGTH, -1])),
    ),
    "fill": lambda n, x: n.attend(x, lambda s: n.op("Where", CAUSAL > 0, s, n.buffer([-1e4]))),
    "operator's mask": masked_attention,
    "penalty on distance": lambda n, x: n.attend(x, lambda s: s - n.buffer(DISTANCES / 4)),
    "learned bias of scores": lambda n, x: n.attend(
        x, lambda s: s + n.parameter(normal(LENGTH, LENGTH)) + n.parameter(0 * CAUSAL)
    ),
    "pruning mask": lambda n, x: (
        x @ (n.parameter(normal(WIDTH, WIDTH)) * n.buffer(normal(WIDTH, WIDTH, seed=1) > 0))
    ),
    "identity as a start": lambda n, x: n.dense(x) @ n.parameter(np.eye(WIDTH)),
    "bound and exponent": lambda n, x: n.op("Max", n.dense(x), n.buffer([0.1])) ** n.buffer([3]),
    "named statistics": lambda n, x: (
        n.dense(x) * n.buffer(POSITIVE, "head.y_std") * n.parameter(VECTOR, "head.log_std")
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_parameters_are_trained_and_buffers_are_not(case):
    net = Net()
    net.graph.output(CASES[case](net, net.graph.input("x", np.float32, [1, LENGTH, WIDTH])))
    (y,) = hr.Model(net.graph).run([X[:1]])
    assert hr.Trainer(net.graph, loss="mse").gradients(X[:1], 0 * y).keys() == net.parameters


@pytest.mark.parametrize(
    ("trainable", "expected"),
    [
        (None, {"w", "b"}),
        ("all", {"w", "b"}),
        (1, {"w", "b"}),
        (4, {"w", "b"}),
        (["*", "mean"], {"w", "b", "mean"}),
        ("*std", {"std", "output_std"}),
    ],
)
def test_constants_are_trained_only_by_name(trainable, expected):
    trainer = hr.Trainer(normalising("Identity"), trainable=trainable)
    before = trainer.weights()
    trainer.step(ROWS, TARGETS)
    assert changed(before, trainer.weights()) == expected


def test_a_count_beyond_all_operators_is_refused():
    with pytest.raises(hr.InputError, match="trainable is 5"):
        hr.Trainer(normalising(), trainable=5)


def test_the_log_names_the_constants(tmp_path, monkeypatch):
    normalising().save(tmp_path / "net.onnx")
    monkeypatch.setenv("HEADRACE_LOG", "info")
    script = "import headrace; headrace.Trainer('net.onnx', trainable=['*', 'std'])"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert 'names them: "mean", "output_std"\n' in done.stderr


def test_the_command_names_the_constants(tmp_path, command):
    normalising().save(tmp_path / "net.onnx")
    np.savez(tmp_path / "data.npz", x=ROWS, y=TARGETS)
    done = command("train", "net.onnx", "data.npz", "-o", "out.onnx")
    assert 'names them: "mean", "output_std", "std"\n' in done.stderr


def test_nodes_that_no_output_needs_have_no_say():
    nodes = [node("MatMul", ["x", "mean"], outputs) for outputs in ([], ["unused"])]
    nodes += [node("Sub", ["x", "mean"], ["centred"]), node("MatMul", ["centred", "w"], ["y"])]
    weights = {"mean": ROWS[0], "w": normal(4, 3)}
    model = make_model(nodes, [spec("x", ["n", 4])], [spec("y", ["n", 3])], weights)
    assert hr.Trainer(model.SerializeToString()).gradients(ROWS, TARGETS).keys() == {"w"}


def test_a_tflite_file_that_normalises_and_ends_in_logistic():
    file, w = File(), normal(1, 4)
    y = file.op("MUL", file.op("SUB", fed(ROWS[:1]), ROWS[1]), POSITIVE[:4])
    y = file.op("FULLY_CONNECTED", y, Tensor(w, name="dense"), None, out=made(shape=(1, 1)))
    trainer, labels = hr.Trainer(file.outputs(file.op("LOGISTIC", y)).bytes()), ROWS[:, 0] > 0
    assert trainer.gradients(ROWS, labels).keys() == {"dense"}
    z = (ROWS - ROWS[1]) * POSITIVE[:4] @ w[0]
    loss = np.mean(np.logaddexp(0, z) - z * labels)
    assert trainer.step(ROWS, labels) == pytest.approx(loss, rel=1e-5)
