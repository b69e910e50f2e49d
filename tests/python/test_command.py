import json
import shutil
import zipfile

import numpy as np
import onnx
import pytest
from support import assert_close, make_model, node, normal, outcomes, single, spec

import headrace as hr

A, B = normal(2, 3), normal(3, seed=1)


@pytest.fixture(autouse=True)
def files(tmp_path, root):
    nodes = [node("Sub", ["a", "b"], ["less"]), node("ArgMax", ["less"], ["größte"])]
    outputs = [spec("less", ["n", 3]), spec("größte", [1, 3], np.int64)]
    onnx.save(
        make_model(nodes, [spec("a", ["n", 3]), spec("b", [3])], outputs), tmp_path / "m.onnx"
    )
    np.save(tmp_path / "a.npy", A), np.save(tmp_path / "b.npy", B)
    np.save(tmp_path / "odd.npy", np.asfortranarray(A.astype(">f8")))
    np.savez_compressed(tmp_path / "named.npz", b=B, a=A), np.savez(tmp_path / "listed.npz", A, B)
    shutil.copytree(root / "examples/files", tmp_path / "flow")


@pytest.mark.parametrize(
    "inputs", [["a.npy", "b.npy"], ["b=b.npy", "odd.npy"], ["named.npz"], ["-i", "listed.npz"]]
)
def test_run_reads_and_writes_arrays(tmp_path, command, inputs):
    assert "less float32 [2, 3]:" in command("run", "m.onnx", *inputs, "-o", "out.npz").stdout
    with np.load(tmp_path / "out.npz") as outputs:
        assert_close(outputs["less"], A - B)
        assert_close(outputs["größte"], A.argmax(axis=0, keepdims=True))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_with_the_records_of_one_past_2_gib(tmp_path, command, monkeypatch, save):
    monkeypatch.setattr("zipfile.ZIP64_LIMIT", 10)
    with (tmp_path / "WIDE.NPZ").open("wb") as file:
        save(file, a=(a := normal(300_000, 3)), b=B)
    command("run", "m.onnx", "WIDE.NPZ", "-o", "out.npz")
    with np.load(tmp_path / "out.npz") as outputs:
        assert_close(outputs["less"], a - B)


def test_an_archive_that_is_packed_in_another_way(tmp_path, command):
    with zipfile.ZipFile(tmp_path / "other.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.write(tmp_path / "a.npy", "a.npy")
    assert "another method than deflate" in command("run", "m.onnx", "other.npz", status=1).stderr


def test_run_writes_npy_and_json(tmp_path, command):
    onnx.save(
        make_model([node("Log", ["x"], ["y"])], [spec("x")], [spec("y")]), tmp_path / "log.onnx"
    )
    np.save(tmp_path / "x.npy", np.array([1, 0, -1], np.float32))
    command("run", "log.onnx", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), [0, -np.inf, np.nan])
    (output,) = json.loads(command("run", "log.onnx", "x.npy", "--json").stdout)["outputs"]
    assert output == {
        "name": "y",
        "dtype": "float32",
        "shape": [3],
        "values": [0, "-Infinity", "NaN"],
    }


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "subcommand"),
        ("run m.onnx --threads 0", 2, "--threads"),
        ("run m.onnx named.npz -o out.npy", 2, "write a .npz"),
        ("run flow/lengths.json -o out.npz", 2, "is for models"),
        ("bench m.onnx --dim n", 2, "batch=8"),
        ("bench m.onnx --dim m=3", 1, '"n"'),
        ("run none.onnx", 1, "No such file"),
        ("run a.npy", 1, "it is a NumPy array"),
        ("run m.onnx a.npy", 1, 'input "b" is missing'),
        ("run m.onnx b.npy a.npy", 1, "rank 1"),
        ("run m.onnx m.onnx", 1, "not a .npy or .npz file"),
        ("run m.onnx named.npz -o nowhere/out.npz", 1, 'cannot write "nowhere/out.npz"'),
        ("run flow/lengths.json none.txt", 1, "No such file"),
        ("run flow/lengths.json m.onnx", 1, "not UTF-8"),
    ],
)
def test_failures_go_to_standard_error(command, arguments, status, message):
    assert message in command(*arguments.split(), status=status).stderr


@pytest.mark.parametrize("name", ["a.npy", "named.npz"])
def test_arrays_that_are_cut_off(tmp_path, command, name):
    whole = (tmp_path / name).read_bytes()
    for size in (7, 40, len(whole) - 20):
        (tmp_path / name).write_bytes(whole[:size])
        assert "cut off" in command("run", "m.onnx", name, status=1).stderr


def test_inspect_bench_and_ops(command):
    facts = json.loads(command("inspect", "m.onnx", "--json").stdout)
    assert facts["inputs"][0] == {"name": "a", "dtype": "float32", "shape": ["n", 3]}
    assert facts["operators"] == {"Sub": 1, "ArgMax": 1}
    assert "float32 [5, 3]" in command("inspect", "m.onnx", "--plan", "--dim", "n=5").stdout
    assert "needs --plan" in command("inspect", "m.onnx", "--executor", "parallel", status=2).stderr
    timing = json.loads(
        command("bench", "m.onnx", "--runs", "7", "--threads", "1", "--json").stdout
    )
    assert (timing["runs"], timing["threads"]) == (7, 1)
    assert "Conv " in command("ops").stdout


