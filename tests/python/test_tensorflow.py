"""Frozen TensorFlow graphs. store_tensorflow_cases.py has had TensorFlow compute the results."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, assert_matches_onnxruntime
from tensorflow_files import constant, field, node, placeholder

import headrace as hr

with np.load(Path(__file__).parents[1] / "stored/tensorflow_cases.npz") as archive:
    STORED = dict(archive)
CASES = [key.removesuffix("/graph") for key in STORED if key.endswith("/graph")]
X = placeholder("x", [-1])


def graph_of(case):
    return STORED[f"{case}/graph"].tobytes()


def arrays(prefix):
    return {key.removeprefix(prefix): x for key, x in STORED.items() if key.startswith(prefix)}


def check(model, case):
    results = model.run(arrays(f"{case}/in/"))
    actual = {spec.name: result for spec, result in zip(model.outputs, results, strict=True)}
    expected = arrays(f"{case}/out/")
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        np.testing.assert_allclose(actual[name], wanted, rtol=2e-5, atol=2e-6, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_results_are_tensorflows(case):
    check(hr.Model(graph_of(case)), case)


@pytest.mark.parametrize("case", ["keras images", "keras text"])
def test_a_file_runs_at_any_batch_and_saves_as_onnx(case, tmp_path):
    (tmp_path / "net.pb").write_bytes(graph_of(case))
    x, expected = STORED[f"{case}/in/x0"], STORED[f"{case}/out/Identity"]
    for _ in range(2):
        model = hr.Model(tmp_path / "net.pb", cache_dir=tmp_path / "cache")
        assert_close(model.run([x[[1, 0, 1]]]), [expected[[1, 0, 1]]])
    assert model.stats()["cache_hits"] == 1
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("x0", [None, *x.shape[1:]])]
    hr.Graph.load(tmp_path / "net.pb").save(tmp_path / "net.onnx")
    assert_matches_onnxruntime(str(tmp_path / "net.onnx"), {"x0": x})


def test_a_transformers_parts_are_recognised(command, tmp_path):
    (tmp_path / "net.pb").write_bytes(graph_of("keras text"))
    plan = json.dumps(json.loads(command("inspect", "net.pb", "--plan", "--json").stdout))
    assert all(word in plan for word in ("layer_norm", "gelu", "attention"))


def test_outputs_are_what_nothing_reads_and_any_value_can_be_chosen():
    halves = node("halves", "Split", "axis", "x", num_split=field(3, 2))
    graph = node("sum", "AddV2", "halves", "halves:1", "^wait") + halves + node("wait", "NoOp")
    graph += placeholder("unread", [1]) + X + constant("axis", np.int32(0))
    model = hr.Model(graph)
    assert [spec.name for spec in model.inputs + model.outputs] == ["unread", "x", "sum"]
    assert model.run([[0], [1, 2, 10, 20]])[0].tolist() == [11, 22]
    assert hr.Model(graph, outputs=["halves:1"]).run([[1, 2]])[0].tolist() == [2]


def test_chosen_outputs_cut_off_what_is_unsupported():
    graph = X + node("pool", "Relu", "x") + node("odd", "Unheard", "pool") + node("y", "Neg", "odd")
    model = hr.Model(graph, outputs=["pool:0"])
    assert (model.outputs[0].name, model.run([[-1, 2]])[0].tolist()) == ("pool:0", [0, 2])
    with pytest.raises(hr.ModelError, match="Unheard"):
        hr.Model(graph, outputs=["y"])


def test_assertions_and_waiting_nodes_hide_no_result():
    guard = node("check/AssertGuard", "If", "x") + node("end", "NoOp", "^y")
    assert hr.Model(X + node("y", "Neg", "x") + guard).run([[1]])[0].tolist() == [-1]


def test_the_tail_of_erfc_keeps_its_digits():
    x = np.float32([-3, 0.5, 1.5, 1.6, 3, 5, 9])
    (actual,) = hr.Model(X + node("y", "Erfc", "x")).run([x])
    np.testing.assert_allclose(actual, [math.erfc(each) for each in x], rtol=2e-5)


def test_one_error_lists_all_that_is_missing():
    with pytest.raises(hr.ModelError) as caught:
        hr.Model(STORED["unsupported"].tobytes())
    for words in ("MatrixInverse", "Cholesky", "Transpose whose input 1 is computed"):
        assert words in str(caught.value)
    with pytest.raises(hr.ModelError, match="freeze the graph"):
        hr.Model(STORED["unfrozen"].tobytes())


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (X + node("y", "Neg", "z"), 'reads "z", which does not exist'),
        (
            X + node("a", "Neg", "b") + node("b", "Neg", "a") + node("y", "Neg", "a"),
            "depends on itself",
        ),
        (X + X + node("y", "Neg", "x"), 'two nodes are named "x"'),
        (X + node("y", "AddV2", "x"), "has 1 input, but needs 2"),
        (X + node("y", "Neg", "x:one"), "does not name a node's output"),
        (X + node("y", "Neg", "x:1"), 'reads output 1 of "x"'),
        (X, "computes nothing"),
        (constant("c", np.float32([1]), [2]) + node("y", "Neg", "c"), "4 bytes for float32 .2."),
        (X + node("y", "Unpack", "x", num=field(3, 1 << 40)), "cannot have 1099511627776 outputs"),
        (X + node("y", "Neg", "x")[:-1], "damaged, or cut off"),
        (b'node {\n  name: "x"', "as_text=False"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_graph_is_refused(graph, message):
    with pytest.raises(hr.ModelError, match=message):
        hr.Model(graph)


def test_a_function_that_calls_itself_is_refused():
    body = node("again", "f", "x").replace(b"\n", b"\x1a", 1)
    signature = field(1, "f") + field(2, field(1, "x"))
    library = field(2, field(1, field(1, signature) + body))
    with pytest.raises(hr.ModelError, match="more than 32 deep"):
        hr.Model(X + node("y", "f", "x") + library)


def test_a_saved_model_is_told_to_freeze(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(field(1, 1) + field(2, field(1, field(4, "serve"))))
    for path in (tmp_path, tmp_path / "saved_model.pb"):
        with pytest.raises(hr.ModelError, match="SavedModel; freeze it"):
            hr.Model(path)


def test_a_long_chain_needs_no_stack():
    chain = b"".join(node(f"n{i + 1}", "Neg", f"n{i}") for i in reversed(range(20_001)))
    assert hr.Model(placeholder("n0", [1]) + chain).run([[2]])[0].tolist() == [-2]
