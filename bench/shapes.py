"""What a new shape costs, in time and in memory."""

import functools
import statistics
from pathlib import Path

import numpy as np
from memory import resident_mib
from models import Inputs, download_minilm
from report import print_table, seconds_of
from tqdm import tqdm

import headrace as hr

SHAPES = 10_000


def tokens(batch: int, length: int) -> Inputs:
    ones = np.ones((batch, length), np.int64)
    return {"input_ids": ones, "attention_mask": ones, "token_type_ids": ones}


def measure(folder: Path) -> None:
    model = hr.Model(download_minilm(folder))
    model.run(tokens(1, 1))
    extra = []
    for length in range(2, 129):
        run = functools.partial(model.run, tokens(1, length))
        extra.append(1e3 * (seconds_of(run) - seconds_of(run)))
    rows = [
        ["MiniLM-L6", "Figure"],
        ["First run less second, median over 127 lengths", f"{statistics.median(extra):.1f} ms"],
        ["The same, 90th percentile", f"{np.percentile(extra, 90):.1f} ms"],
    ]
    # Running them all would take hours. A run adds only the arena, which the largest shape sets.
    shapes = [(1 + index // 250, 1 + index % 250) for index in range(SHAPES)]
    np.random.default_rng(0).shuffle(shapes)
    model.run(tokens(40, 250))
    for count, shape in enumerate(tqdm(shapes, "Shapes", leave=False, mininterval=2), 1):
        model.compile(dict.fromkeys(tokens(1, 1), shape))
        if count % 250 == 0:
            model.run(tokens(*shape))
        if count in (1000, SHAPES // 2, SHAPES):
            rows.append([f"Resident after {count:,} shapes", f"{resident_mib():.0f} MiB"])
    print_table("New shapes. Each is compiled, and every 250th is run too.", rows)
