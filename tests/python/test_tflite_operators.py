"""Each TFLite operator and option on floats and plain integers, beside LiteRT."""

from itertools import product

import numpy as np
import pytest
from support import assert_close, integers, normal
from tflite_files import (
    ACTIVATIONS,
    SAME,
    VALID,
    File,
    LiteRT,
    assert_matches_litert,
    check,
    fed,
    i32,
    made,
    one_operator,
    window,
)

import headrace as hr

X, Y = normal(2, 3, 4), normal(3, 1, seed=1)
IMAGE = normal(2, 7, 10, 4)
WHOLE = integers(-9, 10, 2, 3, 4, dtype=np.int32)
DIVISORS = i32(3, -2, 5, -7)
FLAGS = X > 0
each = pytest.mark.parametrize


@each(
    "op",
    [
        "ABS",
        "CEIL",
        "COS",
        "ELU",
        "EXP",
        "FLOOR",
        "GELU",
        "HARD_SWISH",
        "L2_NORMALIZATION",
        "LOGISTIC",
        "LOG_SOFTMAX",
        "NEG",
        "RELU",
        "RELU6",
        "RELU_0_TO_1",
        "RELU_N1_TO_1",
        "ROUND",
        "SIGN",
        "SIN",
        "SQUARE",
        "TANH",
        "ZEROS_LIKE",
    ],
)
def test_functions(op):
    check(op, fed(X * 4))
    check(op, fed(np.float32([[-2.5, -0.5, 0, 0.5, 1.5, 7]])))


def test_functions_with_options_or_a_domain():
    for op in ["LOG", "SQRT", "RSQRT"]:
        check(op, fed(np.abs(X)))
    check("GELU", fed(X), approximate=True)
    check("LEAKY_RELU", fed(X), alpha=0.3)
    check("SOFTMAX", fed(X), beta=1.0)
    check("SOFTMAX", fed(X), beta=0.25)
    check("PRELU", fed(X), Y)
    check("FAKE_QUANT", fed(X), min=-1.1, max=0.9, num_bits=5)
    check("BUCKETIZE", fed(np.round(X)), out=made(np.int32), boundaries=[-1.0, 0.0, 0.5])
    check("ADD_N", fed(X), fed(X * X), X)


def test_local_response_has_the_symmetric_window_that_the_reference_kernel_cuts_short():
    options = {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.7}
    content = one_operator("LOCAL_RESPONSE_NORMALIZATION", fed(IMAGE), **options).bytes()
    assert_close(hr.Model(content).run([IMAGE]), LiteRT(content, "BUILTIN").run([IMAGE]))


@each("op, activation", list(product(["ADD", "SUB", "MUL", "DIV"], ACTIVATIONS)))
def test_arithmetic(op, activation):
    check(op, fed(X * 4), fed(Y), fused_activation_function=activation)
    check(op, fed(WHOLE), DIVISORS, fused_activation_function=activation)


@each("op", ["MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE"])
def test_other_arithmetic(op):
    check(op, fed(X), fed(Y))
    check(op, fed(WHOLE), fed(DIVISORS))


def test_powers_angles_and_bits():
    check("POW", fed(np.abs(X)), fed(Y))
    check("POW", fed(WHOLE), i32(0, 1, 2, 3))
    y, x = np.float32(np.meshgrid([-2, -0.0, 0, 3], [-1, -0.0, 0, 5]))
    check("ATAN2", fed(y), fed(x))
    for dtype in [np.int8, np.uint8, np.int32]:
        check("BITWISE_XOR", fed(WHOLE.astype(dtype)), fed(DIVISORS.astype(dtype)))
        check("RIGHT_SHIFT", fed(WHOLE.astype(dtype)), fed(np.array([0, 1, 3, 99], dtype)))


