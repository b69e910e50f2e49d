"""Each gradient rule beside finite differences of the plain model.

The model is written for one sample, so a batch also tests how each operation is batched.
"""

import numpy as np
import pytest

import headrace as hr

SAMPLES = np.array([[1.0], [1.03], [0.95]])


def ints(*values):
    return np.array(values, np.int64)


def op(name, *operands, outputs=1, pick=0, **attributes):
    """Tuples are the shapes of weights. Arrays stay as they are."""

    def build(graph, weights):
        given = [next(weights) if isinstance(x, tuple) else x for x in operands]
        return graph.multi_op(name, *given, outputs=outputs, **attributes)[pick]

    return pytest.param(build, [x for x in operands if isinstance(x, tuple)], id=name)


def formula(name, function, *shapes):
    return pytest.param(lambda graph, weights: function(graph, *weights), shapes, id=name)


def like(x, array):
    return x._as_value(np.asarray(array, x.dtype))


def scan(g, h, x, w):
    body = g.subgraph()
    state, row = body.input("state", h.dtype, [3]), body.input("row", h.dtype, [3])
    fresh = body.op("Tanh", body.op("MatMul", state, w) + row)
    body.output(fresh, "next")
    body.output(fresh * 2, "kept")
    options = {"num_scan_inputs": 1, "scan_input_directions": [1], "scan_output_axes": [1]}
    return g.multi_op("Scan", h, x, outputs=2, body=body, **options)[1]


def loop(g, h, w):
    body = g.subgraph()
    body.input("turn", np.int64, [])
    goes_on = body.input("goes_on", bool, [])
    state = body.input("state", h.dtype, [3])
    body.output(goes_on, "still")
    body.output(body.op("Sin", state * w), "next")
    return g.op("Loop", np.int64(3), None, h, body=body)


def part(index, *sizes, **attributes):
    def pick(g, x):
        parts = g.op("SplitToSequence", x, *sizes, axis=-1, **attributes)
        return g.op("SequenceAt", parts, np.int64(index))

    return formula("SplitToSequence", pick, (3, 5))


