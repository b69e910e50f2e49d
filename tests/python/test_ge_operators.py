"""Each of the Graph Engine's operators beside its formula in NumPy."""

import json
import math
import re
import subprocess

import numpy as np
import pytest
from graph_engine import build
from support import assert_close, normal

import headrace.dataflow as df

NCHW, NHWC, ND, HWCN = 0, 1, 2, 16
X, Y, Z = (normal(2, 3, 4, seed=seed) * 3 for seed in range(3))
POSITIVE = np.abs(X) + 0.5
IMAGE, FILTER, BIAS = normal(2, 4, 7, 6), normal(6, 2, 3, 2, seed=1), normal(6, seed=2)
A, B = normal(3, 4), normal(4, 6, seed=1)
erf = np.vectorize(math.erf, otypes=[np.float32])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def last(image):
    return image.transpose(0, 2, 3, 1)


def windows(size, strides, pads, fill, dilations=(1, 1)):
    """Of IMAGE: [n, c, row, column, tap, tap]. `pads` are top, bottom, left and right."""
    padded = np.pad(IMAGE, [(0, 0), (0, 0), pads[:2], pads[2:]], constant_values=fill)
    span = [(taps - 1) * step + 1 for taps, step in zip(size, dilations, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
    return views[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]


def convolved(strides, pads, dilations=(1, 1)):
    halves = zip(
        np.split(windows((3, 2), strides, pads, 0, dilations), 2, 1),
        np.split(FILTER, 2),
        strict=True,
    )
    return (
        np.concatenate([np.einsum("nchwij,ocij->nohw", *half) for half in halves], 1)
        + BIAS[:, None, None]
    )


def pooled(how, pads, fill=np.nan):
    return how(windows((3, 2), (2, 2), pads, fill), (4, 5))


CONV = {"groups": 2, "pads": [1, 0, 0, 2]}
POOL, POOL_LAST = (
    {"ksize": [1, 1, 3, 2], "strides": [1, 1, 2, 2]},
    {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1]},
)
PLAIN = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Square": np.square,
    "Sin": np.sin,
    "Cos": np.cos,
    "Erf": erf,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Sign": np.sign,
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Sigmoid": sigmoid,
    "Identity": np.copy,
    "Relu": lambda x: x.clip(0),
    "Relu6": lambda x: x.clip(0, 6),
    "Gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "Selu": lambda x: 1.050701 * np.where(x > 0, x, 1.6732632 * np.expm1(x)),
    "HardSigmoid": lambda x: (x / 6 + 0.5).clip(0, 1),
    "HardSwish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "SoftmaxV2": lambda x: softmax(x, -1),
    "LogSoftmaxV2": lambda x: np.log(softmax(x, -1)),
    "Flatten": lambda x: x.reshape(2, 12),
}
OF_POSITIVES = {
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: x**-0.5,
    "Reciprocal": np.reciprocal,
    "Log": np.log,
}
BINARY = {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "RealDiv": np.divide,
    "Pow": np.power,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "SquaredDifference": lambda a, b: (a - b) ** 2,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
}
REDUCTIONS = {"ReduceSum": np.sum, "ReduceMean": np.mean, "ReduceMax": np.max, "ReduceMin": np.min}
CASES = [
    *((name, [X], {}, formula(X)) for name, formula in PLAIN.items()),
    *((name, [POSITIVE], {}, formula(POSITIVE)) for name, formula in OF_POSITIVES.items()),
    *(
        (name, [POSITIVE, POSITIVE[0]], {}, formula(POSITIVE, POSITIVE[0]))
        for name, formula in BINARY.items()
    ),
    *(
        (name, [X, np.int32([0, -1])], {"keep_dims": True}, how(X, (0, 2), keepdims=True))
        for name, how in REDUCTIONS.items()
    ),
    *((f"{name}D", [X], {"axes": [1]}, how(X, 1)) for name, how in REDUCTIONS.items()),
    ("ReduceSum", [X, np.int32([])], {}, X),
    ("ReduceSum", [X, np.int64(1)], {}, X.sum(1)),
    ("Add", [np.int32([1, 2]), np.int32([3, 4])], {}, np.int32([4, 6])),
    ("Add", [np.float16([1, 2]), np.float16([3, 4])], {}, np.float16([4, 6])),
    ("AddN", [X, Y, Z], {"N": 3}, X + Y + Z),
    ("Adds", [X], {"value": 2}, X + 2),
    ("Muls", [X], {"value": 0.5}, X / 2),
    ("SelectV2", [X > 0, Y, Z], {}, np.where(X > 0, Y, Z)),
    ("Exp", [X], {"base": 2, "scale": 0.5, "shift": 1}, 2 ** (X / 2 + 1)),
    ("Log", [POSITIVE], {"base": 10, "scale": 2, "shift": 1}, np.log10(2 * POSITIVE + 1)),
    ("ClipByValue", [X, np.float32([-1]), np.float32(2)], {}, X.clip(-1, 2)),
    ("Cast", [X], {"dst_type": 3}, X.astype(np.int32)),
    ("LeakyRelu", [X], {"negative_slope": 0.25}, np.maximum(X, X / 4)),
    (
        "Elu",
        [X],
        {"alpha": 2, "scale": 3, "input_scale": 0.5},
        3 * np.where(X > 0, X, 2 * np.expm1(X / 2)),
    ),
    ("Swish", [X], {"scale": 2}, X * sigmoid(2 * X)),
    ("SoftmaxV2", [X], {"axes": [0, 2]}, softmax(X, (0, 2))),
    ("MatMul", [A.T, B.T, BIAS], {"transpose_x1": True, "transpose_x2": True}, A @ B + BIAS),
    ("MatMulV2", [A, B], {}, A @ B),
    ("BatchMatMul", [X, Y], {"adj_x2": True}, X @ Y.swapaxes(1, 2)),
    ("BatchMatMulV2", [X, Y, BIAS[:4]], {"adj_x1": True}, X.swapaxes(1, 2) @ Y + BIAS[:4]),
    ("BiasAdd", [X, BIAS[:4]], {}, X + BIAS[:4]),
    ("BiasAdd", [IMAGE, BIAS[:4]], {"data_format": "NCHW"}, IMAGE + BIAS[:4, None, None]),
    ("BiasAdd", [A, BIAS[:4]], {"data_format": "NCHW"}, A + BIAS[:4]),
    (
        "Conv2D",
        [IMAGE, FILTER, BIAS],
        {**CONV, "strides": [1, 1, 2, 1], "dilations": [1, 1, 1, 2], "data_format": "NCHW"},
        convolved((2, 1), CONV["pads"], (1, 2)),
    ),
    *(
        (
            "Conv2D",
            [last(IMAGE), (FILTER.transpose(order), layout), BIAS],
            {**CONV, "strides": [1, 2, 1, 1]},
            last(convolved((2, 1), CONV["pads"])),
        )
        for order, layout in [
            ((2, 3, 1, 0), ND),
            ((2, 3, 1, 0), HWCN),
            ((0, 1, 2, 3), NCHW),
            ((0, 2, 3, 1), NHWC),
        ]
    ),
    (
        "Conv2D",
        [IMAGE, FILTER, BIAS],
        {**CONV, "strides": [1] * 4, "pads": [-1] * 4, "data_format": "NCHW"},
        convolved((1, 1), [1, 1, 0, 1]),
    ),
    ("MaxPool", [last(IMAGE)], {**POOL_LAST, "padding": "VALID"}, last(pooled(np.max, [0] * 4))),
    (
        "AvgPool",
        [IMAGE],
        {**POOL, "padding": "SAME", "data_format": "NCHW"},
        pooled(np.nanmean, [1, 1, 0, 0]),
    ),
    (
        "MaxPoolV3",
        [IMAGE],
        {**POOL, "pads": [1, 0, 1, 0], "ceil_mode": True},
        pooled(np.nanmax, [1, 1, 1, 1]),
    ),
    (
        "AvgPoolV2",
        [IMAGE],
        {**POOL, "pads": [1, 1, 1, 1], "exclusive": False},
        pooled(np.mean, [1] * 4, 0),
    ),
    ("AvgPoolV2", [IMAGE], {**POOL, "global_pooling": True}, IMAGE.mean((2, 3), keepdims=True)),
    ("Reshape", [X, np.int32([4, -1])], {}, X.reshape(4, 6)),
    ("Reshape", [X, np.int64([1, 3])], {"axis": 1, "num_axes": 1}, X.reshape(2, 1, 3, 4)),
    ("Reshape", [X, np.int64([2, 2])], {"axis": -2, "num_axes": 1}, X.reshape(2, 3, 2, 2)),
    ("Transpose", [X, np.int32([2, 0, 1])], {}, X.transpose(2, 0, 1)),
    ("TransposeD", [X], {"perm": [1, 0, 2]}, X.transpose(1, 0, 2)),
    ("ConcatD", [X, Y], {"concat_dim": 1, "N": 2}, np.concatenate([X, Y], 1)),
    ("ConcatV2", [X, Y, np.int32(-1)], {}, np.concatenate([X, Y], 2)),
]


