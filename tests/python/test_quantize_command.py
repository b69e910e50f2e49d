import json

import numpy as np
import onnx
import pytest
from PIL import Image
from quantisable import in_onnxruntime, perceptron, residual_network
from support import normal

import headrace as hr

MODEL = perceptron((32, 64, 3))
ROWS = normal(60, 32).round(2)
CLASSES = in_onnxruntime(MODEL, ROWS).argmax(axis=1)


@pytest.fixture
def quantize(tmp_path, command):
    onnx.save(MODEL, tmp_path / "model.onnx")

    def run(*arguments, status=0):
        done = command(
            "quantize", "model.onnx", *arguments, "-o", "out.onnx", "--json", status=status
        )
        assert (
            (tmp_path / "out.onnx").exists()
            == (tmp_path / "out.report.html").exists()
            == (status == 0)
        )
        return json.loads(done.stdout) if status == 0 else done.stderr

    return run


def is_as_from_python(folder, data, **options):
    hr.quantize(folder / "model.onnx", folder / "expected.onnx", data, **options)
    return onnx.load(folder / "expected.onnx").graph == onnx.load(folder / "out.onnx").graph


def table(header, rows):
    return "\n".join(",".join(map(str, row)) for row in [header, *rows])


def test_arrays_with_and_without_labels(quantize, tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    report = quantize("x.npy")
    assert (report["mode"], report["accuracy"], report["report"]) == (
        "static",
        None,
        "out.report.html",
    )
    assert [layer["form"] for layer in report["layers"]] == ["int8", "int8"]
    assert is_as_from_python(tmp_path, ROWS)
    np.savez(tmp_path / "all.npz", x=ROWS, y=CLASSES)
    assert quantize("all.npz", "--bits", "4", "--max-drop", "0.5")["source_accuracy"] == 1
    assert is_as_from_python(tmp_path, ROWS, labels=CLASSES, bits=4, max_drop=0.5)


def test_a_large_array_is_read_in_place(quantize, tmp_path):
    np.save(tmp_path / "x.npy", data := normal(2**17, 32))
    assert quantize("x.npy")["calibration_samples"] == 2048
    assert is_as_from_python(tmp_path, data)


def test_tables_with_and_without_labels(quantize, tmp_path):
    header = [f"c{i}" for i in range(32)]
    (tmp_path / "plain.csv").write_text(table(header, ROWS))
    assert quantize("plain.csv")["accuracy"] is None
    assert is_as_from_python(tmp_path, ROWS)
    named = [[*row, "abc"[label]] for row, label in zip(ROWS, CLASSES, strict=True)]
    (tmp_path / "named.csv").write_text(table([*header, "label"], named))
    assert quantize("named.csv")["source_accuracy"] == 1


@pytest.mark.parametrize(("folders", "has_labels"), [(0, False), (3, False), (10, True)])
def test_images_have_labels_only_if_every_class_has_a_folder(
    folders, has_labels, quantize, tmp_path
):
    onnx.save(residual_network(), tmp_path / "model.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8)
    for i, image in enumerate(pixels):
        folder = tmp_path / "photos" / (str(i * folders // 20) if folders else "")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{i:02}.png")
    report = quantize("photos", "--shape", "x=1x3x8x8", "--mean", "0.5", "--std", "0.25")
    assert (report["accuracy"] is not None) == has_labels
    assert is_as_from_python(tmp_path, ((pixels - 127.5) / 63.75).transpose(0, 3, 1, 2))


def test_without_data_it_prints_a_table(quantize, command):
    text = command("quantize", "model.onnx", "-o", "small.onnx", "--report", "page.html").stdout
    assert "dynamic int8" in text and "Agreement" in text and "small.onnx and page.html" in text


def test_bad_input_writes_nothing(quantize, tmp_path):
    np.save(tmp_path / "narrow.npy", ROWS[:, :5])
    assert "[60, 5]" in quantize("narrow.npy", status=1)
    assert "needs data" in quantize("--mode", "static", status=1)
    assert "--mean" in quantize("--mean", "0.5", status=2)
    assert "would overwrite the data" in quantize("narrow.npy", "--report", "narrow.npy", status=2)
