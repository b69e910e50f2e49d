"""The Open Inference Protocol, through tritonclient and by hand."""

import gzip
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import pytest
from servers import (
    WEIGHTS,
    Gate,
    Triton,
    body_of,
    call,
    counter,
    dense,
    dense_graph,
    identity,
    infer,
    metric,
    pipeline,
    serve,
    tensor,
)
from support import assert_close, eventually, normal
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import headrace as hr

TYPES = [bool, np.float16, np.float32, np.float64, ml_dtypes.bfloat16]
TYPES += [np.dtype(f"{sign}{size}").type for sign in "iu" for size in (1, 2, 4, 8)]
X = normal(2, 4)


def centred_graph():
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["batch", 4])
    graph.output(x - graph.op("ReduceMean", x, np.array([0])), "y")
    return graph


def scaled():
    graph = hr.Graph()
    x, factor = graph.input("x", np.float32, ["n"]), graph.input("factor", np.float32, ["m"])
    graph.output(x * factor, "y")
    return hr.Model(graph)


def words(text):
    yield from text.split()


def described(value):
    return f"{type(value).__name__} {value!r}"


@pytest.fixture(scope="module")
def server():
    models = {np_to_triton_dtype(dtype): identity(dtype) for dtype in TYPES}
    models |= {
        "dense": dense(),
        "centred": hr.Model(centred_graph()),
        "scaled": scaled(),
        "a b/ü": dense(),
    }
    with serve(models | {"echo": pipeline(lambda x: x), "type": pipeline(described)}) as server:
        yield server


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def triton(server, protocol):
    return Triton(server, protocol)


def extremes(dtype):
    if dtype is bool:
        return np.array([[True, False, True]])
    if np.issubdtype(dtype, np.integer):
        return np.array([[np.iinfo(dtype).min, 1, np.iinfo(dtype).max]], dtype)
    limits = ml_dtypes.finfo(dtype)
    special = [np.nan, np.inf, -np.inf, -0.0, 0.1]
    return np.array([[limits.min, limits.max, limits.smallest_subnormal, *special]], dtype)


def test_health_and_metadata(triton):
    client = triton.client
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("dense")
    assert not client.is_model_ready("absent") and not client.is_model_ready("dense", "2")
    about = triton.ask("get_server_metadata")
    assert (about["name"], about["version"]) == ("headrace", hr.__version__)
    model = triton.ask("get_model_metadata", "dense")
    ports = [(x["name"], x["datatype"], list(map(int, x["shape"]))) for x in model["inputs"]]
    assert ports == [("x", "FP32", [-1, 4])] and model["versions"] == ["1"]
    assert [output["name"] for output in model["outputs"]] == ["y", "positive"]


def test_tritons_extensions(triton):
    config = triton.ask("get_model_config", "dense")
    config = config.get("config", config)
    assert config["max_batch_size"] > 1 and "dynamic_batching" in config
    assert (config["input"][0]["data_type"], int(*config["output"][0]["dims"])) == ("TYPE_FP32", 3)
    index = triton.ask("get_model_repository_index")
    assert {"name": "dense", "version": "1", "state": "READY"} in (
        index["models"] if triton.is_grpc else index
    )
    triton.infer("dense", X)
    (statistics,) = triton.ask("get_inference_statistics", "dense")["model_stats"]
    assert int(statistics["inference_stats"]["success"]["count"]) > 0
    with pytest.raises(InferenceServerException, match=r"only as the server starts|no such method"):
        triton.client.load_model("dense")


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_comes_back_with_the_same_bits(triton, dtype):
    x = extremes(dtype)
    y = triton.infer(np_to_triton_dtype(dtype), x).as_numpy("y")
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("dtype", [dtype for dtype in TYPES if dtype is not ml_dtypes.bfloat16])
def test_and_so_it_does_as_json(server, dtype):
    http, x, name = Triton(server, "http"), extremes(dtype), np_to_triton_dtype(dtype)
    given = http.module.InferInput("x", list(x.shape), name).set_data_from_numpy(x, False)
    wanted = http.module.InferRequestedOutput("y", binary_data=False)
    assert http.client.infer(name, [given], outputs=[wanted]).as_numpy("y").tobytes() == x.tobytes()


