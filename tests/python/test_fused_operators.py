"""The operators of `com.microsoft` that ONNX Runtime's optimisers write."""

import functools
import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from support import (
    assert_matches_onnxruntime,
    check_operator,
    integers,
    make_model,
    node,
    normal,
    spec,
)

X, SCALE, SHIFT = normal(2, 5, 32), normal(32, seed=1), normal(32, seed=2)
FLAGS = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
MASKS = {"none": None, "flags": FLAGS, "ends": FLAGS.sum(1, dtype=np.int32)}


def check(op, *inputs, **options):
    check_operator(f"com.microsoft.{op}", *inputs, **options)


def test_activations():
    for op, inputs in [("Gelu", []), ("BiasGelu", [SHIFT]), ("FastGelu", [SHIFT])]:
        check(op, X, *inputs)
    check("QuickGelu", X, alpha=1.5)


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_fused_matmul(flags):
    names = ["transA", "transB", "transBatchA", "transBatchB"]
    a, b = normal(3, 3, 3, 3), normal(3, 3, 3, 3, seed=1)
    check("FusedMatMul", a, b, alpha=0.5, **dict(zip(names, flags, strict=True)))


def test_fused_convolution_and_gemm():
    x, w = normal(1, 2, 5, 5), normal(3, 2, 2, 2)
    check("FusedConv", x, w, SHIFT[:3], activation="Clip", activation_params=[-1.0, 2.0])
    check("FusedGemm", X[0], X[1], transB=1, activation="LeakyRelu", activation_alpha=0.3)
    check(
        "FusedConv",
        x,
        w[:, :1].repeat(2, 0),
        SHIFT[:6],
        normal(1, 6, 4, 4),
        group=2,
        activation="Relu",
    )
    for name in ["HardSigmoid", "ScaledTanh", "ParametricSoftplus"]:
        check(
            "FusedGemm",
            X[0],
            X[1],
            transB=1,
            activation=name,
            activation_alpha=0.3,
            activation_beta=0.2,
        )


ACTIVATIONS = (
    "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus Softsign Tanh "
    "ThresholdedRelu"
)
PRODUCTS = {
    "Conv": (node("Conv", ["x", "w"], ["a"]), normal(1, 2, 4, 4), {"w": normal(3, 2, 2, 2)}),
    "Gemm": (node("Gemm", ["x", "w"], ["a"]), X[0], {"w": normal(32, 3) / 4}),
    "MatMulNBits": (
        node(
            "MatMulNBits", ["x", "w", "s"], ["a"], domain="com.microsoft", K=32, N=3, block_size=32
        ),
        X,
        {"w": integers(0, 256, 3, 1, 16, dtype=np.uint8), "s": SCALE[:3] / 9},
    ),
}


@pytest.mark.parametrize("product", PRODUCTS)
def test_files_that_the_optimiser_saved(tmp_path, product):
    first, x, weights = PRODUCTS[product]
    opsets = [onnx.helper.make_opsetid("", 22), onnx.helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 3
    endings = [node(op, ["a"], ["y"]) for op in ACTIVATIONS.split()]
    for last in [*endings, node("Add", ["a", "bias"], ["y"])]:
        ports = [spec("x", x.shape)], [spec("y")]
        model = make_model(
            [first, last], *ports, weights | {"bias": SHIFT[:3]}, opset_imports=opsets
        )
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        assert_matches_onnxruntime(tmp_path / "saved.onnx", {"x": x})


def test_normalisations_with_a_skip():
    skip, outputs = normal(2, 5, 32, seed=3), ["y", "", "", "sum"]
    check("SkipLayerNormalization", X, skip, SCALE, SHIFT, SCALE, outputs=outputs)
    check("SkipLayerNormalization", X, skip[0], SCALE)
    check("SkipSimplifiedLayerNormalization", X, skip, SCALE, outputs=outputs)
    check_operator("SimplifiedLayerNormalization", X, SCALE, outputs=2)


@pytest.mark.parametrize("has_segments", [False, True])
def test_embedding(has_segments):
    ids, table = integers(0, 9, 2, 5, dtype=np.int32), functools.partial(normal, 9, 32)
    segments = [FLAGS, table(seed=3)] if has_segments else [None, None]
    inputs = ids, segments[0], table(seed=1), table(seed=2), segments[1], SCALE, SHIFT, FLAGS
    check("EmbedLayerNormalization", *inputs, outputs=3)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(mask, causal):
    options = {"num_heads": 4, "unidirectional": causal}
    weights, bias = normal(32, 96) / 4, normal(96)
    check("Attention", X, weights, bias, MASKS[mask], None, normal(1, 4, 5, 5), **options)
    k, v = normal(2, 5, 32, seed=1), normal(2, 5, 32, seed=2)
    check("MultiHeadAttention", X, k, v, bias, MASKS[mask], **options)
    quantised = integers(0, 256, 2, 5, 32, dtype=np.uint8), integers(-64, 64, 32, 96, dtype=np.int8)
    scales = np.float32(0.01), np.float32(0.01)
    check(
        "QAttention", *quantised, bias, *scales, MASKS[mask], np.uint8(128), np.int8(0), **options
    )


@pytest.mark.parametrize("length", [1, 5])
def test_attention_with_a_past(length):
    x, past = X[:, :length].copy(), normal(2, 2, 4, 3, 8)
    options = {"num_heads": 4, "unidirectional": 1}
    check("Attention", x, normal(32, 96) / 4, normal(96), None, past, outputs=2, **options)
    check("MultiHeadAttention", x, -x, x * x, None, None, None, *past, outputs=3, **options)


@pytest.mark.parametrize(("length", "past"), [(5, 0), (1, 6)])
@pytest.mark.parametrize("rotary", [0, 1])
@pytest.mark.parametrize("window", [-1, 3])
def test_group_query_attention(length, past, rotary, window):
    q, (k, v) = normal(2, length, 64), normal(2, 2, length, 32, seed=1)
    total, angles = length + past, normal(16, 8)
    inputs = [q, k, v, *normal(2, 2, 2, past, 16), np.full(2, total - 1, np.int32), np.int32(total)]
    inputs += [np.cos(angles), np.sin(angles)] * rotary
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": rotary, "local_window_size": window}
    check("GroupQueryAttention", *inputs, outputs=3, **options)


@pytest.mark.parametrize("positions", [[3], integers(0, 9, 2, 5)], ids=["first", "each"])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(positions, interleaved):
    angles = normal(9, 4)
    check("RotaryEmbedding", X, positions, np.cos(angles), np.sin(angles), interleaved=interleaved)


def test_rotary_embedding_of_no_tokens():
    check("RotaryEmbedding", X[:, :0], integers(0, 9, 2, 0), normal(9, 4), normal(9, 4))
