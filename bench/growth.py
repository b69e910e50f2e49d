"""How costs grow with the job: a model's nodes, its input shapes, and a trainer's layers."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from memory import peak_mib
from report import print_table, seconds_of
from tqdm import tqdm

import headrace as hr

SIZES = [5_000, 50_000]
SHAPE_COUNTS = [100, 1_000]
LAYER_COUNTS = [100, 1_000]
WIDTH = 12


def weights(index: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(index).random(shape, np.float32) / WIDTH


def layers(graph: hr.Graph, x: hr.Value, nodes: int) -> None:
    for i in range(nodes // 3):
        x = graph.op("Relu", x @ weights(i, WIDTH, WIDTH) + weights(i, WIDTH))
    graph.output(x)


def arithmetic(graph: hr.Graph, x: hr.Value, nodes: int) -> None:
    x = x @ weights(0, WIDTH, WIDTH)
    for i in range(nodes // 2):
        x = x * weights(i, WIDTH) + weights(i, WIDTH)
    graph.output(x)


def branches(graph: hr.Graph, x: hr.Value, nodes: int) -> None:
    parts = [graph.op("Softmax", x @ weights(i, WIDTH, 1 + i % 97)) for i in range(nodes // 2)]
    graph.output(graph.op("Concat", *parts, axis=1))


def outputs(graph: hr.Graph, x: hr.Value, nodes: int) -> None:
    for i in range(nodes):
        graph.output(x + float(i))


def inputs(graph: hr.Graph, x: hr.Value, nodes: int) -> None:
    for i in range(nodes):
        x = x + graph.input(f"x{i}", np.float32, [WIDTH])
    graph.output(x)


def shapes(graph: hr.Graph, x: hr.Value, nodes: int) -> None:
    for _ in range(nodes // 4):
        x = graph.op("Reshape", graph.op("Softmax", x), graph.op("Shape", x) * 1)
    graph.output(x)


def stages(graph: hr.Graph, x: hr.Value, nodes: int) -> None:
    for _ in range(nodes // 3):
        x = graph.op("Softmax", graph.op("Compress", x, np.array([True]), axis=0)) * 2
    graph.output(x)


KINDS: dict[str, Callable[[hr.Graph, hr.Value, int], None]] = {
    "Dense layers": layers,
    "A chain of arithmetic": arithmetic,
    "Branches that are joined": branches,
    "An output for each node": outputs,
    "An input for each node": inputs,
    "Shape arithmetic": shapes,
    "Shapes that depend on data": stages,
}


def first_answer(path: Path) -> None:
    """In a process of its own, so that the peak is this model's."""

    def answer() -> None:
        model = hr.Model(path)
        model.run({spec.name: np.ones(spec.shape, np.float32) for spec in model.inputs})

    before = peak_mib()
    print(seconds_of(answer), peak_mib() - before)


def cost_of(kind: str, nodes: int) -> np.ndarray:
    graph = hr.Graph()
    KINDS[kind](graph, graph.input("x", np.float32, [1, WIDTH]), nodes)
    with tempfile.TemporaryDirectory() as scratch:
        graph.save(path := Path(scratch, "model.onnx"))
        runs = [subprocess.check_output([sys.executable, __file__, path]) for _ in range(3)]
    return np.median([list(map(float, run.split())) for run in runs], axis=0)


def measure_nodes() -> None:
    rows = [["Graph", *(f"{nodes:,} nodes" for nodes in SIZES), "Time", "Memory"]]
    for kind in tqdm(KINDS, "Graphs", leave=False):
        small, large = (cost_of(kind, nodes) for nodes in SIZES)
        costs = [f"{1e3 * seconds:.0f} ms, {mib:.0f} MiB" for seconds, mib in (small, large)]
        rows.append([kind, *costs, *(f"{factor:.1f}x" for factor in large / small)])
    print_table("From opening a model to its first answer, and the memory that this adds.", rows)


def cpu_seconds_for_shapes(count: int, *, cached: bool) -> float:
    """Of one run at each of `count` new shapes, starting from an empty cache."""
    graph = hr.Graph()
    layers(graph, graph.input("x", np.float32, ["rows", WIDTH]), nodes=3)
    rows = np.ones((count, WIDTH), np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        model = hr.Model(graph, threads=1, cache_dir=scratch if cached else None)
        started = time.process_time()
        for size in range(1, count + 1):
            model.run([rows[:size]])
        return time.process_time() - started


def measure_shapes() -> None:
    rows = [["Compile cache", *(f"{count:,} shapes" for count in SHAPE_COUNTS), "Growth"]]
    for label, cached in [("Off", False), ("On", True)]:
        totals = [
            np.median([cpu_seconds_for_shapes(count, cached=cached) for _ in range(5)])
            for count in SHAPE_COUNTS
        ]
        each = [f"{1e3 * seconds:.2f} ms each" for seconds in np.divide(totals, SHAPE_COUNTS)]
        rows.append([label, *each, f"{totals[1] / totals[0]:.1f}x"])
    print_table("The CPU time of running a small model at ever new input shapes.", rows)


def residual_blocks(graph: hr.Graph, x: hr.Value, nodes: int) -> None:
    for i in range(nodes // 3):
        x = 0.5 * (x + graph.op("Relu", x @ weights(i, WIDTH, WIDTH) + weights(i, WIDTH)))
    graph.output(x)


def cpu_seconds_for_trainer(kind: str, count: int) -> tuple[float, float]:
    """Of making a trainer and its first step; and of saving, restoring and exporting it."""
    graph = hr.Graph()
    add_layers = residual_blocks if kind == "Residual blocks" else layers
    add_layers(graph, graph.input("x", np.float32, ["rows", WIDTH]), 3 * count)
    # Small activations are never recomputed, so a budget needs a large batch.
    has_budget = kind == "Dense layers, with a memory budget"
    batch = np.ones((512 if has_budget else 8, WIDTH), np.float32)
    budget = 3 * count * batch.nbytes // 4 if has_budget else None
    lora = hr.LoRA(rank=2) if kind == "Dense layers, with LoRA" else None

    started = time.process_time()
    trainer = hr.Trainer(graph, loss="mse", memory_budget=budget, lora=lora, threads=1)
    trainer.step(batch, batch)
    stepped = time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        trainer.save(Path(scratch, "state.safetensors"))
        trainer.restore(Path(scratch, "state.safetensors"))
        trainer.export(Path(scratch, "model.onnx"))
    return stepped - started, time.process_time() - stepped


def measure_trainers() -> None:
    rows = [["Model", *(f"{count:,} layers" for count in LAYER_COUNTS), "Growth", "Of its files"]]
    for kind in [
        "Dense layers",
        "Residual blocks",
        "Dense layers, with a memory budget",
        "Dense layers, with LoRA",
    ]:
        # The sizes take turns, so that noise hits them alike.
        rounds = [[cpu_seconds_for_trainer(kind, n) for n in LAYER_COUNTS] for _ in range(7)]
        small, large = np.median(rounds, axis=0)
        times = [f"{1e3 * seconds:.0f} ms" for seconds, _ in (small, large)]
        rows.append([kind, *times, *(f"{factor:.1f}x" for factor in large / small)])
    print_table(
        "The CPU time of a new trainer's first step, and of save, restore and export.", rows
    )


def measure() -> None:
    measure_nodes()
    measure_shapes()
    measure_trainers()


if __name__ == "__main__":
    first_answer(Path(sys.argv[1]))
