"""serving.py FOLDER [NAME]: the server beside Triton, FastAPI and llama-server, with one client."""

from __future__ import annotations

import contextlib
import functools
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import serving_processes as processes
from report import interleaved, keep_ratios, print_table
from serving_client import Inputs, Load, binary_request, chat_together, infer_for
from serving_models import SERVED, Served
from serving_processes import CORES, PeerSettings, Running
from smollm import TIMED_TYPES, gguf_path
from tqdm import tqdm

import headrace as hr

ROUNDS, SECONDS, TRIAL_SECONDS = 5, 3.0, 1.5
CHATS, CHAT_TOKENS, CHAT_ROUNDS = 8, 96, 3
TOPICS = ["rivers", "bread", "glass", "bees", "trains", "maps", "tides", "clocks"]

Start = Callable[[], contextlib.AbstractContextManager[Running]]


def take_turns(
    label: str, contenders: Mapping[str, Callable[[], Load]], rounds: int
) -> dict[str, Load]:
    """Each one's median rate, with the latencies of all its rounds."""
    totals = {name: Load(seconds=1) for name in contenders}

    def rate_of(name: str) -> float:
        load = contenders[name]()
        totals[name].latencies += load.latencies
        totals[name].first_latencies += load.first_latencies
        return load.rate

    rates = interleaved(label, {name: functools.partial(rate_of, name) for name in totals}, rounds)
    for name, rate in rates.items():
        totals[name].count = rate
    return totals


def percentiles(latencies: list[float]) -> str:
    return " / ".join(f"{float(f'{1e3 * x:.3g}'):g}" for x in np.percentile(latencies, [50, 99]))


def run_in_process(
    model: hr.Model, inputs: Inputs, batch: int, callers: int, seconds: float
) -> Load:
    joined = {name: np.concatenate([array] * batch) for name, array in inputs.items()}
    model.run(joined)
    started = time.perf_counter()

    def run_until_done(_: int) -> int:
        rows = 0
        while time.perf_counter() < started + seconds:
            model.run(joined)
            rows += batch
        return rows

    with ThreadPoolExecutor(callers) as threads:
        return Load(sum(threads.map(run_until_done, range(callers))), time.perf_counter() - started)


def best_in_process(served: Served, path: Path) -> Callable[[], Load]:
    run = functools.partial(run_in_process, hr.Model(path), served.make_inputs())
    choices = itertools.product(served.batches, [1, CORES])
    _, batch, callers = max((run(b, c, TRIAL_SECONDS).rate, b, c) for b, c in choices)
    return functools.partial(run, batch, callers, SECONDS)


def best_start(
    label: str, starts: Mapping[PeerSettings, Start], load: Callable[[float, int], Load]
) -> Start:
    def trial(settings: PeerSettings) -> float:
        with starts[settings]() as running:
            load(0.5, running.port)
            return load(TRIAL_SECONDS, running.port).rate

    best = max(tqdm(starts, f"Tuning {label}", leave=False, mininterval=2), key=trial)
    print(f"{label}: {best}", flush=True)
    return starts[best]


def measure_model(served: Served, models: Path) -> dict[str, Load]:
    path = models / served.file
    session = onnxruntime.InferenceSession(path)
    inputs = [served.make_inputs() for _ in range(served.callers)]
    expected = [session.run(None, each)[0] for each in inputs]
    outputs = {session.get_outputs()[0].name: expected[0]}
    del session
    load = functools.partial(
        infer_for, requests=list(map(binary_request, inputs)), expected=expected
    )

    shares = [(1, True), (1, False), (CORES, False)]
    batches = [served.batches[0], served.batches[-1]]
    batched = [PeerSettings(*share, batch) for share in shares for batch in batches]
    triton = {x: functools.partial(processes.triton, path, inputs[0], outputs, x) for x in batched}
    fastapi = {
        x: functools.partial(processes.fastapi, path, x) for x in batched if x.max_batch == 1
    }
    starts: dict[str, Start] = {
        "Headrace": functools.partial(processes.headrace, f"model={path}"),
        "Triton": best_start(f"{served.name}, Triton", triton, load),
        "FastAPI": best_start(f"{served.name}, FastAPI", fastapi, load),
    }
    contenders = {"In process": best_in_process(served, path)}
    with contextlib.ExitStack() as stack:
        for name, start in starts.items():
            port = stack.enter_context(start()).port
            load(1, port)
            contenders[name] = functools.partial(load, SECONDS, port)
        return take_turns(served.name, contenders, ROUNDS)