def test_an_answer_is_strict_json_that_can_be_sent_back(server):
    first = infer(server, "FP32", tensor(np.float32([[np.nan, -np.inf, 0.1]])))
    (output,) = json.loads(first.content, parse_constant=pytest.fail)["outputs"]
    assert output["data"] == ["NaN", "-Infinity", 0.1]
    assert infer(server, "FP32", output | {"name": "x"}).content == first.content


@pytest.mark.parametrize(
    ("dtype", "field"),
    [
        (bool, "bool"),
        (np.int8, "int"),
        (np.int32, "int"),
        (np.int64, "int64"),
        (np.uint16, "uint"),
        (np.uint32, "uint"),
        (np.uint64, "uint64"),
        (np.float32, "fp32"),
        (np.float64, "fp64"),
    ],
)
def test_grpcs_typed_contents(server, dtype, field):
    x, name = extremes(dtype), np_to_triton_dtype(dtype)
    given = {"name": "x", "datatype": name, "shape": x.shape}
    given["contents"] = {f"{field}_contents": x[0].tolist()}
    with grpc.insecure_channel(server.grpc_address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        answer = stub.ModelInfer(service_pb2.ModelInferRequest(model_name=name, inputs=[given]))
        assert answer.raw_output_contents == [x.tobytes()]
        given["shape"] = [1, 2]
        with pytest.raises(grpc.RpcError, match="2 elements, but the data has more"):
            stub.ModelInfer(service_pb2.ModelInferRequest(model_name=name, inputs=[given]))


def test_chosen_outputs_and_the_id(triton):
    wanted = [triton.module.InferRequestedOutput("positive")]
    answer = triton.infer("dense", X, outputs=wanted, request_id='é"1', model_version="1")
    assert answer.as_numpy("y") is None
    assert_close(answer.as_numpy("positive"), np.maximum(X @ WEIGHTS, 0))
    assert (answer.get_response().id if triton.is_grpc else answer.get_response()["id"]) == 'é"1'


def test_each_output_has_its_own_form(server):
    outputs = [{"name": "positive"}, {"name": "y", "parameters": {"binary_data": False}}]
    parameters = {"binary_data_output": True}
    answer = infer(server, "dense", tensor(X), outputs=outputs, parameters=parameters)
    length = int(answer.getheader("Inference-Header-Content-Length"))
    positive, y = json.loads(answer.content[:length])["outputs"]
    assert positive["parameters"] == {"binary_data_size": 24}
    assert_close(np.float32(y["data"]), (X @ WEIGHTS).ravel())
    assert_close(
        np.frombuffer(answer.content[length:], np.float32), np.maximum(y["data"], 0, dtype="f")
    )


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1500, 1000)])
def test_empty_and_large_tensors(triton, shape):
    x = normal(*shape)
    assert np.array_equal(triton.infer("FP32", x).as_numpy("y"), x)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests(triton, algorithm):
    x = np.arange(60000, dtype=np.float32).reshape(3, -1) % 7
    option = "compression_algorithm" if triton.is_grpc else "request_compression_algorithm"
    assert np.array_equal(triton.infer("FP32", x, **{option: algorithm}).as_numpy("y"), x)


def test_any_name_will_do(triton):
    assert_close(triton.infer("a b/ü", X).as_numpy("y"), X @ WEIGHTS)
    assert triton.ask("get_model_metadata", "a b/ü", "1")["name"] == "a b/ü"


def test_a_stream_is_answered_in_order_and_survives_a_bad_request(server):
    triton, answers = Triton(server, "grpc"), queue.Queue()
    triton.client.start_stream(lambda result, error: answers.put(error or result))
    # Far more than the queue holds.
    given = [normal(1, 4, seed=i) for i in range(1500)]
    given[7] = normal(1, 5)
    for x in given:
        triton.client.async_stream_infer("dense", triton.inputs(x=x))
    triton.client.stop_stream()
    for i, x in enumerate(given):
        answer = answers.get(timeout=30)
        if i == 7:
            assert "axis 1 must have size 4" in answer.message()
        else:
            assert_close(answer.as_numpy("y"), x @ WEIGHTS)


