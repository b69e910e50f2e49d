"""Causal attention with grouped heads: its time and memory by length, beside ONNX Runtime."""

import functools
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from inference import THREADS, TOLERANCE, error_of, median_seconds, onnxruntime_session
from memory import peak_mib, resident_mib
from models import Inputs
from report import interleaved, print_table

import headrace as hr

HEADS, GROUPS, HEAD_SIZE = 15, 5, 64
ENGINES = ["Headrace", "ONNX Runtime"]


@dataclass(frozen=True)
class Case:
    form: str
    queries: int
    keys: int
    window: int = -1

    def inputs(self) -> Inputs:
        random = np.random.default_rng(0)
        sizes = {"q": (HEADS, self.queries), "k": (GROUPS, self.keys), "v": (GROUPS, self.keys)}
        is_joined = self.form == "GroupQueryAttention"
        return {
            name: random.standard_normal(
                (1, length, heads * HEAD_SIZE) if is_joined else (1, heads, length, HEAD_SIZE),
                dtype=np.float32,
            )
            for name, (heads, length) in sizes.items()
        }

    def save(self, path: Path) -> None:
        graph = hr.Graph(24)
        q, k, v = (graph.input(name, np.float32, x.shape) for name, x in self.inputs().items())
        if self.form == "Attention":
            # The lengths put the queries at the end of the keys.
            others = [None, None, None, np.array([self.keys])] if self.queries < self.keys else []
            y = graph.op("Attention", q, k, v, *others, is_causal=1)
        elif self.form == "GroupQueryAttention":
            lengths = np.array([self.keys - 1], np.int32), np.array(self.keys, np.int32)
            y = graph.multi_op(
                "com.microsoft.GroupQueryAttention",
                *(q, k, v, None, None, *lengths),
                num_heads=HEADS,
                kv_num_heads=GROUPS,
                local_window_size=self.window,
                outputs=3,
            )[0]
        else:
            y = self.spell_out(graph, q, k, v)
        graph.output(y)
        graph.save(path)

    def spell_out(self, graph: hr.Graph, q: Any, k: Any, v: Any) -> Any:
        op = graph.op

        def repeated(x: Any) -> Any:
            spread = op("Unsqueeze", x, np.array([2]))
            copies = op("Expand", spread, np.array([1, 1, HEADS // GROUPS, 1, 1]))
            return op("Reshape", copies, np.array([1, HEADS, self.keys, HEAD_SIZE]))

        key = op("Range", np.array(0), np.array(self.keys), np.array(1))
        is_later = op("Greater", key, op("Unsqueeze", key, np.array([1])))
        mask = op("Where", is_later, np.finfo(np.float32).min, np.float32(0))
        product = op("MatMul", q, op("Transpose", repeated(k), perm=[0, 1, 3, 2]))
        scores = op("Add", op("Mul", product, np.float32(HEAD_SIZE**-0.5)), mask)
        return op("MatMul", op("Softmax", scores), repeated(v))


CASES = [
    *(Case("Attention", length, length) for length in (256, 1024, 4096)),
    *(Case("GroupQueryAttention", length, length) for length in (1024, 4096)),
    Case("GroupQueryAttention", 4096, 4096, window=512),
    *(Case("Spelled out", length, length) for length in (1024, 4096)),
    *(Case("Attention", queries, 4096) for queries in (1, 4, 16)),
]


def runner(engine: str, path: Path, inputs: Inputs) -> Callable[[], Any]:
    if engine == "Headrace":
        return functools.partial(hr.Model(path, threads=THREADS).run, inputs)
    return functools.partial(onnxruntime_session(path).run, None, inputs)


def added_mib(engine: str, case: Case, path: Path) -> float:
    """What loading and one run add to the peak. It needs a process of its own."""
    inputs = case.inputs()
    before = resident_mib()
    runner(engine, path, inputs)()
    return peak_mib() - before


def compare(case: Case, path: Path) -> tuple[list[str], bool]:
    """A row of the table, and whether the output matched."""
    case.save(path)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        memory = [processes.submit(added_mib, engine, case, path).result() for engine in ENGINES]
    inputs = case.inputs()
    runs = {engine: runner(engine, path, inputs) for engine in ENGINES}
    error = error_of(*(run()[0] for run in runs.values()))
    timers = {engine: functools.partial(median_seconds, run) for engine, run in runs.items()}
    ours, theirs = interleaved(case.form, timers, rounds=3).values()
    name = case.form + (f", window of {case.window}" if case.window > 0 else "")
    row = [name, str(case.queries), str(case.keys), f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}"]
    row += [f"{theirs / ours:.2f}x", *(f"{mib:.0f}" for mib in memory), f"{error:.0e}"]
    return row, error < TOLERANCE


def measure() -> bool:
    """Says whether all outputs matched."""
    with tempfile.TemporaryDirectory() as folder:
        results = [compare(case, Path(folder) / f"{i}.onnx") for i, case in enumerate(CASES)]
    heading = ["Form", "Queries", "Keys", "Headrace, ms", "ONNX Runtime, ms", "Speed"]
    heading += ["Headrace, MiB", "ONNX Runtime, MiB", "Error"]
    print_table(
        f"Causal attention on {THREADS} threads: {HEADS} heads of {HEAD_SIZE} share {GROUPS}",
        [heading, *(row for row, _ in results)],
    )
    return all(matches for _, matches in results)
