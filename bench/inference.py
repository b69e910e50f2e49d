"""Single models beside ONNX Runtime and OpenVINO."""

import functools
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from models import Case, cases
from peers import openvino_model
from report import interleaved, print_table, seconds_of

import headrace as hr

THREADS = 2
TOLERANCE = 1e-3
# One value that rounds the other way changes thousands after it. ONNX Runtime's own optimisation
# levels differ by up to 0.06 on these models.
QUANTISED_TOLERANCE = 0.06


def onnxruntime_session(path: Path | str | bytes, threads: int = THREADS) -> Any:
    """With every graph optimisation, and with workers that spin, which is its fastest setting."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def median_seconds(run: Callable[[], object]) -> float:
    warm_up = min(seconds_of(run), seconds_of(run))
    return statistics.median(seconds_of(run) for _ in range(max(2, int(0.2 / warm_up))))


def share_of_peak(run: Callable[[], object], threads: int) -> float:
    """The FLOPs of the model as it is written, so a method that needs fewer can exceed 1."""
    with tempfile.TemporaryDirectory() as folder:
        with hr.profile(folder):
            run()
        summary = json.loads(next(Path(folder).glob("summary_*")).read_text())
    peak = 1e9 * summary["peak"]["gflops"] * threads / summary["peak"]["threads"]
    return float(sum(row["flops"] for row in summary["operators"]) / median_seconds(run) / peak)


def compare(case: Case, path: Path, threads: int) -> tuple[list[str], float, float]:
    """A row of the table, the speed ratio and the error."""
    request = openvino_model(str(path), threads, shapes=case.inputs).create_infer_request()
    ours = functools.partial(hr.Model(path, threads=threads).run, case.inputs)
    runs: dict[str, Callable[[], Any]] = {
        "Headrace": ours,
        "ONNX Runtime": functools.partial(
            onnxruntime_session(path, threads).run, None, case.inputs
        ),
        "OpenVINO": functools.partial(request.infer, case.inputs, share_inputs=True),
    }
    expected = runs["ONNX Runtime"]()[0]
    error = np.abs(ours()[0] - expected).max() / np.abs(expected).max()
    timers = {name: functools.partial(median_seconds, run) for name, run in runs.items()}
    own, *peers = times = interleaved(case.name, timers, rounds=5).values()
    figures = [*(f"{1e3 * time:.3g}" for time in times), f"{min(peers) / own:.2f}"]
    peak = "" if case.group == "int8" else f"{share_of_peak(ours, threads):.0%}"
    return [case.name, *figures, peak, f"{error:.0e}"], min(peers) / own, error


def measure(folder: Path) -> bool:
    """Whether every output matched."""
    matches = True
    for threads, groups in [(THREADS, ["float32", "small", "int8", "other"]), (1, ["float32"])]:
        rows = [
            ["Model", "Headrace ms", "ONNX Runtime ms", "OpenVINO ms", "Ratio", "Of peak", "Error"]
        ]
        for group in groups:
            ratios = []
            for case in (case for case in cases() if case.group == group):
                row, ratio, error = compare(case, case.model(folder), threads)
                matches &= bool(error <= (QUANTISED_TOLERANCE if group == "int8" else TOLERANCE))
                rows.append(row)
                ratios.append(ratio)
            if len(ratios) > 2:
                rows.append(
                    [
                        "Geometric mean",
                        "",
                        "",
                        "",
                        f"{statistics.geometric_mean(ratios):.2f}",
                        "",
                        "",
                    ]
                )
        print_table(f"Models on {threads} of the cores. The ratio is to the faster peer.", rows)
    return matches
