"""The manual's code runs, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from servers import Command, call
from tflite_files import fed, one_operator

import headrace as hr

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def write_the_readers_files(folder):
    graph = hr.Graph()
    means = graph.op(
        "Flatten", graph.op("GlobalAveragePool", graph.input("x", np.float32, ["batch", 3, 2, 2]))
    )
    graph.output(means @ np.eye(3, dtype=np.float32))
    graph.save(folder / "model.onnx"), graph.save(folder / "net.onnx")
    for shade in range(5):
        (folder / f"flowers/kind{shade}").mkdir(parents=True)
        for name in "ab":
            (folder / f"flowers/kind{shade}/{name}.ppm").write_bytes(
                b"P6 2 2 255 " + bytes([50 * shade] * 12)
            )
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
