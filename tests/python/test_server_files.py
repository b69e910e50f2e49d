"""What `headrace serve` makes of files and folders."""

import json
import socket

import numpy as np
import pytest
from language_models import CONFIGS, write_folder, write_gguf
from servers import WEIGHTS, Command, Triton, call, dense, dense_graph, infer, serve, tensor
from support import assert_close, normal

import headrace as hr

X = normal(2, 4)
CONFIG = """# As Triton's documentation writes them.
name: "dense"
platform: "onnxruntime_onnx"
max_batch_size : 8
input [
  {
    name: "x"
    data_type: TYPE_FP32
    dims: [ 2, 2 ]
    reshape { shape: [ 4 ] }
  }
]
output { name: 'y', data_type: TYPE_FP32, dims: 1 dims: 3 reshape: < shape: [3] > };
dynamic_batching { }
"""


def write_repository(root, config=None, versions=("1",), name="dense"):
    for version in versions:
        (root / name / version).mkdir(parents=True)
        dense_graph(WEIGHTS * int(version)).save(root / name / version / "model.onnx")
    if config is not None:
        (root / name / "config.pbtxt").write_bytes(
            config if isinstance(config, bytes) else config.encode()
        )
    return root


def names_of(server):
    return [(x["name"], x["version"]) for x in call(server, "/v2/repository/index", b"").json]


def test_one_command_serves_every_kind(tmp_path, root):
    dense_graph().save(tmp_path / "my modèle.v2.onnx")
    write_gguf(tmp_path / "tiny.Q8.gguf", CONFIGS["llama"])
    write_folder(tmp_path / "Qwen2.5", CONFIGS["qwen2"])
    write_repository(tmp_path / "repository")
    paths = ["my modèle.v2.onnx", "other=my modèle.v2.onnx", "tiny.Q8.gguf", "Qwen2.5/"]
    paths += ["repository", root / "examples/files/lengths.json"]
    with Command(tmp_path, *paths, "--context", "64", "--max-request-size", "2K") as server:
        names = [name for name, _ in names_of(server)]
        assert names == ["my modèle.v2", "other", "tiny.Q8", "Qwen2.5", "dense", "lengths"]
        for name in ["my modèle.v2", "other", "dense"]:
            assert_close(Triton(server, "grpc").infer(name, X).as_numpy("y"), X @ WEIGHTS)
        request = {"model": "tiny.Q8", "prompt": [5, 6], "max_tokens": 99, "ignore_eos": True}
        assert call(server, "/v1/completions", request).json["usage"]["total_tokens"] == 64
        (port,) = call(server, "/v2/models/lengths").json["inputs"]
        assert infer(server, "lengths", tensor(["a bc"], port["name"])).status == 200
        assert infer(server, "dense", tensor(normal(99, 4))).status == 413
    assert 'Serving the language model "tiny.Q8"' in server.log.read_text()


def test_a_model_from_the_hub_has_both_names(tmp_path, monkeypatch):
    folder = write_folder(tmp_path / "snapshot", CONFIGS["llama"])
    monkeypatch.setattr("headrace._language.hub.download", lambda *_: folder)
    with serve(["Owner/Tiny-1.5"]) as server:
        for name in ["Tiny-1.5", "Owner/Tiny-1.5"]:
            answer = call(server, "/v1/completions", {"model": name, "prompt": [5]})
            assert answer.json["model"] == "Tiny-1.5"


def test_the_key_comes_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_API_KEY", "sesame")
    with Command(tmp_path, write_repository(tmp_path / "r")) as server:
        assert call(server, "/v2").status == 401
        assert call(server, "/v2", headers={"Authorization": "bearer sesame"}).status == 200


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["absent.onnx"], 1, "absent.onnx"),
        (["."], 1, "neither a language model nor a repository"),
        (["a.onnx", "./a.onnx"], 1, 'two models are named "a"'),
        (["a.onnx", "--host", "0.0.0.0"], 1, "needs an API key"),
        (["a.onnx", "--weights", "int8"], 1, "for language models"),
        (["a.onnx", "--max-queue", "0"], 2, "--max-queue"),
        ([], 2, "paths is required"),
    ],
)
def test_a_bad_command_is_named(command, tmp_path, arguments, status, words):
    dense_graph().save(tmp_path / "a.onnx")
    done = command("serve", *arguments, "--port", "0", status=status)
    assert words in done.stderr and done.stdout == ""


