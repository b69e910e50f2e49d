"""The one client for all servers. It shares their cores, so it encodes its requests ahead."""

import http.client
import json
import re
import selectors
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]
DATATYPES = {"float32": "FP32", "int64": "INT64"}
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


@dataclass
class Load:
    """What a server did for some time."""

    count: float = 0
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    first_latencies: list[float] = field(default_factory=list)
    """For chats, the times to their first tokens."""

    @property
    def rate(self) -> float:
        return self.count / self.seconds


def http_request(path: str, body: bytes, headers: str = "") -> bytes:
    head = (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def binary_request(inputs: Inputs, model: str = "model") -> bytes:
    """As tritonclient writes it."""
    tensors = [
        {"name": name, "shape": array.shape, "datatype": DATATYPES[array.dtype.name]}
        | {"parameters": {"binary_data_size": array.nbytes}}
        for name, array in inputs.items()
    ]
    head = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([head, *(array.tobytes() for array in inputs.values())])
    length = f"Inference-Header-Content-Length: {len(head)}\r\n"
    return http_request(f"/v2/models/{model}/infer", body, length)


def ends_with(answer: bytes, expected: NDArray[np.float32]) -> bool:
    found = np.frombuffer(answer[-expected.nbytes :], np.float32)
    return bool(np.abs(found - expected.ravel()).max() <= 1e-3 * np.abs(expected).max())


class Caller:
    """One connection, which sends the same request each time it has an answer."""

    def __init__(self, port: int, request: bytes) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(None)
        self.request = request
        self.answer = b""

    def send(self) -> None:
        self.sent_at = time.perf_counter()
        self.answer = b""
        self.socket.sendall(self.request)

    def has_answer(self) -> bool:
        part = self.socket.recv(1 << 16)
        self.answer += part
        end = self.answer.find(b"\r\n\r\n")
        if not part or (end >= 0 and not self.answer.startswith(b"HTTP/1.1 200")):
            raise ConnectionError(f"the server answered {self.answer[:500]!r}")
        length = CONTENT_LENGTH.search(self.answer, 0, end) if end >= 0 else None
        return length is not None and len(self.answer) == end + 4 + int(length[1])


def infer_for(
    seconds: float, port: int, requests: Sequence[bytes], expected: Sequence[NDArray[np.float32]]
) -> Load:
    """A caller for each request. The last answer of each is checked."""
    callers, load = [Caller(port, request) for request in requests], Load()
    started = time.perf_counter()
    with selectors.DefaultSelector() as selector:
        for caller in callers:
            selector.register(caller.socket, selectors.EVENT_READ, caller)
            caller.send()
        while selector.get_map():
            events = selector.select(120)
            if not events:
                raise TimeoutError("the server has stopped answering")
            for key, _ in events:
                if not key.data.has_answer():
                    continue
                now = time.perf_counter()
                load.latencies.append(now - key.data.sent_at)
                if now < started + seconds:
                    key.data.send()
                else:
                    selector.unregister(key.fileobj)
    load.count, load.seconds = len(load.latencies), time.perf_counter() - started
    for caller, answer in zip(callers, expected, strict=True):
        caller.socket.close()
        if not ends_with(caller.answer, answer):
            raise ValueError("an answer differs from ONNX Runtime's")
    return load


def chat(port: int, question: str, tokens: int) -> Load:
    """Its latencies are the gaps between the pieces of a streamed answer."""
    request = {"model": "model", "messages": [{"role": "user", "content": question}]}
    options = {"max_tokens": tokens, "ignore_eos": True, "temperature": 0, "stream": True}
    body = json.dumps(request | options | {"stream_options": {"include_usage": True}})
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    times, load = [time.perf_counter()], Load()
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    for line in connection.getresponse():
        event = json.loads(line[6:]) if line.startswith(b"data: {") else {}
        if event.get("choices") and event["choices"][0]["delta"].get("content"):
            times.append(time.perf_counter())
        if event.get("usage"):
            load.count = event["usage"]["completion_tokens"]
    connection.close()
    if load.count != tokens:
        raise ValueError(f"an answer has {load.count} tokens, not {tokens}")
    first, *load.latencies = np.diff(times).tolist()
    load.first_latencies = [first]
    return load


def chat_together(port: int, questions: Sequence[str], tokens: int) -> Load:
    started = time.perf_counter()
    with ThreadPoolExecutor(len(questions)) as threads:
        loads = list(threads.map(lambda question: chat(port, question, tokens), questions))
    return Load(
        sum(load.count for load in loads),
        time.perf_counter() - started,
        [gap for load in loads for gap in load.latencies],
        [load.first_latencies[0] for load in loads],
    )
