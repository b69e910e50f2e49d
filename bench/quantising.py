"""quantising.py FOLDER [MODEL ...]: `hr.quantize` beside ONNX Runtime's quantiser and NNCF."""

import functools
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Before NumPy loads: its BLAS threads spin, and would take a core from whatever is timed.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from exports import Inputs
from inference import THREADS, median_seconds, onnxruntime_session
from peer_quantisers import Quantiser, nncf_quantisers, onnxruntime_quantisers, quiet
from peers import openvino_model
from quantising_tasks import TASKS, Array, Task
from report import interleaved, print_table, seconds_of
from tqdm import tqdm

import headrace as hr

Run = Callable[[Inputs], Array]
# The share of the test samples on which a peer's settings are chosen, and engines are compared.
SHARE_TO_CHOOSE = 1 / 16
# Other engines round otherwise, so their error on the same file may be this many times Headrace's.
ENGINE_MARGIN = 1.25


@dataclass(frozen=True)
class Score:
    error: float
    accuracy: float


@dataclass(frozen=True)
class Candidate:
    settings: str
    run: Run
    seconds: float


@dataclass(frozen=True)
class Result:
    task: Task
    scores: dict[str, Score]
    milliseconds: dict[str, float]
    peers: dict[str, Candidate]
    seconds: float
    size_ratio: float
    errors_by_engine: list[float]


def in_headrace(path: Path) -> Run:
    model = hr.Model(path, threads=THREADS)
    return lambda inputs: np.asarray(model.run(inputs)[0])


def in_onnxruntime(path: Path) -> Run:
    session = onnxruntime_session(path)
    return lambda inputs: np.asarray(session.run(None, inputs)[0])


def in_openvino(path: Path, example: Inputs) -> Run:
    request = openvino_model(str(path), THREADS, shapes=example).create_infer_request()
    return lambda inputs: np.asarray(request.infer(inputs, share_inputs=True)[0])


def score(task: Task, exact: Run, runs: Mapping[str, Run], share: float = 1) -> dict[str, Score]:
    """The error is the length of the difference over that of the source's outputs."""
    tested = task.tested()
    count = int(len(tested.samples) * share)
    names = ["Float", *runs]
    squares, hits, energy = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0.0), 0.0
    # In stretches, since an engine's threads go on spinning after its run.
    stretch = 8 if task.bits == 4 else 100
    for first in tqdm(range(0, count, stretch), f"Testing {task.name}", leave=False, mininterval=2):
        rows = range(first, min(first + stretch, count))
        batches = [task.to_inputs(tested.samples[i : i + 1]) for i in rows]
        expected = [exact(batch) for batch in batches]
        energy += sum(float(np.square(output).sum()) for output in expected)
        for name in names:
            for row, batch, right in zip(rows, batches, expected, strict=True):
                output = runs[name](batch) if name in runs else right
                squares[name] += float(np.square(output - right).sum())
                hits[name] += float(np.mean(task.predict(output, batch) == tested.labels[row]))
    return {name: Score((squares[name] / energy) ** 0.5, hits[name] / count) for name in names}


