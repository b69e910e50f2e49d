"""Weights of a few bits in blocks stay packed, and keep their meaning."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import (
    assert_close,
    assert_matches_onnxruntime,
    integers,
    load,
    make_model,
    node,
    normal,
    spec,
)

import headrace as hr

OPSETS = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]


def packed(codes, bits):
    """Neighbours along the last axis share a byte, lowest first."""
    count = 8 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % count)])
    return sum(codes[:, i::count] << (i * bits) for i in range(count)).astype(np.uint8)


class Matrix:
    """Random weights [rows, depth] as MatMulNBits takes them, and the values they stand for."""

    def __init__(self, rows, depth, bits=4, block_size=32, zeros=None, dtype=np.float32, name="w"):
        blocks, seed = -(-depth // block_size), ord(name[0])
        codes = integers(0, 2**bits, rows, blocks * block_size, seed=seed)
        scales = (normal(rows, blocks, seed=seed) / 2**bits).astype(dtype)
        self.weights = {
            name: packed(codes, bits).reshape(rows, blocks, -1),
            f"{name}_scales": scales,
        }
        points = np.full((rows, blocks), 2 ** (bits - 1))
        if zeros == "packed":
            points = integers(0, 2**bits, rows, blocks, seed=1)
            self.weights[f"{name}_zeros"] = packed(points, bits)
        elif zeros == "float":
            points = self.weights[f"{name}_zeros"] = (points + normal(rows, blocks)).astype(dtype)
        centred = codes - points.astype(np.float64).repeat(block_size, 1)
        self.values = (centred * scales.repeat(block_size, 1))[:, :depth].astype(np.float32)
        self.attributes = {"K": depth, "N": rows, "bits": bits, "block_size": block_size}
        self.bytes = sum(array.nbytes for array in self.weights.values())

    def product(self, x="x", y="y", bias=None, **attributes):
        inputs = [x, *self.weights]
        if bias:
            inputs += [""] * (5 - len(inputs)) + [bias]
        attributes |= self.attributes
        return node("MatMulNBits", inputs, [y], domain="com.microsoft", **attributes)

    def model(self, dtype=np.float32, **attributes):
        inputs = [spec("x", ["rows", self.attributes["K"]], dtype)]
        return model_of([self.product(**attributes)], inputs, self.weights, dtype)


def model_of(nodes, inputs, weights, dtype=np.float32):
    return make_model(nodes, inputs, [spec("y", None, dtype)], weights, opset_imports=OPSETS)


def run_with_kernels(model, inputs, folder):
    with hr.profile(folder):
        (y,) = model.run(inputs)
    summary = json.loads(next(folder.glob("summary_*")).read_text())
    return y, sorted(row["kernel"] for row in summary["operators"] if row["type"] != "transfer")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
@pytest.mark.parametrize(("bits", "block_size"), [(2, 64), (4, 16), (4, 32), (4, 256), (8, 32)])
def test_every_form_stays_packed(bits, block_size, zeros, dtype):
    matrix = Matrix(127, 507, bits, block_size, zeros, dtype)
    for level, tolerance in [(0, 1e-5 if dtype == np.float32 else 1e-3), (4, 0.02)]:
        model = load(matrix.model(dtype, accuracy_level=level), device="cpu")
        for rows in [1, 3, 20]:
            x = normal(rows, 507).astype(dtype)
            assert_close(model.run([x])[0], (x @ matrix.values.T).astype(dtype), tolerance)
        assert model.stats()["weight_bytes"] <= 1.15 * matrix.bytes


@pytest.mark.parametrize("level", [1, 2, 3])
def test_lower_accuracy_levels_do_not_round_the_input(level):
    matrix, x = Matrix(9, 64), normal(2, 64)
    assert_close(load(matrix.model(accuracy_level=level)).run([x])[0], x @ matrix.values.T, 1e-6)


@pytest.mark.parametrize("zeros", [None, "packed"])
def test_level_four_is_near_onnxruntime(zeros):
    model = Matrix(40, 96, zeros=zeros).model(accuracy_level=4)
    assert_matches_onnxruntime(model, {"x": normal(1, 96)}, {"x": normal(9, 96)}, tolerance=0.02)


def test_bias_residual_and_activation_are_one_step(tmp_path):
    matrix, x, bias = Matrix(48, 48), normal(2, 5, 48), normal(48, seed=1)
    nodes = [
        matrix.product(y="a", bias="bias"),
        node("Add", ["a", "x"], ["b"]),
        node("Tanh", ["b"], ["y"]),
    ]
    model = model_of(nodes, [spec("x", x.shape)], matrix.weights | {"bias": bias})
    y, kernels = run_with_kernels(load(model, device="cpu"), [x], tmp_path)
    assert_close(y, np.tanh(x @ matrix.values.T + bias + x))
    assert kernels == ["block_product"]


def test_a_factor_is_not_folded_into_the_weights(tmp_path):
    matrix, x = Matrix(48, 64), normal(3, 64)
    nodes = [matrix.product(y="a"), node("Mul", ["a", "half"], ["y"])]
    model = model_of(nodes, [spec("x", x.shape)], matrix.weights | {"half": np.float32(0.5)})
    y, kernels = run_with_kernels(load(model, device="cpu"), [x], tmp_path)
    assert_close(y, x @ matrix.values.T / 2)
    assert "block_product" in kernels


def test_the_projections_of_an_attention_stay_packed():
    matrices = {name: Matrix(128, 128, name=name) for name in "qkv"}
    nodes = [matrix.product(y=name.upper()) for name, matrix in matrices.items()]
    nodes.append(node("MultiHeadAttention", [*"QKV"], ["y"], domain="com.microsoft", num_heads=2))
    weights = {k: v for matrix in matrices.values() for k, v in matrix.weights.items()}
    source, feed = model_of(nodes, [spec("x", [1, 5, 128])], weights), {"x": normal(1, 5, 128) / 4}
    assert_matches_onnxruntime(source, feed)
    model = load(source, device="cpu")
    model.run(feed)
    assert model.stats()["weight_bytes"] <= 1.15 * sum(each.bytes for each in matrices.values())


def tied_model(matrix, dtype=np.float32):
    """As onnxruntime-genai writes it: the table is a reshape of the last product's weights."""
    inputs = ["table", "ids", *list(matrix.weights)[1:]]
    nodes = [
        node("Reshape", ["w", "shape"], ["table"]),
        node("GatherBlockQuantized", inputs, ["x"], domain="com.microsoft", block_size=32),
        matrix.product(),
    ]
    weights = matrix.weights | {"shape": np.int64([len(matrix.values), -1])}
    return model_of(nodes, [spec("ids", ["n"], np.int64)], weights, dtype)