def with_zeros(x):
    return x * like(x, [[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])


UNARY = """Neg Abs Exp Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh Erf Tanh Sigmoid Relu Elu
Selu Gelu Softplus Softsign Mish LeakyRelu HardSigmoid Reciprocal Softmax LogSoftmax Identity"""
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 LogSumExp SumSquare"
IMAGE, PLACES = (1, 4, 5, 6), ints([1, 0, 1, 2], [1, 2, 2, 0])
CASES = [
    *(part(1), part(-2, keepdims=0), part(2, np.int64(2)), part(1, ints(1, 3, 1))),
    *(op(name, (3, 4)) for name in UNARY.split()),
    *(op(f"Reduce{name}", (2, 3, 4), ints(0, 2), keepdims=0) for name in REDUCTIONS.split()),
    *(op(name, (2, 1, 4), (3, 4)) for name in ["Add", "Sub", "Mul", "Div", "Min", "Max"]),
    op("Mul", (5, 4), (4,)),
    op("Mod", (3, 4), (4,), fmod=1),
    op("Gelu", (3, 4), approximate="tanh"),
    op("PRelu", (3, 4), (4,)),
    op("Where", np.eye(3, 4) > 0, (3, 4), (4,)),
    formula("Sqrt", lambda g, x: g.op("Sqrt", x + 2), (5,)),
    formula("Log", lambda g, x: g.op("Log", x + 2), (5,)),
    formula("Acosh", lambda g, x: g.op("Acosh", x + 3), (5,)),
    formula("Pow", lambda g, x, y: (x + 2) ** y, (2, 3), (3,)),
    formula("Silu", lambda g, x: x * g.op("Sigmoid", x), (5,)),
    formula("HardSwish", lambda g, x: g.op("HardSwish", x * 6), (20,)),
    formula("Clip", lambda g, x: g.op("Clip", x, like(x, -0.4), like(x, 0.5)), (12,)),
    formula("Floor", lambda g, x: g.op("Floor", x * 3) * x, (5,)),
    formula("untaken", lambda g, x: g.op("Elu", x * 900) / 900, (8,)),
    formula("zero product", lambda g, x: g.op("ReduceProd", with_zeros(x), ints(1)), (3, 4)),
    formula("zero running", lambda g, x: g.op("CumProd", with_zeros(x), np.int64(1)), (3, 4)),
    op("CumSum", (3, 4), np.int64(1), reverse=1, exclusive=1),
    op("Transpose", (2, 3, 4), perm=[2, 0, 1]),
    op("Expand", (3, 1), ints(2, 3, 4)),
    op("Tile", (2, 3), ints(2, 2)),
    op("Slice", (5, 6), ints(4, 1), ints(-9, 6), ints(0, 1), ints(-2, 3)),
    op("Split", (2, 6), ints(1, 3, 2), axis=1, outputs=3, pick=1),
    op("Concat", (2, 3), (2, 1), axis=1),
    op("Pad", (2, 3), ints(1, 0, 2, 1), ()),
    op("Pad", (3, 4), ints(1, 2, 0, 1), mode="reflect"),
    op("Trilu", (3, 4)),
    op("DepthToSpace", IMAGE, blocksize=2),
    op("Gather", (4, 3), ints([1, -1], [1, 0])),
    op("Gather", (2, 3, 4), ints(2, 2, 0), axis=1),
    op("GatherElements", (3, 4), PLACES),
    op("GatherND", (2, 3, 4), ints([[1], [1]], [[0], [2]]), batch_dims=1),
    op("TopK", (3, 5), ints(2), outputs=2),
    *(
        op("ScatterElements", (3, 4), PLACES, (2, 4), reduction=how)
        for how in ["none", "add", "mul", "max", "min"]
    ),
    op("ScatterND", (4, 3), ints([2], [0], [2]), (3, 3)),
    op("Resize", IMAGE, None, None, ints(1, 4, 7, 4), mode="linear"),
    op("Resize", IMAGE, None, None, ints(1, 4, 10, 12)),
    op("GridSample", IMAGE, (1, 2, 3, 2)),
    *(
        formula(
            f"RoiAlign {mode}",
            lambda g, x, mode=mode: g.op(
                "RoiAlign", x, like(x, [[0.5, 0.2, 4, 3]]), ints(0), mode=mode, output_height=2
            ),
            IMAGE,
        )
        for mode in ["avg", "max"]
    ),
    op("DFT", (2, 6, 2)),
    op("DFT", (2, 5, 2), inverse=1),
    op("MatMul", (2, 3, 4), (4, 5)),
    op("MatMul", (2, 1, 3, 4), (2, 4, 5)),
    op("MatMul", (4,), (4, 5)),
    op("Gemm", (4, 3), (5, 4), (5,), transA=1, transB=1, alpha=0.5),
    op("Gemm", (2, 70), (65, 70), transB=1),
    op("Einsum", (2, 3, 4), (4, 2), equation="abc,ca->b"),
    op("Conv", IMAGE, (3, 4, 3, 2), (3,), pads=[1, 0, 2, 1]),
    op("Conv", IMAGE, (3, 4, 1, 1), (3,)),
    op("Conv", IMAGE, (3, 4, 1, 1), strides=[2, 2]),
    op("Conv", IMAGE, (3, 4, 1, 1), pads=[2, 1, 0, 2]),
    op("Conv", IMAGE, (6, 2, 2, 3), group=2, strides=[2, 3], dilations=[2, 1], pads=[1, 1, 1, 1]),
    op("Conv", IMAGE, (6, 2, 3, 3), group=2),
    op("Conv", IMAGE, (4, 1, 3, 3), (4,), group=4, pads=[1, 1, 1, 1]),
    op("Conv", IMAGE, (4, 1, 3, 3), group=4, strides=[2, 2], auto_pad="SAME_UPPER"),
    op("Conv", IMAGE, (8, 1, 2, 2), group=4, strides=[2, 1]),
    op("Conv", (2, 2, 9), (3, 2, 4), strides=[3]),
    op("Conv", (1, 2, 3, 4, 3), (2, 2, 2, 2, 2), pads=[1, 0, 0, 0, 1, 1]),
    op("ConvTranspose", IMAGE, (4, 2, 3, 3), (2,), strides=[2, 2], pads=[1, 1, 0, 1]),
    op("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    op("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 1], pads=[1, 1, 0, 1]),
    op("AveragePool", IMAGE, kernel_shape=[2, 2], pads=[1, 1, 1, 1], count_include_pad=1),
    op("LpPool", IMAGE, kernel_shape=[2, 2]),
    op("GlobalAveragePool", IMAGE),
    op("LayerNormalization", (2, 3, 5), (5,), (5,)),
    op("RMSNormalization", (3, 5), (5,)),
    op("InstanceNormalization", IMAGE, (4,), (4,)),
    op("GroupNormalization", IMAGE, (4,), (4,), num_groups=2),
    op("LRN", IMAGE, size=3, alpha=0.5),
    op("Attention", (1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 5, 2), is_causal=1),
    op("RNN", (3, 2, 4), (1, 3, 4), (1, 3, 3), (1, 6)),
    op("GRU", (3, 2, 2), (1, 9, 2), (1, 9, 3), (1, 18), linear_before_reset=1, direction="reverse"),
    op("GRU", (3, 2, 2), (1, 9, 2), (1, 9, 3), outputs=2, pick=1),
    op(
        "LSTM",
        (3, 2, 2),
        (2, 8, 2),
        (2, 8, 2),
        (2, 16),
        np.int32([3, 2]),
        (2, 2, 2),
        direction="bidirectional",
    ),
    formula("Scan", scan, (3,), (4, 3), (3, 3)),
    formula("Loop", loop, (3,), (3,)),
]