@each("op", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"])
def test_comparisons(op):
    check(op, fed(np.round(X)), fed(np.round(Y)), out=made(bool))
    check(op, fed(WHOLE.astype(np.int64)), DIVISORS.astype(np.int64), out=made(bool))


def test_logic():
    check("LOGICAL_AND", fed(FLAGS), fed(Y > 0))
    check("LOGICAL_OR", fed(FLAGS), fed(Y > 0))
    check("LOGICAL_NOT", fed(FLAGS))
    check("SELECT", fed(FLAGS), fed(X), fed(-X), out=made())
    check("SELECT", fed(np.array([True, False])), fed(X), fed(-X), out=made())
    check("SELECT_V2", fed(Y > 0), fed(X), fed(Y), out=made())
    check("WHERE", fed(FLAGS), out=made(np.int64))


@each(
    "source, target",
    list(product([np.float32, np.int32, np.int64, np.uint8, np.int8, bool], repeat=2)),
)
def test_cast(source, target):
    check("CAST", fed(np.abs(X * 9).astype(source)), out=made(target))


@each(
    "padding, strides, dilations", list(product([SAME, VALID], [(1, 1), (2, 3)], [(1, 1), (2, 1)]))
)
def test_convolutions(padding, strides, dilations):
    options = window(padding, strides, dilations)
    check("CONV_2D", fed(IMAGE), normal(5, 3, 2, 4), normal(5), **options)
    check("CONV_2D", fed(IMAGE), normal(6, 2, 3, 2), normal(6), **options)
    for count in [1, 3]:
        weights = normal(1, 3, 2, 4 * count), normal(4 * count)
        check("DEPTHWISE_CONV_2D", fed(IMAGE), *weights, depth_multiplier=count, **options)
    options |= {"stride_d": 2, "dilation_d_factor": 1}
    check("CONV_3D", fed(normal(1, 5, 7, 6, 2)), normal(2, 3, 2, 2, 3), normal(3), **options)


@each("activation", ACTIVATIONS)
def test_fused_activations(activation):
    x, fused = IMAGE * 4, {"fused_activation_function": activation}
    check("CONV_2D", fed(x), fed(normal(5, 1, 1, 4)), fed(normal(5)), **window(), **fused)
    check("DEPTHWISE_CONV_2D", fed(x), normal(1, 3, 3, 4), **window(), **fused)
    check("FULLY_CONNECTED", fed(x), normal(3, 4), normal(3), **fused)
    check("TRANSPOSE_CONV", i32(2, 7, 10, 3), normal(3, 3, 3, 4), fed(x), out=made(),
          **window(dilations=None), **fused)  # fmt: skip
    for op in ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"]:
        check(op, fed(x), **window(dilations=None), filter_height=1, filter_width=2, **fused)


@each("padding, strides, taps", list(product([SAME, VALID], [(1, 1), (2, 3)], [(3, 2), (1, 4)])))
def test_transposed_convolutions_and_pools(padding, strides, taps):
    options = window(padding, strides, None)
    for op in ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"]:
        check(op, fed(IMAGE), **options, filter_height=taps[0], filter_width=taps[1])
    sizes = -((np.subtract(taps, 1) * (padding == VALID) - [7, 10]) // strides)
    x, weights = normal(2, *sizes, 4), normal(3, *taps, 4)
    check("TRANSPOSE_CONV", i32(2, 7, 10, 3), weights, fed(x), normal(3), out=made(), **options)
    options = window(padding, strides) | {"stride_d": 1, "dilation_d_factor": 1}
    check("CONV_3D_TRANSPOSE", i32(1, 2, 7, 10, 3), normal(1, *taps, 3, 4), fed(x[None]),
          out=made(), **options)  # fmt: skip


def test_products():
    check("FULLY_CONNECTED", fed(X), normal(5, 12), None)
    check("FULLY_CONNECTED", fed(X), fed(normal(5, 4)), normal(5), keep_num_dims=True)
    for adj_x, adj_y in product([False, True], repeat=2):
        x, y = normal(2, 1, 4, 4), normal(3, 4, 4, seed=1)
        check("BATCH_MATMUL", fed(x), fed(y), adj_x=adj_x, adj_y=adj_y)


@each("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@each("option", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resizes(op, option):
    for size in [(14, 20), (3, 23), (1, 1), (13, 4)]:
        check(op, fed(IMAGE), i32(*size), **option)
    check(op, fed(IMAGE), fed(i32(9, 9)), **option)


def test_blocks():
    x, margins = normal(4, 4, 6, 8), i32([1, 1], [0, 3])
    check("SPACE_TO_DEPTH", fed(x), block_size=2)
    check("DEPTH_TO_SPACE", fed(x), block_size=2)
    check("SPACE_TO_BATCH_ND", fed(x), i32(2, 3), margins)
    check("SPACE_TO_BATCH_ND", fed(X), i32(2), i32([0, 1]))
    check("BATCH_TO_SPACE_ND", fed(x), i32(2, 2), margins)


@each("op", ["SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"])
@each("keep", [False, True])
def test_reductions(op, keep):
    for x in [FLAGS] if op[-3:] in ("ANY", "ALL") else [X, WHOLE % 3]:
        for axes in [i32(0, -1), i32(1, 1, -2), np.int32(1), fed(i32(2))]:
            check(op, fed(x), axes, keep_dims=keep)


def test_searches_and_running_sums():
    for op, (dtype, code) in product(["ARG_MAX", "ARG_MIN"], [(np.int32, 2), (np.int64, 4)]):
        check(op, fed(np.round(X)), i32(-2), out=made(dtype), output_type=code)
    for exclusive, reverse in product([False, True], repeat=2):
        check("CUMSUM", fed(X), np.int32(1), exclusive=exclusive, reverse=reverse)
    check("TOPK_V2", fed(np.round(X)), np.int32(3), out=[made(), made(np.int32)])
    check("UNIQUE", fed(WHOLE.ravel()), out=[made(np.int32), made(np.int32)], idx_out_type=2)


@each("x", [X, WHOLE, WHOLE.astype(np.int8)])
def test_shapes(x):
    like = {"dtype": x.dtype}
    check("RESHAPE", fed(x), i32(4, -1))
    check("RESHAPE", fed(x), fed(i32(-1, 2, 2)))
    check("RESHAPE", fed(x), new_shape=[6, 4])
    check("SQUEEZE", fed(x[:1, :, :1]))
    check("SQUEEZE", fed(x[:1, :, :1]), squeeze_dims=[-1])
    check("EXPAND_DIMS", fed(x), np.int32(-2))
    check("EXPAND_DIMS", fed(x), fed(i32(3)))
    check("TRANSPOSE", fed(x), i32(-1, 0, 1))
    check("CONCATENATION", fed(x), x[:, :1], fed(-x), axis=-2)
    check("PACK", fed(x), fed(-x), values_count=2, axis=-1)
    check("UNPACK", fed(x), out=[made(**like) for _ in range(3)], num=3, axis=-2)
    check("SPLIT", np.int32(-1), fed(x), out=[made(**like), made(**like)], num_splits=2)
    check("SPLIT_V", fed(x), i32(-1, 3), i32(2), out=[made(**like), made(**like)], num_splits=2)
    check("TILE", fed(x), i32(2, 1, 3))
    check("BROADCAST_TO", fed(x[:, :1]), i32(2, 2, 5, 4))
    check("REVERSE_V2", fed(x), i32(1, 2))
    check("SHAPE", fed(x), out=made(np.int32), out_type=2)
    check("RANK", fed(x), out=made(np.int32))
    margins = i32([0, 1], [2, 0], [1, 3])
    check("PAD", fed(x), margins)
    check("PADV2", fed(x), fed(margins), x.dtype.type([7]))
    check("MIRROR_PAD", fed(x), margins, mode=0)
    check("MIRROR_PAD", fed(x), margins + 1, mode=1)
    check("SLICE", fed(x), i32(1, 0, 1), i32(1, -1, 2), out=made(**like))
    check("MATRIX_DIAG", fed(x))
    check("MATRIX_SET_DIAG", fed(x), fed(-x[..., 0]))


def test_sources():
    check("FILL", fed(i32(2, 3)), fed(np.float32(1.5)), out=made())
    check("RANGE", fed(np.int32(9)), np.int32(-2), np.int32(-3))
    check("RANGE", np.float32(0.5), fed(np.float32(3)), np.float32(0.75))
    check("BROADCAST_ARGS", fed(i32(2, 1, 4)), fed(i32(3, 1)))


def test_random_numbers_have_their_distributions():
    def draw(op, *inputs, dtype=np.float32):
        file = one_operator(op, *inputs, out=made(dtype), seed=1, seed2=2)
        return hr.Model(file.bytes()).run(file.feed)[0]

    uniform, gaussian = draw("RANDOM_UNIFORM", i32(9000)), draw("RANDOM_STANDARD_NORMAL", i32(9000))
    picks = draw("MULTINOMIAL", fed(np.log(np.float32([[1, 3]]))), np.int32(9000), dtype=np.int64)
    moments = [uniform.mean(), uniform.var(), gaussian.mean(), gaussian.var(), picks.mean()]
    np.testing.assert_allclose(moments, [1 / 2, 1 / 12, 0, 1, 3 / 4], atol=0.05)


def test_strided_slices():
    random = np.random.default_rng(0)
    for _ in range(150):
        begin, end = random.integers(-5, 6, (2, 3), np.int32)
        steps, shrinks = random.choice(i32(1, 1, 2, -1, -2), 3), random.random(3) < 0.2
        begin[shrinks], steps[shrinks] = begin[shrinks] % 4 - 2, 1
        shrink = int(shrinks @ [1, 2, 4])
        masks = {name: int(random.integers(8)) & ~shrink for name in ["begin_mask", "end_mask"]}
        check("STRIDED_SLICE", fed(X), begin, end, steps, shrink_axis_mask=shrink, **masks)
    ranges = i32(0, 0, 1), i32(1, 0, 3), i32(1, 1, 1)
    check("STRIDED_SLICE", fed(X), *ranges, ellipsis_mask=1, new_axis_mask=2)
    check("STRIDED_SLICE", fed(X), *ranges, ellipsis_mask=2, shrink_axis_mask=1)
    check("STRIDED_SLICE", fed(X), *ranges, new_axis_mask=2)
    check("STRIDED_SLICE", fed(X), fed(i32(0, 1, 1)), i32(1, 2, 2), i32(1, 1, 1), offset=True)


def test_gathers():
    indices = i32([1, 0], [2, 2])
    for axis, batch in [(1, 0), (-1, 0), (1, 1), (2, 1), (2, -1)]:
        check("GATHER", fed(X), fed(indices), axis=axis, batch_dims=batch)
    check("GATHER_ND", fed(X), fed(i32([1, 0], [0, 2])))
    check("EMBEDDING_LOOKUP", fed(i32(1, 1, 0)), X, out=made())
    for axis in [-1, 0, 1]:
        values = np.float32(5), np.float32(-1)
        check("ONE_HOT", fed(indices - 1), np.int32(3), *values, out=made(), axis=axis)
    check("REVERSE_SEQUENCE", fed(X), fed(i32(4, 1, 2)), seq_dim=2, batch_dim=1)


def test_scatters():
    check("SCATTER_ND", fed(i32([3], [3])), fed(X), i32(5, 3, 4), out=made())
    values = fed(np.float32([5, 6])), np.float32(-1)
    check("SPARSE_TO_DENSE", fed(i32([0, 1], [2, 0])), i32(3, 2), *values, out=made())
    check("SPARSE_TO_DENSE", fed(i32(0, 2)), i32(4), np.float32(5), np.float32(0), out=made())
    for update in [-X[:1, :2], -X[:, :2, :3], -X]:
        check("DYNAMIC_UPDATE_SLICE", fed(X), fed(update), fed(i32(1, 9, -1)))
    check("SEGMENT_SUM", fed(X[0]), fed(i32(0, 0, 1)))
    for kind in ["SUM", "PROD", "MAX", "MIN"]:
        check(f"UNSORTED_SEGMENT_{kind}", fed(X), fed(i32([2, 0, 2], [-1, 0, 3])), np.int32(5))


def test_suppression():
    corners = np.abs(normal(30, 2))
    boxes, scores = np.hstack([corners, corners + 1]), np.abs(normal(30, seed=1))
    inputs = fed(boxes), fed(scores), np.int32(20), np.float32(0.4), np.float32(0.2)
    check("NON_MAX_SUPPRESSION_V4", *inputs, out=[made(np.int32), made(np.int32)])
    outputs = [made(np.int32), made(), made(np.int32)]
    check("NON_MAX_SUPPRESSION_V5", *inputs, np.float32(0), out=outputs)


@each("lengths", [(4, 8), (1, 2), (2, 4)])
def test_spectra(lengths):
    file = File()
    spectrum = file.op("RFFT2D", fed(X), i32(*lengths), out=made(np.complex64))
    rows = file.op("RESHAPE", spectrum, i32(2, -1))
    file.outputs(*(file.op(op, rows, out=made()) for op in ["REAL", "IMAG", "COMPLEX_ABS"]))
    assert_matches_litert(file)