def test_bad_arguments_are_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(hr.Error, match=f"port {port} .* choose another gRPC port"):
            hr.serve({"dense": dense()}, port=0, grpc_port=port)
    graph = hr.Graph()
    graph.output(graph.op("SequenceConstruct", graph.input("x", np.float32, [1])), "list")
    for models, error, words in [
        ({}, hr.InputError, "nothing to serve"),
        (dense(), hr.InputError, "need a name"),
        ({"a": len}, hr.InputError, "can be served"),
        ({"a\n": dense()}, hr.InputError, "printable"),
        ({"a/infer": dense()}, hr.InputError, "part of a URL"),
        ({"a": "absent.onnx"}, FileNotFoundError, "absent.onnx"),
        ({"a": hr.Model(graph)}, hr.ModelError, '"a" cannot be served: "list" is'),
    ]:
        with pytest.raises(error, match=words):
            serve(models)


def test_frozen_inputs_are_left_out():
    graph = hr.Graph()
    graph.output(graph.input("a", np.float32, [1]) + graph.input("x", np.float32, ["n"]))
    model = hr.Model(graph)
    model.load(frozen_inputs={"a": np.float32([10])})
    with serve({"sum": model}) as server:
        assert infer(server, "sum", tensor(np.float32([1, 2]))).json["outputs"][0]["data"] == [
            11,
            12,
        ]


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        (None, ["10"]),
        ("version_policy { latest { num_versions: 2 } }", ["2", "10"]),
        ("version_policy: { all: {} }", ["1", "2", "10"]),
        ("version_policy { specific { versions: [2, 1] } }", ["1", "2"]),
    ],
)
def test_versions(tmp_path, policy, versions):
    write_repository(tmp_path, policy, ["1", "2", "10", "011"])
    (tmp_path / "README.md").touch()
    with serve(tmp_path) as server:
        assert names_of(server) == [("dense", version) for version in versions]
        for protocol in ["http", "grpc"]:
            triton = Triton(server, protocol)
            for version in ["", *versions]:
                y = triton.infer("dense", X, model_version=version).as_numpy("y")
                assert_close(y, X @ WEIGHTS * int(version or versions[-1]))
        assert "has no version" in call(server, "/v2/models/dense/versions/3").json["error"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_configuration_reshapes(tmp_path, encoding, newline):
    write_repository(tmp_path, CONFIG.replace("\n", newline).encode(encoding))
    with serve({"renamed": tmp_path / "dense"}) as server:
        assert call(server, "/v2/models/renamed").json["inputs"][0]["shape"] == [-1, 2, 2]
        y = Triton(server, "http").infer("renamed", X.reshape(2, 2, 2)).as_numpy("y")
        assert_close(y, (X @ WEIGHTS)[:, None])
        assert "takes [-1, 2, 2]" in infer(server, "renamed", tensor(X)).json["error"]


def test_what_only_tunes_triton_gets_one_warning(tmp_path, capfd):
    config = "instance_group [{ kind: KIND_CPU }] dynamic_batching { preferred_batch_size: [4] }"
    serve(write_repository(tmp_path, config)).close()
    (line,) = capfd.readouterr().err.splitlines()
    assert line.endswith('no effect here: "instance_group", "preferred_batch_size"')


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("sequence_batching { }", '"sequence_batching" is not supported'),
        ("\ninput [ { name: 'x' }\n\nname: 'a'", 'line 4: expected "," or "]"'),
        ('name: "a', "line 1: expected a closing quote"),
        ("max_batch_size: many", "must be a whole number"),
        ("a {" * 100, "64 deep"),
        ("version_policy { specific { versions: 4 } }", "no folder for version 4"),
        ("default_model_filename: '../../x.onnx'", "must be a file in the version's folder"),
        ("default_model_filename: 'model.plan'", 'has none of "model.plan"'),
        pytest.param(f"default_model_filename: '{'a' * 300}'", "has none of", id="long name"),
        ("input { name: 'x' dims: 4 reshape { shape: 5 } }", "cannot be reshaped"),
    ],
)
def test_a_bad_configuration_is_named(tmp_path, config, words):
    with pytest.raises(hr.ModelError, match=r"config\.pbtxt") as caught:
        serve(write_repository(tmp_path, config))
    assert words in str(caught.value)


def test_a_reshape_needs_its_tensor(tmp_path):
    with pytest.raises(hr.ModelError, match='reshapes "z", which the model does not have'):
        serve(write_repository(tmp_path, CONFIG.replace('"x"', '"z"')))


def test_a_repository_runs_no_code(tmp_path):
    write_repository(tmp_path, "default_model_filename: 'flow.json'")
    (tmp_path / "dense/1/stages.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    node = {"name": "y", "python": "stages.py:f", "inputs": ["x"]}
    flow = {"version": 1, "inputs": ["x"], "nodes": [node], "outputs": ["y"]}
    (tmp_path / "dense/1/flow.json").write_text(json.dumps(flow))
    with pytest.raises(hr.ModelError):
        serve(tmp_path)
    assert not (tmp_path / "ran").exists()
