"""Works a pipeline for long, and fails unless memory, threads and descriptors stay flat."""

import argparse
import contextlib
import gc
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from memory import resident_mib
from report import print_table
from tqdm import tqdm

import headrace as hr

WIDTH, MESSAGES, STRETCHES = 64, 150, 6
WEIGHTS = np.random.default_rng(0).integers(-2, 3, (WIDTH, 200)).astype(np.float32)
MOST_GROWTH_MIB = 8


def pieces(length: int) -> Iterator[np.ndarray]:
    for part in range(length % 3 + 1):
        if length % 17 == 0 and part == 1:
            raise ValueError("a planned failure")
        yield np.full((1, length + part, WIDTH), part + 1, np.float32)


def total(parts: list[np.ndarray]) -> float | None:
    return (
        sum(float(part.sum(dtype=np.float64)) for part in parts) if parts[0].shape[1] % 13 else None
    )


def check(length: int, result: Any) -> None:
    if length % 17 == 0 and length % 3 > 0:
        assert "a planned failure" in str(result.error), result
    elif length % 13 == 0:
        assert result.skipped, result
    else:
        rows = sum((length + part) * (part + 1) for part in range(length % 3 + 1))
        assert result.values == [rows * float(np.maximum(WEIGHTS.sum(0), 0).sum())], result


def open_model(**options: Any) -> hr.Model:
    graph = hr.Graph()
    graph.output(
        graph.op("Relu", graph.input("x", np.float32, ["batch", "length", WIDTH]) @ WEIGHTS), "y"
    )
    return hr.Model(graph, **options)


def one_life(life: int, lasting: hr.Model, scratch: Path) -> int:
    """Builds a flow, feeds it lengths of which most are new, and ends it in one of several ways."""
    lengths = np.random.default_rng(life).integers(1, 600, MESSAGES).tolist()
    model = open_model(cache_dir=scratch / "cache") if life % 7 == 0 else lasting
    parts = hr.FlowNode(pieces, place="process" if life % 29 == 0 else "thread")(hr.FlowData())
    rows = hr.FlowNode(model, batch=hr.Batch(4, timeout_ms=1, pad=0), replicas=2)(parts)
    answered = 0
    with contextlib.ExitStack() as stack:
        if life % 5 == 0:
            stack.enter_context(
                hr.profile(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
            )
        flow = stack.enter_context(
            hr.FlowGraph([hr.FlowNode(total, gather=True)(rows)], queue_depth=8)
        )
        for length, result in zip(lengths, flow.map(lengths), strict=True):
            check(length, result)
            answered += 1
            if life % 3 == 0 and answered == life % MESSAGES:
                break
    lasting.run_async([np.ones((1, life % 50, WIDTH), np.float32)]).result()
    return answered


def threads_and_descriptors() -> list[int]:
    time.sleep(1)  # A stream's thread ends after half a second without work.
    gc.collect()
    return [len(list(Path("/proc/self", name).iterdir())) for name in ["task", "fd"]]


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30)
    minutes = parser.parse_args().minutes
    os.environ["HEADRACE_CACHE_LIMIT"] = "4M"
    lasting, lives, messages, usages = open_model(), 0, 0, []
    rows = [["Minute", "Flows", "Messages", "Resident MiB", "Threads", "Descriptors"]]
    with tempfile.TemporaryDirectory() as scratch:
        for stretch in tqdm(range(1, STRETCHES + 1), "Stretches", leave=False):
            end, residents = time.monotonic() + 60 * minutes / STRETCHES, []
            while time.monotonic() < end:
                messages += one_life(lives := lives + 1, lasting, Path(scratch))
                residents.append(resident_mib())
            usages.append([np.median(residents), *threads_and_descriptors()])
            rows.append(
                [f"{x:,.0f}" for x in (stretch * minutes / STRETCHES, lives, messages, *usages[-1])]
            )
    print_table("Every answer was checked. Memory is the median between flows.", rows)
    # The first stretch is for filling the plans and the arenas.
    growth = np.max(usages[1:], axis=0) - usages[0]
    return (
        f"Memory, threads and descriptors grew by {growth}"
        if any(growth > [MOST_GROWTH_MIB, 0, 0])
        else None
    )


if __name__ == "__main__":
    sys.exit(main())
