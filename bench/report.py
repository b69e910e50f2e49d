"""Timing things side by side, and printing tables."""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

RATIOS = Path(__file__).parents[1] / "build/ratios.json"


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


def processor_has(*any_of: str) -> bool:
    return not set(any_of).isdisjoint(Path("/proc/cpuinfo").read_text().split())


def has_vnni() -> bool:
    return processor_has("avx512_vnni", "avx_vnni")


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    processor = ", family ".join(re.findall(r"(?:model name|cpu family)\s*: (.*)", cpuinfo)[1::-1])
    vectors = "AVX-512" if "avx512bw" in cpuinfo else "AVX2" if "avx2" in cpuinfo else "no AVX2"
    return f"{processor}; {vectors}; {os.cpu_count()} cores"


def read_ratios() -> dict[str, list[float]]:
    """Those that were kept on this kind of machine."""
    machines = json.loads(RATIOS.read_text()) if RATIOS.exists() else {}
    return dict(machines.get(describe_machine(), {}))


def keep_ratios(row: str, ratios: Sequence[float]) -> None:
    """For a row of the chart, since the parts of the bench run in processes of their own."""
    rows = {**read_ratios(), row: list(ratios)}
    RATIOS.write_text(json.dumps({describe_machine(): rows}, indent=1))