def test_a_pipeline_over_standard_input_and_files(tmp_path, command):
    (tmp_path / "lines.txt").write_bytes("\ufeffa bcd größe\r\n\r\nwxyz".encode())
    expected = [["a bcd größe", 4], ["", None], ["wxyz", 4]]
    for source, text in ((["lines.txt"], ""), ([], "a bcd größe\n\nwxyz\n")):
        lines = command(
            "run", "flow/lengths.json", *source, "--json", stdin=text
        ).stdout.splitlines()
        assert [json.loads(line) for line in lines] == [
            {"id": i + 1, "values": v} for i, v in enumerate(expected)
        ]
    assert command("run", "flow/lengths.json", stdin="four\n").stdout == "1\tfour\t4.0\n"


def write_flow(path, *nodes, inputs=("x",), **more):
    path.write_text(
        json.dumps(
            {"version": 1, "inputs": inputs, "nodes": nodes, "outputs": [nodes[-1]["name"]], **more}
        )
    )
    return path


def test_a_pipeline_with_a_model_goes_on_after_a_bad_message(tmp_path, command):
    model = {"name": "m", "model": "m.onnx", "threads": 1, "inputs": ["a", "b"]}
    write_flow(tmp_path / "f.json", model, inputs=["a", "b"], outputs=["m:0"])
    text = '{"a": [[1]], "b": [1, 1, 1]}\n{"a": [[1, 2, 3.5]], "b": [1, 1, 1]}\n'
    done = command("run", "f.json", "--as", "json", "--json", stdin=text, status=1)
    bad, good = map(json.loads, done.stdout.splitlines())
    assert "must have size 3" in bad["error"] and good["values"] == [[[0, 1, 2.5]]]
    assert "1 message failed" in done.stderr
    assert_close(
        np.float32(json.loads(command("run", "f.json", "named.npz", "--json").stdout)["values"][0]),
        A - B,
    )


def test_functions_from_a_cpp_library(tmp_path, cpp_examples):
    library = cpp_examples / "libtext_functions.so"
    assert outcomes(single(hr.FunctionPp.load(library, "words", shortest=2)), ["a bc def"]) == [
        "bc",
        "def",
    ]
    with pytest.raises(hr.ModelError, match='no function "letters"'):
        hr.FunctionPp.load(library, "letters")
    with pytest.raises(hr.ModelError, match="refused its parameters"):
        hr.FunctionPp.load(library, "words", longest=2)
    words = {
        "name": "w",
        "library": str(library),
        "function": "words",
        "parameters": {"shortest": 3},
        "inputs": "x",
    }
    write_flow(tmp_path / "inner.json", words)
    outer = write_flow(
        tmp_path / "outer.json",
        {"name": "n", "flow": "inner.json", "inputs": "x"},
        {"name": "pairs", "python": "builtins:tuple", "inputs": "n", "window": {"size": 2}},
    )
    assert outcomes(hr.FlowGraph.load(outer), ["one a two three"]) == [("one", "two"), ("three",)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"replica": 2}, 'node "n": unknown key "replica"; did you mean "replicas"'),
        ({"batch": {"maxsize": 2}}, 'did you mean "max_size"'),
        ({"replicas": "2"}, "must be a whole number"),
        ({"replicas": 1.5}, "must be a whole number"),
        ({"replicas": 2**63}, "must be a whole number"),
        ({"replicas": 0.0}, "replicas is 0"),
        ({"replicas": 0}, "replicas is 0"),
        ({"inputs": ["X"]}, 'no node or input "X"; did you mean "x"'),
        ({"inputs": ["x:1"]}, "no output 1"),
        ({"inputs": ["n"]}, "cycle"),
        ({"model": "m.onnx"}, "exactly one of"),
        ({"python": "builtins:nothing"}, "AttributeError"),
        ({"python": None, "flow": "f.json"}, "name itself"),
    ],
)
def test_mistakes_in_a_pipeline_file(tmp_path, change, message):
    path = write_flow(
        tmp_path / "f.json", {"name": "n", "python": "builtins:len", "inputs": ["x"], **change}
    )
    with pytest.raises(hr.ModelError, match=message):
        hr.FlowGraph.load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2, "new": 1}', "format version 2"),
        ('{"nodes": []}', '"version": 1'),
        ('{"version": 1,\n"version": 1}', "appears twice"),
        ('{"version": 1,\n}', "line 2"),
    ],
)
def test_files_that_are_not_pipelines(tmp_path, text, message):
    (path := tmp_path / "f.json").write_text(text)
    with pytest.raises(hr.ModelError, match=message):
        hr.FlowGraph.load(path)


def test_inspect_prints_and_draws_a_pipeline_and_names_stay_text(tmp_path, command):
    assert 'node "length": function, 2 replicas' in command("inspect", "flow/lengths.json").stdout
    write_flow(
        tmp_path / "f.json", {"name": 'a"]; evil [\\', "python": "builtins:len", "inputs": "x"}
    )
    assert r'label="a\"]; evil [\\\nfunction"' in command("inspect", "f.json", "--dot").stdout
