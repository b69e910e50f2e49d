"""The command never writes over what it reads, or one result over another."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import dense_model, normal
from tflite_files import fed, one_operator


@pytest.fixture(autouse=True)
def files(tmp_path, root):
    model = dense_model(normal(4, 300))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.npy")
    np.save(tmp_path / "x.npy", normal(2, 4))
    np.save(tmp_path / "y.npy", [0, 1])
    for name in ["d.csv", "d.loss.svg", "report.html"]:
        (tmp_path / name).write_text("1,2,3,4,0\n")
    (tmp_path / "link.npy").symlink_to("x.npy")
    (tmp_path / "hard.npy").hardlink_to(tmp_path / "x.npy")
    (tmp_path / "later").symlink_to("o.onnx")
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "images/cat").mkdir(parents=True)
    (tmp_path / "images/cat/1.pgm").write_bytes(b"P5 1 1 255\n\0")
    (tmp_path / "package/metadata").mkdir(parents=True)
    (tmp_path / "package/metadata/MANIFEST").write_text(json.dumps({"models": ["y.npy"]}))
    (tmp_path / "package/y.npy").write_bytes(one_operator("NEG", fed(normal(2, 4))).bytes())
    shutil.copytree(root / "examples/files", tmp_path / "flow")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run m.onnx x.npy -o x.npy", '--output would overwrite the data "x.npy"'),
        ("run m.onnx x=x.npy -o link.npy", "the data"),
        ("run m.onnx link.npy -o here/images/../x.npy", "the data"),
        ("run m.onnx x.npy -o hard.npy", "the data"),
        ("run m.onnx x.npy -o weights.npy", "a part of the model"),
        ("run package x.npy -o package/y.npy", "a part of the model"),
        ("train m.onnx d.csv -o d.csv", "the data"),
        ("train m.onnx d.csv -o ./m.onnx", 'the model "m.onnx"'),
        ("train m.onnx d.csv -o o.onnx --checkpoint m.onnx", "--checkpoint would overwrite"),
        ("train m.onnx d.csv -o o.onnx --checkpoint weights.npy", "a part of the model"),
        ("train m.onnx x.npy -t y.npy -o o.onnx --plot y.npy", 'the data "y.npy"'),
        ("train m.onnx d.loss.svg -o d.onnx", "--plot would overwrite the data"),
        ("train m.onnx images -o images/cat/1.pgm", "the image"),
        ("train m.onnx d.csv -o o.onnx --checkpoint o.onnx", "--checkpoint and --output are both"),
        ("train m.onnx d.csv -o o.onnx --plot here/later", "--plot and --output are both"),
        ("train m.onnx d.csv -o o.onnx --checkpoint o.loss.svg", "--plot and --checkpoint"),
        ("profile flow/lengths.json report.html -o .", "the report would overwrite the data"),
    ],
)
def test_it_is_refused_before_anything_is_written(tmp_path, command, arguments, message):
    before = contents(tmp_path)
    assert message in command(*arguments.split(), status=2).stderr
    assert contents(tmp_path) == before


def test_results_are_not_appended_to_the_file_that_is_being_read(tmp_path):
    with (tmp_path / "d.csv").open("a") as output:
        run = [sys.executable, "-m", "headrace", "run", "flow/lengths.json", "d.csv"]
        done = subprocess.run(run, cwd=tmp_path, stdout=output, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 2 and b"standard output would overwrite" in done.stderr
    assert (tmp_path / "d.csv").read_text() == "1,2,3,4,0\n"


def test_earlier_results_are_replaced(command):
    train = "train m.onnx d.csv -o o.onnx --checkpoint state --resume"
    for _ in range(2):
        command(*train.split())
        command("run", "m.onnx", "x.npy", "-o", "out.npy")