@pytest.fixture(scope="module")
def apply(root, tmp_path_factory):
    program = build(
        root / "tests/compat/programs/run_operator.cc",
        tmp_path_factory.mktemp("ge") / "run",
        "ge_runner",
    )

    def described(given):
        array, layout = given if isinstance(given, tuple) else (given, ND)
        return {
            "shape": array.shape,
            "dtype": df.DType.of(array.dtype).code,
            "format": layout,
            "bytes": list(array.tobytes()),
        }

    with subprocess.Popen(
        [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def run(name, inputs, attributes):
            call = {
                "type": name,
                "inputs": [described(each) for each in inputs],
                "attributes": attributes,
            }
            print(json.dumps(call), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield run


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "expected"), CASES, ids=[case[0] for case in CASES]
)
def test_operator(apply, name, inputs, attributes, expected):
    output = apply(name, inputs, attributes)
    assert output.get("dtype") == df.DType.of(expected.dtype).code, output
    assert_close(
        np.frombuffer(bytes(output["bytes"]), expected.dtype).reshape(output["shape"]),
        expected,
        1e-5,
    )


def test_every_operator_has_a_case(root):
    text = (root / "include/compat/graph/ops.inc").read_text()
    listed = set(re.findall(r"^HR_(?!ASSIGNMENT)\w+\((\w+)", text, re.MULTILINE))
    assert listed - {case[0] for case in CASES} == {"Data", "Const", "Constant", "Variable"}


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "cause"),
    [
        ("MatMul", [A, A], {}, "[3, 4]"),
        ("Add", [A, np.int32([1])], {}, "int32"),
        ("AddN", [A, A, A], {"N": 2}, "its N is 2"),
        ("Conv2D", [IMAGE, FILTER], {**CONV, "strides": [1, 1]}, "four values"),
        ("Conv2D", [IMAGE, FILTER], {**CONV, "strides": [1, 1, 2, 2]}, "1 for N and C of NHWC"),
        ("Conv2D", [IMAGE, FILTER], {**CONV, "strides": [1] * 4, "offset_x": 1}, "not supported"),
        ("MaxPool", [IMAGE], {**POOL_LAST, "padding": "FULL"}, '"FULL"'),
        ("BiasAdd", [X, BIAS], {"data_format": "CHW"}, '"CHW"'),
        ("Cast", [X], {"dst_type": 13}, "data type 13"),
    ],
)
def test_a_mistake_names_its_operator(apply, name, inputs, attributes, cause):
    error = apply(name, inputs, attributes)["error"]
    assert cause in error and '"tested' in error
