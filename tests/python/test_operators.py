"""Operators at sizes and with attributes that the standard's cases leave out."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import (
    assert_close,
    check_operator,
    integers,
    load,
    normal,
    operator_model,
    run_operator,
)

import headrace as hr


def floats(*values):
    return np.array(values, np.float32)


def some(data, values, count):
    return [data.draw(st.sampled_from(values)) for _ in range(count)]


@given(st.data(), st.integers(1, 3), st.sampled_from([1, 2, 5]), st.booleans())
def test_transposed_convolution(data, rank, groups, is_weight):
    taps, strides = some(data, [1, 2, 3, 4], rank), some(data, [1, 2, 3], rank)
    channels, filters = some(data, [1, 3], 2)
    check_operator(
        "ConvTranspose",
        normal(2, groups * channels, *some(data, [4, 5], rank)),
        normal(groups * channels, filters, *taps, seed=1),
        normal(groups * filters, seed=2),
        constant=[1, 2] if is_weight else [],
        group=groups,
        strides=strides,
        dilations=some(data, [1, 1, 2], rank),
        pads=some(data, [0, 1], 2 * rank),
        output_padding=[data.draw(st.integers(0, stride - 1)) for stride in strides],
    )


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_transposed_convolution_pads_itself(padding):
    x, w = normal(1, 2, 5, 4), normal(2, 3, 3, 4)
    check_operator("ConvTranspose", x, w, strides=[2, 3], auto_pad=padding)
    check_operator("ConvTranspose", x, w, strides=[2, 3], output_shape=[10, 12])


@given(
    st.data(),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(
        ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.booleans(),
)
def test_resize(data, mode, mapping, rounding, by_scales):
    x = normal(2, 3, *some(data, [4, 7, 10], 2))
    scales = floats(1, 1, *some(data, [0.5, 0.6, 1.5, 2, 3], 2))
    sizes = [2, 3, *some(data, [2, 3, 8, 13], 2)]
    target = [None, scales] if by_scales else [None, None, sizes]
    options = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    check_operator("Resize", x, *target, constant=[2, 3], mode=mode, **options)


HALF = Fraction(1, 2)
ROUNDINGS = {
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
MAPPINGS = {
    "half_pixel": lambda i, size, count, scale: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, size, count, scale: (i + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda i, size, count, scale: (
        (size - count / scale) / 2 + (i + HALF) / scale - HALF
    ),
    "tf_half_pixel_for_nn": lambda i, size, count, scale: (i + HALF) / scale,
    "asymmetric": lambda i, size, count, scale: i / scale,
    "align_corners": lambda i, size, count, scale: Fraction(i * (size - 1), count - 1),
    "tf_crop_and_resize": lambda i, size, count, scale: Fraction(i * (size - 1), count - 1),
}


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_resize_rounds_ties_exactly(mapping, rounding):
    options = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    sizes = [(20, 6), (30, 9), (14, 4), (22, 26), (14, 46), (300, 90), (2, 82)]
    cases = [(size, Fraction(count, size), [None, [count]]) for size, count in sizes]
    cases += [(size, Fraction(s), [floats(s)]) for size in (7, 23, 41) for s in (0.75, 1.5, 2.5)]
    for size, scale, target in cases:
        count = math.floor(size * scale)
        places = [MAPPINGS[mapping](i, size, count, scale) for i in range(count)]
        (y,) = run_operator("Resize", np.arange(size), None, *target, **options)
        assert y.tolist() == [min(max(ROUNDINGS[rounding](at), 0), size - 1) for at in places]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric"])
def test_nearest_resize_by_a_rounded_scale(rounding, mapping):
    options = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    for scale in [0.3, 0.6, 0.7, 1.2, 1 / 3, 2 / 3]:
        check_operator("Resize", np.arange(60, dtype=np.float32), None, floats(scale), **options)


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_of_old_opsets(op, opset, mode):
    check_operator(op, normal(1, 2, 3, 5), floats(1, 1, 2, 1.7), opset=opset, mode=mode)


def test_resize_takes_empty_placeholders_for_left_out():
    x = normal(1, 1, 2, 2)
    for rest in [(floats(1, 1, 2, 2),), (floats(), [1, 1, 4, 4])]:
        (y,) = run_operator("Resize", x, floats(), *rest, opset=11, constant=[1, 2])
        assert_close(y, x.repeat(2, 2).repeat(2, 3), 0)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    grid = normal(2, 6, 7, 2, seed=1)
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    check_operator("GridSample", normal(2, 11, 5, 8), grid, opset=20, **options)


@pytest.mark.parametrize(("opset", "samples"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(opset, samples):
    corners = np.sort(abs(normal(9, 2, 2)) * 14, axis=1).reshape(9, 4) - 2
    options = {"output_height": 3, "output_width": 4, "spatial_scale": 0.5}
    inputs = normal(2, 19, 10, 12), corners, integers(0, 2, 9)
    check_operator("RoiAlign", *inputs, opset=opset, sampling_ratio=samples, **options)


@given(st.data(), st.sampled_from(["RNN", "GRU", "LSTM"]), st.booleans(), st.booleans())
def test_recurrent_layers(data, op, has_lengths, is_unusual):
    direction = data.draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    ways, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    batch, size = some(data, [1, 3, 29], 2)
    inputs = [
        normal(5, batch, 7),
        normal(ways, gates * size, 7, seed=1) / 2,
        normal(ways, gates * size, size, seed=2) / 4,
        normal(ways, 2 * gates * size, seed=3),
        integers(1, 6, batch, dtype=np.int32) if has_lengths else None,
        normal(ways, batch, size, seed=4),
    ]
    options = {"hidden_size": size, "direction": direction, "outputs": 2, "constant": [1, 2, 3]}
    if op == "GRU":
        options["linear_before_reset"] = data.draw(st.integers(0, 1))
    if op == "LSTM":
        peepholes = normal(ways, 3 * size, seed=6) if is_unusual else None
        inputs += [normal(ways, batch, size, seed=5), peepholes]
        options["outputs"] = 3
    elif is_unusual:
        options["activations"] = ["Sigmoid", "Relu"][-min(gates, 2) :] * ways
    check_operator(op, *inputs, **options)


@given(st.lists(st.text("abcd", max_size=3), min_size=1, max_size=3), st.randoms())
def test_einsum(terms, random):
    sizes = {"a": 2, "b": 3, "c": 5, "d": 1}
    labels = sorted(set("".join(terms)))
    equation = ",".join(terms)
    if random.random() < 0.7:
        equation += "->" + "".join(random.sample(labels, random.randint(0, len(labels))))
    assume(equation)
    inputs = [normal(*map(sizes.get, term), seed=i) for i, term in enumerate(terms)]
    (y,) = run_operator("Einsum", *inputs, equation=equation)
    assert_close(y, np.asarray(np.einsum(equation, *inputs)))


@pytest.mark.parametrize("size", [1, 2, 7, 20, 64, 97, 400])
@pytest.mark.parametrize("inverse", [0, 1])
def test_fourier_transform(size, inverse):
    x = normal(3, size, 2)
    expected = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1])
    (y,) = run_operator("DFT", x, inverse=inverse)
    assert_close(y, np.stack([expected.real, expected.imag], -1).astype(np.float32))


def test_short_time_fourier_transform():
    window = np.hanning(20).astype(np.float32)
    check_operator("STFT", normal(2, 203, 1), np.int64(5), window, np.int64(20))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_and_arg_max_break_ties_alike(axis, largest):
    x = integers(0, 9, 5, 70, 90, dtype=np.float32)
    check_operator("TopK", x, [4], axis=axis, largest=largest, outputs=2)
    for op in ["ArgMax", "ArgMin"]:
        check_operator(op, x, axis=axis, select_last_index=largest)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    boxes, scores = abs(normal(2, 300, 4)), normal(2, 3, 300, seed=1)
    limits = [40], floats(0.3), floats(-0.5)
    check_operator("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float64", "float16"])
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Add", np.add),
        ("Sub", np.subtract),
        ("Mul", np.multiply),
        ("Mod", np.fmod),
        ("Max", np.maximum),
        ("Less", np.less),
        ("Equal", np.equal),
    ],
)
def test_arithmetic_in_other_types(op, function, dtype):
    a, b = integers(-50, 50, 3, 1, 700, dtype=dtype), integers(1, 9, 5, 1, dtype=dtype)
    (y,) = run_operator(op, a, b, **{"fmod": 1} if op == "Mod" else {})
    assert_close(y, function(a, b), 0)


def test_large_integers_stay_exact():
    x = np.array([2**62 + 1, -(2**53) - 1] * 50)
    assert_close(run_operator("Add", x, np.int64(1))[0], x + 1, 0)
    assert_close(run_operator("Div", x, np.int64(-1))[0], -x, 0)
    assert_close(run_operator("ReduceMax", x)[0], x[:1], 0)
    assert_close(run_operator("MatMul", x[:2], [1, 1])[0], np.asarray(x[:2].sum()), 0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_keeps_its_types_and_runs_on_the_fast_kernels(tmp_path, command, dtype):
    graph, w = hr.Graph(22), normal(6, 3, 3, 3).astype(dtype)
    y = graph.op("Conv", graph.input("x", dtype, [1, 3, 9, 9]), w)
    graph.output(graph.op("Softmax", y * 0.25))
    graph.save(tmp_path / "half.onnx")
    x = normal(1, 3, 9, 9).astype(dtype)
    (actual,) = hr.Model(tmp_path / "half.onnx").run([x])
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))
    powers = np.exp(np.einsum("ncyxij,fcij->nfyx", windows, w.astype(float)) / 4)
    assert actual.dtype == dtype
    assert_close(actual.astype(float), powers / powers.sum(-1, keepdims=True), 2**-8)
    plan = command("inspect", "--plan", "half.onnx").stdout
    assert "product:" in plan and "reference:" not in plan


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float4_e2m1fn", "int4", "uint2"]
)
def test_small_types_are_stored_and_moved(tmp_path, name):
    table = integers(0, 4, 5, 3).astype(np.float32).astype(getattr(ml_dtypes, name))
    graph = hr.Graph(25)
    graph.output(graph.op("Transpose", graph.constant(table)))
    graph.save(tmp_path / "table.onnx")
    (y,) = hr.Model(tmp_path / "table.onnx").run([])
    assert (y.dtype, y.tolist()) == (table.dtype, table.T.tolist())


@pytest.mark.parametrize(
    ("code", "wrapped", "saturated"),
    [
        (21, [7, 15, 2, 8, 1], [0, 0, 2, 8, 15]),
        (22, [7, -1, 2, -8, 1], [-8, -1, 2, 7, 7]),
        (25, [3, 3, 2, 0, 1], [0, 0, 2, 3, 3]),
        (26, [-1, -1, -2, 0, 1], [-2, -1, 1, 1, 1]),
    ],
)
def test_casts_to_few_bits_wrap_and_quantising_saturates(code, wrapped, saturated):
    x = np.tile(floats(-9, -1, 2, 8, 17), 20)
    (y,) = run_operator("Cast", x, to=code, opset=25)
    assert y.astype(int).tolist() == wrapped * 20
    (y,) = run_operator("QuantizeLinear", x, np.float32(1), output_dtype=code, opset=25)
    assert y.astype(int).tolist() == saturated * 20


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("options", [{}, {"clip": 9.0}], ids=["kernel", "written out"])
def test_the_last_state_of_an_empty_sequence_is_zero(op, gates, options):
    weights, states = [normal(2, 5 * gates, 4), normal(2, 5 * gates, 5)], normal(2, 2, 3, 5)
    states = list(states[: 2 if op == "LSTM" else 1])
    options = options | {"hidden_size": 5, "direction": "bidirectional", "outputs": 1 + len(states)}
    check_operator(op, normal(3, 3, 4), *weights, None, np.int32([3, 0, 1]), *states, **options)
    _, *last = run_operator(op, normal(0, 3, 4), *weights, None, None, *states, **options)
    assert_close(last, [0 * state for state in states])


def test_a_determinant_does_not_hide_a_nan():
    (y,) = run_operator(
        "Det", floats([[0, 1], [np.nan, 3]], [[0, np.nan], [0, 3]], [[0, 1], [0, 3]])
    )
    np.testing.assert_array_equal(y, [np.nan, np.nan, 0])


def test_a_grid_at_infinity_samples_the_border():
    x, grid = normal(1, 1, 2, 3), floats([np.inf, -np.inf], [-3e38, 3e38]).reshape(1, 1, 2, 2)
    (y,) = run_operator("GridSample", x, grid, padding_mode="border")
    assert y.ravel().tolist() == [x[0, 0, 0, 2], x[0, 0, 1, 0]]


@pytest.mark.parametrize(
    ("op", "inputs", "options", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [40000], "mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomUniformLike", [normal(40000)], {"low": -1.0, "high": 5.0}, 2, 3**0.5),
        ("Bernoulli", [np.full(40000, 0.2, np.float32)], {}, 0.2, 0.4),
        ("Multinomial", [np.log(floats([1, 0.0001, 4]))], {"sample_size": 40000}, 1.6, 0.8),
    ],
)
def test_random_operators(op, inputs, options, mean, deviation):
    def two_draws(**seed):
        proto, feed = operator_model(op, inputs, **options, **seed)
        model = load(proto)
        return np.stack([model.run(feed)[0] for _ in range(2)])

    draws = two_draws(seed=7.0)
    np.testing.assert_allclose([draws.mean(), draws.std()], [mean, deviation], rtol=0.03)
    assert (draws[0] != draws[1]).any() and (draws == two_draws(seed=7.0)).all()
    assert (draws != two_draws(seed=8.0)).any() and (two_draws() != two_draws()).any()


@pytest.mark.parametrize("index", [3, -4, 2**40])
@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Gather", lambda i: (normal(3, 2), [0, i])),
        ("GatherElements", lambda i: (normal(3, 2), [[0, i]])),
        ("GatherND", lambda i: (normal(3, 2), [[i, 0]])),
        ("ScatterElements", lambda i: (normal(3, 2), [[0, i]], normal(1, 2))),
        ("ScatterND", lambda i: (normal(3, 2), [[i]], normal(1, 2))),
        ("RoiAlign", lambda i: (normal(3, 1, 2, 2), normal(1, 4), [i])),
        ("NegativeLogLikelihoodLoss", lambda i: (normal(1, 3), [i])),
        ("TensorScatter", lambda i: (normal(1, 3, 2), normal(1, 1, 2), [i])),
    ],
)
def test_an_index_out_of_range_is_an_error(op, inputs, index):
    with pytest.raises(hr.InputError, match=f"{op}.*index {index} is out of range"):
        run_operator(op, *inputs(index), opset=24)


NOTHING, NO_IMAGES, NO_INDICES = normal(0, 4), normal(0, 2, 4, 4), integers(0, 1, 0)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("Sigmoid", [NOTHING], {}, np.zeros((0, 4))),
        ("Softmax", [NOTHING], {"axis": 0}, np.zeros((0, 4))),
        ("MatMul", [NOTHING.T, NOTHING], {}, np.zeros((4, 4))),
        ("Gemm", [NOTHING.T, NOTHING, np.ones(4, np.float32)], {}, np.ones((4, 4))),
        ("Conv", [NO_IMAGES, normal(3, 2, 2, 2)], {}, np.zeros((0, 3, 3, 3))),
        ("ConvTranspose", [NO_IMAGES, normal(2, 3, 2, 2)], {}, np.zeros((0, 3, 5, 5))),
        ("MaxPool", [NO_IMAGES], {"kernel_shape": [2, 2]}, np.zeros((0, 2, 3, 3))),
        ("Resize", [NO_IMAGES, None, floats(1, 1, 2, 2)], {}, np.zeros((0, 2, 8, 8))),
        ("RoiAlign", [normal(1, 2, 4, 4), NOTHING, NO_INDICES], {}, np.zeros((0, 2, 1, 1))),
        ("GridSample", [NO_IMAGES, normal(0, 3, 3, 2)], {}, np.zeros((0, 2, 3, 3))),
        ("LayerNormalization", [NOTHING, normal(4)], {}, np.zeros((0, 4))),
        ("ReduceSum", [NOTHING, [0]], {}, np.zeros((1, 4))),
        ("ReduceProd", [NOTHING, [0]], {}, np.ones((1, 4))),
        ("ReduceMax", [NOTHING, [0]], {}, np.full((1, 4), -np.inf)),
        ("ArgMax", [NOTHING], {"axis": 1}, np.zeros((0, 1))),
        ("CumSum", [NOTHING, 0], {"reverse": 1, "exclusive": 1}, np.zeros((0, 4))),
        ("TopK", [NOTHING, [0]], {"axis": 0}, np.zeros((0, 4))),
        ("Gather", [NOTHING, NO_INDICES], {}, np.zeros((0, 4))),
        ("ScatterND", [np.ones((2, 4), "f"), NO_INDICES[:, None], NOTHING], {}, np.ones((2, 4))),
        ("Concat", [NOTHING, np.ones((1, 4), np.float32)], {"axis": 0}, np.ones((1, 4))),
        ("Pad", [NOTHING, [1, 0, 0, 0]], {}, np.zeros((1, 4))),
        ("Tile", [NOTHING, [2, 2]], {}, np.zeros((0, 8))),
        ("Reshape", [NOTHING, [-1, 2]], {}, np.zeros((0, 2))),
        ("NonZero", [NOTHING], {}, np.zeros((2, 0))),
        ("Unique", [NOTHING], {}, np.zeros(0)),
        ("Compress", [NOTHING, np.zeros(0, bool)], {"axis": 0}, np.zeros((0, 4))),
        ("NonMaxSuppression", [NOTHING[None], normal(1, 1, 0), [5]], {}, np.zeros((0, 3))),
        ("Einsum", [NOTHING, NOTHING], {"equation": "ij,ik->jk"}, np.zeros((4, 4))),
        ("Range", [3, 3, 1], {}, np.zeros(0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tensors_with_no_elements(op, inputs, options, expected):
    (y,) = run_operator(op, *inputs, **options)
    assert (y.shape, y.tolist()) == (expected.shape, expected.tolist())


def test_inputs_and_outputs_skipped_by_an_empty_name():
    x = normal(3, 2, 4)
    assert_close(run_operator("Clip", x, None, np.float32(0.5))[0], np.minimum(x, 0.5), 0)
    assert_close(run_operator("Slice", x, [0], [3], None, [2])[0], x[::2], 0)
    assert_close(run_operator("Dropout", x, None, None, outputs=["y", ""])[0], x, 0)
    weights = normal(1, 8, 4), normal(1, 8, 2)
    check_operator("LSTM", x, *weights, None, None, None, outputs=["", "", "c"], hidden_size=2)


def test_an_output_that_declares_no_type_gets_the_one_that_is_made():
    proto, _ = operator_model("Shape", [normal(2, 3)])
    assert load(proto).outputs == [hr.TensorSpec("y0", np.dtype(np.int64), [2])]


@pytest.mark.parametrize(
    ("causal", "groups", "past"), list(itertools.product([0, 1], [1, 4], [0, 3]))
)
def test_attention(causal, groups, past):
    q, k, v = normal(2, 4, 9, 8), normal(2, groups, 9, 8, seed=1), normal(2, groups, 9, 8, seed=2)
    cache = [normal(2, groups, past, 8, seed=3), normal(2, groups, past, 8, seed=4)] if past else []
    options = {"opset": 23, "is_causal": causal, "outputs": 3 if past else 1}
    check_operator("Attention", q, k, v, normal(2, 1, 9, 9 + past), *cache, **options)


def test_half_precision_does_not_round_attributes():
    x = np.array([[1e-4, -1e-4]], np.float16)
    (y,) = run_operator(
        "InstanceNormalization", x[None], x[0, :1] * 0 + 1, x[0, :1] * 0, epsilon=1e-8
    )
    assert_close(y[0], np.array([[1, -1]], np.float16) * 0.5**0.5, 2e-3)


def test_ctrl_c_interrupts_a_host_operator_that_would_take_many_minutes(python):
    printed = python("""
        feed = [np.zeros((1, 2_000_000, 4), np.float32), np.ones((1, 1, 2_000_000), np.float32)]
        graph = hr.Graph()
        inputs = [graph.input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(feed)]
        graph.output(graph.op("NonMaxSuppression", *inputs, np.int64([2_000_000])))
        model = hr.Model(graph)
        try:
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            model.run(feed)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert printed == "interrupted"
