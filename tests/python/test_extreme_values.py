"""Passes and fast kernels keep their meaning at NaN, infinities, huge values and empty sizes."""

import itertools

import numpy as np
import pytest
from check_graphs import run_onnxruntime, verdict
from support import load, make_model, node, normal, operator_model, run_operator, spec

import headrace as hr

F = np.float32
LOWEST = np.finfo(F).min
everywhere = pytest.mark.parametrize("device", ["cpu", "cuda"])


def model_of(nodes, feed, weights=None):
    inputs = [spec(name, x.shape, x.dtype) for name, x in feed.items()]
    return make_model(nodes, inputs, [spec("y")], weights, opset=21)


def assert_each_value_matches(model, feed, atol=1e-4, **options):
    """Each by its own size, so that a huge one hides no other."""
    (expected,) = run_onnxruntime(model, feed)
    (found,) = load(model, **options).run(feed)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=atol, strict=True)


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_random_graphs_agree_with_onnxruntime(first):
    verdicts = [verdict(seed) for seed in range(first, first + 100)]
    assert verdicts.count("close") >= 95


def attention_with(masking, feed, weights):
    nodes = [node("MatMul", ["q", "k"], ["s"]), *masking]
    nodes += [node("Softmax", ["masked"], ["p"]), node("MatMul", ["p", "v"], ["y"])]
    return model_of(nodes, feed, weights)


@everywhere
@pytest.mark.parametrize("length", [3, 21])
@pytest.mark.parametrize("fill", [LOWEST, -np.inf, -1e4])
def test_left_padding_under_a_causal_mask(device, length, fill):
    feed = {"q": normal(length, 6), "k": normal(6, length, seed=1), "v": normal(length, 5, seed=2)}
    feed["is_padding"] = np.arange(length) < 2
    feed["k"][:, 0] = np.nan
    feed["k"][:, 1] = 3e38
    masking = [
        node("Where", ["is_past", "s", "fill"], ["causal"]),
        node("Add", ["causal", "slopes"], ["sloped"]),
        node("Where", ["is_padding", "fill", "sloped"], ["masked"]),
    ]
    weights = {"is_past": np.tri(length, dtype=bool), "fill": F(fill), "slopes": normal(length)}
    assert_each_value_matches(attention_with(masking, feed, weights), feed, device=device)


def test_an_added_mask_lets_a_nan_through_as_the_graph_says():
    feed = {"q": normal(5, 6), "k": normal(6, 5), "v": normal(5, 2)}
    feed["k"][0, 4] = np.nan
    model = attention_with(
        [node("Add", ["s", "mask"], ["masked"])], feed, {"mask": F([0, 0, 0, 0, LOWEST])}
    )
    assert np.isnan(load(model).run(feed)[0]).all()


def test_the_attention_operator_reads_no_later_key_and_no_unused_cache():
    q, k, v = normal(2, 2, 5, 4), normal(2, 2, 8, 4, seed=1), normal(2, 2, 8, 4, seed=2)
    others = [None, None, None, np.array([8, 6])]
    (clean,) = run_onnxruntime(
        *operator_model("Attention", [q, k, v, *others], opset=24, is_causal=1)
    )
    k[0, :, 7] = k[1, :, 6:] = v[1, :, 6:] = np.nan
    clean[0, :, 4] = np.nan
    (y,) = run_operator("Attention", q, k, v, *others, opset=24, is_causal=1)
    np.testing.assert_allclose(y, clean, atol=1e-5)


@pytest.mark.parametrize("queries", [1, 9])
def test_attention_averages_values_whose_sum_would_overflow(queries):
    feed = {"q": np.zeros((queries, 4), F), "k": normal(4, 20), "v": np.full((20, 3), 2e38, F)}
    model = attention_with([node("Identity", ["s"], ["masked"])], feed, {})
    np.testing.assert_allclose(load(model).run(feed)[0], 2e38, rtol=1e-5)


@pytest.mark.parametrize("depth", [4, 3000])
@pytest.mark.parametrize(
    ("x", "w", "factor"),
    [
        (1e-6, 5, LOWEST),
        (1e-9, 3e37, 100),
        (1e30, 1e-9, 1e-35),
        (1e30, 1e-30, 1e-10),
        (1, 1, np.inf),
    ],
)
def test_a_factor_stays_out_of_weights_that_could_not_hold_it(tmp_path, depth, x, w, factor):
    feed = {"x": normal(2, depth) * F(x)}
    weights = {"w": np.tanh(normal(depth, 8, seed=1)) * F(w), "factor": F(factor)}
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Mul", ["p", "factor"], ["y"])]
    path = tmp_path / "scaled.onnx"
    path.write_bytes(model_of(nodes, feed, weights).SerializeToString())
    expected = (feed["x"].astype(float) @ weights["w"]) * factor
    np.testing.assert_allclose(hr.Model(path).run(feed)[0], expected, rtol=1e-3)


@everywhere
@pytest.mark.parametrize("size", [(3, 4), (17, 22)], ids=["small tiles", "large tiles"])
@pytest.mark.parametrize("outlier", [np.nan, np.inf, -1e7, 1e37])
def test_an_outlier_reaches_only_the_windows_that_hold_it(device, size, outlier):
    feed = {"x": normal(2, 32, *size), "residual": normal(2, 35, *size, seed=1)}
    feed["x"][1, 3, 2, 0] = feed["x"][0, 31, -1, -2] = outlier
    weights = {"w": normal(35, 32, 3, 3, seed=2) / 16, "b": normal(35)}
    if np.isfinite(outlier):
        weights["w"][:, :, 1, :2] = 0
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], pads=[1] * 4),
        node("Add", ["c", "residual"], ["y"]),
    ]
    assert_each_value_matches(model_of(nodes, feed, weights), feed, device=device)


