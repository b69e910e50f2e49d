"""Overloads a server for long, with bad requests and clients that leave.

It fails on a wrong answer, on a request without an answer, and unless memory stays flat.
"""

import argparse
import asyncio
import collections
import json
import random
import re
import socket
import struct
import sys
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import onnxruntime
import serving_processes as processes
from numpy.typing import NDArray
from report import print_table
from serving_client import (
    CONTENT_LENGTH,
    Inputs,
    binary_request,
    ends_with,
    http_request,
    infer_for,
)
from serving_models import MINILM, tokens
from smollm import gguf_path
from tqdm import tqdm
from tritonclient.grpc import service_pb2, service_pb2_grpc

import headrace as hr

STRETCHES = 10
MOST_GROWTH = 0.03
PATIENCE_SECONDS = 120
PIPELINE = Path(__file__).parents[1] / "examples/files/lengths.json"
QUESTIONS = [[{"role": "user", "content": f"Name {count} rivers."}] for count in range(2, 10)]
CHAT = {"max_tokens": 8, "temperature": 0}
RANDOM = random.Random(0)


@dataclass(frozen=True)
class Sample:
    inputs: Inputs
    request: bytes
    expected: NDArray[np.float32]


class Clients:
    """Each method is one client's visit, and gives a word for its outcome."""

    def __init__(
        self, port: int, grpc_port: int, samples: list[Sample], answers: list[str]
    ) -> None:
        self.port, self.samples, self.answers = port, samples, answers
        # One connection carries only so many calls at once.
        own = [("grpc.use_local_subchannel_pool", 1)]
        channels = [grpc.aio.insecure_channel(f"127.0.0.1:{grpc_port}", own) for _ in range(4)]
        self.stubs = [service_pb2_grpc.GRPCInferenceServiceStub(channel) for channel in channels]
        self.outcomes: collections.Counter[str] = collections.Counter()
        self.slowest_health = 0.0

    async def exchange(self, request: bytes) -> tuple[int, bytes]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            return int(head[9:12]), await reader.readexactly(int(CONTENT_LENGTH.findall(head)[0]))
        finally:
            writer.close()

    async def checked(self, request: bytes, is_right: Callable[[bytes], bool]) -> str:
        status, body = await self.exchange(request)
        if status == 200:
            return "answered" if is_right(body) else "WRONG"
        return "refused" if status == 429 else f"WRONG status {status}"

    async def over_http(self) -> str:
        sample = RANDOM.choice(self.samples)
        return await self.checked(sample.request, lambda body: ends_with(body, sample.expected))

    def start_grpc(self, sample: Sample) -> Any:
        arrays = sample.inputs.items()
        tensors = [{"name": name, "datatype": "INT64", "shape": x.shape} for name, x in arrays]
        contents = [x.tobytes() for _, x in arrays]
        request = service_pb2.ModelInferRequest(
            model_name="model", inputs=tensors, raw_input_contents=contents
        )
        return RANDOM.choice(self.stubs).ModelInfer(request)

    async def over_grpc(self) -> str:
        sample = RANDOM.choice(self.samples)
        try:
            answer = await self.start_grpc(sample)
        except grpc.aio.AioRpcError as error:
            is_full = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            return "refused" if is_full else f"WRONG status {error.code()}"
        return "answered" if ends_with(answer.raw_output_contents[0], sample.expected) else "WRONG"

    async def pipeline(self) -> str:
        lengths = [RANDOM.randint(3, 50) for _ in range(4)]
        text = {"name": "lines", "datatype": "BYTES", "shape": [1]}
        text["data"] = [" ".join("a" * length for length in lengths)]
        request = http_request("/v2/models/lengths/infer", json.dumps({"inputs": [text]}).encode())
        mean = [sum(lengths) / len(lengths)]
        return await self.checked(request, lambda x: json.loads(x)["outputs"][1]["data"] == mean)

    def chat_request(self, index: int, **options: Any) -> bytes:
        body = {"model": "chat", "messages": QUESTIONS[index], **CHAT, **options}
        return http_request("/v1/chat/completions", json.dumps(body).encode())

    async def chat(self) -> str:
        index = RANDOM.randrange(len(QUESTIONS))
        return await self.checked(
            self.chat_request(index),
            lambda x: json.loads(x)["choices"][0]["message"]["content"] == self.answers[index],
        )

    async def bad_request(self) -> str:
        good = RANDOM.choice(self.samples)
        out_of_range = good.inputs | {"input_ids": good.inputs["input_ids"] + 10**6}
        choices = [
            binary_request(out_of_range),
            good.request.replace(b"INT64", b"INT32"),
            good.request.replace(b"/model/", b"/other/"),
            good.request.replace(b'"shape"', b'"shape '),
            http_request("/v1/chat/completions", b'{"messages": ' + b"[" * 10**5),
            http_request("/v2/models/model/infer", b"").replace(b": 0", b": 9999999999"),
            RANDOM.randbytes(200) + b"\r\n\r\n",
        ]
        status, _ = await self.exchange(b"POST" + RANDOM.choice(choices)[4:])
        return "bad, and refused" if 400 <= status < 500 else f"WRONG status {status}"

    async def leave(self) -> str:
        """In the middle of its request or before the answer, with or without a reset."""
        is_chat = RANDOM.random() < 0.02
        request = (
            self.chat_request(0, stream=True) if is_chat else RANDOM.choice(self.samples).request
        )
        _, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(request[: RANDOM.randrange(1, 2 * len(request))])
        await asyncio.sleep(RANDOM.random())
        linger = struct.pack("ii", RANDOM.randrange(2), 0)
        if not writer.is_closing():
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.close()
        return "left"

    async def cancel(self) -> str:
        call = self.start_grpc(RANDOM.choice(self.samples))
        await asyncio.sleep(RANDOM.random())
        call.cancel()
        return "left"

    async def health(self) -> str:
        started = time.perf_counter()
        status, _ = await self.exchange(b"GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n")
        self.slowest_health = max(self.slowest_health, time.perf_counter() - started)
        return "healthy" if status == 200 else f"WRONG status {status}"

    async def visit(self, client: Callable[[], Coroutine[Any, Any, str]]) -> None:
        try:
            self.outcomes[await asyncio.wait_for(client(), PATIENCE_SECONDS)] += 1
        except (OSError, EOFError) as error:
            self.outcomes[f"WRONG, no answer: {error!r}"] += 1

    async def keep_coming(self, seconds: float, capacity: float, tasks: asyncio.TaskGroup) -> None:
        """Whether or not the earlier ones have their answers."""
        rates = {self.over_http: 1.5 * capacity, self.over_grpc: 0.5 * capacity}
        rates |= {
            self.bad_request: capacity / 5,
            self.leave: capacity / 10,
            self.cancel: capacity / 20,
        }
        rates |= {self.pipeline: 20, self.health: 5, self.chat: 0.3}
        due = time.monotonic()
        end = due + seconds
        while (due := due + RANDOM.expovariate(sum(rates.values()))) < end:
            await asyncio.sleep(due - time.monotonic())
            tasks.create_task(self.visit(*RANDOM.choices(list(rates), list(rates.values()))))


