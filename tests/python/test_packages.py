"""nnpackages, as folders and as archives."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from support import assert_close, normal
from tflite_files import fed, made, one_operator

import headrace as hr

each = pytest.mark.parametrize
X, Y = normal(4), normal(4, seed=1)
MODELS = {
    "neg.tflite": one_operator("NEG", fed(X, name="x")).bytes(),
    "sub.circle": one_operator("SUB", fed(X), fed(Y, name="y"), out=made(name="z")).bytes(b"CIR0"),
    "relu.tflite": one_operator(
        "RELU", fed(np.int8(X), 0.25, -3), out=made(np.int8, 0.25, 9)
    ).bytes(),
}
JOINED = {
    "models": ["sub.circle", "neg.tflite", "relu.tflite"],
    "model-types": ["circle", "tflite", "tflite"],
    "pkg-inputs": ["1:0:0", "0:0:1"],
    "pkg-outputs": ["0:0:0", "1:0:0"],
    "model-connect": [{"from": "1:0:0", "to": ["2:0:0"]}, {"from": "2:0:0", "to": ["0:0:0"]}],
}


@pytest.fixture
def package(tmp_path):
    def write(manifest=None, config=None, prefix=""):
        folder = tmp_path / "package"
        (folder / "metadata").mkdir(parents=True, exist_ok=True)
        for name, content in MODELS.items():
            (folder / name).write_bytes(content)
        manifest = {"major-version": "1", "models": ["./neg.tflite"], **(manifest or {})}
        if config is not None:
            manifest["configs"] = ["config.cfg"]
            (folder / "metadata/config.cfg").write_text(prefix + config, newline="\r\n")
        (folder / "metadata/MANIFEST").write_text(
            prefix + json.dumps(manifest, indent=1), newline="\r\n"
        )
        return folder

    return write


def test_as_a_folder_an_archive_and_bytes(package, tmp_path):
    folder = package(config="# none\nBACKENDS=cpu\n", prefix="\ufeff")
    flat = shutil.make_archive(tmp_path / "flat", "zip", folder)
    nested = tmp_path / shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "package")
    for source in [folder, f"{folder}/", flat, nested, nested.read_bytes()]:
        assert_close(hr.Model(source).run({"x": X}), [-X])
    with pytest.raises(hr.ModelError, match="cut off or damaged"):
        hr.Model(nested.read_bytes()[:-30])


def test_joined_models_quantise_and_dequantise_between_them(package, command):
    model = hr.Model(package(JOINED))
    assert_close(model.run({"x": X, "y": Y}), [np.maximum(np.round(-X * 4) / 4, 0) - Y, -X])
    shown = json.loads(command("inspect", "package", "--json").stdout)
    assert [(m["path"], m["format"], m["operators"]) for m in shown["models"][:2]] == [
        ("sub.circle", "circle", {"SUB": 1}),
        ("neg.tflite", "tflite", {"NEG": 1}),
    ]
    assert "path         relu.tflite" in command("inspect", "package").stdout


def test_the_configuration_sets_threads_and_the_rest_is_named(package, command):
    package(config=" NUM_THREADS = 1 # one\n\nFP16_ENABLE=1\nEXECUTOR=Linear\n")
    done = command("bench", "package", "--runs", "1", "--json")
    assert json.loads(done.stdout)["threads"] == 1
    assert "FP16_ENABLE=1" in done.stderr
    assert "EXECUTOR" not in done.stderr
    for config, message in [("NUM_THREADS=many", "must be a count"), ("fast", "KEY=value")]:
        with pytest.raises(hr.ModelError, match=message):
            hr.Model(package(config=config))


@each(
    "change, message",
    [
        ({"models": []}, 'lists no "models"'),
        ({"models": ["gone.tflite"]}, 'no file "gone.tflite"'),
        ({"models": ["metadata/MANIFEST"]}, "not a TFLite or circle model"),
        ({"model-types": ["tvn"]}, 'type "tvn"'),
        ({"pkg-outputs": []}, 'needs "pkg-outputs"'),
        ({"pkg-outputs": ["3:0:0"]}, 'no output "3:0:0"'),
        ({"pkg-outputs": ["0:0"]}, "model:subgraph:position"),
        ({"pkg-inputs": ["1:0:0"]}, 'nothing feeds input "0:0:1"'),
        ({"pkg-inputs": ["1:0:0", "0:0:1", "2:0:0"]}, "fed twice"),
        ({"model-connect": [{"from": "0:0:0", "to": ["0:0:0"]}]}, "cycle"),
    ],
)
def test_mistakes_in_the_manifest(package, change, message):
    with pytest.raises(hr.Error, match=message):
        hr.Model(package(JOINED | change))


def test_no_path_leaves_the_package(package, tmp_path):
    outside = tmp_path / "outside.tflite"
    outside.write_bytes(MODELS["neg.tflite"])
    (package() / "link.tflite").symlink_to(outside)
    paths = [
        "../outside.tflite",
        "metadata/../../outside.tflite",
        "..\\outside.tflite",
        str(outside),
    ]
    for manifest in [
        *({"models": [path]} for path in [*paths, "link.tflite"]),
        {"configs": ["../../outside.tflite"]},
    ]:
        with pytest.raises(hr.ModelError, match="leaves the package"):
            hr.Model(package(manifest))
    for path in paths:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr("metadata/MANIFEST", '{"models": ["neg.tflite"]}')
            archive.writestr("neg.tflite", MODELS["neg.tflite"])
            archive.writestr(path, "")
        with pytest.raises(hr.ModelError, match="leaves the package"):
            hr.Model(content.getvalue())
