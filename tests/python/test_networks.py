"""Whole networks and random layers against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import assert_matches_onnxruntime, make_model, node, normal, spec

import headrace as hr


class Network(hr.Graph):
    def __init__(self, opset):
        super().__init__(opset)
        self.random = np.random.default_rng(0)

    def weights(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def conv_norm(self, x, channels, filters, taps, stride=1, group=1):
        w = self.weights(
            filters, channels // group, taps, taps, scale=(taps * taps * channels / group) ** -0.5
        )
        y = self.op("Conv", x, w, strides=[stride] * 2, pads=[taps // 2] * 4, group=group)
        statistics = [self.weights(filters) for _ in range(3)]
        return self.op("BatchNormalization", y, *statistics, np.abs(self.weights(filters)) + 0.5)

    def dense(self, x, inputs, outputs):
        return x @ self.weights(inputs, outputs, scale=inputs**-0.5) + self.weights(outputs)

    def layer_norm(self, x, width):
        centred = x - self.op("ReduceMean", x, axes=[-1])
        deviation = self.op("Sqrt", self.op("ReduceMean", centred**2, axes=[-1]) + 1e-12)
        return centred / deviation * self.weights(width) + self.weights(width)


def convolutional():
    g = Network(14)
    x = g.op("Relu", g.conv_norm(g.input("image", np.float32, ["n", 3, "h", "w"]), 3, 20, 7, 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.op("Relu", g.conv_norm(x, 20, 24, 3, 2, group=2) + g.conv_norm(x, 20, 24, 1, 2))
    wide = g.op("Clip", g.conv_norm(x, 24, 72, 1), 0.0, 6.0)
    wide = g.op("HardSwish", g.conv_norm(wide, 72, 72, 5, group=72))
    wide = wide * g.op("HardSigmoid", g.conv_norm(g.op("GlobalAveragePool", wide), 72, 72, 1))
    x = g.op("Concat", x + g.conv_norm(wide, 72, 24, 1), x * g.op("Sigmoid", x), axis=1)
    pooled = g.op("Flatten", g.op("GlobalAveragePool", x))
    g.output(g.op("Gemm", pooled, g.weights(10, 48), g.weights(10), transB=1), "logits")
    g.output(x, "features")
    return g


def encoder():
    g = Network(11)
    ids, mask = (g.input(name, np.int64, ["batch", "length"]) for name in ("ids", "mask"))
    sizes = g.op("Slice", g.op("Shape", ids), [0], [2])
    positions = g.op("Slice", g.weights(64, 36), [0], g.op("Gather", sizes, [1]))
    x = g.layer_norm(g.op("Gather", g.weights(50, 36), ids) + positions, 36)
    penalty = (1 - g.op("Cast", g.op("Unsqueeze", mask, axes=[1, 2]), to=1)) * -3.4e38
    for _ in range(2):
        q, k, v = (
            g.op(
                "Transpose",
                g.op("Reshape", g.dense(x, 36, 36), g.op("Concat", sizes, [3, 12], axis=0)),
                perm=order,
            )
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        heads = g.op("Softmax", q @ k / 12**0.5 + penalty, axis=3) @ v
        joined = g.op("Reshape", g.op("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, -1])
        x = g.layer_norm(g.dense(joined, 36, 36) + x, 36)
        h = g.dense(x, 36, 70)
        x = g.layer_norm(g.dense(h * (g.op("Erf", h / 2**0.5) + 1) * 0.5, 70, 36) + x, 36)
    g.output(x, "hidden")
    return g


def tokens(batch, length):
    random = np.random.default_rng(length)
    return {
        "ids": random.integers(0, 50, (batch, length)),
        "mask": random.integers(0, 2, (batch, length)),
    }


@pytest.fixture(params=["scalar", "avx2", "avx512"])
def isa(request, monkeypatch):
    monkeypatch.setenv("HEADRACE_ISA", request.param)


def test_a_convolutional_network_large_then_small_then_large(tmp_path, isa):
    convolutional().save(path := tmp_path / "net.onnx")
    onnx.checker.check_model(path, full_check=True)
    shapes = [(3, 3, 97, 64), (1, 3, 1, 1), (1, 3, 31, 45), (3, 3, 97, 64)]
    assert_matches_onnxruntime(path, *({"image": normal(*shape)} for shape in shapes))


def test_an_encoder_at_many_lengths(tmp_path, isa):
    encoder().save(path := tmp_path / "encoder.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_matches_onnxruntime(
        path, *(tokens(*shape) for shape in [(2, 64), (1, 1), (5, 17), (36, 36)])
    )


@pytest.mark.parametrize(
    ("network", "shapes"),
    [
        (convolutional, {"image": "1x3x224x224"}),
        (encoder, {"ids": "2x40", "mask": "2x40"}),
    ],
)
def test_nothing_is_left_on_the_reference_path(tmp_path, command, network, shapes):
    network().save(tmp_path / "net.onnx")
    options = [f"--shape={name}={shape}" for name, shape in shapes.items()]
    plan = command("inspect", "net.onnx", "--plan", *options).stdout
    assert "product: " in plan and "reference: " not in plan


def test_sizes_that_the_model_cannot_take_are_the_inputs_fault():
    model = hr.Model(encoder())
    with pytest.raises(hr.InputError, match=r'"ids" \[1, 65\].*Add.*65 is not 64'):
        model.run(tokens(1, 65))
    with pytest.raises(hr.InputError, match='"length" is both 4 and 5'):
        model.run({"ids": tokens(1, 4)["ids"], "mask": tokens(1, 5)["mask"]})
    with pytest.raises(hr.InputError, match=r"Gather.*index 50 is out of range"):
        model.run([[[1, 50]], [[1, 1]]])
    assert model.run(tokens(0, 4))[0].shape == (0, 4, 36)


@settings(max_examples=300)
@given(st.data(), st.sampled_from(["Conv", "MaxPool", "AveragePool"]), st.integers(1, 3))
def test_windows_with_any_attributes(data, op, rank):
    def some(low, high, count=rank):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    taps, weights = some(1, 4), {}
    attributes = {"kernel_shape": taps, "strides": some(1, 3)}
    padding = data.draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if padding == "NOTSET":
        attributes["pads"] = [
            min(pad, size - 1) for pad, size in zip(some(0, 3, 2 * rank), taps * 2, strict=True)
        ]
        attributes["dilations"] = some(1, 2)
    else:
        attributes["auto_pad"] = padding
        # ONNX Runtime pads by a negative amount where the stride exceeds the window.
        assume(
            all(stride <= size for stride, size in zip(attributes["strides"], taps, strict=True))
        )
    groups, channels, filters = some(1, 5, 3)
    if op == "Conv":
        attributes["group"] = groups
        weights = {"w": normal(groups * filters, channels, *taps), "b": normal(groups * filters)}
    elif padding == "NOTSET":
        attributes["ceil_mode"] = data.draw(st.integers(0, 1))
    if op == "AveragePool":
        is_disputed = attributes.get("ceil_mode") and max(attributes["dilations"]) > 1
        attributes["count_include_pad"] = data.draw(st.integers(0, 0 if is_disputed else 1))
    model = make_model(
        [node(op, ["x", *weights], ["y"], **attributes)],
        [spec("x")],
        [spec("y")],
        weights,
        opset=22,
    )
    assert_matches_onnxruntime(model, {"x": normal(2, groups * channels, *some(7, 12))})


@settings(max_examples=300)
@given(st.randoms(use_true_random=False))
def test_random_graphs_keep_their_meaning_through_the_passes(random):
    """Every value has shape [2, 6, 6, 6], so any can be combined with any other."""
    nodes, weights, values = [], {}, ["x"]

    def weight(*shape):
        weights[name := f"w{len(weights)}"] = normal(*shape, seed=len(weights)) / 3
        return name

    def add(op, *inputs, **attributes):
        nodes.append(node(op, inputs, [name := f"v{len(nodes)}"], **attributes))
        return name

    def pick():
        return random.choice(values[-3:])

    def operand():
        shape = random.choice([(), (6,), (6, 1), (6, 1, 1), (1, 6, 6, 1)])
        return random.choice(
            [pick(), weight(*shape), add("ReduceMean", pick(), axes=random.sample(range(4), 2))]
        )

    steps = [
        lambda: add("Conv", pick(), weight(6, 6, 3, 3), pads=[1] * 4),
        lambda: add("Conv", pick(), weight(6, 1, 3, 3), weight(6), pads=[1] * 4, group=6),
        lambda: add("MatMul", pick(), random.choice([weight(6, 6), add("Tanh", pick())])),
        lambda: add(
            random.choice(["Add", "Mul", "Sub", "Max"]), *random.sample([pick(), operand()], 2)
        ),
        lambda: add(random.choice(["Add", "Mul"]), pick(), operand()),
        lambda: add(random.choice(["Relu", "Tanh", "HardSwish", "LeakyRelu", "Identity"]), pick()),
        lambda: add("Transpose", pick(), perm=[0, *random.sample([1, 2, 3], 3)]),
        lambda: add("Softmax", pick(), axis=random.randrange(4)),
        lambda: add("LayerNormalization", pick(), weight(6), weight(6), epsilon=0.1),
    ]
    for _ in range(random.randint(2, 12)):
        values.append(random.choice(steps)())
    outputs = [spec(name) for name in sorted({values[-1], random.choice(values[1:])})]
    model = make_model(nodes, [spec("x", [2, 6, 6, 6])], outputs, weights)
    assert_matches_onnxruntime(model, {"x": normal(2, 6, 6, 6)}, tolerance=1e-3)


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_has_the_meaning_of_its_opset(op, opset):
    model = make_model([node(op, ["x"], ["y"])], [spec("x")], [spec("y")], opset=opset)
    assert_matches_onnxruntime(model, {"x": normal(2, 3, 4)})


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Clip", {"min": -0.5}),
        ("Pad", {"pads": [0, 1, -1, 0, 2, 1], "value": 1.5}),
        ("Slice", {"starts": [1], "ends": [-1], "axes": [2]}),
        ("Squeeze", {"axes": [0]}),
        ("Unsqueeze", {"axes": [0, 3]}),
        ("ReduceSum", {"axes": [1], "keepdims": 0}),
        ("Dropout", {"ratio": 0.3}),
    ],
)
def test_operators_whose_inputs_used_to_be_attributes(op, attributes):
    model = make_model([node(op, ["x"], ["y"], **attributes)], [spec("x")], [spec("y")], opset=9)
    assert_matches_onnxruntime(model, {"x": normal(1, 3, 4)})
