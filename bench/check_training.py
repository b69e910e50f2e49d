"""Trains real networks beside PyTorch, and runs the exports with ONNX Runtime."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from report import print_table
from tqdm import tqdm
from trained_models import NETWORKS, Batch, Network

import headrace as hr

STEPS, BATCHES = 20, 4
# Rounding grows from step to step, so PyTorch in float64 shows how far its own float32 drifts.
TOLERANCE, DRIFT_FACTOR = 1e-3, 3


def pytorch_losses(network: Network, batches: list[Batch], rate: float, dtype: Any) -> Any:
    model, losses = network.in_pytorch().to(dtype), []
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9)
    for arrays, labels in tqdm(batches, f"{network.name} in {dtype}", leave=False):
        x = [
            torch.from_numpy(a).to(dtype) if a.dtype.kind == "f" else torch.from_numpy(a)
            for a in arrays
        ]
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(*x), torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.array(losses)


def exported_loss(trainer: hr.Trainer, batch: Batch) -> float:
    with tempfile.TemporaryDirectory() as folder:
        trainer.export(path := Path(folder) / "tuned.onnx")
        session = onnxruntime.InferenceSession(path)
    names = [spec.name for spec in trainer.inputs]
    feeds = [
        dict(zip(names, (x[None] for x in sample), strict=True))
        for sample in zip(*batch[0], strict=True)
    ]
    scores = np.concatenate([session.run(None, feed)[0] for feed in feeds]).astype(float)
    return float(np.mean(np.logaddexp.reduce(scores, 1) - scores[range(len(scores)), batch[1]]))


def check(network: Network, folder: Path) -> list[str]:
    path, rate = network.export(folder), 1e-3
    network = replace(network, batch_size=4)
    batches = [network.batch(seed % BATCHES) for seed in range(STEPS)]
    trainer = hr.Trainer(path, optimizer=hr.SGD(rate, momentum=0.9))
    losses = np.array([trainer.step(*batch) for batch in tqdm(batches, network.name, leave=False)])
    single, exact = (
        pytorch_losses(network, batches, rate, t) for t in (torch.float32, torch.float64)
    )
    error, drift = (np.abs(each - exact).max() / exact.max() for each in (losses, single))
    export_error = abs(
        exported_loss(trainer, batches[0]) / trainer.evaluate(*batches[0])["loss"] - 1
    )
    is_right = error <= max(TOLERANCE, DRIFT_FACTOR * drift) and export_error <= TOLERANCE
    spans = [f"{each[0]:.4f} to {each[-1]:.4f}" for each in (losses, exact)]
    return [
        network.name,
        *spans,
        *(f"{x:.0e}" for x in (error, drift, export_error)),
        "ok" if is_right else "WRONG",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where exported models are kept")
    folder = parser.parse_args().folder
    heading = (
        "Model|Headrace's loss|PyTorch's, float64|Error|PyTorch's in float32|Export's error|Verdict"
    )
    rows = [heading.split("|"), *(check(network, folder) for network in NETWORKS.values())]
    print_table(f"{STEPS} steps of training.", rows)
    if any(row[-1] != "ok" for row in rows[1:]):
        sys.exit("Training differs from PyTorch's, or an export from its evaluation")


if __name__ == "__main__":
    main()
