"""The files that `hr.quantize` writes. ONNX Runtime runs both them and their sources."""

import numpy as np
import onnx
import pytest
from onnx import helper
from quantisable import (
    Network,
    distance,
    error_of,
    images,
    in_onnxruntime,
    mobile_network,
    operators_in,
    perceptron,
    residual_network,
    subgraph,
    tokens,
    transformer,
    weights_in,
)
from support import make_model, node, normal, spec
from tflite_files import fed, one_operator

import headrace as hr


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def quantize(model, out, data=None, **options):
    report = hr.quantize(model.SerializeToString(), out, data, **options)
    onnx.checker.check_model(out, full_check=True)
    return report


def in_headrace(path, feed):
    return hr.Model(path).run([feed])[0]


NETWORKS = {
    "residual": (residual_network, images(64), images(16, seed=5, size=(10, 14))),
    "mobile": (mobile_network, images(64), images(16, seed=5, size=(10, 14))),
    "transformer": (transformer, tokens(64), tokens(5, length=31, seed=5)),
    "perceptron": (perceptron, normal(400, 128), normal(50, 128, seed=5)),
}


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_file_is_small_and_close_to_its_source_in_both_engines(name, mode, out):
    make, data, other = NETWORKS[name]
    source = make()
    report = quantize(source, out, data, mode=mode)
    assert out.stat().st_size <= 0.33 * source.ByteSize()
    assert report.size_ratio == pytest.approx(out.stat().st_size / source.ByteSize(), rel=0.01)
    expected = in_onnxruntime(source, other)
    error = distance(in_headrace(out, other), expected)
    assert error < 0.035
    assert distance(in_onnxruntime(out, other), expected) < max(1.5 * error, 0.01)
    assert 0.5 * error < report.error < 2 * error


def test_a_static_network_computes_every_layer_in_integers(out):
    report = quantize(residual_network(), out, images(64))
    assert [(layer.form, layer.kept_in_float) for layer in report.layers] == [("int8", False)] * 6
    assert "BatchNormalization" not in operators_in(out)
    graph = onnx.load(out).graph
    makers = {name: each.op_type for each in graph.node for name in each.output}
    readers = [each for each in graph.node if each.op_type in ("Conv", "Gemm", "Add", "MaxPool")]
    read = {makers[name] for each in readers for name in each.input if name in makers}
    assert read - {"Mul"} == {"DequantizeLinear"}


@pytest.mark.parametrize(
    ("make", "data", "bits", "mode"),
    [
        (residual_network, images(8), 8, "static"),
        (residual_network, None, 8, "weights"),
        (transformer, tokens(8), 8, "static"),
        (lambda: transformer(vocabulary=256), tokens(8), 8, "static"),
        (transformer, None, 8, "dynamic"),
        (transformer, None, 4, "weights"),
        (lambda: transformer(predicts_tokens=True), tokens(8), 8, "weights"),
    ],
)
def test_the_mode_follows_from_the_model_and_the_data(make, data, bits, mode, out):
    assert quantize(make(), out, data, bits=bits).mode == mode


def test_names_open_sizes_and_metadata_are_kept(out):
    source = residual_network()
    helper.set_model_props(source, {"labels": "cat,dog", "author": "Zoë"})
    source.doc_string, source.domain, source.model_version = "about", "org.example", 7
    source.graph.doc_string = "the graph"
    quantize(source, out, images(8))
    result = onnx.load(out)
    for field in ["metadata_props", "doc_string", "domain", "model_version"]:
        assert getattr(result, field) == getattr(source, field)
    for field in ["input", "output", "name", "doc_string"]:
        assert getattr(result.graph, field) == getattr(source.graph, field)
    layers = {each.name for each in source.graph.node if each.op_type in ("Conv", "Gemm")}
    assert layers <= {each.name for each in result.graph.node}


