"""Forms that get a faster kernel must get it, and keep their meaning."""

import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import (
    assert_close,
    assert_matches_onnxruntime,
    dense_model,
    integers,
    load,
    make_model,
    node,
    normal,
    run_operator,
    spec,
)

import headrace as hr


def kernels_of(model, feed, folder):
    loaded = load(model)
    with hr.profile(folder):
        loaded.run(feed)
    summary = json.loads(next(folder.glob("summary_*")).read_text())
    steps = [row for row in summary["operators"] if row["type"] != "transfer"]
    return [row["kernel"].removeprefix("cuda ") for row in steps]


ROOT_MEAN_SQUARE = [
    node("Pow", ["x", "two"], ["squares"]),
    node("ReduceMean", ["squares", "last"], ["mean"]),
    node("Add", ["mean", "epsilon"], ["shifted"]),
    node("Sqrt", ["shifted"], ["rms"]),
]
RMS_NORMS = {
    "operator": [node("SimplifiedLayerNormalization", ["x", "scale"], ["y"], epsilon=0.01)],
    "divided": [
        *ROOT_MEAN_SQUARE,
        node("Div", ["x", "rms"], ["unit"]),
        node("Mul", ["scale", "unit"], ["y"]),
    ],
    "multiplied": [
        *ROOT_MEAN_SQUARE,
        node("Reciprocal", ["rms"], ["factor"]),
        node("Mul", ["x", "factor"], ["unit"]),
        node("Mul", ["unit", "scale"], ["y"]),
    ],
}


@pytest.mark.parametrize("spelling", RMS_NORMS)
def test_an_rms_norm_is_one_step(spelling, tmp_path):
    x, scale = normal(2, 3, 37) + 2, normal(37)
    weights = {"two": np.float32(2), "epsilon": np.float32(0.01), "last": np.int64([-1])}
    weights["scale"] = scale
    model = make_model(RMS_NORMS[spelling], [spec("x", x.shape)], [spec("y")], weights, opset=18)
    assert kernels_of(model, {"x": x}, tmp_path) == ["layer_norm"]
    expected = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 0.01) * scale
    assert_close(load(model).run({"x": x})[0], expected)


MASKINGS = {
    "none": [node("Identity", ["scaled"], ["scores"])],
    "added": [
        node("Where", ["mask", "zero", "least"], ["bias"]),
        node("Add", ["bias", "scaled"], ["scores"]),
    ],
    "least": [node("Where", ["mask", "scaled", "least"], ["scores"])],
    "infinite": [node("Where", ["mask", "scaled", "infinite"], ["scores"])],
}


@pytest.mark.parametrize("length", [1, 3, 53])
@pytest.mark.parametrize("masking", MASKINGS)
def test_attention_as_exporters_write_it(tmp_path, masking, length):
    orders = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}
    nodes = [node("Split", ["x"], ["q0", "k0", "v0"], axis=2)]
    for name, order in orders.items():
        nodes.append(node("Reshape", [f"{name}0", "heads"], [f"{name}1"]))
        nodes.append(node("Transpose", [f"{name}1"], [name], perm=order))
    nodes += [
        node("MatMul", ["q", "k"], ["product"]),
        node("Div", ["product", "root"], ["scaled"]),
        *MASKINGS[masking],
        node("Softmax", ["scores"], ["p"]),
        node("IsNaN", ["p"], ["is_nan"]),
        node("Where", ["is_nan", "zero", "p"], ["guarded"]),
        node("MatMul", ["guarded", "v"], ["mixed"]),
        node("Transpose", ["mixed"], ["y"], perm=[0, 2, 1, 3]),
    ]
    numbers = {"zero": 0, "root": 20**0.5, "least": np.finfo(np.float32).min, "infinite": -np.inf}
    weights = {name: np.float32(value) for name, value in numbers.items()}
    feed = {"x": normal(2, length, 180), "mask": normal(2, 1, length, length) > 0}
    feed["mask"][1, 0, 0] = False  # A query that sees no key.
    inputs = [spec(name, x.shape, x.dtype) for name, x in feed.items()]
    model = make_model(nodes, inputs, [spec("y")], weights | {"heads": [0, 0, 3, 20]})
    assert_matches_onnxruntime(model, feed)
    assert set(kernels_of(model, feed, tmp_path)) - {"formula", "typed"} == {"attention"}


@pytest.mark.parametrize("size", [[1, 64, 19, 23], ["n", 64, "h", "w"]])
def test_winograd_with_fixed_and_open_sizes(tmp_path, size):
    convolution = node("Conv", ["x", "w", "b"], ["y"], pads=[1, 0, 2, 1])
    weights = {"w": normal(70, 64, 3, 3), "b": normal(70)}
    model = make_model([convolution], [spec("x", size)], [spec("y")], weights)
    feeds = [{"x": normal(1, 64, 19, 23)}]
    feeds += [{"x": normal(3, 64, 1, 2)}, {"x": normal(0, 64, 5, 5)}] if size[0] == "n" else []
    assert_matches_onnxruntime(model, *feeds, tolerance=1e-5)
    assert "winograd" in kernels_of(model, feeds[0], tmp_path)