def test_a_stream_that_sends_ahead_is_held_back():
    gate, answers = Gate(), queue.Queue()
    texts = [b"wait", *(b"%d" % i * 100_000 for i in range(100))]
    with serve({"gate": gate.flow}, max_queue=4) as server:
        triton = Triton(server, "grpc")
        triton.client.start_stream(lambda result, error: answers.put(error or result))
        for text in texts:
            triton.client.async_stream_infer("gate", triton.inputs(x=np.array([text], object)))
        eventually(lambda: metric(server, "held_bytes") > 2 << 20)
        assert metric(server, "open_requests") == 4 and metric(server, "held_bytes") < 5 << 20
        gate.opened.set()
        triton.client.stop_stream()
    assert [answers.get().as_numpy("answer")[0] for _ in texts] == [x.upper() for x in texts]


@pytest.mark.parametrize("model", ["dense", "centred", "echo"])
def test_32_callers_each_get_their_own_answers(server, protocol, model):
    expected = {"dense": lambda x: x @ WEIGHTS, "centred": lambda x: x - x.mean(axis=0)}
    barrier = threading.Barrier(32)

    def caller(seed):
        triton = Triton(server, protocol)
        barrier.wait()
        for turn in range(12):
            x = normal(1 + (seed + turn) % 3, 4, seed=100 * seed + turn)
            answer = triton.infer(model, x)
            assert_close(answer.as_numpy("y"), expected.get(model, np.copy)(x))

    with ThreadPoolExecutor(32) as callers:
        list(callers.map(caller, range(32)))


def test_independent_rows_are_batched_and_others_are_not(tmp_path):
    # A batch that waits to be full makes the count certain.
    config = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 30000000 }"
    for name, graph in [("dense", dense_graph()), ("centred", centred_graph())]:
        (tmp_path / name / "1").mkdir(parents=True)
        (tmp_path / name / "config.pbtxt").write_text(config)
        graph.save(tmp_path / name / "1/model.onnx")
    with serve(tmp_path) as server, ThreadPoolExecutor(8) as callers:
        for name in ["dense", "centred"]:
            answers = callers.map(lambda _, name=name: infer(server, name, tensor(X)), range(16))
            assert [answer.status for answer in answers] == [200] * 16
        runs = [metric(server, "model_runs_total", model=name) for name in ["dense", "centred"]]
    assert runs == [2, 16]


def test_inputs_of_unequal_rows_run_alone(triton):
    inputs = triton.inputs(x=np.float32([1, 2, 3]), factor=np.float32([2]))
    assert triton.client.infer("scaled", inputs).as_numpy("y").tolist() == [2, 4, 6]


def test_a_slow_request_holds_up_nobody(protocol):
    gate = Gate(replicas=2)
    with serve({"gate": gate.flow, "count": counter()}) as server:
        triton = Triton(server, "grpc")
        endless = triton.client.async_infer(
            "count", triton.inputs(x=np.array([2**62])), lambda **_: 0
        )
        with ThreadPoolExecutor(1) as thread:
            waiting = thread.submit(infer, server, "gate", tensor(["wait"]))
            eventually(lambda: gate.seen and metric(server, "open_requests") == 2)
            quick = Triton(server, protocol)
            assert quick.infer("count", np.array([5])).as_numpy("y") == 5
            assert quick.infer("gate", np.array([b"a"], object)).as_numpy("answer") == b"A"
            assert not waiting.done()
            gate.opened.set()
        endless.cancel()


def test_tritons_timeout_stops_the_run(protocol):
    with serve({"count": counter()}) as server, pytest.raises(InferenceServerException) as caught:
        Triton(server, protocol).infer("count", np.array([2**62]), timeout=50_000)
    assert caught.value.status() in ("504", "StatusCode.DEADLINE_EXCEEDED")


def test_bytes_reach_a_function_as_text_or_as_they_are(triton):
    given = np.array([["é".encode(), b""], [b"\xff\x00", b"a\x00b"]], object)
    assert triton.infer("echo", given).as_numpy("y").tolist() == given.tolist()
    seen = triton.infer("type", given).as_numpy("y").ravel()
    assert seen.tolist() == ["str 'é'".encode(), b"str ''", rb"bytes b'\xff\x00'", rb"str 'a\x00b'"]