@pytest.mark.parametrize(
    ("make", "data", "mode"),
    [
        (residual_network, images(64), "static"),
        (transformer, tokens(64), "static"),
        (transformer, None, "dynamic"),
    ],
)
def test_no_pair_of_weights_can_saturate_a_sum_of_16_bits(make, data, mode, out):
    quantize(make(), out, data, mode=mode, max_drop=1)
    weights = [w for w in weights_in(out).values() if w.dtype == np.int8 and w.ndim > 1]
    # As engines lay them out: [outputs, taps and input channels]. Tables are not multiplied.
    rows = [np.moveaxis(w, 1, -1).reshape(len(w), -1) if w.ndim == 4 else w.T for w in weights]
    rows = [w.astype(int) for w in rows if w.shape[1] != 200]
    assert len(rows) >= 6 and max(np.abs(w).max() for w in rows) > 100
    for w in rows:
        first, second = w[:, 0:-1:2], w[:, 1::2]
        for sign in (1, -1):
            assert (np.maximum(sign * first, 0) + np.maximum(sign * second, 0)).max() * 255 < 2**15


def test_the_same_call_writes_the_same_file(out, tmp_path):
    quantize(mobile_network(), out, images(32))
    quantize(mobile_network(), tmp_path / "again.onnx", images(32))
    assert out.read_bytes() == (tmp_path / "again.onnx").read_bytes()


# The recipe. A max_drop of 1 keeps mending from hiding what it does.


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_smoothing_tames_a_transformers_wide_channels(mode, out):
    source = transformer(outlier=100)
    quantize(source, out, tokens(64), mode=mode, max_drop=1)
    assert error_of(out, source, tokens(8, seed=5)) < 0.035


def test_a_channel_that_is_huge_in_a_few_rows_goes_by_floats(out):
    def rows(seed):
        x = normal(40, 50, 256, seed=seed)
        x[:, 0, 7] = 3000 + 300 * normal(40, seed=seed)
        return x

    n = Network()
    source = n.model([spec("x", ["n", "t", 256])], n.dense("x", 256, 256), ["n", "t", 256])
    report = quantize(source, out, rows(0), max_drop=1)
    assert report.layers[0].form == "int8"
    assert (
        distance(in_onnxruntime(out, rows(5))[:, 1:], in_onnxruntime(source, rows(5))[:, 1:]) < 0.03
    )


@pytest.mark.parametrize("activation", [("Relu",), ("Clip", 0.0, 6.0)])
def test_channels_of_unlike_sizes_are_evened_out_in_the_weights(activation, out):
    n, factors = Network(), np.geomspace(0.05, 3, 32)
    x = n.op(activation[0], n.conv("x", 3, 32, factors=factors), *activation[1:])
    x = n.conv(x, 32, 32, groups=32, factors=1 / factors)
    source = n.model([spec("x", ["n", 3, 12, 12])], x, ["n", 32, 12, 12])
    quantize(source, out, images(200), max_drop=1)
    assert "Mul" not in operators_in(out)
    assert error_of(out, source, images(16, seed=5)) < 0.03


def test_a_channel_that_stays_far_above_zero_is_lowered_in_the_biases(out):
    n, offsets = Network(), np.tile([0.0, 200.0], 16)
    x = n.op("Relu", n.op("Conv", "x", n.draw(32, 3, 1, 1), offsets))
    weights = n.draw(32, 32, 1, 1)
    x = n.op(
        "Conv", n.op("MaxPool", x, kernel_shape=[2, 2]), weights, -weights[..., 0, 0] @ offsets
    )
    source = n.model([spec("x", ["n", 3, 12, 12])], x, ["n", 32, 11, 11])
    quantize(source, out, images(200), max_drop=1)
    assert "Add" not in operators_in(out)
    assert error_of(out, source, images(16, seed=5)) < 0.04


def test_a_few_faulty_samples_do_not_spoil_the_ranges(out):
    data = images(200)
    data[::40] *= 1000
    source = residual_network()
    report = quantize(source, out, data)
    assert not any(layer.kept_in_float for layer in report.layers)
    assert error_of(out, source, images(16, seed=5)) < 0.03


def test_the_bias_takes_the_mean_error_of_the_weights(out):
    n = Network()
    source = n.model([spec("x", ["n", 64, 8, 8])], n.conv("x", 64, 32, taps=1), ["n", 32, 8, 8])
    data = 20 + normal(200, 64, 8, 8)
    quantize(source, out, data, max_drop=1)
    errors = in_onnxruntime(out, data) - in_onnxruntime(source, data)
    # Uncorrected, it would be 20 times the error of a row of weights, which is about 0.2.
    assert np.abs(errors.mean(axis=(0, 2, 3))).max() < 0.005


