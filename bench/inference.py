"""Single models beside ONNX Runtime."""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from models import cases
from report import interleaved, print_table, seconds_of

import headrace as hr

THREADS = 2
TOLERANCE = 1e-3


def onnxruntime_session(path: Path | str | bytes) -> Any:
    """With every graph optimisation, and with workers that spin, which is its fastest setting."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def median_seconds(run: Callable[[], object]) -> float:
    warm_up = min(seconds_of(run), seconds_of(run))
    return statistics.median(seconds_of(run) for _ in range(max(3, int(0.3 / warm_up))))


def measure(folder: Path) -> bool:
    """Whether every output matched."""
    rows = [["Model", "Headrace ms", "ONNX Runtime ms", "Speed ratio", "Largest error"]]
    errors = []
    for case, path in [(case, case.model(folder)) for case in cases()]:
        ours = functools.partial(hr.Model(path, threads=THREADS).run, case.inputs)
        theirs = functools.partial(onnxruntime_session(path).run, None, case.inputs)
        expected = theirs()[0]
        errors.append(np.abs(ours()[0] - expected).max() / np.abs(expected).max())
        contenders = {"ours": ours, "theirs": theirs}
        timers = {name: functools.partial(median_seconds, run) for name, run in contenders.items()}
        own, peer = interleaved(case.name, timers, rounds=9).values()
        times = [f"{own * 1e3:.2f}", f"{peer * 1e3:.2f}", f"{peer / own:.2f}"]
        rows.append([case.name, *times, f"{errors[-1]:.0e}"])
    print_table(f"Models on {THREADS} threads. Errors are relative to the largest output.", rows)
    return all(error <= TOLERANCE for error in errors)
