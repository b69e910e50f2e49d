"""TFLite models beside LiteRT with XNNPACK, which is its default."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from inference import THREADS, TOLERANCE, error_of, median_seconds
from keras_models import NETWORKS, TYPES, path_of
from report import interleaved, keep_ratios, print_table

import headrace as hr


def litert_runner(path: Path, x: Any, **options: Any) -> Callable[[], Any]:
    with warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(str(path), **options)
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def run() -> Any:
        interpreter.set_tensor(given["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return run


def compare(path: Path) -> tuple[list[str], bool]:
    """Outputs are checked against LiteRT's reference kernels."""
    spec = hr.Model(path).inputs[0]
    x = np.random.default_rng(1).uniform(-1, 1, (1, 224, 224, 3))
    x = (x if spec.scale is None else 127 * x).astype(spec.dtype)
    exact = litert_runner(path, x, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)()
    (actual,), row = hr.Model(path).run([x]), []
    for threads in [1, THREADS]:
        runs: dict[str, Callable[[], Any]] = {
            "Headrace": functools.partial(hr.Model(path, threads=threads).run, [x]),
            "LiteRT": litert_runner(path, x, num_threads=threads),
        }
        timers = {name: functools.partial(median_seconds, run) for name, run in runs.items()}
        own, other = interleaved(path.stem, timers, rounds=5).values()
        row += [f"{1e3 * own:.3g} / {1e3 * other:.3g}", f"{other / own:.2f}"]
    if spec.scale is None:
        return [*row, f"{error_of(actual, exact):.0e}"], error_of(actual, exact) <= TOLERANCE
    steps = int(np.abs(actual.astype(int) - exact).max())
    return [*row, f"{steps} steps"], steps <= 1


def measure(folder: Path) -> bool:
    """Whether every output matched."""
    rows, matches = [["Model", "One thread", "Ratio", "Two threads", "Ratio", "Error"]], True
    for network in NETWORKS:
        for dtype in TYPES:
            row, is_right = compare(path_of(folder, network, dtype))
            rows.append([f"{network}, {dtype}", *row])
            matches &= is_right
    column = rows[0].index("Two threads") + 1
    keep_ratios("tflite", [float(row[column]) for row in rows[1:]])
    print_table("TFLite models. Milliseconds for Headrace / LiteRT.", rows)
    return matches