@pytest.mark.parametrize(("zeros", "dtype"), [(None, np.float32), ("packed", np.float16)])
def test_a_tied_table_is_held_once(zeros, dtype):
    matrix, ids = Matrix(320, 128, zeros=zeros, dtype=dtype), np.int64([319, 0, -2])
    model = load(tied_model(matrix, dtype), device="cpu")
    assert_close(model.run([ids])[0], (matrix.values[ids] @ matrix.values.T).astype(dtype), 2e-3)
    assert model.stats()["weight_bytes"] <= 1.15 * matrix.bytes
    with pytest.raises(hr.InputError, match="index 320 is out of range"):
        model.run([np.int64([1, 320, 2])])


def test_a_gpu_expands_the_weights():
    matrix, ids = Matrix(40, 64, zeros="packed"), np.int64([39, 0, 7])
    (y,) = load(tied_model(matrix), device="cuda").run([ids])
    assert_close(y, matrix.values[ids] @ matrix.values.T)


def test_the_cache_holds_them_packed(tmp_path):
    matrix, x = Matrix(1024, 2048, zeros="packed"), normal(2, 2048)
    onnx.save(matrix.model(), tmp_path / "model.onnx")
    for hits in [0, 1]:
        model = hr.Model(tmp_path / "model.onnx", cache_dir=tmp_path / "cache", device="cpu")
        assert_close(model.run([x])[0], x @ matrix.values.T)
        assert model.stats()["cache_hits"] == hits
    stored = sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert matrix.bytes <= stored <= 1.15 * matrix.bytes


