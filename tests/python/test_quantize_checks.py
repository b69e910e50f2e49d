"""What `hr.quantize` measures, mends and refuses."""

import numpy as np
import onnx
import pytest
from quantisable import (
    Network,
    agreement_of,
    distance,
    error_of,
    images,
    in_onnxruntime,
    perceptron,
    residual_network,
    tokens,
    transformer,
)
from support import make_model, node, normal, spec

import headrace as hr

ROWS = normal(400, 128)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def quantize(model, out, data=None, **options):
    return hr.quantize(model.SerializeToString(), out, data, **options)


def cancelling_layer(n, x, width, name):
    """Its result is the small difference of large inputs, which their rounding drowns."""
    common = n.op("Mul", n.op("ReduceSum", x, [1]), 30.0)
    weights = n.draw(width, width, scale=width**-0.5)
    return n.op("MatMul", n.op("Add", x, common), weights - weights.mean(axis=0), name=name)


def network_with_a_weak_layer(layers=6):
    n, x = Network(), "x"
    for layer in range(layers):
        if layer == layers // 2:
            x = cancelling_layer(n, x, 128, "weak")
        else:
            x = n.op("Tanh", n.dense(x, 128, 128))
    return n.model([spec("x", ["n", 128])], x, ["n", 128])


def test_the_agreement_is_that_of_other_samples(out):
    source = perceptron()
    report = quantize(source, out, normal(4000, 128), bits=4)
    agreement = agreement_of(out, source, normal(4000, 128, seed=5))
    assert agreement < 0.95 and report.agreement == pytest.approx(agreement, abs=0.03)
    assert report.calibration_samples + report.measured_samples == 4000


def test_calibration_does_not_see_the_samples_that_measure(out):
    """Each sample has a channel to itself, which calibration finds silent, so it is clipped."""
    n = Network()
    x = n.op("Tanh", n.op("Mul", "x", 0.01))
    source = n.model([spec("x", ["n", 4])], n.dense(x, 4, 64), ["n", 64])
    errors = []
    for loud in range(2):
        data = np.diag([1, 1, 1, 1]).astype(np.float32)[:2]
        data[loud] *= 100
        errors.append(quantize(source, out, data, max_drop=1).error)
    assert min(errors) < 0.1 and max(errors) > 0.5


def test_accuracy_by_class_numbers_or_by_their_scores(out):
    source, data = perceptron(), normal(4000, 128)
    labels = in_onnxruntime(source, data).argmax(axis=1)
    labels[::4] = (labels[::4] + 1) % 10
    report = quantize(source, out, data, labels=labels)
    assert report.source_accuracy == pytest.approx(0.75, abs=0.03)
    assert report.accuracy == pytest.approx(
        np.mean(in_onnxruntime(out, data).argmax(axis=1) == labels), abs=0.03
    )
    assert quantize(source, out, data, labels=np.eye(10)[labels]).accuracy == report.accuracy


def test_the_accuracy_of_a_regression_is_the_explained_variance(out):
    source, data = perceptron((128, 64, 1)), normal(4000, 128)
    exact = in_onnxruntime(source, data)
    report = quantize(source, out, data, labels=exact + exact.std() * normal(4000, 1, seed=5))
    assert report.accuracy == pytest.approx(0.5, abs=0.05)
    assert report.agreement == pytest.approx(1, abs=0.005)


def test_the_layer_that_does_the_harm_stays_in_float(out):
    source, other = network_with_a_weak_layer(), normal(50, 128, seed=5)
    unmended = quantize(source, out, ROWS, max_drop=1)
    assert error_of(out, source, other) > 0.5 and unmended.error > 0.5
    assert max(unmended.layers, key=lambda layer: layer.error).name == "weak"
    report = quantize(source, out, ROWS)
    assert [layer.name for layer in report.layers if layer.kept_in_float] == ["weak"]
    assert "weak" in str(report) and "too far" in str(report)
    assert error_of(out, source, other) < 0.1


def test_a_cheap_layer_that_does_most_of_the_harm_stays_in_float_within_the_limits(out):
    n = Network()
    common = n.op("Mul", n.op("ReduceSum", "x", [1]), 1.5)
    weights = n.draw(16, 256, scale=0.25)
    x = n.op("MatMul", n.op("Add", "x", common), weights - weights.mean(axis=0), name="weak")
    source = n.model(
        [spec("x", ["n", 16])], n.dense(n.op("Relu", n.dense(x, 256, 256)), 256, 256), ["n", 256]
    )
    assert 0.05 < quantize(source, out, normal(400, 16), max_drop=1).error < 0.1
    weak, *others = quantize(source, out, normal(400, 16)).layers
    assert "harm" in weak.reason and not any(layer.kept_in_float for layer in others)