def test_an_almost_empty_channel_does_not_overflow_its_bias(out):
    n = Network()
    weights = n.draw(8, 4, 1, 1) * np.array([1, 1e-12, 0, *[1] * 5])[:, None, None, None]
    source = n.model(
        [spec("x", ["n", 4, 4, 4])], n.op("Conv", "x", weights, np.full(8, 5.0)), ["n", 8, 4, 4]
    )
    quantize(source, out, normal(32, 4, 4, 4), max_drop=1)
    for run in (in_onnxruntime, in_headrace):
        np.testing.assert_allclose(run(out, normal(2, 4, 4, 4))[:, 1:3], 5, rtol=1e-4)


def nearest_four_bits(weights):
    blocks = weights.T.reshape(-1, 32)
    low, high = blocks.min(axis=1, keepdims=True), blocks.max(axis=1, keepdims=True)
    scale = (high - low) / 15
    zero = np.round(-low / scale)
    return (
        ((np.clip(np.round(blocks / scale) + zero, 0, 15) - zero) * scale)
        .reshape(weights.T.shape)
        .T
    )


def test_four_bits_beat_plain_rounding_and_gain_from_data(out):
    mixing = normal(256, 256) * np.geomspace(1, 0.01, 256, dtype=np.float32)[:, None]
    data, other, weights = (
        normal(64, 40, 256) @ mixing,
        normal(4, 40, 256, seed=5) @ mixing,
        normal(256, 96, seed=2),
    )
    source = make_model(
        [node("MatMul", ["x", "w"], ["y"])],
        [spec("x", ["n", "t", 256])],
        [spec("y", ["n", "t", 96])],
        {"w": weights},
    )
    plain = distance(other @ nearest_four_bits(weights), other @ weights)
    report = quantize(source, out, bits=4)
    assert report.size_ratio < 0.17 and error_of(out, source, other) < 0.97 * plain
    quantize(source, out, data, bits=4)
    assert error_of(out, source, other) < 0.5 * plain
    assert distance(in_headrace(out, other), other @ weights) < 0.5 * plain


def test_a_vocabulary_keeps_eight_bits(out):
    source = transformer(predicts_tokens=True)
    report = quantize(source, out, tokens(64), bits=4)
    assert [layer.form for layer in report.layers] == [
        "int8 weights",
        *["int4 weights"] * 12,
        "int8 weights",
    ]
    assert error_of(out, source, tokens(4, seed=5)) < 0.2


def test_a_layer_that_would_be_slower_stays_in_float(out):
    n = Network()
    x = n.conv(n.op("Relu", n.conv("x", 1, 32, name="grey")), 32, 256)
    source = n.model([spec("x", ["n", 1, 8, 8])], x, ["n", 256, 8, 8])
    grey, other = quantize(source, out, normal(32, 1, 8, 8)).layers
    assert (grey.name, grey.form, grey.kept_in_float, other.form) == ("grey", "float", True, "int8")
    assert "slower" in grey.reason