def model_of(build, weights, varying, as_inputs=False):
    graph, dtype = hr.Graph(opset=26), weights[0].dtype
    sample = graph.op("Reshape", graph.input("x", dtype, [1, 1]), ints())
    values = [
        graph.input(f"w{i}", dtype, w.shape) if as_inputs else graph.constant(w, f"w{i}")
        for i, w in enumerate(weights)
    ]
    operands = (w * sample if i < varying else w for i, w in enumerate(values))
    graph.output(graph.op("Reshape", build(graph, operands), ints(1, -1)))
    return graph


@pytest.mark.parametrize(("build", "shapes"), CASES)
def test_gradient(build, shapes):
    random = np.random.default_rng(1)
    weights = [np.array(random.uniform(0.2, 0.9, s) * random.choice([-1, 1], s)) for s in shapes]
    names = [f"w{i}" for i in range(len(weights))]
    for varying in {1, len(weights)}:
        model = hr.Model(model_of(build, weights, varying, as_inputs=True))

        def predict(model=model):
            return np.concatenate([model.run([x[None], *weights])[0] for x in SAMPLES])

        def slope(weight, direction, target):
            losses = []
            for change in (1e-6 * direction, -2e-6 * direction, 1e-6 * direction):
                weight += change
                losses.append(np.mean((predict() - target) ** 2))
            return (losses[0] - losses[1]) / 2e-6

        target = random.standard_normal(predict().shape)
        directions = [[random.standard_normal(w.shape) for _ in range(3)] for w in weights]
        expected = [
            [slope(w, d, target) for d in ds] for w, ds in zip(weights, directions, strict=True)
        ]
        for dtype, tolerance in [(np.float64, 1e-6), (np.float32, 3e-4)]:
            graph = model_of(build, [w.astype(dtype) for w in weights], varying)
            trainer = hr.Trainer(graph, loss="mse", trainable=names)
            gradients = trainer.gradients(SAMPLES, target)
            for name, ds, slopes in zip(names, directions, expected, strict=True):
                actual = [np.sum(gradients[name] * d) for d in ds]
                np.testing.assert_allclose(
                    actual, slopes, atol=tolerance * max(*np.abs(slopes), 1e-2)
                )
            loss = np.mean((predict() - target) ** 2)
            assert trainer.evaluate(SAMPLES, target)["loss"] == pytest.approx(loss, rel=tolerance)


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize("shape", [(3,), (3, 4, 5)])
def test_batch_norm_by_the_batch(batch, shape):
    random = np.random.default_rng(2)
    x, target = random.standard_normal((2, 6, *shape)) + 3
    weights = {
        "w": random.standard_normal(shape),
        "scale": random.random(3),
        "shift": random.random(3),
    }

    def loss(w, scale, shift):
        z = np.moveaxis(x * w, 1, -1).reshape(-1, 3)
        y = (z - z.mean(0)) / np.sqrt(z.var(0) + 1e-5) * scale + shift
        return np.mean((y - np.moveaxis(target, 1, -1).reshape(-1, 3)) ** 2)

    graph = hr.Graph()
    w, *affine = (graph.constant(value, name) for name, value in weights.items())
    z = graph.input("x", np.float64, [batch, *shape]) * w
    graph.output(graph.op("BatchNormalization", z, *affine, np.zeros(3), np.ones(3)))
    for name, gradient in hr.Trainer(graph).gradients(x, target).items():
        step = 1e-6 * random.standard_normal(gradient.shape)
        up, down = (loss(**weights | {name: weights[name] + sign * step}) for sign in (1, -1))
        assert np.sum(gradient * step) == pytest.approx((up - down) / 2, rel=1e-4, abs=1e-14)
