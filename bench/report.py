"""Timing things side by side, and printing tables."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from tqdm import tqdm


def interleaved(
    label: str, contenders: Mapping[str, Callable[[], float]], rounds: int, pause: float = 0.25
) -> dict[str, float]:
    """Each contender's median over rounds in which they take turns, so noise hits them alike."""
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in tqdm(range(rounds), label, leave=False, file=sys.stderr, mininterval=2):
        for name, measure in contenders.items():
            # ONNX Runtime's workers go on spinning after a run, and would slow the next one.
            time.sleep(pause)
            figures[name].append(measure())
    return {name: statistics.median(values) for name, values in figures.items()}


def seconds_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """As Markdown. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}\n")
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)
