"""Trains one network with one engine. For each line that it reads, it times some steps."""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memory import peak_mib
from trained_models import NETWORKS, Network

THREADS = 2


def headrace_step(network: Network, folder: Path, way: str) -> Callable[[], Any]:
    import headrace as hr

    x, labels = network.batch()
    if way == "inference":
        import onnx

        model = onnx.load(network.path(folder))
        for port in [*model.graph.input, *model.graph.output]:
            port.type.tensor_type.shape.dim[0].dim_value = network.batch_size
        return functools.partial(hr.Model(model.SerializeToString(), threads=THREADS).run, x)
    trainer = hr.Trainer(
        network.path(folder),
        trainable=1 if way == "last" else "all",
        optimizer=hr.Adam(1e-4),
        threads=THREADS,
    )
    return functools.partial(trainer.step, x, labels)


def pytorch_step(network: Network) -> Callable[[], Any]:
    import torch

    torch.set_num_threads(THREADS)
    torch.set_flush_denormal(True)
    model = network.in_pytorch().to(memory_format=torch.channels_last)
    arrays, numbers = network.batch()
    x, labels = [torch.from_numpy(array) for array in arrays], torch.from_numpy(numbers)
    x = [
        each.contiguous(memory_format=torch.channels_last) if each.ndim == 4 else each for each in x
    ]
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(*x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def main(name: str, folder: str, way: str) -> None:
    network = NETWORKS[name]
    step = pytorch_step(network) if way == "PyTorch" else headrace_step(network, Path(folder), way)
    first = step()
    step()
    print(first if isinstance(first, float) else 0, flush=True)
    for _ in sys.stdin:
        times = [time.perf_counter()]
        while times[-1] - times[0] < 0.5:
            step()
            times.append(time.perf_counter())
        peak = peak_mib()
        print(statistics.median(map(float.__sub__, times[1:], times)), peak, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
