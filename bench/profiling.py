"""What profiling costs, and how much of a run its kernels account for."""

import csv
import functools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from models import cases
from report import print_table, seconds_of
from tqdm import tqdm

import headrace as hr

NAMES = ["MobileNetV2", "MLP 64-128-128-10"]
ROUNDS = 25


def one_round(run: Callable[[], object], count: int) -> tuple[float, float, float]:
    """The time with profiling and after it, over the time before; and the kernels' share of it."""

    def block() -> list[float]:
        run()
        return [seconds_of(run) for _ in range(count)]

    with tempfile.TemporaryDirectory() as folder:
        before = statistics.median(block())
        with hr.profile(folder):
            during = block()
        after = statistics.median(block())
        with next(Path(folder).glob("task_time_*")).open() as file:
            times = [float(row["task_time(us)"]) for row in csv.DictReader(file)]
    timed = times[len(times) // (count + 1) :]
    return statistics.median(during) / before, after / before, sum(timed) / 1e6 / sum(during)


def measure(folder: Path) -> None:
    rows = [["Model", "Time while profiling", "Time after it", "Kernels' share of the wall time"]]
    for case in (case for case in cases() if case.name in NAMES):
        run = functools.partial(hr.Model(case.model(folder)).run, case.inputs)
        run()
        count = min(int(0.1 / seconds_of(run)), 3000)
        rounds = [one_round(run, count) for _ in tqdm(range(ROUNDS), case.name, leave=False)]
        during, after, kernels = map(statistics.median, zip(*rounds, strict=True))
        rows.append([case.name, f"{during - 1:+.1%}", f"{after - 1:+.1%}", f"{kernels:.1%}"])
    print_table("Profiling with the default options, beside the time before it.", rows)
