"""What programs and users' files rely on. Nothing in tests/stored is ever rewritten to pass."""

import re
import runpy
import subprocess

import numpy as np
import pytest

import headrace as hr


@pytest.fixture(scope="module")
def tool(root):
    return runpy.run_path(str(root / "tools/public_api.py"))


@pytest.mark.parametrize("name", ["python", "cpp", "command"])
def test_the_public_api_is_as_recorded(tool, name):
    recorded = (tool["RECORDS"] / f"{name}.txt").read_text().splitlines()
    current = list(tool["APIS"][name]())
    assert tool["lost"](recorded, current) == [], "programs may use these"
    assert current == recorded, "if this is meant to be public, run tools/public_api.py"


def test_a_removal_or_a_new_order_of_fields_is_a_break(tool):
    recorded = ["function f(int)", "member S::a", "member S::b"]
    assert (
        tool["lost"](recorded, ["member S::a", "member S::new", "member S::b", "function f(int)"])
        == []
    )
    assert tool["lost"](recorded, ["member S::b", "member S::a"]) == [
        "function f(int)",
        "member S::b",
    ]


def test_the_library_exports_only_what_the_headers_declare(root):
    listing = ["nm", "-DC", "--defined-only", "-j", f"{hr.get_library_dir()}/libheadrace.so"]
    symbols = subprocess.check_output(listing, text=True).splitlines()
    headers = "".join(path.read_text() for path in (root / "include").rglob("*.h"))
    public = [s for s in symbols if not s.endswith("HEADRACE_PRIVATE") and s != "HEADRACE"]
    names = {re.match(r"(?:[a-z ]+ for )?([\w:~]+)", symbol)[1] for symbol in public}
    assert len(names) > 100 and all(name.startswith(("hr::", "ge::", "acl")) for name in names)
    assert {word for name in names for word in re.findall(r"\w+", name)} <= set(
        re.findall(r"\w+", headers)
    )


def test_a_stored_model_with_variables(root):
    model = hr.Model(root / "tests/stored/variables-1.onnx")
    assert [model.run([[[x]]])[0].item() for x in (1, 2, 4)] == [11, 13, 17]


def test_a_stored_model_with_tflites_arithmetic(root):
    """ReLU, from a scale of 0.25 and a zero point of -3 to 0.5 and 9, which was saved as ONNX."""
    model = hr.Model(root / "tests/stored/quantised-1.onnx")
    assert model.run([np.int8([-7, -3, 1, 17])])[0].tolist() == [9, 9, 11, 19]


def test_a_stored_pipeline(root):
    with hr.FlowGraph.load(root / "tests/stored/pipeline-1.json") as flow:
        assert [result.values[0] for result in flow.map("1234")] == [11 + 12, 13 + 14]
