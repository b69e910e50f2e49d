"""The manual's code runs, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from photos import write_folder
from servers import Command, call
from support import normal
from tflite_files import fed, one_operator

import headrace as hr

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for folder in ["", "docs", "docs/reference", "examples"]
    for page in sorted((ROOT / folder).glob("*.md"))
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def write_a_classifier(folder):
    """It stands for ResNet-18, with its input and its metadata."""
    graph = hr.Graph()
    image = graph.input("image", np.float32, ["batch", 3, 224, 224])
    patches = graph.op("AveragePool", image, kernel_shape=[32, 32], strides=[32, 32])
    graph.output(graph.op("Flatten", patches) @ normal(147, 20))
    names = [f"class {number}" for number in range(20)]
    (folder / "names.txt").write_text("\n".join(names))
    for file in ["resnet18.onnx", "small.onnx"]:
        hr.Trainer(graph).export(folder / file, class_names=names, mean=0.5, std=0.25)
    write_folder(folder / "photos")


def write_the_readers_files(folder):
    graph = hr.Graph()
    means = graph.op(
        "Flatten", graph.op("GlobalAveragePool", graph.input("x", np.float32, ["batch", 3, 2, 2]))
    )
    graph.output(means @ np.eye(3, dtype=np.float32))
    graph.save(folder / "model.onnx")
    write_a_classifier(folder)
    np.save(folder / "x.npy", x := np.ones(4, np.float32))
    (folder / "package/metadata").mkdir(parents=True)
    (folder / "package/metadata/MANIFEST").write_text('{"models": ["model.tflite"]}')
    for path in ["model.tflite", "package/model.tflite"]:
        (folder / path).write_bytes(one_operator("NEG", fed(x)).bytes())
    shutil.make_archive(folder / "package", "zip", folder / "package")


@each_page
def test_the_code_runs(page, python, command, tmp_path):
    write_the_readers_files(tmp_path)
    python("\n".join(blocks(page, "python")), HF_HUB_DISABLE_PROGRESS_BARS="1")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("headrace serve "):
            with Command(tmp_path, *shlex.split(line, comments=True)[2:]) as server:
                assert call(server, "/").status == 200
        elif line.startswith("headrace "):
            command(*shlex.split(line, comments=True)[1:])
    for code in blocks(page, "cpp"):
        whole = (
            code if "main(" in code else f"#include <headrace/headrace.h>\nint main() {{{code}}}"
        )
        (tmp_path / "app.cc").write_text(whole)
        library = hr.get_library_dir()
        linked = "-lge_runner" if "ge/ge_api.h" in code else "-lheadrace"
        flags = [f"-I{hr.get_include()}", f"-L{library}", f"-Wl,-rpath,{library}", linked]
        subprocess.run(["g++", "-std=c++20", "app.cc", *flags], cwd=tmp_path, check=True)
        subprocess.run(["./a.out"], cwd=tmp_path, check=True)


def test_the_guides_pipeline_file_runs(command, tmp_path):
    page = ROOT / "docs/pipelines.md"
    write_a_classifier(tmp_path)
    (tmp_path / "flow.json").write_text(blocks(page, "json")[0])
    (tmp_path / "stages.py").write_text(blocks(page, "python")[0].partition("images = ")[0])
    assert (
        command("run", "flow.json", "--as", "path", stdin="photos/ant/000.png")
        .stdout.split()[1]
        .isdigit()
    )


def test_the_reference_has_every_public_name():
    listed = re.findall(r"auto\w+:: (\w+)", (ROOT / "docs/site/python.rst").read_text())
    assert sorted(listed) == sorted(hr.__all__)


@each_page
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ], path