def test_a_flow_batches_their_rows():
    matrix = Matrix(40, 64)
    model, requests = load(tied_model(matrix)), [np.int64([i]) for i in (3, 9, 27)]
    batched = hr.FlowNode(model, batch=hr.Batch(3, timeout_ms=600_000))
    with hr.FlowGraph([batched(hr.FlowData())]) as flow:
        found = np.concatenate([result.values[0] for result in flow.map(requests)])
    assert_close(found, matrix.values[[3, 9, 27]] @ matrix.values.T)
    compiles = model.stats()["compiles"]
    model.compile({"ids": [3]})
    assert model.stats()["compiles"] == compiles


def test_gradients_pass_through_in_floats():
    matrix, x, shift = Matrix(9, 64), normal(4, 64), normal(64, seed=1)
    nodes = [node("Add", ["x", "shift"], ["a"]), matrix.product("a", accuracy_level=4)]
    ports = [spec("x", ["n", 64])], [spec("y", ["n", 9])]
    model = make_model(nodes, *ports, matrix.weights | {"shift": shift}, opset_imports=OPSETS)
    trainer = hr.Trainer(
        model.SerializeToString(), trainable=["shift"], loss="mse", reduction="sum"
    )
    gradients = trainer.gradients(x, np.zeros((4, 9), np.float32))
    y = (x + shift) @ matrix.values.T
    assert_close(gradients["shift"], (2 * y @ matrix.values).sum(0))


@pytest.mark.parametrize("operand", ["w", "w_scales", "w_zeros"])
def test_an_operand_that_is_too_short_is_refused(operand):
    matrix = Matrix(8, 128, zeros="packed")
    matrix.weights[operand] = matrix.weights[operand][:, :-1]
    with pytest.raises(hr.Error, match="MatMulNBits"):
        load(matrix.model()).run([normal(1, 128)])


@pytest.mark.parametrize("operand", ["w_scales", "w_zeros"])
def test_an_operand_that_is_too_long_is_refused(operand):
    matrix = Matrix(8, 128, zeros="packed")
    matrix.weights[operand] = np.tile(matrix.weights[operand], 2)
    with pytest.raises(hr.Error, match="for each of 8 columns"):
        load(matrix.model()).run([normal(1, 128)])


def test_a_cast_of_dequantised_weights_rounds_them():
    codes = np.random.default_rng(0).integers(-127, 128, (64, 32), dtype=np.int8)
    scale, x = np.float32(0.123), normal(3, 64)
    graph = hr.Graph()
    weights = graph.op("DequantizeLinear", codes, scale)
    rounded = graph.op("Cast", weights, to=onnx.TensorProto.BFLOAT16)
    widened = graph.op("Cast", rounded, to=onnx.TensorProto.FLOAT)
    graph.output(graph.input("x", np.float32, [3, 64]) @ widened)
    expected = x @ (codes * scale).astype(ml_dtypes.bfloat16).astype(np.float32)
    assert_close(hr.Model(graph).run([x])[0], expected, 1e-5)