@pytest.mark.parametrize("limit", [64, 65, 127])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_byte_products_never_saturate(limit, dtype):
    a = np.full((7, 37), np.iinfo(dtype).max, dtype)
    w = np.tile(np.array([limit, -limit], np.int8), (37, 11))
    (y,) = run_operator("MatMulInteger", a, w, dtype(3), constant=[1])
    assert_close(y, (a.astype(np.int32) - 3) @ w.astype(np.int32), 0)


@pytest.mark.parametrize("depth", [16, 67, 2100])
@pytest.mark.parametrize("rows", [18, 19, 23, 160])
def test_small_weights_that_are_added_in_pairs_never_overflow(rows, depth):
    """255 times 128 is the most that fits. The columns' sums lie on either side of that."""
    a = np.where(normal(rows, depth) > -1, 255, 7).astype(np.uint8)
    for w in [
        integers(-20, 21, depth, 40, dtype=np.int8),
        integers(-64, 65, depth, 40, dtype=np.int8),
        *(np.full((depth, 40), weight, np.int8) for weight in (32, -32, 64, -64)),
    ]:
        for nudge in (0, 1):
            w[depth // 2 + 1, 5] += nudge * np.sign(w[0, 0]) * (abs(w).max() < 64)
            (y,) = run_operator("MatMulInteger", a, w, constant=[1])
            assert_close(y, a.astype(np.int32) @ w.astype(np.int32), 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("constant", [[1], [1, 2]])
def test_byte_convolutions_pad_with_the_zero_point(dtype, constant):
    x, w = integers(0, 127, 2, 10, 6, 7, dtype=dtype), integers(-64, 64, 6, 5, 3, 2, dtype=np.int8)
    attributes = {"pads": [1, 2, 0, 1], "strides": [2, 1], "group": 2}
    (y,) = run_operator("ConvInteger", x, w, dtype(9), constant=constant, **attributes)
    (exact,) = run_operator("Conv", x.astype(np.float64) - 9, w.astype(np.float64), **attributes)
    assert_close(y, exact.astype(np.int32), 0)


def test_bf16_rounds_the_factors_and_sums_in_float32(tmp_path):
    x, w = normal(5, 77), normal(77, 19, seed=1)
    (tmp_path / "m.onnx").write_bytes(dense_model(w).SerializeToString())
    np.save(tmp_path / "x.npy", x)
    script = (
        "import headrace as hr, numpy as np\n"
        "np.save('y', hr.Model('m.onnx', precision='bf16').run([np.load('x.npy')])[0])"
    )

    def run(isa):
        environment = os.environ | {"HEADRACE_ISA": isa}
        command = [sys.executable, "-c", script]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )
        return np.load(tmp_path / "y.npy"), "no bfloat16 instructions" in done.stderr

    left, right = (each.astype(ml_dtypes.bfloat16).astype(np.float32) for each in (x, w))
    for isa in ("scalar", "avx2", "avx512"):
        y, has_warned = run(isa)
        assert_close(y, x @ w if has_warned else left @ right, 1e-6)
        assert isa != "scalar" or not has_warned


def test_an_unknown_precision_is_refused():
    with pytest.raises(hr.InputError, match="'f32' or 'bf16'"):
        load(dense_model(normal(2, 2)), precision="fp16")


@pytest.mark.parametrize("columns", [16, 37, 96])
@pytest.mark.parametrize("steps", ["", "*", "+", "*+"])
@pytest.mark.parametrize(("scale", "zero_point"), [(0.02, 100), (1, 0)])
def test_floats_become_bytes_in_one_loop(columns, steps, scale, zero_point, tmp_path):
    x, factors, terms = 3 * normal(700, columns), normal(columns, seed=1), normal(columns, seed=2)
    x[0, :6] = [np.nan, np.inf, -np.inf, 0.5, 1.5, 1e30]
    graph = hr.Graph()
    value, expected = graph.input("x", np.float32, x.shape), x
    if "*" in steps:
        value, expected = value * factors, expected * factors
    if "+" in steps:
        value, expected = graph.op("Add", terms, value), expected + terms
    graph.output(graph.op("QuantizeLinear", value, np.float32(scale), np.uint8(zero_point)))
    codes = np.nan_to_num(np.clip(np.rint(expected / np.float32(scale)) + zero_point, 0, 255))
    graph.save(tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    np.testing.assert_array_equal(load(model).run([x])[0], codes.astype(np.uint8))
    assert set(kernels_of(model, {"x": x}, tmp_path / "profile")) == {"to_bytes"}