@pytest.mark.parametrize("outlier", [np.inf, 1e30])
def test_an_outlier_among_the_weights_stays_with_its_tap(outlier):
    x, w = normal(1, 32, 16, 16), normal(32, 32, 3, 3, seed=1)
    w[0, 0, 0, 0] = outlier
    assert_each_value_matches(
        *operator_model("Conv", [x, w], constant=[1], pads=[1] * 4), atol=1e-3
    )


def test_tiny_factors_of_huge_queries_and_keys_come_before_their_product():
    feed = {"x": normal(4, 8) * F(1e20), "z": normal(8, 4, seed=1) * F(1e20), "v": normal(4, 3)}
    nodes = [node("Mul", [given, "factor"], [made]) for given, made in ["xq", "zk"]]
    nodes += [node("MatMul", ["q", "k"], ["s"]), node("Softmax", ["s"], ["p"])]
    nodes += [node("MatMul", ["p", "v"], ["y"])]
    assert_each_value_matches(model_of(nodes, feed, {"factor": F(1e-10)}), feed)


def test_gelu_leaves_nothing_of_a_huge_negative_value():
    assert not run_operator("Gelu", F([-50, -1e30] * 20))[0].any()


def test_a_convolution_of_zeros_beside_data_is_exactly_zero():
    x = np.zeros((1, 16, 24, 24), F)
    x[..., :10] = normal(1, 16, 24, 10)
    (y,) = run_operator("Conv", x, normal(16, 16, 3, 3), constant=[1], pads=[1] * 4)
    assert y[..., :11].all()
    assert not y[..., 11:].any()


@pytest.mark.parametrize("groups", [1, 2])
def test_a_transposed_convolution_takes_a_nan_only_to_its_taps(groups):
    x = normal(1, 4, 4, 5)
    x[0, 1, 2, 2] = np.nan
    for taps, stride, dilation in itertools.product([1, 2, 3, 5], [1, 2, 3, 4], [1, 2, 3]):
        model, feed = operator_model(
            "ConvTranspose",
            [x, normal(4, 3, taps, 3), normal(3 * groups)],
            constant=[1, 2],
            group=groups,
            strides=[stride, 2],
            dilations=[dilation, 1],
            pads=[1, 3, 0, 1],
        )
        assert_each_value_matches(model, feed)


@everywhere
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("zero", [0, 9])
def test_quantising_gives_nan_the_least_value(device, dtype, zero):
    feed = {"x": F([np.nan, np.inf, -np.inf, 1] * 5)}
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["quantised"]),
        node("DequantizeLinear", ["quantised", "scale", "zero"], ["y"]),
    ]
    model = model_of(nodes, feed, {"scale": F(0.25), "zero": dtype(zero)})
    assert_each_value_matches(model, feed, device=device)


def test_the_zero_point_is_dequantised_without_a_sign():
    graph = hr.Graph()
    quantised = graph.op("QuantizeLinear", graph.input("x", F, [1]), F(1), np.int8(0))
    graph.output(graph.op("DequantizeLinear", quantised, F(1)))
    assert not np.signbit(hr.Model(graph).run([F([-0.25])])[0])


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "expected"),
    [
        ("MatMul", [(3, 0), (0, 5)], {}, np.zeros((3, 5))),
        ("MatMul", [(2, 3, 0), (2, 0, 5)], {}, np.zeros((2, 3, 5))),
        ("Gemm", [(0, 3), (0, 5), (5,)], {"transA": 1}, np.ones((3, 5))),
        ("Einsum", [(0, 3), (0, 5)], {"equation": "ki,kj->ij"}, np.zeros((3, 5))),
        ("Conv", [(1, 0, 4, 4), (2, 0, 3, 3), (2,)], {}, np.ones((1, 2, 2, 2))),
        ("Conv", [(1, 3, 0, 4), (2, 3, 1, 1), (2,)], {"pads": [1, 0, 1, 0]}, np.ones((1, 2, 2, 4))),
        ("ConvTranspose", [(1, 0, 2), (0, 2, 3), (2,)], {"strides": [2]}, np.ones((1, 2, 5))),
    ],
)
def test_a_sum_of_no_products_is_its_bias(op, shapes, attributes, expected):
    (y,) = run_operator(op, *(np.ones(shape, F) for shape in shapes), **attributes)
    np.testing.assert_array_equal(y, expected.astype(F), strict=True)


@pytest.mark.parametrize(("dtype", "tiny"), [(np.float64, 3e-320), (F, 3e-42)])
def test_element_wise_operators_keep_denormal_numbers(dtype, tiny):
    x = np.full(200_000, tiny, dtype)
    np.testing.assert_array_equal(run_operator("Add", x, x)[0], x + x)
    np.testing.assert_allclose(run_operator("Log", x)[0], np.log(x), rtol=1e-6)


def test_a_float64_product_keeps_denormal_numbers():
    x = np.full((3, 4), 3e-320)
    np.testing.assert_array_equal(run_operator("MatMul", x, np.ones((4, 2)))[0], 4 * x[:, :2])


def test_users_code_in_a_run_keeps_denormal_numbers():
    hr.register_operator("denormal", "Halve", lambda x: x / 2)
    graph = hr.Graph()
    x = graph.input("x", F, [1, 1])
    graph.output(graph.op("denormal.Halve", x @ np.ones((1, 1), F)))
    least = np.finfo(F).smallest_normal
    assert hr.Model(graph).run([F([[least]])])[0] * 2 == least
