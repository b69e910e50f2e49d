"""Quantised operators beside LiteRT's reference kernels. Most must give the same values."""

from itertools import product

import numpy as np
import pytest
from support import integers, normal
from tflite_files import (
    ACTIVATIONS,
    RELU6,
    SAME,
    VALID,
    File,
    Tensor,
    assert_matches_litert,
    check,
    fed,
    i32,
    made,
    window,
)

import headrace as hr

each = pytest.mark.parametrize
bytes_types = each("dtype", [np.int8, np.uint8])
all_types = each("dtype", [np.int8, np.uint8, np.int16])


def zero_at(dtype, offset):
    return {np.int8: offset, np.uint8: 128 + offset, np.int16: 0}[dtype]


def quantised(dtype, *shape, scale=0.05, offset=-7, seed=0):
    """Without a shape, the whole range."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    data = integers(low, high + 1, *shape, seed=seed) if shape else np.linspace(low, high, 256)
    return fed(data.astype(dtype), scale * 255 / (high - low), zero_at(dtype, offset))


def result(dtype, scale=0.07, offset=11):
    return made(dtype, scale / 256 if dtype == np.int16 else scale, zero_at(dtype, offset))


def weights_for(x, *shape, axis=0, per_channel=True):
    """Weights and a bias. Only uint8 has a zero point, and only the others a scale per channel."""
    count, is_old = shape[axis], x.dtype == np.uint8
    scales = np.linspace(0.002, 0.01, count) if per_channel and not is_old else 0.004
    data = integers(-127, 128, *shape, seed=1) + (128 if is_old else 0)
    bias = integers(-3000, 3000, count, dtype=np.int64 if x.dtype == np.int16 else np.int32)
    return (
        Tensor(
            data.astype(np.uint8 if is_old else np.int8), scale=scales, zero=131 * is_old, axis=axis
        ),
        Tensor(bias, scale=np.float32(x.scale) * np.float32(scales)),
    )


def steps_for(dtype):
    return 1 if dtype == np.int16 else 0


@all_types
@each("padding, strides, offset", list(product([SAME, VALID], [(1, 1), (2, 2)], [-128, 5])))
def test_convolutions(dtype, padding, strides, offset):
    options = window(padding, strides) | {"tolerance": steps_for(dtype)}
    for channels, taps, activation in zip([3, 20, 36, 7], [3, 3, 5, 1], ACTIVATIONS, strict=True):
        x = quantised(dtype, 2, 9, 21, channels, offset=offset)
        options["fused_activation_function"] = activation
        weights = weights_for(x, 70, taps, taps, channels)
        check("CONV_2D", x, *weights, out=result(dtype, 0.3), **options)
        for count in [1, 2]:
            weights = weights_for(x, 1, taps, taps, channels * count, axis=3)
            out = result(dtype, 0.1, offset)
            check("DEPTHWISE_CONV_2D", x, *weights, out=out, depth_multiplier=count, **options)


@all_types
def test_other_products(dtype):
    x, tolerance = quantised(dtype, 1, 4, 5, 6), steps_for(dtype)
    for per_channel, activation in product([False, True], ACTIVATIONS):
        weights = weights_for(x, 19, 30, per_channel=per_channel)
        check("FULLY_CONNECTED", x, *weights, out=result(dtype, 0.2), tolerance=tolerance,
              fused_activation_function=activation)  # fmt: skip
    w, bias = weights_for(x, 3, 3, 3, 6)
    check("TRANSPOSE_CONV", i32(1, 8, 10, 3), w, x, bias, out=result(dtype, 0.2),
          tolerance=tolerance, **window(SAME, (2, 2), None))  # fmt: skip
    if dtype != np.uint8:
        y = quantised(dtype, 4, 7, 6, offset=3, seed=1)
        check("BATCH_MATMUL", x, y, out=result(dtype, 0.9), adj_y=True, tolerance=tolerance)


def test_ties_round_as_in_tflite():
    x = fed(np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1), 1, 0)
    scales = 2.0 ** -np.arange(-1, 19)
    bias = Tensor(np.zeros(20, np.int32), scale=scales)
    for op, shape, options in [
        ("CONV_2D", (20, 1, 1, 1), window()),
        ("FULLY_CONNECTED", (20, 1), {}),
    ]:
        for weight in [1, 3, 64]:
            w = Tensor(np.full(shape, weight, np.int8), scale=scales)
            check(op, x, w, bias, out=made(np.int8, 1, 0), **options)


@all_types
@each("op, activation", list(product(["ADD", "SUB", "MUL"], ACTIVATIONS)))
def test_arithmetic(dtype, op, activation):
    for shape in [(30, 40), (40,), (1,)]:
        y = quantised(dtype, *shape, scale=0.02, offset=30, seed=1)
        options = {"pot_scale_int16": False} if op != "MUL" else {}
        check(
            op,
            quantised(dtype, 30, 40),
            y,
            out=result(dtype),
            fused_activation_function=activation,
            **options,
        )


@bytes_types
def test_other_pairs(dtype):
    x, y = quantised(dtype, 30, 40), quantised(dtype, 30, 40, scale=0.02, offset=30, seed=1)
    for op in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
        check(op, x, y, out=made(bool))
    for op in ["MAXIMUM", "MINIMUM"]:
        check(op, x, quantised(dtype, 40, seed=1))
    check("PRELU", x, y, out=result(dtype))
    if dtype == np.int8:
        check("SQUARED_DIFFERENCE", x, y, out=result(dtype, 0.3))
    else:
        check("DIV", x, fed(y.data | 1, 0.02, 30), out=result(dtype), tolerance=1)
        check("CONCATENATION", x, y, out=result(dtype), axis=1)


@bytes_types
def test_functions(dtype):
    for scale in [0.01, 0.05, 0.3]:
        x = quantised(dtype, scale=scale)
        for op in ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"]:
            check(op, x, out=result(dtype, 0.03))
        check("LEAKY_RELU", x, out=result(dtype), alpha=0.2)
        check("LOGISTIC", x, out=result(dtype, 1 / 256, -128), tolerance=1)
        check("TANH", x, out=result(dtype, 1 / 128, 0), tolerance=1)
        check("GELU", x, out=result(dtype))
        rows = quantised(dtype, 50, 5, scale=scale)
        check("SOFTMAX", rows, out=result(dtype, 1 / 256, -128), beta=1.0, tolerance=1)
        check("LOG_SOFTMAX", quantised(dtype, 50, 5), out=result(dtype, 1 / 16, 127), tolerance=1)
        check("L2_NORMALIZATION", rows, out=result(dtype, 1 / 128, 0), tolerance=1)
        if dtype == np.int8:
            check("ABS", x, out=result(dtype))
            check("ELU", x, out=result(dtype))
            check("EXP", x, out=result(dtype), tolerance=1)
            check(
                "RSQRT", quantised(dtype, scale=scale, offset=-128), out=result(dtype), tolerance=1
            )


@bytes_types
def test_functions_of_one_tensor_share_a_table(dtype, tmp_path, command):
    file, x = File(), quantised(dtype)
    gate = file.op("LOGISTIC", x, out=result(dtype, 1 / 256, -128))
    y = file.op("MUL", x, gate, out=result(dtype))
    assert_matches_litert(file.outputs(file.op("SUB", y, file.op("RELU", x), out=result(dtype))))
    (tmp_path / "model").write_bytes(file.bytes())
    assert command("inspect", "model", "--plan").stdout.count("lookup:") == 1


@all_types
def test_conversions(dtype):
    check("DEQUANTIZE", quantised(dtype), out=made())
    check("QUANTIZE", fed(np.arange(-700, 700, dtype=np.float32) / 4), out=result(dtype, 0.5))
    for target in [np.int8, np.int16] if dtype == np.int16 else [np.int8, np.uint8]:
        check("QUANTIZE", quantised(dtype), out=result(target))


def test_conversions_per_channel():
    grid = {"scale": [0.5, 0.1, 0.02], "zero": [1, -2, 3], "axis": 1}
    check("DEQUANTIZE", fed(integers(-128, 128, 2, 3, 4, dtype=np.int8), **grid), out=made())
    file = check("QUANTIZE", fed(normal(2, 3, 4)), out=made(np.int8, shape=(2, 3, 4), **grid))
    (spec,) = hr.Model(file.bytes()).outputs
    assert (spec.scale, spec.zero_point, spec.quantised_axis) == (
        pytest.approx(grid["scale"]),
        [1, -2, 3],
        1,
    )


@all_types
def test_images_and_reductions(dtype):
    x = quantised(dtype, 2, 7, 10, 5)
    for op, padding, activation in product(
        ["AVERAGE_POOL_2D", "MAX_POOL_2D"], [SAME, VALID], [0, RELU6]
    ):
        check(
            op,
            x,
            **window(padding, (2, 1), None),
            filter_height=2,
            filter_width=3,
            fused_activation_function=activation,
        )
    for option in [{}, {"align_corners": True}, {"half_pixel_centers": True}]:
        check("RESIZE_BILINEAR", x, i32(13, 8), tolerance=int(dtype != np.int8), **option)
        check("RESIZE_NEAREST_NEIGHBOR", x, i32(13, 8), **option)
    for axes, keep in [(i32(1, 2), True), (i32(1, 2), False), (i32(3), False)]:
        check("MEAN", x, axes, out=result(dtype, 0.02), keep_dims=keep)
        check("SUM", x, axes, out=result(dtype, 0.4), keep_dims=keep)
        check("REDUCE_MAX", x, axes, keep_dims=keep)
    check("PAD", x, i32([0, 0], [1, 2], [0, 1], [0, 0]))
    check("SPACE_TO_BATCH_ND", x, i32(2, 2), i32([1, 0], [0, 0]))
    check("GATHER", x, i32(4, 0), axis=3)
    if dtype != np.int16:
        check("ARG_MAX", x, i32(3), out=made(np.int32), output_type=2)


@each("asymmetric", [False, True])
def test_int8_weights_in_float_models(asymmetric):
    x, option = fed(normal(2, 6, 7, 16)), {"asymmetric_quantize_inputs": asymmetric}

    def weights(*shape, axis=0, scales=asymmetric):
        scale = np.linspace(0.01, 0.02, shape[axis]) if scales else 0.01
        return Tensor(integers(-127, 128, *shape, dtype=np.int8), scale=scale, axis=axis)

    check("FULLY_CONNECTED", x, weights(5, 16), normal(5), **option)
    check("BATCH_MATMUL", fed(x.data[0]), weights(16, 5, scales=False), **option)
    for images in [x, fed(x.data[:1] + 1)]:
        check("CONV_2D", images, weights(5, 3, 3, 16), normal(5), **window())
    check(
        "DEPTHWISE_CONV_2D",
        x,
        weights(1, 3, 3, 16, axis=3, scales=True),
        normal(16),
        depth_multiplier=1,
        **window(),
    )
    check("EMBEDDING_LOOKUP", fed(i32(3, 0, 3)), weights(5, 16), out=made())


def test_float16_weights():
    file = File()
    w, bias = (
        file.op("DEQUANTIZE", x.astype(np.float16), out=made(shape=x.shape))
        for x in (normal(40, 3, 3, 4), normal(40))
    )
    assert_matches_litert(
        file.outputs(file.op("CONV_2D", fed(normal(1, 5, 5, 4)), w, bias, **window()))
    )


def test_four_bit_weights():
    x, values = quantised(np.int8, 3, 10), integers(-7, 8, 4, 10)
    packed = (values.ravel()[::2] & 15 | values.ravel()[1::2] << 4).astype(np.uint8)
    w = Tensor(packed, shape=(4, 10), scale=0.1, fields={"type": 17})
    check("FULLY_CONNECTED", x, w, None, out=result(np.int8))


@bytes_types
def test_a_network_gives_the_same_values_from_a_few_steps(dtype, tmp_path, command):
    file, x = File(), quantised(dtype, 1, 17, 17, 8)
    hidden = {"dtype": dtype, "scale": 6 / 255, "zero": zero_at(dtype, -128)}
    options = {"fused_activation_function": RELU6}
    y = file.op(
        "CONV_2D", x, *weights_for(x, 48, 1, 1, 8), out=made(**hidden), **window(), **options
    )
    y = file.op(
        "PAD", y, i32([0, 0], [1, 1], [1, 1], [0, 0]), out=made(shape=(1, 19, 19, 48), **hidden)
    )
    y = file.op(
        "DEPTHWISE_CONV_2D", y, *weights_for(y, 1, 3, 3, 48, axis=3), **window(VALID), **options
    )
    y = file.op("CONV_2D", y, *weights_for(y, 8, 1, 1, 48), out=result(dtype), **window())
    model = assert_matches_litert(file.outputs(file.op("ADD", x, y, out=result(dtype, 0.1))))
    assert [(s.scale, s.zero_point) for s in model.inputs + model.outputs] == [
        (np.float32(0.05), zero_at(dtype, -7)),
        (np.float32(0.1), zero_at(dtype, 11)),
    ]
    (tmp_path / "model").write_bytes(file.bytes())
    text = command("inspect", "model", "--plan").stdout
    assert f"[1, 17, 17, 8], scale 0.05, zero point {zero_at(dtype, -7)}" in text
    assert text.count("requantised_to") == 3
    assert "transpose" not in text.partition("\n\n")[2]

    hr.Graph.load(tmp_path / "model").save(tmp_path / "model.onnx")
    np.testing.assert_array_equal(
        hr.Model(tmp_path / "model.onnx").run(file.feed), model.run(file.feed)
    )
