"""Small things to serve, and plain ways to talk to a server."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

import numpy as np
import tritonclient.grpc
import tritonclient.http
from onnx import TensorProto, helper
from prometheus_client.parser import text_string_to_metric_families
from support import load, make_model, normal, single, spec
from tritonclient.utils import np_to_triton_dtype

import headrace as hr

WEIGHTS = normal(4, 3, seed=7)


def dense_graph(weights=WEIGHTS, batch="batch"):
    graph = hr.Graph()
    y = graph.op("MatMul", graph.input("x", np.float32, [batch, 4]), weights)
    graph.output(y, "y")
    graph.output(graph.op("Relu", y), "positive")
    return graph


def dense():
    return hr.Model(dense_graph())


def identity(dtype):
    graph = hr.Graph()
    graph.output(graph.op("Identity", graph.input("x", dtype, ["n", "m"])), "y")
    return hr.Model(graph)


def counter():
    """It counts to its input, one turn of a loop at a time."""
    body = helper.make_graph(
        [
            helper.make_node("Identity", ["go"], ["go_on"]),
            helper.make_node("Add", ["sum", "one"], ["next"]),
        ],
        "body",
        [spec("i", [], np.int64), spec("go", [], bool), spec("sum", [1], np.int64)],
        [spec("go_on", [], bool), spec("next", [1], np.int64)],
        [helper.make_tensor("one", TensorProto.INT64, [], [1])],
    )
    nodes = [
        helper.make_node("Squeeze", ["x"], ["turns"]),
        helper.make_node("Loop", ["turns", "", "zero"], ["y"], body=body),
    ]
    inputs, outputs = [spec("x", [1], np.int64)], [spec("y", [1], np.int64)]
    return load(make_model(nodes, inputs, outputs, {"zero": np.zeros(1, np.int64)}))


class Gate:
    """A pipeline that holds each text that starts with "wait", until it is opened."""

    def __init__(self, replicas=1):
        self.opened = threading.Event()
        self.seen = []
        self.flow = hr.FlowGraph([hr.FlowNode(self.answer, replicas=replicas)(hr.FlowData("x"))])

    def answer(self, text):
        self.seen.append(text)
        if text.startswith("wait"):
            assert self.opened.wait(60)
        return text.upper()


def pipeline(function, **options):
    return single(function, name="y", **options)


def serve(models, **options):
    return hr.serve(models, port=0, grpc_port=0, **options)


def address_of(server):
    url = urllib.parse.urlsplit(server.url)
    return url.hostname, url.port


def tensor(values, name="x", datatype=None):
    array = np.asarray(values)
    datatype = datatype or ("BYTES" if array.dtype.kind == "U" else np_to_triton_dtype(array.dtype))
    data = np.atleast_1d(array).tolist()
    return {"name": name, "datatype": datatype, "shape": list(array.shape), "data": data}


def body_of(*tensors, **fields):
    return json.dumps({"inputs": tensors, **fields}).encode()


def call(server, path, body=None, headers=None, method=None):
    """Gives the response, with its `content`, and its `json` if it has any."""
    if isinstance(body, dict):
        body = json.dumps(body)
    with contextlib.closing(http.client.HTTPConnection(*address_of(server), timeout=60)) as client:
        client.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return read_whole(client.getresponse())


def read_whole(response):
    response.content = response.read()
    is_json = response.getheader("Content-Type") == "application/json" and response.content
    response.json = json.loads(response.content) if is_json else None
    return response


def infer(server, model, *tensors, headers=None, **fields):
    return call(server, f"/v2/models/{model}/infer", body_of(*tensors, **fields), headers)


def request_bytes(path, body=b"", method="POST", headers=""):
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def connect(server, sent=b""):
    connection = socket.create_connection(address_of(server), timeout=30)
    connection.sendall(sent)
    return connection


def start_inference(server, model, *tensors):
    return connect(server, request_bytes(f"/v2/models/{model}/infer", body_of(*tensors)))


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return read_whole(response)


def metric(server, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(call(server, "/metrics").content.decode())
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"headrace_{name}" and labels.items() <= sample.labels.items()
    )


class Triton:
    """One of tritonclient's two clients."""

    def __init__(self, server, protocol):
        self.is_grpc = protocol == "grpc"
        self.module = tritonclient.grpc if self.is_grpc else tritonclient.http
        address = server.grpc_address if self.is_grpc else server.url.removeprefix("http://")
        self.client = self.module.InferenceServerClient(address)

    def inputs(self, **arrays):
        return [
            self.module.InferInput(
                name, list(array.shape), np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array)
            for name, array in arrays.items()
        ]

    def infer(self, model, x, **options):
        return self.client.infer(model, self.inputs(x=x), **options)

    def ask(self, method, *arguments):
        """As JSON, whichever the protocol."""
        return getattr(self.client, method)(*arguments, **{"as_json": True} if self.is_grpc else {})


class Command:
    """`headrace serve`, in a process of its own."""

    def __init__(self, folder, *arguments, stderr=None, **options):
        self.log = folder / "log.txt"
        program = Path(sys.executable).with_name("headrace")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [program, "serve", *arguments, "--port", "0", "--grpc-port", "0"],
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=stderr or log,
                text=True,
                **options,
            )
        self.url = self.process.stdout.readline().strip()
        self.grpc_address = self.process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.terminate()
            try:
                assert self.process.wait(30) == 0
            finally:
                self.process.kill()