@pytest.mark.parametrize(
    ("function", "datatype", "shape", "data"),
    [
        (len, "INT64", [2], [3, 3]),
        (lambda text: text == "a b", "BOOL", [2], [True, False]),
        (lambda text: np.float32([ord(text[0]), 0]), "FP32", [2, 2], [97, 0, 99, 0]),
        (lambda text: text.split(), "BYTES", [2, 2], ["a", "b", "c", "d"]),
        (lambda text: np.array([text.split()]), "BYTES", [2, 1, 2], ["a", "b", "c", "d"]),
        (lambda text: max(0, ord(text[0]) - 98.5), "FP64", [2], [0, 0.5]),
        (words, "BYTES", [2, 2], ["a", "b", "c", "d"]),
        (lambda text: {"first": text[0]}, "BYTES", [2], ['{"first": "a"}', '{"first": "c"}']),
    ],
)
def test_what_a_function_gives_becomes_a_tensor(function, datatype, shape, data):
    with serve({"flow": pipeline(function)}) as server:
        outputs = infer(server, "flow", tensor(["a b", "c d"])).json["outputs"]
    assert outputs == [{"name": "y", "datatype": datatype, "shape": shape, "data": data}]


def test_each_generator_adds_an_axis():
    def letters(word):
        yield from word

    first = hr.FlowNode(words)(hr.FlowData("x"))
    with serve({"flow": hr.FlowGraph([first, hr.FlowNode(letters)(first)])}) as server:
        outputs = infer(server, "flow", tensor("abc def")).json["outputs"]
        empty = infer(server, "flow", tensor("")).json["outputs"]
        ragged = infer(server, "flow", tensor("ab cde")).json["error"]
    assert [(x["shape"], x["data"]) for x in outputs] == [
        ([2], ["abc", "def"]),
        ([2, 3], [*"abcdef"]),
    ]
    assert [output["shape"] for output in empty] == [[0], [0, 0]]
    assert "parts of BYTES [2] and of BYTES [3]" in ragged


def test_a_closed_pipeline_is_not_ready(protocol):
    flow = pipeline(len)
    with serve({"flow": flow}) as server:
        client = Triton(server, protocol).client
        assert client.is_model_ready("flow")
        flow.close()
        assert not client.is_model_ready("flow")
        assert infer(server, "flow", tensor("a")).status == 503
    with pytest.raises(hr.ModelError, match="takes no requests"):
        serve({"flow": flow})


def test_a_skipped_output_is_left_out():
    with serve({"flow": pipeline(lambda text: text or None)}) as server:
        assert infer(server, "flow", tensor([""])).json["outputs"] == []
        assert "one at a time" in infer(server, "flow", tensor(["", "a"])).json["error"]


def test_a_pipeline_of_several_inputs_and_outputs():
    texts, x = hr.FlowData("texts"), hr.FlowData("x")
    y, positive = hr.FlowNode(dense(), name="dense", batch=hr.Batch(4))(x)
    flow = hr.FlowGraph([hr.FlowNode(len)(texts), y, positive])
    with serve({"flow": flow}) as server:
        about = call(server, "/v2/models/flow").json
        answer = infer(server, "flow", tensor(X), tensor(["a"] * 99 + ["bc"], "texts")).json
    assert [(x["name"], x["datatype"]) for x in about["inputs"]] == [
        ("texts", "BYTES"),
        ("x", "FP32"),
    ]
    assert [output["name"] for output in answer["outputs"]] == ["len", "dense:0", "dense:1"]
    lengths, products, _ = answer["outputs"]
    assert lengths["data"] == [1] * 99 + [2] and products["shape"] == [100, 2, 3]
    assert_close(np.float32(products["data"][-6:]), (X @ WEIGHTS).ravel())


def test_errors_reach_tritonclient(triton):
    for model, x, status, words in [
        ("dens", X, ("404", "NOT_FOUND"), 'did you mean "dense"'),
        ("dense", X[:, :3].copy(), ("400", "INVALID_ARGUMENT"), "axis 1 must have size 4"),
        (
            "dense",
            X.astype(float),
            ("400", "INVALID_ARGUMENT"),
            "is FP64, but the model takes FP32",
        ),
    ]:
        with pytest.raises(InferenceServerException, match=words) as caught:
            triton.infer(model, x)
        assert caught.value.status().endswith(status)
    with pytest.raises(InferenceServerException, match="sequences are not supported"):
        triton.infer("dense", X, sequence_id=3)
    with pytest.raises(InferenceServerException, match='"classification" is not supported'):
        triton.infer("dense", X, outputs=[triton.module.InferRequestedOutput("y", class_count=2)])


