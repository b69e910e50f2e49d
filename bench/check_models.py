"""Runs real models beside ONNX Runtime, and fails if one is wrong or far slower."""

import argparse
import functools
import os
import re
import sys
from pathlib import Path

# Before NumPy loads: its BLAS threads spin, and would take a core from whatever is timed.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnx
import zoo
from inference import QUANTISED_TOLERANCE, THREADS, TOLERANCE, onnxruntime_session
from report import interleaved, print_table, seconds_of
from tqdm import tqdm

import headrace as hr

SLOWEST_RATIO = 0.5


def largest_error(ours: zoo.Arrays, theirs: zoo.Arrays) -> float:
    """Relative to each output's largest value."""
    if [(x.dtype, x.shape) for x in ours] != [(x.dtype, x.shape) for x in theirs]:
        return np.inf
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True)]
    return float(np.max(errors))


def errors_between_cuts(entry: zoo.Entry, path: Path) -> list[float]:
    """Each cut is an extra output, and what follows it reads ONNX Runtime's value."""
    model, given = onnx.load(path), {cut: f"given {cut}" for cut in entry.cuts}
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, given))
    whole = onnxruntime_session(model.SerializeToString())
    for node in model.graph.node:
        node.input[:] = [given.get(name, name) for name in node.input]
    for name in given.values():
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        )
    parts, errors = hr.Model(model.SerializeToString()), []
    for inputs in entry.inputs:
        expected = whole.run(None, inputs)
        feed = inputs | dict(zip(given.values(), expected[-len(given) :], strict=True))
        errors.append(largest_error(parts.run(feed), expected))
    return errors


def check(entry: zoo.Entry, path: Path) -> list[str]:
    session = onnxruntime_session(path)
    runs: dict[str, zoo.Run] = {
        "ours": hr.Model(path, threads=THREADS).run,
        "theirs": functools.partial(session.run, None),
    }
    errors = [largest_error(*(entry.task(run, x) for run in runs.values())) for x in entry.inputs]
    tolerance = QUANTISED_TOLERANCE if entry.is_quantised else TOLERANCE
    if entry.cuts:
        errors = errors_between_cuts(entry, path)

    def seconds(run: zoo.Run) -> float:
        return seconds_of(lambda: [entry.task(run, inputs) for inputs in entry.inputs])

    timers = {name: functools.partial(seconds, run) for name, run in runs.items()}
    own, peer = interleaved(entry.name, timers, rounds=3).values()
    is_right = all(error <= tolerance for error in errors)
    is_quick = entry.is_quantised or peer / own >= SLOWEST_RATIO
    verdict = "WRONG" if not is_right else "ok" if is_quick else "SLOW"
    figures = [f"{own * 1e3:.0f}", f"{peer * 1e3:.0f}", f"{peer / own:.2f}", f"{max(errors):.0e}"]
    return [entry.name, *figures, verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where exported models are kept")
    parser.add_argument("only", nargs="?", default="", help="a part of the names to check")
    arguments = parser.parse_args()
    entries = [entry for entry in zoo.entries() if arguments.only.lower() in entry.name.lower()]
    if not entries:
        parser.error(f"no model has {arguments.only!r} in its name")
    paths = [
        entry.model(arguments.folder / re.sub(r"\W+", "-", entry.name.lower()))
        for entry in tqdm(entries, "Downloading and exporting", leave=False)
    ]
    rows = [["Model", "Headrace ms", "ONNX Runtime ms", "Speed ratio", "Largest error", "Verdict"]]
    rows += map(check, entries, paths)
    print_table(f"{THREADS} threads. Times are sums over each model's two shapes.", rows)
    if any(row[-1] != "ok" for row in rows[1:]):
        sys.exit(f"A model is wrong, or below {SLOWEST_RATIO} of ONNX Runtime's speed")


if __name__ == "__main__":
    main()