@pytest.mark.parametrize("has_labels", [False, True])
def test_max_drop_holds(has_labels, out):
    source, data = perceptron(), normal(4000, 128)
    labels = in_onnxruntime(source, data).argmax(axis=1) if has_labels else None
    assert quantize(source, out, data, bits=4, labels=labels, max_drop=1).agreement < 0.93
    report = quantize(source, out, data, bits=4, labels=labels, max_drop=0.03)
    assert report.agreement >= 0.97 and agreement_of(out, source, normal(4000, 128, seed=5)) > 0.96


def test_a_result_that_cannot_be_mended_is_refused(out):
    n = Network()
    x = n.op("Sin", n.op("Mul", n.dense("x", 128, 128), 1000.0))
    out.write_text("older")
    with pytest.raises(hr.ModelError, match=r"too far from its source.*max_drop"):
        quantize(n.model([spec("x", ["n", 128])], x, ["n", 128]), out, ROWS)
    assert out.read_text() == "older"


def test_without_data_made_up_inputs_check_and_mend(out):
    report = quantize(network_with_a_weak_layer(), out)
    assert report.mode == "dynamic" and "made-up" in str(report)
    assert [layer.name for layer in report.layers if layer.kept_in_float] == ["weak"]


def test_a_model_that_no_made_up_input_fits_says_that_it_is_unchecked(out, capfd):
    n = Network()
    x = n.dense(n.op("Reshape", "x", [1, 77]), 77, 64)
    source = n.model([spec("x", ["n", "m"])], x, [1, 64])
    report = quantize(source, out)
    assert report.agreement is None and "Not checked" in str(report)
    assert "not checked" in capfd.readouterr().err
    with pytest.raises(hr.InputError, match="max_drop needs data"):
        quantize(source, out, max_drop=0.01)


def test_a_closing_choice_is_judged_by_what_it_chooses_from(out):
    source = perceptron()
    source.graph.node.extend(
        [node("Greater", ["y", "half"], ["high"]), node("NonZero", ["high"], ["places"])]
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.5), "half"))
    source.graph.output[0].CopyFrom(spec("places", [2, None], np.int64))
    report = quantize(source, out, ROWS)
    assert 0 < report.error < 0.05 and not any(layer.kept_in_float for layer in report.layers)


def with_rare_large_rows(seed):
    rows = normal(4000, 16, seed=seed)
    rows[::50, 0] += 100
    return rows


def test_large_samples_that_recur_are_not_clipped(out):
    source = perceptron((16, 64, 1))
    quantize(source, out, with_rare_large_rows(0))
    assert error_of(out, source, with_rare_large_rows(5)) < 0.1


def test_a_rare_class_is_not_lost(out):
    """Its probability is only just the greatest, so the error hardly shows it."""
    n, weights = Network(), np.zeros((16, 2))
    weights[0, 1] = 0.001
    x = n.op(
        "Softmax", n.op("Gemm", n.op("Relu", n.op("MatMul", "x", np.eye(16))), weights, [0.05, 0.0])
    )
    source = n.model([spec("x", ["n", 16])], x, ["n", 2])
    quantize(source, out, with_rare_large_rows(0))
    assert in_onnxruntime(out, with_rare_large_rows(5)[::50]).argmax(axis=1).all()


def test_accidents_and_repeated_samples_get_a_warning(out, capfd):
    assert quantize(perceptron(), out, ROWS).warnings == [] and capfd.readouterr().err == ""
    report = quantize(perceptron(), out, with_value(ROWS, slice(0, 400, 50), 1000 * ROWS[::50]))
    assert "clipped" in report.warnings[0] and not any(each.kept_in_float for each in report.layers)
    assert "are the same" in str(quantize(perceptron(), out, ROWS[[0] * 20]))
    assert "are the same" in capfd.readouterr().err
    assert "only 6 samples" in quantize(perceptron(), out, ROWS[:6]).warnings[0]