# Models as they come.


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("depth", [7, 40, 96, 100])
def test_weights_of_any_depth(depth, bits, out):
    source, other = perceptron((depth, 33, 5)), normal(20, depth, seed=5)
    quantize(source, out, normal(64, depth), mode="weights", bits=bits)
    for run in (in_onnxruntime, in_headrace):
        assert distance(run(out, other), in_onnxruntime(source, other)) < (
            0.2 if bits == 4 else 0.03
        )


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_keep_their_type_outside(dtype, mode, out):
    source, other = perceptron(dtype=dtype), normal(20, 128, seed=5)
    quantize(source, out, normal(200, 128), mode=mode)
    result = in_onnxruntime(out, other.astype(dtype))
    assert result.dtype == dtype and distance(result, in_onnxruntime(perceptron(), other)) < 0.04


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12])
@pytest.mark.parametrize("has_data", [True, False])
def test_an_old_opset_is_brought_up_to_13(opset, has_data, out):
    n = Network(opset)
    pads, scales = [0, 0, 1, 1] * 2, [1.0, 1.0, 2.0, 2.0]
    x = n.op("Pad", "x", pads) if opset >= 11 else n.op("Pad", "x", pads=pads, value=0.0)
    x = n.conv(x, 3, 16)
    x = n.op("Clip", x, 0.0, 6.0) if opset >= 11 else n.op("Clip", x, min=0.0, max=6.0)
    if opset >= 10:
        x = n.op("Resize", x, *[np.zeros(0)][: opset - 10], scales)
        x = n.op("Slice", x, [1], [9], [2])
    else:
        x = n.op("Upsample", x, scales) if opset == 9 else n.op("Upsample", x, scales=scales)
        x = n.op("Slice", x, starts=[1], ends=[9], axes=[2])
    x = n.op("ReduceSum", n.op("Dropout", n.conv(x, 16, 8)), axes=[3])
    x = n.op("Unsqueeze", n.op("Squeeze", x, axes=[3]), axes=[1])
    x = n.op("Softmax", n.op("Mul", x, 0.02), axis=2)
    source = n.model([spec("x", ["n", 3, 12, 12])], x, ["n", 1, 8, 8])
    quantize(source, out, images(64) if has_data else None)
    assert onnx.load(out).opset_import[0].version == 13
    assert error_of(out, source, images(8, seed=5)) < 0.02


@pytest.mark.parametrize("batch", [1, 5])
def test_a_fixed_batch_size(batch, out):
    source = residual_network(batch=batch)
    report = quantize(source, out, images(43))
    assert report.calibration_samples + report.measured_samples == 43
    assert error_of(out, source, images(batch, seed=5)) < 0.03


@pytest.mark.parametrize(
    ("mode", "bits"), [("static", 8), ("dynamic", 8), ("weights", 8), ("weights", 4)]
)
def test_shared_weights_are_stored_once(mode, bits, out):
    n, x = Network(), "x"
    shared = n.constant(n.draw(256, 256, scale=1 / 16))
    for _ in range(4):
        x = n.op("Tanh", n.op("MatMul", x, n.op("Transpose", shared)))
    source = n.model([spec("x", ["n", 256])], x, ["n", 256])
    assert quantize(source, out, normal(100, 256), mode=mode, bits=bits).size_ratio < 0.3
    assert error_of(out, source, normal(20, 256, seed=5)) < (0.2 if bits == 4 else 0.05)


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
def test_layers_in_branches(mode, out):
    branches = {
        f"{side}_branch": subgraph([node("MatMul", ["x", side], ["result"])], "result", ["n", 128])
        for side in ("then", "else")
    }
    nodes = [
        node("ReduceSum", ["x"], ["sum"], keepdims=0),
        node("Greater", ["sum", "zero"], ["is_positive"]),
        node("If", ["is_positive"], ["y"], **branches),
    ]
    weights = {"then": normal(128, 128), "else": normal(128, 128, seed=1), "zero": np.float32(0)}
    source = make_model(nodes, [spec("x", ["n", 128])], [spec("y", ["n", 128])], weights)
    assert quantize(source, out, normal(20, 128), mode=mode).size_ratio < 0.3
    assert max(error_of(out, source, sign * normal(8, 128, seed=5)) for sign in (1, -1)) < 0.03


def test_layers_without_an_integer_form_store_bytes(out):
    n = Network()
    x = n.op("ConvTranspose", "x", n.draw(32, 64, 3, scale=0.1))
    x = n.op(
        "LSTM",
        n.op("Transpose", x, perm=[2, 0, 1]),
        *n.draw(2, 1, 256, 64, scale=0.1),
        hidden_size=64,
    )
    x = n.gemm(n.op("Flatten", n.op("Transpose", x, perm=[2, 0, 1, 3])), 640, 16, alpha=2.0)
    source = n.model([spec("x", ["n", 32, 8])], x, ["n", 16])
    report = quantize(source, out, normal(20, 32, 8))
    assert [layer.form for layer in report.layers] == ["int8 weights"] * 4
    assert report.size_ratio < 0.31 and error_of(out, source, normal(4, 32, 8, seed=5)) < 0.02


