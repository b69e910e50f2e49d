"""The memory that `headrace train` takes for a CSV file, and for a folder of images."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from report import print_table
from tqdm import tqdm

import headrace as hr

# The rows, the columns of features, and the text of one cell.
TABLES = {
    "Decimals": (500_000, 16, "0.123"),
    "One-digit cells": (1_000_000, 16, "7"),
    "Wide, of one-digit cells": (500, 40_000, "7"),
    "Long, of one-digit cells": (4_000_000, 4, "7"),
    "Long, with one feature": (4_000_000, 1, "0.123"),
}
# Run from a fresh interpreter, since a child's peak starts at its parent's size.
PEAK_OF_COMMAND = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def cost_of_training(folder: str, data: str) -> tuple[float, float]:
    """The command's peak in MiB, and its seconds."""
    program = str(Path(sys.executable).with_name("headrace"))
    command = [program, "train", "model.onnx", data, "--trainable=w", "-o", "out.onnx"]
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", PEAK_OF_COMMAND, *command], cwd=folder)
    return int(peak) / 1024, time.perf_counter() - started


def cost_of(rows: int, columns: int, cell: str) -> tuple[float, float, float]:
    """The file's size and the command's peak, in MiB, and its seconds."""
    graph = hr.Graph()
    weights = graph.constant(np.zeros((columns, 2), np.float32), "w")
    graph.output(graph.input("x", np.float32, ["n", columns]) @ weights)
    with tempfile.TemporaryDirectory() as scratch:
        graph.save(Path(scratch, "model.onnx"))
        Path(scratch, "data.csv").write_text((f"{cell}," * columns + "1\n") * rows)
        return Path(scratch, "data.csv").stat().st_size / 2**20, *cost_of_training(
            scratch, "data.csv"
        )


def peak_for_images(count: int) -> float:
    graph = hr.Graph()
    means = graph.op("GlobalAveragePool", graph.input("x", np.float32, ["n", 3, 224, 224]))
    graph.output(graph.op("Flatten", means) @ graph.constant(np.zeros((3, 2), np.float32), "w"))
    with tempfile.TemporaryDirectory() as scratch:
        graph.save(Path(scratch, "model.onnx"))
        for number in range(count):
            folder = Path(scratch, "photos", str(number % 2))
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.ppm").write_bytes(b"P6 8 8 255 " + bytes(192))
        return cost_of_training(scratch, "photos")[0]


def measure() -> None:
    lines = [["Table", "Rows x columns", "File", "Added memory", "Factor", "One epoch"]]
    for name, (rows, columns, cell) in tqdm(TABLES.items(), "Tables", leave=False):
        _, without_data, _ = cost_of(2, columns, cell)
        size, peak, seconds = cost_of(rows, columns, cell)
        added = peak - without_data
        figures = [
            f"{size:.0f} MiB",
            f"{added:.0f} MiB",
            f"{added / size:.1f}x",
            f"{seconds:.1f} s",
        ]
        lines.append([name, f"{rows:,} x {columns + 1:,}", *figures])
    print_table("Training on a CSV file: the peak, less that for a file of two rows.", lines)
    peaks = [[f"{count:,}", f"{peak_for_images(count):.0f} MiB"] for count in (1000, 10_000)]
    print_table("Training on a folder, at 224x224.", [["Images", "Peak"], *peaks])