@pytest.mark.parametrize("has_labels", [False, True])
def test_each_target_of_a_regression_is_judged_in_its_own_unit(has_labels, out):
    n = Network()
    x = cancelling_layer(n, n.dense("x", 128, 128), 128, "weak")
    x = n.op("Add", n.op("MatMul", x, n.draw(128, 2, scale=0.1)), [1000.0, 10.0])
    source = n.model([spec("x", ["n", 128])], x, ["n", 2])
    exact = in_onnxruntime(source, ROWS)
    quantize(source, out, ROWS, labels=exact if has_labels else None)
    assert ((in_onnxruntime(out, ROWS) - exact).std(axis=0) < 0.1 * exact.std(axis=0)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_labels_are_classes_or_targets_by_their_values(dtype, out):
    source = perceptron((128, 64, 1))
    scores = in_onnxruntime(source, ROWS)[:, 0]
    assert quantize(source, out, ROWS, labels=(scores > 0).astype(dtype)).source_accuracy == 1
    assert (
        0.5 < quantize(source, out, ROWS, labels=scores.round().astype(dtype)).source_accuracy < 1
    )


def test_a_dynamic_model_is_measured_on_batches(out):
    source = perceptron()
    data = normal(2000, 128) * np.exp(normal(2000, 1, seed=1))
    report = quantize(source, out, data, mode="dynamic", max_drop=1)
    alone = np.concatenate([in_onnxruntime(out, row[None]) for row in data[:100]])
    assert report.error > 1.5 * distance(alone, in_onnxruntime(source, data[:100]))


def with_value(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": ROWS[:0]}, r"is empty.*\[0, 128\]"),
        ({"data": []}, "is empty"),
        ({"data": ROWS[:1]}, "at least 2 samples"),
        (
            {"data": with_value(ROWS, (391, 5), np.nan)},
            'sample 391 of the data for input "x".*not finite',
        ),
        ({"data": with_value(ROWS, (2, 0), -np.inf)}, "sample 2 .*not finite"),
        ({"data": ROWS[:, :100]}, r"shape \[400, 100\], but the model takes \[batch, 128\]"),
        ({"data": ROWS[0]}, r"shape \[128\]"),
        ({"data": {"z": ROWS}}, 'no input named "z"'),
        ({"data": [ROWS[0], ROWS[0, :5]]}, "one shape"),
        (
            {"data": [{"x": ROWS}, {"x": ROWS, "y": ROWS}]},
            "batch 2: only some of the batches have labels",
        ),
        ({"data": ROWS, "labels": ["cat"] * 400}, "the labels"),
        ({"data": [ROWS[:200], ROWS[200:]], "labels": [0] * 400}, "has 2; if those are batches"),
        ({"data": ROWS, "labels": np.full(400, -100)}, "leaves them out"),
        ({"data": __file__}, "load it first"),
        ({"data": ROWS, "labels": np.zeros(7, int)}, "7 samples"),
        ({"data": ROWS, "labels": np.full(400, 10)}, "classes 0 to 9"),
        ({"data": ROWS, "labels": np.full(400, 0.5)}, "not whole"),
        ({"data": ROWS, "labels": np.zeros((400, 3))}, "labels have shape"),
        ({"labels": np.zeros(400, int)}, "no data"),
        ({"mode": "static"}, "needs data"),
        ({"mode": "fast"}, 'must be "static"'),
        ({"mode": "dynamic", "bits": 4}, '"weights"'),
        ({"bits": 3}, "8 or 4"),
        ({"max_drop": 5}, "from 0 to 1"),
        ({"max_drop": float("nan")}, "from 0 to 1"),
    ],
)
def test_bad_data_and_options_write_nothing(options, message, out):
    with pytest.raises(hr.InputError, match=message):
        quantize(perceptron(), out, **options)
    assert not any(out.parent.iterdir())


def test_a_token_beyond_the_table_is_an_error(out):
    with pytest.raises(hr.InputError, match="200"):
        quantize(transformer(), out, tokens(8) + 200)


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
@pytest.mark.parametrize("make", [perceptron, residual_network])
def test_a_quantised_model_is_refused(make, mode, out, tmp_path):
    data = ROWS if make is perceptron else images(8)
    quantize(make(), tmp_path / "first.onnx", data, mode=mode)
    with pytest.raises(hr.ModelError, match=r"first\.onnx.*already quantised"):
        hr.quantize(tmp_path / "first.onnx", out, data)
    assert not out.exists()


def test_a_model_without_weights_is_refused(out):
    with pytest.raises(hr.ModelError, match="nothing to quantise"):
        quantize(make_model([node("Relu", ["x"], ["y"])], [spec("x", [3])], [spec("y", [3])]), out)


def test_the_source_is_never_overwritten(tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(perceptron(), source, save_as_external_data=True, location="other.onnx.data")
    (tmp_path / "link.onnx").symlink_to(source)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ["model.onnx", "link.onnx", "other.onnx.data", "other.onnx"]:
        with pytest.raises(hr.InputError, match="would overwrite"):
            hr.quantize(source, tmp_path / name)
    with pytest.raises(FileNotFoundError):
        hr.quantize(source, tmp_path / "missing/out.onnx")
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_the_compile_cache_gets_none_of_the_trial_models(python, tmp_path):
    onnx.save(perceptron(), tmp_path / "model.onnx")
    python('hr.quantize("model.onnx", "out.onnx")', HEADRACE_CACHE_DIR="cache")
    assert (tmp_path / "out.onnx").exists() and not (tmp_path / "cache").exists()


def test_ctrl_c_stops_it_and_nothing_is_written(python, tmp_path):
    onnx.save(residual_network(), tmp_path / "model.onnx")
    script = """
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            hr.quantize("model.onnx", "out.onnx", np.ones((200, 3, 256, 256), np.uint8))
        except KeyboardInterrupt:
            print(os.listdir())
    """
    assert python(script) == "['model.onnx']"
