import os
import re
import subprocess
import sys

import numpy as np
import pytest
from support import assert_matches_onnxruntime


def run(*command, cwd, **environment):
    return subprocess.check_output(command, cwd=cwd, env={**os.environ, **environment}, text=True)


def check_colours(output):
    assert re.findall(r"-> (\w+)", output) == ["red", "blue", "node", "yellow"]
    assert '"parse" failed on message 3' in output


def test_python_pipeline(root, tmp_path):
    check_colours(run(sys.executable, root / "examples/pipeline.py", cwd=tmp_path))


def test_cpp_pipeline(cpp_examples, tmp_path):
    check_colours(run(cpp_examples / "pipeline", cwd=tmp_path))


def test_cpp_training(cpp_examples, tmp_path):
    assert (
        run(cpp_examples / "training", cwd=tmp_path)
        == "loss 21.00 -> 0.00; at 10 the line is 21.00\n"
    )


def test_parts(root, tmp_path):
    assert run(sys.executable, root / "examples/parts.py", cwd=tmp_path).splitlines() == [
        "picture 1: 6 tiles, most edges in row 1, column 2",
        "picture 2: 600 tiles, most edges in row 7, column 11",
    ]


@pytest.fixture
def search(root, tmp_path):
    (tmp_path / "notes.txt").write_text(
        "Bake the loaf for forty minutes.\n\nThe puppy barked at the postman.\n"
    )
    script = root / "examples/semantic_search.py"
    return lambda query, **environment: run(
        sys.executable, script, "--folder", ".", query, cwd=tmp_path, **environment
    )


def test_without_the_hub_it_learns_digits(search, tmp_path):
    output = search("barking puppies", HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "empty"))
    assert "cannot be reached" in output
    assert float(re.findall(r"([\d.]+)% right of 360 digits", output)[0]) >= 95


@pytest.fixture
def minilm():
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")


def test_search_by_meaning(search, minilm):
    output = search("a noisy dog")
    assert "cannot be reached" not in output
    assert re.findall(r"notes.txt:(\d)", output) == ["3", "1"]


def test_text_classifier(root, tmp_path, minilm):
    for name, words in [
        ("pets", "dog cat puppy kitten parrot"),
        ("food", "bread soup rice pie stew"),
    ]:
        lines = [
            f"I {verb} the {word} today."
            for verb in ("like", "saw", "want")
            for word in words.split()
        ]
        (tmp_path / f"{name}.txt").write_text("\n\n".join(lines))
    script = root / "examples/text_classifier.py"
    assert "100% after" in run(sys.executable, script, "--folder=.", "--epochs=6", cwd=tmp_path)


def test_minilm_matches_onnxruntime(minilm):
    def tokens(batch, length):
        ids = np.random.default_rng(0).integers(0, 30522, (batch, length))
        return {"input_ids": ids, "attention_mask": (ids > 3000) * 1, "token_type_ids": ids % 2}

    assert_matches_onnxruntime(minilm, tokens(1, 128), tokens(32, 32), tokens(3, 1))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"src/base/a.cc": '#include "engine/engine.h"'}, "src/base/a.cc includes engine/engine.h"),
        (
            {"src/ir/a.h": '#include "ir/b.h"', "src/ir/b.h": '#include "a.h"'},
            "includes form a cycle: src/ir/a.h -> src/ir/b.h -> src/ir/a.h",
        ),
        (
            {"python/headrace/errors.py": "import headrace._core", "python/headrace/_core.pyi": ""},
            "headrace.errors imports headrace._core",
        ),
        (
            {
                "python/headrace/_base/a.py": "from headrace._base import b",
                "python/headrace/_base/b.py": "def f():\n    from headrace._base.a import g",
            },
            "imports form a cycle: headrace._base.a -> headrace._base.b -> headrace._base.a",
        ),
    ],
)
def test_the_layering_check_can_fail(root, tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    check = [sys.executable, root / "tools/check_layers.py", tmp_path]
    done = subprocess.run(check, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and message in done.stderr