def dequantised(shape, axis, dtype, block_size, has_zeros, float_type=np.float32):
    """A DequantizeLinear to "w", its weights, and its values."""
    limits = ml_dtypes.iinfo(dtype)
    codes = integers(limits.min, limits.max + 1, *shape)
    grid = list(shape)
    grid[axis] = -(-shape[axis] // (block_size or shape[axis]))
    scales = (normal(*grid) / limits.max).astype(float_type)
    zeros = integers(limits.min, limits.max + 1, *grid, seed=1) * has_zeros
    spread = np.arange(shape[axis]) // (block_size or shape[axis])
    values = (codes - zeros.take(spread, axis)) * scales.take(spread, axis).astype(np.float64)
    weights = {"codes": codes.astype(dtype), "scales": scales}
    weights |= {"zeros": zeros.astype(dtype)} if has_zeros else {}
    attributes = {"axis": axis, "block_size": block_size}
    if not block_size:
        weights = {k: v if k == "codes" else v.ravel() for k, v in weights.items()}
        attributes = {"axis": 1 - axis}
    return node("DequantizeLinear", [*weights], ["w"], **attributes), weights, values


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("block_size", [0, 32])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("op", ["MatMul", "Gemm", "Gather"])
def test_weights_behind_dequantize_linear_stay_packed(tmp_path, op, dtype, block_size, has_zeros):
    shape, axis = ((75, 37), 0) if op == "MatMul" else ((37, 75), 1)
    first, weights, values = dequantised(shape, axis, dtype, block_size, has_zeros)
    if op == "Gather":
        x, reader = np.int64([36, 0]), node(op, ["w", "x"], ["y"])
        expected = values[x]
    else:
        x, reader = normal(3, 75), node(op, ["x", "w"], ["y"], **({"transB": 1} if axis else {}))
        expected = x @ (values.T if axis else values)
    model = load(model_of([first, reader], [spec("x", x.shape, x.dtype)], weights), device="cpu")
    y, kernels = run_with_kernels(model, [x], tmp_path)
    assert_close(y, expected.astype(np.float32), 1e-5)
    assert kernels == ["block_gather" if op == "Gather" else "block_product"]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2])
@pytest.mark.parametrize("external", [False, True])
def test_large_tensors_of_few_bits_are_read_and_saved_packed(tmp_path, dtype, external):
    # The rows are not whole bytes, and nor is the tensor.
    first, weights, values = dequantised((301, 257), 0, dtype, 32, True)
    x = normal(3, 301)
    nodes = [first, node("MatMul", ["x", "w"], ["y"])]
    opsets = [onnx.helper.make_opsetid("", 25)]
    model = make_model(
        nodes, [spec("x", x.shape)], [spec("y", None)], weights, opset_imports=opsets
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=external)
    hr.Graph.load(tmp_path / "model.onnx").save(tmp_path / "saved.onnx")

    saved = {w.name: w for w in onnx.load(tmp_path / "saved.onnx").graph.initializer}
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(saved["codes"]), weights["codes"])
    y, kernels = run_with_kernels(hr.Model(tmp_path / "model.onnx", device="cpu"), [x], tmp_path)
    assert_close(y, (x @ values).astype(np.float32), 1e-5)
    assert kernels == ["block_product"]


def test_a_large_int4_tensor_can_be_read_as_numbers():
    codes = integers(-8, 8, 301, 257)
    nodes = [node("Cast", ["codes"], ["w"], to=1), node("Add", ["x", "w"], ["y"])]
    model = model_of(nodes, [spec("x", [1])], {"codes": codes.astype(ml_dtypes.int4)})
    np.testing.assert_array_equal(load(model).run([np.float32([1])])[0], codes + 1)


def test_dequantize_linear_to_float16_keeps_its_scales_short():
    first, weights, values = dequantised((256, 64), 0, ml_dtypes.int4, 32, False, np.float16)
    x = normal(2, 256).astype(np.float16)
    nodes = [first, node("MatMul", ["x", "w"], ["y"])]
    model = load(model_of(nodes, [spec("x", x.shape, x.dtype)], weights, x.dtype), device="cpu")
    assert_close(model.run([x])[0], (x @ values).astype(np.float16), 2e-3)
    assert model.stats()["weight_bytes"] == values.size // 2 + weights["scales"].nbytes


@pytest.mark.parametrize(("axis", "block_size"), [(1, 32), (1, 0), (0, 24)])
def test_other_blocks_are_expanded(axis, block_size):
    first, weights, values = dequantised((64, 64), axis, np.int8, block_size, True)
    x = normal(3, 64)
    model = model_of([first, node("MatMul", ["x", "w"], ["y"])], [spec("x", x.shape)], weights)
    assert_close(load(model).run([x])[0], (x @ values).astype(np.float32), 1e-5)