GOOD = tensor(X)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "must be a JSON object"),
        (body_of(GOOD)[:-1], "not valid JSON"),
        (body_of(GOOD) + b"{}", "goes on after its end"),
        (body_of(GOOD).decode().encode("utf-16"), "not UTF-8"),
        (b'{"inputs": [], "inputs": []}', "appears twice"),
        (b'{"id": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", "64 deep"),
        (b"{}", 'needs "inputs"'),
        (body_of(), 'input "x" is missing'),
        (body_of(GOOD, GOOD), "given twice"),
        (body_of(GOOD | {"name": "z"}), 'no input "z"'),
        (body_of(GOOD, outputs=[{"name": "positiv"}]), 'did you mean "positive"'),
        (body_of(GOOD, output=[]), 'did you mean "outputs"'),
        (body_of(GOOD | {"datatype": "float"}), "must be one of"),
        (body_of(GOOD | {"shape": [3, 4]}), "12 elements, but the data has 8"),
        (body_of(GOOD | {"shape": [1, 4]}), "the data has more"),
        (body_of(GOOD | {"data": X.T.tolist()}), "inner list of 2 elements"),
        (body_of(GOOD | {"shape": [-2, -4]}), "negative size"),
        (body_of(GOOD | {"shape": [2**40, 4]}), "the data has fewer"),
        (body_of(GOOD | {"shape": [2**62, 4]}), "too large"),
        (body_of(GOOD | {"data": [1e39] * 8}), "FP32 cannot hold"),
        (body_of(GOOD | {"data": [None] * 8}), "element 0 is null"),
        (body_of(tensor([[256]], datatype="UINT8")), "UINT8 cannot hold"),
        (body_of(tensor([[-1]], datatype="UINT64")), "UINT64 cannot hold"),
        (body_of(tensor([[1.5]], datatype="INT32")), "INT32 cannot hold"),
        (body_of(tensor([[2]], datatype="BOOL")), "BOOL cannot hold"),
        (body_of(GOOD | {"data": 1}), "must be a list"),
        (body_of(GOOD | {"parameters": {"binary_data_size": 32}}), 'either "data" or'),
        (body_of(GOOD | {"parameters": {"shared_memory_region": "a"}}), "not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_named(server, body, words):
    answer = call(server, "/v2/models/dense/infer", body)
    assert answer.status == 400 and words in answer.json["error"]


@pytest.mark.parametrize(
    ("datatype", "size", "data", "length", "words"),
    [
        ("FP32", 16, bytes(12), None, "12 bytes left"),
        ("FP32", 12, bytes(12), None, "needs 16 bytes"),
        ("FP32", 16, bytes(20), None, "4 bytes after its last tensor"),
        ("FP32", -1, bytes(16), None, "binary_data_size is -1"),
        ("FP32", 16, bytes(16), "9999", "Inference-Header-Content-Length is"),
        ("FP32", 16, bytes(16), "-1", "Inference-Header-Content-Length is"),
        ("BYTES", 16, b"\xff" * 16, None, "ends in element 0"),
        ("BYTES", 14, bytes(14), None, "ends in element 3"),
    ],
)
def test_bad_binary_data_is_named(server, datatype, size, data, length, words):
    given = {"name": "x", "datatype": datatype, "shape": [1, 4]}
    head = body_of(given | {"parameters": {"binary_data_size": size}})
    headers = {"Inference-Header-Content-Length": length or str(len(head))}
    answer = call(server, "/v2/models/dense/infer", head + data, headers)
    assert answer.status == 400 and words in answer.json["error"]


def test_json_as_people_write_it(server):
    expected = infer(server, "dense", GOOD).content
    reordered = {"inputs": [dict(reversed(GOOD.items())) | {"data": X.ravel().tolist()}]}
    pretty = json.dumps(reordered, indent=2).replace("\n", "\r\n") + "\r\n"
    for body, headers in [
        (pretty.encode("utf-8-sig"), {"Content-Type": "application/x-www-form-urlencoded"}),
        (iter([pretty[:9].encode(), pretty[9:].encode()]), {}),
        (gzip.compress(pretty.encode()), {"Content-Encoding": "GZIP"}),
    ]:
        assert call(server, "/v2/models/dense/infer?a=b", body, headers).content == expected