def usage_of(process: int) -> tuple[float, int]:
    """Its resident MiB, and its threads."""
    status = Path(f"/proc/{process}/status").read_text()
    kib, threads = (
        int(re.findall(rf"{name}:\s*(\d+)", status)[0]) for name in ["VmRSS", "Threads"]
    )
    return kib / 1024, threads


async def overload(
    server: processes.Running, make_clients: Callable[[], Clients], seconds: float, capacity: float
) -> bool:
    clients, memory = make_clients(), []
    table = [
        ["Stretch", "Answered", "Refused", "Bad", "Left", "Slowest health, ms", "MiB", "Threads"]
    ]
    async with asyncio.TaskGroup() as tasks:
        for stretch in tqdm(range(1, STRETCHES + 1), "Overloading", leave=False):
            before = clients.outcomes.copy()
            await clients.keep_coming(seconds / STRETCHES, capacity, tasks)
            news = clients.outcomes - before
            mib, threads = usage_of(server.process.pid)
            memory.append(mib)
            counts = [news[word] for word in ["answered", "refused", "bad, and refused", "left"]]
            table.append(
                [f"{x:.0f}" for x in [stretch, *counts, 1e3 * clients.slowest_health, mib, threads]]
            )
            clients.slowest_health = 0
    print_table(
        f"At twice the {capacity:.0f} requests a second that MiniLM can be served at.", table
    )
    print(f"\nIn all: {dict(clients.outcomes)}")
    # The first stretches compile a plan for each shape and size of batch.
    growth = max(memory[STRETCHES // 2 :]) / max(memory[: STRETCHES // 2]) - 1
    print(f"The second half's memory is {growth:+.1%} on the first's.")
    is_right = not any(outcome.startswith("WRONG") for outcome in clients.outcomes)
    return is_right and growth <= MOST_GROWTH and clients.outcomes["refused"] > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("minutes", type=float, nargs="?", default=10)
    arguments = parser.parse_args()
    encoder, talker = arguments.models / MINILM, gguf_path(arguments.models, "135M", "Q8_0")
    session, model = onnxruntime.InferenceSession(encoder), hr.LanguageModel(talker)
    inputs = [tokens(length) for length in [8, 16, 24, 32, 48, 64] for _ in range(8)]
    samples = [Sample(x, binary_request(x), session.run(None, x)[0]) for x in inputs]
    answers = [model.generate(question, max_tokens=8, temperature=0).text for question in QUESTIONS]
    del session, model

    grpc_port = processes.free_port()
    paths = [f"model={encoder}", f"chat={talker}", str(PIPELINE)]
    with processes.headrace(*paths, "--grpc-port", str(grpc_port)) as server:
        requests, expected = [x.request for x in samples], [x.expected for x in samples]
        # A closed loop gives the short requests more turns, so its rate is if anything too high.
        capacity = max(infer_for(3, server.port, requests, expected).rate for _ in range(2))
        is_sound = asyncio.run(
            overload(
                server,
                lambda: Clients(server.port, grpc_port, samples, answers),
                60 * arguments.minutes,
                capacity,
            )
        )
    if not is_sound or server.process.returncode != 0:
        sys.exit("The server did not hold up")


if __name__ == "__main__":
    main()
