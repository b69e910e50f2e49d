"""Steps of training beside PyTorch. Each engine has a process, for its own peak memory."""

import math
import subprocess
import sys
from pathlib import Path

from report import interleaved, keep_ratios, print_table
from trained_models import NETWORKS


class Worker:
    def __init__(self, name: str, folder: Path, way: str) -> None:
        python = Path(sys.prefix) / "models/bin/python"
        script = Path(__file__).with_name("training_worker.py")
        self.process = subprocess.Popen(
            [python, script, name, folder, way],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        (self.first_loss,), self.peak = self.read(), 0.0

    def read(self) -> list[float]:
        assert self.process.stdout is not None
        return list(map(float, self.process.stdout.readline().split()))

    def __call__(self) -> float:
        assert self.process.stdin is not None
        self.process.stdin.write(b"\n")
        seconds, self.peak = self.read()
        return 1e3 * seconds


def compare(name: str, folder: Path, *ways: str) -> tuple[list[Worker], list[float]]:
    workers = {way: Worker(name, folder, way) for way in ways}
    times = interleaved(name, workers, rounds=7)
    for worker in workers.values():
        worker.process.communicate()
    return list(workers.values()), list(times.values())


def measure(folder: Path) -> bool:
    heading = "Model|Batch|Headrace ms|PyTorch ms|Ratio|Peak MiB|Share|Last layer / inference"
    rows, agrees = [heading.split("|")], True
    for name, network in NETWORKS.items():
        (own, other), (ours, theirs) = compare(name, folder, "Headrace", "PyTorch")
        agrees = agrees and math.isclose(own.first_loss, other.first_loss, rel_tol=1e-3)
        _, (last, inference) = compare(name, folder, "last", "inference")
        times = [f"{ours:.4g}", f"{theirs:.4g}", f"{theirs / ours:.2f}"]
        memory = [f"{own.peak:.0f} / {other.peak:.0f}", f"{own.peak / other.peak:.2f}"]
        rows.append([name, str(network.batch_size), *times, *memory, f"{last / inference:.2f}"])
    column = rows[0].index("Ratio")
    keep_ratios("training", [float(row[column]) for row in rows[1:]])
    print_table("A step of training with Adam, on two threads.", rows)
    return agrees