def measure_models(chosen: list[Served], models: Path) -> None:
    servers = ["Headrace", "Triton", "FastAPI"]
    rates = [["Model", "Callers", *servers, "Of the faster peer", "Of in process"]]
    latencies = [["Model", *servers]]
    for served in chosen:
        loads = measure_model(served, models)
        own, *peers = (loads[name].rate for name in servers)
        figures = [f"{rate:.1f}" if rate < 100 else f"{rate:,.0f}" for rate in [own, *peers]]
        ratios = [f"{own / max(peers):.2f}", f"{own / loads['In process'].rate:.0%}"]
        rates.append([served.name, str(served.callers), *figures, *ratios])
        latencies.append([served.name, *(percentiles(loads[name].latencies) for name in servers)])
    if chosen == list(SERVED):
        column = rates[0].index("Of the faster peer")
        keep_ratios("serving", [float(row[column]) for row in rates[1:]])
    print_table("Requests a second.", rates)
    print_table("A request's milliseconds, p50 / p99.", latencies)


def measure_chat(path: Path) -> tuple[Load, Load]:
    """Headrace's, and the better of llama-server's with and without flash attention."""

    def chats_with(port: int, turns: itertools.count[int]) -> Load:
        # No question comes twice, so that no server has it in its cache.
        turn = next(turns)
        questions = [f"Story {turn}{i}: write a long one about {x}." for i, x in enumerate(TOPICS)]
        return chat_together(port, questions[:CHATS], CHAT_TOKENS)

    starts = {
        "Headrace": processes.headrace(f"model={path}"),
        "flash": processes.llama_server(path, CHATS, flash=True),
        "plain": processes.llama_server(path, CHATS, flash=False),
    }
    with contextlib.ExitStack() as stack:
        contenders = {}
        for name, start in starts.items():
            port = stack.enter_context(start).port
            chat_together(port, TOPICS, 8)
            contenders[name] = functools.partial(chats_with, port, itertools.count())
        own, *peers = take_turns(path.stem, contenders, CHAT_ROUNDS).values()
    return own, max(peers, key=lambda load: load.rate)


def measure_chats(models: Path) -> None:
    table = [["File", "Tokens a second", "Ratio", "First token", "Next token"]]
    ratios = []
    for kind in TIMED_TYPES:
        path = gguf_path(models, "360M", kind)
        own, peer = measure_chat(path)
        ratios.append(own.rate / peer.rate)
        table.append(
            [
                path.stem,
                f"{own.rate:.0f} ({peer.rate:.0f})",
                f"{ratios[-1]:.2f}",
                f"{percentiles(own.first_latencies)} ({percentiles(peer.first_latencies)})",
                f"{percentiles(own.latencies)} ({percentiles(peer.latencies)})",
            ]
        )
    keep_ratios("chats", ratios)
    table.append(["Geometric mean", "", f"{statistics.geometric_mean(ratios):.2f}", "", ""])
    print_table(f"{CHATS} chats in Headrace (llama-server). Times are ms, p50 / p99.", table)


def main() -> None:
    models, only = Path(sys.argv[1]), "".join(sys.argv[2:3])
    chosen = [served for served in SERVED if served.name.startswith(only)]
    if chosen:
        measure_models(chosen, models)
    if "chats".startswith(only):
        measure_chats(models)


if __name__ == "__main__":
    main()