def test_an_inner_value_that_is_also_an_output_keeps_its_scale(out):
    source = residual_network()
    inner = [each.output[0] for each in source.graph.node if each.op_type == "Relu"][1]
    source.graph.output.insert(0, spec(inner, ["batch", 64, None, None]))
    quantize(source, out, images(64))
    assert error_of(out, source, images(8, seed=5)) < 0.03


def test_a_value_that_is_read_along_two_axes_keeps_its_scale(out):
    n = Network()
    x = n.op("Relu", n.conv("x", 3, 32, factors=np.geomspace(0.3, 3, 32)))
    along_rows = n.dense(x, 12, 12)
    pooled = n.conv(
        n.op("MaxPool", x, kernel_shape=[1, 1]), 32, 32, groups=32, factors=np.geomspace(3, 0.3, 32)
    )
    source = n.model(
        [spec("x", ["n", 3, 12, 12])], n.op("Add", along_rows, pooled), ["n", 32, 12, 12]
    )
    quantize(source, out, images(64), max_drop=1)
    assert error_of(out, source, images(8, seed=5)) < 0.08


def test_inputs_without_a_batch_get_a_new_axis_for_the_samples(out):
    n = Network()
    x = n.op(
        "Div",
        n.dense(n.op("Add", "x", n.op("ReduceMean", "state", axes=[0], keepdims=0)), 64, 64),
        "heat",
    )
    source = n.model([spec("x", [1, 64]), spec("state", [2, 1, 64]), spec("heat", [])], x, [1, 64])
    data = {
        "x": normal(50, 64),
        "state": normal(50, 2, 1, 64, seed=1),
        "heat": np.linspace(1, 2, 50, dtype=np.float32),
    }
    assert quantize(source, out, data).mode == "static"
    assert (
        error_of(
            out,
            source,
            {"x": data["x"][:1], "state": data["state"][0], "heat": data["heat"][0, ...]},
        )
        < 0.03
    )


def test_a_list_of_rows_is_one_array(out, tmp_path):
    rows, labels = normal(50, 128), np.arange(50) % 10
    quantize(perceptron(), out, rows, labels=labels)
    quantize(perceptron(), tmp_path / "again.onnx", list(rows), labels=list(labels))
    assert out.read_bytes() == (tmp_path / "again.onnx").read_bytes()


def test_a_tflite_model(out):
    weights, x = normal(64, 128), normal(100, 128, seed=1)
    source = one_operator("FULLY_CONNECTED", fed(x[:1]), weights, normal(64) * 0).bytes()
    hr.quantize(source, out, x)
    assert distance(in_onnxruntime(out, x[:1]), x[:1] @ weights.T) < 0.03


def test_a_graph_with_an_output_of_no_declared_shape(out):
    graph, weights = hr.Graph(), normal(64, 32)
    graph.output(graph.input("x", np.float32, ["n", 64]) @ weights)
    hr.quantize(graph, out, normal(50, 64))
    onnx.checker.check_model(out, full_check=True)
    assert distance(in_onnxruntime(out, x := normal(9, 64, seed=5)), x @ weights) < 0.03


def test_a_model_over_two_gibibytes(tmp_path, out):
    """A sparse file, in which only some rows of a table are not zero."""
    rows, width = 2**19 + 2**12, 1024
    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=(rows, width))
    ids = np.array([[0, 77, 2**19 + 5, rows - 1]])
    table[ids[0]] = normal(4, width)
    table.flush()
    source = make_model(
        [node("Gather", ["table", "ids"], ["y"])],
        [spec("ids", ["n", 4], np.int64)],
        [spec("y", ["n", 4, width])],
    )
    stored = source.graph.initializer.add(
        name="table", data_type=onnx.TensorProto.FLOAT, dims=table.shape
    )
    stored.data_location = onnx.TensorProto.EXTERNAL
    stored.external_data.add(key="location", value="table")
    (tmp_path / "large.onnx").write_bytes(source.SerializeToString())
    report = hr.quantize(tmp_path / "large.onnx", out, np.repeat(ids, 2, axis=0))
    assert report.size_ratio == pytest.approx(0.251, abs=0.001)
    assert distance(in_headrace(out, ids), table[ids]) < 0.01
    out.unlink()
