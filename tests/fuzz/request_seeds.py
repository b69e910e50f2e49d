"""Requests for the models that requests.cc serves."""

import gzip
import json
import struct

import numpy as np
from servers import body_of, request_bytes, tensor
from tritonclient.grpc import service_pb2

X = np.ones((2, 4), np.float32)
TEXTS = b"\x01\0\0\0a\x02\0\0\0\xff\0"
CHAT = {"model": "chat", "max_tokens": 3, "temperature": 0.5, "seed": 1, "stop": ["b"], "n": 2}


def binary(datatype, shape, size):
    return {"name": "x", "datatype": datatype, "shape": shape} | {
        "parameters": {"binary_data_size": size}
    }


def http_bodies():
    """Each is JSON, a path and binary data."""
    dense, echo = "/v2/models/dense/versions/1/infer", "/v2/models/echo/infer"
    parameters = {"timeout": 10**6, "binary_data_output": True}
    yield body_of(tensor(X), id="é", parameters=parameters), dense, b""
    yield body_of(binary("FP32", [2, 4], 32)), dense, X.tobytes()
    wanted = [{"name": "y", "parameters": {"binary_data": True}}]
    yield body_of(binary("BYTES", [2], len(TEXTS)), outputs=wanted), echo, TEXTS
    for values in [["a", "\n"], [True], np.float16([np.nan, 1]), np.uint64([2**63]), np.int8([[]])]:
        yield body_of(tensor(values)), echo, b""
    messages = [{"role": "user", "content": [{"type": "text", "text": "a"}], "tool_calls": []}]
    stream = {"stream": True, "stream_options": {"include_usage": True}, "tools": []}
    form = {"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}}
    for path, body in [
        ("chat/completions", CHAT | stream | {"messages": messages}),
        ("chat/completions", CHAT | form | {"messages": [{"role": "user", "content": "a"}]}),
        ("completions", CHAT | {"prompt": [[3, 4], "ab"], "top_p": 0.5, "logit_bias": {}}),
        ("embeddings", {"model": "embed", "input": ["a", ""], "encoding_format": "base64"}),
        ("embeddings", {"model": "embed", "input": "a", "dimensions": 2}),
    ]:
        yield json.dumps(body).encode(), f"/v1/{path}", b""


def http_connections():
    for head, path, data in http_bodies():
        length = f"Inference-Header-Content-Length: {len(head)}\r\n"
        yield 2 * request_bytes(path, head + data, headers=length)
    body, path = body_of(tensor(X)), "/v2/models/d%65nse/infer"
    headers = "Content-Encoding: gzip\r\nExpect: 100-continue\r\nOrigin: http://localhost\r\n"
    yield request_bytes(path, gzip.compress(body, mtime=0), headers=headers)
    chunked = request_bytes(path).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    yield chunked + b"%x;a=b\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(body), body)
    paths = ["/", "/metrics", "/v1/models", "/v2/models/dense/config", "/v2/models/stats?a"]
    yield b"".join(request_bytes(path, method="GET") for path in paths)


def grpc_messages():
    def message(model, datatype, shape, raw=(), **contents):
        given = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents}
        request = service_pb2.ModelInferRequest(
            model_name=model, id="a", inputs=[given], raw_input_contents=raw
        )
        request.parameters["timeout"].int64_param = 10**6
        request.outputs.add(name="y").parameters["a"].string_param = "b"
        return request.SerializeToString()

    yield message("dense", "FP32", [2, 4], [X.tobytes()])
    yield message("echo", "BYTES", [2], [TEXTS])
    for datatype, field in [
        ("FP32", "fp32"),
        ("FP64", "fp64"),
        ("INT8", "int"),
        ("UINT64", "uint64"),
    ]:
        yield message("echo", datatype, [1, 2], **{f"{field}_contents": [1, 2]})
    yield message("embed", "BYTES", [2], bytes_contents=[b"a", b"b"])


def http2_connections():
    data, headers, reset, settings, ping, ends_stream, ends_headers = 0, 1, 3, 4, 6, 1, 4

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload

    def call(stream, method, *messages):
        fields = {":method": "POST", ":scheme": "http", ":authority": "localhost"}
        fields |= {":path": f"/inference.GRPCInferenceService/{method}", "grpc-encoding": "gzip"}
        literals = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items())
        framed = b"".join(struct.pack(">BI", x[:1] == b"\x1f", len(x)) + x for x in messages)
        head = frame(headers, ends_headers, stream, literals.encode())
        return (
            head + frame(data, 0, stream, framed[:7]) + frame(data, ends_stream, stream, framed[7:])
        )

    start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings, 0, 0, b"")
    for message in grpc_messages():
        compressed = gzip.compress(message, mtime=0)
        calls = call(1, "ModelInfer", message) + call(3, "ModelStreamInfer", compressed, message)
        yield start + calls + call(5, "ModelMetadata", message) + frame(ping, 0, 0, bytes(8))
        yield start + calls + frame(reset, 0, 3, bytes(4))


def triton_configs():
    yield b"name: 'a' # b\nmax_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 5 }"
    yield b'input [{ name: "x\\"" dims: [-1, 4], reshape: < shape: [2, -1, 2] > }]; output { }'
    yield b'version_policy { specific { versions: [1] } } default_model_filename: "model" ".onnx"'
