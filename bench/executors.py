"""The three executors, on graphs of many small branches and on the benchmark's models."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from inference import THREADS, median_seconds, onnxruntime_session
from models import Case, float_cases
from report import interleaved, print_table

import headrace as hr

EXECUTORS = ["linear", "dataflow", "parallel"]


def build_branches(count: int, rows: int, width: int, folder: Path) -> Path:
    graph, random = hr.Graph(), np.random.default_rng(0)
    ends = [graph.input("x", np.float32, [rows, width])] * count
    for i in range(count):
        for _ in range(4):
            weights = random.standard_normal((width, width), np.float32) / width**0.5
            ends[i] = graph.op("Softmax", ends[i] @ weights)
    graph.output(graph.op("Concat", *ends, axis=1))
    graph.save(path := folder / f"branches-{count}-{rows}-{width}.onnx")
    return path


def branch_cases() -> Iterator[Case]:
    for count, rows, width in [(32, 8, 64), (8, 16, 96)]:
        x = np.random.default_rng(0).standard_normal((rows, width), np.float32)
        make = functools.partial(build_branches, count, rows, width)
        yield Case(f"{count} branches of 4 layers, {rows}x{width}", make, {"x": x}, "branches")


def peers(path: Path) -> list[onnxruntime.InferenceSession]:
    options = onnxruntime.SessionOptions()
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    options.inter_op_num_threads, options.intra_op_num_threads = THREADS, 1
    return [onnxruntime_session(path), onnxruntime.InferenceSession(path, options)]


def measure(folder: Path) -> bool:
    """Whether all executors gave the same bits."""
    rows = [
        ["Model", "linear, ms", "dataflow", "parallel", "Speed-up", "ONNX Runtime", "Same bits"]
    ]
    for case in [*branch_cases(), *float_cases()]:
        path = case.model(folder)
        models = {name: hr.Model(path, threads=THREADS, executor=name) for name in EXECUTORS}
        runs = {name: functools.partial(model.run, case.inputs) for name, model in models.items()}
        first, *others = (run() for run in runs.values())
        is_same = all(all(map(np.array_equal, first, other)) for other in others)
        for i, peer in enumerate(peers(path) if case.group == "branches" else []):
            runs[f"peer {i}"] = functools.partial(peer.run, None, case.inputs)
        timers = {name: functools.partial(median_seconds, run) for name, run in runs.items()}
        pause = 0.25 if case.group == "branches" else 0
        linear, dataflow, parallel, *rest = interleaved(case.name, timers, 5, pause).values()
        times = [f"{1e3 * seconds:.3g}" for seconds in (linear, dataflow, parallel)]
        peer_time = f"{1e3 * min(rest):.3g}" if rest else ""
        rows.append(
            [case.name, *times, f"{linear / parallel:.2f}", peer_time, "yes" if is_same else "no"]
        )
    print_table("The executors on two threads. The speed-up is parallel's over linear.", rows)
    return all(row[-1] == "yes" for row in rows[1:])
