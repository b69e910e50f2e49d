"""Strings and maps through pipelines, the command and the server."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from servers import Triton, call, infer, serve, tensor
from support import load, make_model, node, outcomes, single, spec

import headrace as hr

ML = {"domain": "ai.onnx.ml"}
OPSETS = {"opset_imports": [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]}
SCORES = {"cat": [0.75, 0.25], "chien": [0.0, 1.0], "猫": [1.0, 0.0], "other": [0.5, 0.5]}
WORDS = list(SCORES)


def map_type():
    return helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(1, []))


def classifier():
    """From a column of words to each with a "!", and to its scores by name."""
    nodes = [
        node("StringConcat", ["x", "mark"], ["loud"]),
        node("LabelEncoder", ["x"], ["row"], keys_strings=WORDS[:3], values_int64s=[0, 1, 2], **ML),
        node("Gather", ["table", "row"], ["scores"]),
        node("ZipMap", ["scores"], ["named"], classlabels_strings=["cat", "dog"], **ML),
    ]
    named = helper.make_value_info("named", helper.make_sequence_type_proto(map_type()))
    weights = {"mark": np.array("!", object), "table": np.float32([*SCORES.values()])}
    inputs, outputs = [spec("x", ["n"], object)], [spec("loud", ["n"], object), named]
    return make_model(nodes, inputs, outputs, weights, **OPSETS)


def vectorizer():
    nodes = [node("DictVectorizer", ["x"], ["y"], string_vocabulary=["a", "ß"], **ML)]
    return make_model(
        nodes, [helper.make_value_info("x", map_type())], [spec("y", [1, 2])], **OPSETS
    )


def maps_of(words):
    return [dict(zip(["cat", "dog"], SCORES[word], strict=True)) for word in words]


def loud(words):
    return [f"{word}!" for word in words]


@pytest.mark.parametrize(
    "options", [{}, {"batch": hr.Batch(8, timeout_ms=20)}, {"place": "process"}]
)
def test_a_pipeline_takes_texts_and_lists_and_arrays_of_them(options, tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx")
    outputs = hr.FlowNode(hr.Model(tmp_path / "m.onnx"), **options)(hr.FlowData("x"))
    messages = ["猫", WORDS, np.array(WORDS[:2]), 5, np.array(WORDS[1:], object)]
    results = outcomes(hr.FlowGraph(list(outputs)), messages)
    assert results.pop(3).startswith("failed")
    assert results == [(loud(w), maps_of(w)) for w in (["猫"], WORDS, WORDS[:2], WORDS[1:])]


def test_a_pipeline_takes_a_dict_or_its_json():
    flow = hr.FlowGraph(
        [hr.FlowNode(load(vectorizer()))(hr.FlowNode(lambda x: x[0])(hr.FlowData("x")))]
    )
    messages = [[{"ß": 2.5, "unknown": 1}], ['{"a": 3}'], [{}]]
    assert outcomes(flow, messages) == [[[0, 2.5]], [[3, 0]], [[0, 0]]]


def test_a_batched_function_gets_strings_together():
    flow = single(lambda texts: texts + "!", batch=hr.Batch(4, timeout_ms=20))
    assert outcomes(flow, [np.array(["a"]), np.array(["bcd", "é"])]) == [["a!"], ["bcd!", "é!"]]


@pytest.mark.parametrize("given", ["unicode.npy", "bytes.npy", "words.json"])
def test_the_command_reads_strings_and_writes_maps(given, command, tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx")
    np.save(tmp_path / "unicode.npy", np.array(WORDS))
    np.save(tmp_path / "bytes.npy", np.char.encode(WORDS, "utf-8"))
    (tmp_path / "words.json").write_text(json.dumps(WORDS, ensure_ascii=False), "utf-8-sig")
    outputs = json.loads(command("run", "m.onnx", given, "--json").stdout)["outputs"]
    assert [output["values"] for output in outputs] == [loud(WORDS), maps_of(WORDS)]
    assert "猫!" in command("run", "m.onnx", given, "-o", "out.npz").stdout
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["loud"].tolist() == loud(WORDS)
        assert saved["named.keys"].tolist() == ["cat", "dog"]
        assert saved["named"].tolist() == [*SCORES.values()]


def test_the_command_reads_a_map_and_refuses_pickles(command, tmp_path):
    onnx.save(vectorizer(), tmp_path / "v.onnx")
    onnx.save(classifier(), tmp_path / "m.onnx")
    (tmp_path / "row.json").write_text('{"ß": 2}')
    outputs = json.loads(command("run", "v.onnx", "row.json", "--json").stdout)["outputs"]
    assert outputs[0]["values"] == [[0, 2]]
    np.save(tmp_path / "objects.npy", np.array(WORDS, object))
    assert "astype(str)" in command("run", "m.onnx", "objects.npy", status=1).stderr
    assert "string" in command("inspect", "m.onnx").stdout
    command("bench", "m.onnx", "--runs", "2")


def test_the_command_reads_missing_numbers(command, tmp_path):
    imputer = node(
        "Imputer", ["x"], ["y"], imputed_value_floats=[7.0], replaced_value_float=np.nan, **ML
    )
    onnx.save(
        make_model([imputer], [spec("x", [1, 3])], [spec("y", [1, 3])], **OPSETS),
        tmp_path / "m.onnx",
    )
    (tmp_path / "row.json").write_text('[[1, "NaN", "-Infinity"]]')
    outputs = json.loads(command("run", "m.onnx", "row.json", "--json").stdout)["outputs"]
    assert outputs[0]["values"] == [[1, 7, "-Infinity"]]
    (tmp_path / "row.json").write_text("[[1, null, 3]]")
    assert (
        'write a missing number as "NaN"' in command("run", "m.onnx", "row.json", status=1).stderr
    )


def test_a_pipeline_file_classifies_lines(command, tmp_path):
    onnx.save(classifier(), tmp_path / "m.onnx")
    nodes = [{"name": "m", "model": "m.onnx", "inputs": ["x"]}]
    pipeline = {"version": 1, "inputs": ["x"], "nodes": nodes, "outputs": ["m:1"]}
    (tmp_path / "flow.json").write_text(json.dumps(pipeline))
    lines = command("run", "flow.json", "--json", stdin="猫\ncat\n").stdout.splitlines()
    assert [json.loads(line)["values"] for line in lines] == [[maps_of([w])] for w in ("猫", "cat")]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_server_gives_each_caller_its_strings_and_maps(protocol):
    def ask(caller):
        words = [WORDS[(caller + i) % 4] for i in range(1 + caller % 3)]
        result = Triton(server, protocol).infer("m", np.char.encode(words, "utf-8").astype(object))
        assert [text.decode() for text in result.as_numpy("loud")] == loud(words)
        assert [json.loads(text) for text in result.as_numpy("named")] == maps_of(words)

    with serve({"m": load(classifier())}) as server, ThreadPoolExecutor(6) as pool:
        list(pool.map(ask, range(24)))
        metadata = call(server, "/v2/models/m").json
        assert {port["datatype"] for port in metadata["inputs"] + metadata["outputs"]} == {"BYTES"}


def test_the_server_takes_a_map_as_json():
    with serve({"v": load(vectorizer())}) as server:
        assert infer(server, "v", tensor(['{"a": 4}'])).json["outputs"][0]["data"] == [4, 0]
        for bad in (["{"], ["[1]"], ['{"a": "x"}'], ["{}", "{}"]):
            assert infer(server, "v", tensor(bad)).status == 400
