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
from report import has_vnni, interleaved, keep_ratios, print_table, processor_has, seconds_of

import headrace as hr

THREADS = 2
TOLERANCE = 1e-3
# One value that rounds the other way changes thousands after it, so ONNX Runtime's own optimisation
# levels differ by this much.
QUANTISED_TOLERANCE = 0.06
# An int8 result may be this many times as far from the float model's as ONNX Runtime's is.
QUANTISED_MARGIN = 1.25
ONLY_ERRORS = 3
GROUPS = ["float32", "small", "other", "int8-w7", "int8-w8"]


def onnxruntime_session(
    path: Path | str | bytes, threads: int = THREADS, *, is_exact: bool = False
) -> Any:
    """With every graph optimisation, and with workers that spin, which is its fastest setting.

    Without `is_exact`, its sums saturate on AVX2 if weights use all 8 bits.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = ONLY_ERRORS
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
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


def error_of(actual: Any, expected: Any) -> float:
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def is_close(case: Case, folder: Path, actual: Any, expected: Any) -> bool:
    """Two right int8 results differ by chance, so those are judged by the float model's."""
    if case.float_model is None:
        return error_of(actual, expected) <= TOLERANCE
    exact = onnxruntime_session(case.float_model(folder)).run(None, case.inputs)[0]
    own, peers = (np.linalg.norm(result - exact) for result in (actual, expected))
    return bool(own <= QUANTISED_MARGIN * peers)


def compare(case: Case, folder: Path, threads: int) -> tuple[list[str], float, bool]:
    """A row of the table, the speed ratio, and whether the output matched."""
    path = case.model(folder)
    # Without VNNI, the peers' sums of 8-bit weights saturate, and OpenVINO has no exact mode.
    needs_exact_mode = case.group == "int8-w8" and not has_vnni()
    session = onnxruntime_session(path, threads, is_exact=needs_exact_mode)
    ours = functools.partial(hr.Model(path, threads=threads).run, case.inputs)
    runs: dict[str, Callable[[], Any]] = {
        "Headrace": ours,
        "ONNX Runtime": functools.partial(session.run, None, case.inputs),
    }
    if not needs_exact_mode:
        request = openvino_model(str(path), threads, shapes=case.inputs).create_infer_request()
        runs["OpenVINO"] = functools.partial(request.infer, case.inputs, share_inputs=True)

    expected = runs["ONNX Runtime"]()[0]
    actual = ours()[0]
    is_right = is_close(case, folder, actual, expected)
    timers = {name: functools.partial(median_seconds, run) for name, run in runs.items()}
    own, *peers = times = interleaved(case.name, timers, rounds=5).values()
    figures = [f"{1e3 * time:.3g}" for time in times] + ([""] if needs_exact_mode else [])
    ratio = min(peers) / own
    peak = "" if case.float_model else f"{share_of_peak(ours, threads):.0%}"
    return (
        [case.name, *figures, f"{ratio:.2f}", peak, f"{error_of(actual, expected):.0e}"],
        ratio,
        is_right,
    )


def compare_bf16(case: Case, path: Path) -> tuple[list[str], bool]:
    """Errors are from float32, and Headrace's may be twice OpenVINO's."""
    peer = openvino_model(str(path), THREADS, shapes=case.inputs, precision="bf16")
    runs: dict[str, Callable[[], Any]] = {
        "Headrace": functools.partial(
            hr.Model(path, threads=THREADS, precision="bf16").run, case.inputs
        ),
        "OpenVINO": functools.partial(
            peer.create_infer_request().infer, case.inputs, share_inputs=True
        ),
    }
    expected = onnxruntime_session(path).run(None, case.inputs)[0]
    errors = [error_of(run()[0], expected) for run in runs.values()]
    timers = {name: functools.partial(median_seconds, run) for name, run in runs.items()}
    own, other = interleaved(case.name, timers, rounds=5).values()
    figures = [f"{1e3 * own:.3g}", f"{1e3 * other:.3g}", f"{other / own:.2f}"]
    return [case.name, *figures, *(f"{e:.0e}" for e in errors)], errors[0] <= 2 * max(
        errors[1], TOLERANCE
    )


def measure_bf16(folder: Path) -> bool:
    if not processor_has("avx512_bf16"):
        print("\nbfloat16 is not measured: this processor has no instructions for it.")
        return True
    results = [
        compare_bf16(case, case.model(folder)) for case in cases() if case.group == "float32"
    ]
    head = ["Model", "Headrace ms", "OpenVINO ms", "Ratio", "Error", "OpenVINO's error"]
    keep_ratios("bf16", [float(row[head.index("Ratio")]) for row, _ in results])
    print_table("Models in bfloat16.", [head, *(row for row, _ in results)])
    return all(matches for _, matches in results)


def measure(folder: Path) -> bool:
    """Whether every output matched."""
    matches = True
    for threads, groups in [(THREADS, GROUPS), (1, ["float32"])]:
        rows = [
            ["Model", "Headrace ms", "ONNX Runtime ms", "OpenVINO ms", "Ratio", "Of peak", "Error"]
        ]
        for group in groups:
            ratios = []
            for case in (case for case in cases() if case.group == group):
                row, ratio, is_right = compare(case, folder, threads)
                matches &= is_right
                rows.append(row)
                ratios.append(ratio)
            if threads == THREADS:
                keep_ratios(group, ratios)
            if len(ratios) > 2:
                mean = f"{statistics.geometric_mean(ratios):.2f}"
                rows.append(["Geometric mean", "", "", "", mean, "", ""])
        print_table(f"Models on {threads} of the cores. The ratio is to the faster peer.", rows)
    return measure_bf16(folder) and matches
