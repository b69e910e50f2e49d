"""Quantised models, as ONNX Runtime's quantiser writes them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from support import (
    assert_close,
    assert_matches_onnxruntime,
    check_operator,
    integers,
    make_model,
    node,
    normal,
    operator_model,
    run_operator,
    spec,
)

import headrace as hr


def network():
    nodes = [
        node("Conv", ["x", "w1", "b1"], ["a"], pads=[1, 1, 1, 1]),
        node("LeakyRelu", ["a"], ["b"]),
        node("Conv", ["b", "w2"], ["c"], pads=[1, 1, 1, 1], group=32),
        node("Sigmoid", ["c"], ["d"]),
        node("Mul", ["c", "d"], ["e"]),
        node("Conv", ["e", "w3"], ["f"], pads=[1, 1, 1, 1]),
        node("Add", ["f", "b"], ["g"]),
        node("MaxPool", ["g"], ["h"], kernel_shape=[2, 2]),
        node("AveragePool", ["g"], ["i"], kernel_shape=[2, 2]),
        node("Concat", ["h", "i"], ["j"], axis=1),
        node("GlobalAveragePool", ["j"], ["k"]),
        node("Flatten", ["k"], ["l"]),
        node("Gemm", ["l", "w4", "b4"], ["m"], transB=1),
        node("MatMul", ["m", "w5"], ["y"]),
        node("Softmax", ["y"], ["z"]),
    ]
    shapes = {"w1": (32, 3, 3, 3), "b1": (32,), "w2": (32, 1, 3, 3), "w3": (32, 32, 3, 3)}
    shapes |= {"w4": (21, 64), "b4": (21,), "w5": (21, 10)}
    weights = {name: normal(*shape, seed=len(shape)) / 8 for name, shape in shapes.items()}
    outputs = [spec("y", ["n", 10]), spec("z", ["n", 10])]
    return make_model(nodes, [spec("x", ["n", 3, "h", "w"])], outputs, weights)


FEEDS = [{"x": normal(2, 3, 8, 8)}, {"x": normal(1, 3, 5, 11, seed=1)}]


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.rest = iter(FEEDS)

    def get_next(self):
        return next(self.rest, None)


# Weights have 7 bits, because with 8 ONNX Runtime's sums saturate on AVX2.
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_each_form(tmp_path, form, per_channel):
    path, options = tmp_path / "int8.onnx", {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_dynamic(network(), path, weight_type=unsigned, **options)
    else:
        options["activation_type"] = quantization.QuantType.QUInt8
        layout = quantization.QuantFormat[form]
        quantization.quantize_static(network(), path, Samples(), layout, **options)
    mark = {"QDQ": "DequantizeLinear", "QOperator": "QLinearAdd", "dynamic": "ConvInteger"}[form]
    assert mark in {each.op_type for each in onnx.load(path).graph.node}
    assert_matches_onnxruntime(path, *FEEDS, tolerance=0.02)


@pytest.mark.parametrize("depth", [1, 7, 3001])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_products_are_exact_at_the_extremes(depth, dtype):
    limits = np.iinfo(dtype)
    a = integers(250, 256, 2, 7, depth, dtype=np.uint8)
    w = np.where(normal(depth, 19) > -1, limits.max, limits.min).astype(dtype)
    zeros = integers(limits.min, limits.min + 9, 19, dtype=dtype)
    (y,) = run_operator("MatMulInteger", a, w, np.uint8(3), zeros, constant=[1, 3])
    assert_close(y, (a.astype(np.int32) - 3) @ (w.astype(np.int32) - zeros), 0)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (31, 1), (62, 2), (8, 8)])
def test_integer_convolutions_pad_with_the_zero_point(channels, groups):
    x = integers(0, 256, 2, channels, 6, 7, dtype=np.uint8)
    w = integers(0, 256, 8, channels // groups, 3, 3, dtype=np.uint8)
    options = {"group": groups, "pads": [1, 2, 0, 1], "strides": [1, 2], "constant": [1]}
    check_operator("ConvInteger", x, w, np.uint8(100), np.uint8(7), **options)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_products_of_packed_weights(bits, has_zeros):
    values = integers(0, 256, 9, 3, 32 * bits // 8, dtype=np.uint8)
    zeros = integers(0, 256, 9, (3 * bits + 7) // 8, dtype=np.uint8) if has_zeros else None
    options = {"K": 80, "N": 9, "bits": bits, "block_size": 32, "constant": [1, 2, 3]}
    inputs = normal(2, 5, 80), values, normal(9, 3), zeros
    check_operator("com.microsoft.MatMulNBits", *inputs, **options)


def test_products_with_float_results():
    a, w = integers(0, 256, 5, 40, dtype=np.uint8), integers(-64, 64, 40, 9, dtype=np.int8)
    scales, bias = abs(normal(9)), normal(9, seed=1)
    check_operator("com.microsoft.DynamicQuantizeMatMul", normal(5, 40), w, scales, None, bias)
    inputs = a, w, np.float32(0.1), scales, np.uint8(9), None, bias
    check_operator("com.microsoft.MatMulIntegerToFloat", *inputs)


def test_a_table_of_packed_rows():
    table = integers(0, 256, 6, 32, dtype=np.uint8)
    inputs = table, [[5, 0]], normal(6, 2)
    check_operator("com.microsoft.GatherBlockQuantized", *inputs, block_size=32, constant=[0, 2])
    inputs = integers(-8, 8, 32, 6).astype(ml_dtypes.int4), [[5, 0]], normal(2, 6)
    options = {"block_size": 16, "gather_axis": 1, "quantize_axis": 0, "constant": [0, 2]}
    check_operator("com.microsoft.GatherBlockQuantized", *inputs, **options)


@pytest.mark.parametrize("depth", [33025, 33026])
@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape"), [("MatMul", (1, -1), (-1, 1)), ("Conv", (1, -1, 1), (1, -1, 1))]
)
def test_a_deep_float_product_of_quantised_values_does_not_wrap(op, x_shape, w_shape, depth):
    values, graph = np.full(depth, 255, np.uint8), hr.Graph()
    x = graph.input("x", np.uint8, values.reshape(x_shape).shape)
    factors = [
        graph.op("DequantizeLinear", v, np.float32(0.5)) for v in (x, values.reshape(w_shape))
    ]
    graph.output(graph.op(op, *factors))
    (y,) = hr.Model(graph).run([values.reshape(x_shape)])
    assert y.item() == pytest.approx(depth * 127.5**2, rel=1e-3)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [{}, {"axis": 1}])
def test_quantised_softmax(opset, axis):
    inputs = [integers(0, 256, 2, 3, 4, dtype=np.uint8), np.float32(0.03), np.uint8(128)]
    inputs += [np.float32(1 / 256), np.uint8(0)]
    model, feed = operator_model("com.microsoft.QLinearSoftmax", inputs, **axis)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    assert_matches_onnxruntime(model, feed, tolerance=1)


def test_packed_weights_whose_rows_name_their_blocks():
    fields, groups = integers(0, 16, 3, 32, dtype=np.uint8), np.int32([1, 0] * 16)
    x, scales, zeros = normal(2, 32), normal(3, 2), integers(0, 16, 3, 2, dtype=np.uint8)
    packed = [each[:, ::2] | each[:, 1::2] << 4 for each in (fields, zeros)]
    inputs = x, packed[0].reshape(3, 2, 8), scales, packed[1], groups
    (y,) = run_operator("com.microsoft.MatMulNBits", *inputs, K=32, N=3, block_size=16)
    assert_close(y, x @ ((fields.astype(np.float32) - zeros[:, groups]) * scales[:, groups]).T)


@pytest.mark.parametrize("size", [70, 64, 5])
def test_a_scale_for_each_block(size):
    blocks = -(-size // 16)
    scales, zeros = (
        abs(normal(3, blocks, 2)) / 50 + 0.01,
        integers(-9, 9, 3, blocks, 2, dtype=np.int8),
    )
    scale, zero = (np.repeat(each, 16, axis=1)[:, :size] for each in (scales, zeros))
    x = normal(3, size, 2, seed=1)
    (values,) = run_operator("QuantizeLinear", x, scales, zeros, axis=1, block_size=16)
    assert_close(values, np.clip(np.rint(x / scale) + zero, -128, 127).astype(np.int8), 0)
    (y,) = run_operator("DequantizeLinear", values, scales, zeros, axis=1, block_size=16)
    assert_close(y, (values.astype(np.float32) - zero) * scale, 0)


def test_a_scale_can_be_trained_behind_quantised_data():
    values, scales = integers(-127, 128, 12, 9, dtype=np.int8), abs(normal(9)) / 99
    x, target, step = normal(4, 12), normal(4, 9, seed=1), np.float32(1 / 32)
    graph = hr.Graph()
    data = graph.op("QuantizeLinear", graph.input("x", np.float32, [1, 12]), step, np.int8(0))
    weights = graph.op("DequantizeLinear", values, graph.constant(scales, "scales"))
    graph.output(graph.op("DequantizeLinear", data, step) @ weights)
    gradients = hr.Trainer(graph, loss="mse", trainable=["scales"]).gradients(x, target)
    sums = np.clip(np.rint(x / step), -128, 127) * step @ values
    expected = (2 * (sums * scales - target) * sums).sum(0) / target.size
    np.testing.assert_allclose(gradients["scales"], expected, rtol=1e-4)
