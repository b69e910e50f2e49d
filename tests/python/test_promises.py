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


def defined_symbols(library, *options):
    path = f"{hr.get_library_dir()}/{library}"
    listing = ["nm", "--demangle", "--defined-only", *options, path]
    lines = subprocess.check_output(listing, text=True).splitlines()
    return [tuple(line.split(" ", 2)[1:]) for line in lines]


def public_names(library):
    symbols = [symbol for kind, symbol in defined_symbols(library, "--dynamic") if kind != "A"]
    public = [symbol for symbol in symbols if not symbol.endswith("HEADRACE_PRIVATE")]
    return {re.match(r"(?:[a-z ]+ for )?([\w:~]+)", symbol)[1] for symbol in public}


@pytest.mark.parametrize(
    ("library", "folder", "prefixes"),
    [("libheadrace.so", "headrace", ("hr::",)), ("libheadrace_ge.so", "compat", ("ge::", "acl"))],
)
def test_a_library_exports_only_what_its_headers_declare(root, library, folder, prefixes):
    headers = "".join(path.read_text() for path in (root / "include" / folder).rglob("*.h"))
    names = public_names(library)
    assert len(names) > 50
    assert [name for name in names if not name.startswith(prefixes)] == []
    words = {word for name in names for word in re.findall(r"\w+", name)}
    assert words - set(re.findall(r"\w+", headers)) == set()


def test_the_library_exports_all_that_its_headers_mark(root):
    headers = "".join(path.read_text() for path in (root / "include/headrace").glob("*.h"))
    classes = re.findall(r"^(?:class|struct) HR_API (\w+)", headers, re.MULTILINE)
    functions = re.findall(r"^HR_API [^(]*?(\w+)\(", headers, re.MULTILINE)
    assert "Model" in classes and "devices" in functions
    listed = re.findall(r"hr::(\w+)", (root / "cmake/exports.map").read_text())
    assert {*classes, *functions} - set(listed) == set(), "add them to cmake/exports.map"


def test_the_core_holds_nothing_of_the_graph_engine():
    graph_engine = re.compile(r"\b(ge|gert|FlowFunc|hr::compat)::|^acl")
    core = defined_symbols("libheadrace.so")
    assert any(kind == "t" for kind, _ in core), "hidden symbols must be listed too"
    assert [symbol for _, symbol in core if graph_engine.search(symbol)] == []
    assert any(graph_engine.search(symbol) for _, symbol in defined_symbols("libheadrace_ge.so"))


def test_the_graph_engine_has_no_copy_of_a_variable_of_the_core():
    def variables(library):
        symbols = defined_symbols(library)
        names = {symbol for kind, symbol in symbols if kind in "BbDduV"}
        is_constant = re.compile(r"::k[A-Z]\w*$").search
        return {name for name in names if name.startswith("hr::") and not is_constant(name)}

    core = variables("libheadrace.so")
    assert "hr::trace::switches" in core
    # This one is a constant too.
    assert core & variables("libheadrace_ge.so") <= {"hr::flow::Tag::details() const::none"}


def test_only_dataflow_loads_the_graph_engine(python):
    printed = python("""
        def is_loaded():
            return "libheadrace_ge" in open("/proc/self/maps").read()

        print(is_loaded())
        import headrace.dataflow
        print(is_loaded())
    """)
    assert printed.split() == ["False", "True"]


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