def best_of(
    task: Task,
    source: Path,
    exact: Run,
    quantisers: Mapping[str, Quantiser],
    load: Callable[[Path], Run],
) -> Candidate:
    """The settings that leave the least error."""
    samples = [task.to_inputs(sample[None]) for sample in task.given().samples]
    candidates = []
    for settings, quantiser in quantisers.items():
        print(f"Quantising {task.name}: {settings}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "model.onnx"
            with quiet():
                seconds = seconds_of(functools.partial(quantiser, source, output, samples))
            candidates.append(Candidate(settings, load(output), seconds))
    scores = score(task, exact, {each.settings: each.run for each in candidates}, SHARE_TO_CHOOSE)
    return min(candidates, key=lambda candidate: scores[candidate.settings].error)


def measure(task: Task, folder: Path) -> Result:
    source, output = task.model(folder), folder / "quantising" / f"{task.name}.onnx"
    exact, data = in_headrace(source), task.to_inputs(task.given().samples)
    example = {name: array[:1] for name, array in data.items()}
    reports: list[Any] = []
    seconds = seconds_of(
        lambda: reports.append(hr.quantize(source, output, data, bits=task.bits, progress=True))
    )

    def load_nncf(path: Path) -> Run:
        return in_openvino(path.with_suffix(".xml"), example)

    peers = {
        "ONNX Runtime": best_of(task, source, exact, onnxruntime_quantisers(task), in_onnxruntime),
        "NNCF": best_of(task, source, exact, nncf_quantisers(task), load_nncf),
    }
    runs = {"Headrace": in_headrace(output)} | {name: peer.run for name, peer in peers.items()}
    timers = {
        name: functools.partial(median_seconds, functools.partial(run, example))
        for name, run in ({"Float": exact} | runs).items()
    }
    engines = {
        "Headrace": runs["Headrace"],
        "ONNX Runtime": in_onnxruntime(output),
        "OpenVINO": in_openvino(output, example),
    }
    by_engine = score(task, exact, engines, SHARE_TO_CHOOSE)
    return Result(
        task,
        scores=score(task, exact, runs),
        milliseconds={name: 1e3 * time for name, time in interleaved(task.name, timers, 9).items()},
        peers=peers,
        seconds=seconds,
        size_ratio=reports[0].size_ratio,
        errors_by_engine=[by_engine[name].error for name in engines],
    )


def mean_of(ratios: Iterable[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f}"


def print_accuracy(results: list[Result]) -> None:
    def error_over(result: Result, peer: str) -> float:
        return result.scores["Headrace"].error / result.scores[peer].error

    names = ["Headrace", "ONNX Runtime", "NNCF"]
    rows = [["Model", "Float accuracy", *names, "Error: Headrace", *names[1:], "Ratios"]]
    for result in results:
        exact = result.scores["Float"].accuracy
        changes = [f"{100 * (result.scores[name].accuracy - exact):+.2f}" for name in names]
        errors = [f"{result.scores[name].error:.1%}" for name in names]
        ratios = " / ".join(f"{error_over(result, peer):.2f}" for peer in names[1:])
        rows.append([result.task.name, f"{exact:.2%}", *changes, *errors, ratios])
    means = " / ".join(mean_of(error_over(each, peer) for each in results) for peer in names[1:])
    print_table(
        "Accuracy and its change in points, and errors.",
        [*rows, ["Geometric mean", *[""] * 7, means]],
    )


def print_speed(results: list[Result]) -> None:
    def ratios_of(result: Result) -> list[float]:
        exact, own, *peers = result.milliseconds.values()
        return [exact / own, min(peers) / own]

    rows = [
        ["Model", "Size", "Float ms", "Headrace", "ONNX Runtime", "OpenVINO", "To float", "To peer"]
    ]
    for result in results:
        times = [f"{time:.3g}" for time in result.milliseconds.values()]
        ratios = [f"{ratio:.2f}" for ratio in ratios_of(result)]
        rows.append([result.task.name, f"{result.size_ratio:.3f}", *times, *ratios])
    if of_int8 := [ratios_of(result) for result in results if result.task.bits == 8]:
        rows.append(
            ["Geometric mean of int8", *[""] * 5, *map(mean_of, zip(*of_int8, strict=True))]
        )
    print_table("Each quantiser's file in its own engine.", rows)


def print_effort(results: list[Result]) -> None:
    rows = [
        [
            "Model",
            "Headrace s",
            "ONNX Runtime",
            "NNCF",
            "Error in Headrace / ONNX Runtime / OpenVINO",
        ]
    ]
    for result in results:
        peers = [f"{peer.seconds:.0f} ({peer.settings})" for peer in result.peers.values()]
        errors = " / ".join(f"{error:.1%}" for error in result.errors_by_engine)
        rows.append([result.task.name, f"{result.seconds:.0f}", *peers, errors])
    print_table("The time to quantise, and Headrace's file in each engine.", rows)


def main() -> None:
    folder, chosen = Path(sys.argv[1]), sys.argv[2:]
    (folder / "quantising").mkdir(parents=True, exist_ok=True)
    results = [measure(task, folder) for task in TASKS if task.name in chosen or not chosen]
    print_accuracy(results)
    print_speed(results)
    print_effort(results)
    if any(
        max(each.errors_by_engine) > ENGINE_MARGIN * each.errors_by_engine[0] for each in results
    ):
        sys.exit("A quantised file is less accurate in another engine")


if __name__ == "__main__":
    main()
