"""The time from opening a model to its first answer, in a new process."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from inference import onnxruntime_session
from models import Case, cases
from report import print_table
from tqdm import tqdm

TIMED = ["ResNet-50", "MiniLM-L6 1x128", "BERT-base 1x128"]
WAYS = [
    ("ONNX Runtime", False),
    ("OpenVINO", False),
    ("OpenVINO", True),
    ("Headrace", False),
    ("Headrace", True),
]
ROUNDS = 5


def rows_for(case: Case, path: Path, scratch: Path) -> list[list[str]]:
    ways, rounds = (WAYS, ROUNDS) if case.name in TIMED else ([w for w in WAYS if not w[1]], 1)
    expected = onnxruntime_session(path).run(None, case.inputs)[0]
    np.savez(scratch / "arrays.npz", allow_pickle=False, expected=expected, **case.inputs)
    script = Path(__file__).with_name("first_answer.py")
    figures: dict[tuple[str, bool], list[list[float]]] = {way: [] for way in ways}
    for _ in tqdm(range(1 + rounds), case.name, leave=False, mininterval=2):
        for engine, is_cached in ways:
            cache = [scratch / engine] if is_cached else []
            output = subprocess.check_output(
                [sys.executable, script, engine, path, scratch / "arrays.npz", *cache]
            )
            figures[engine, is_cached].append(list(map(float, output.split())))
    # The first round fills the caches.
    medians = {
        way: list(map(statistics.median, zip(*runs[1:], strict=True)))
        for way, runs in figures.items()
    }
    return [
        [
            case.name,
            engine + ", warm cache" * is_cached,
            f"{seconds * 1e3:.0f}",
            f"{seconds / medians[WAYS[0]][0]:.2f}",
            f"{peak:.0f}",
        ]
        for (engine, is_cached), (seconds, peak) in medians.items()
    ]


def measure(folder: Path) -> None:
    rows = [["Model", "Engine", "ms", "Share of ONNX Runtime's", "Peak MiB"]]
    for case in (case for case in cases() if case.group == "float32"):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            rows += rows_for(case, case.model(folder), Path(scratch))
    print_table("From opening a model to its first answer, in a new process.", rows)
