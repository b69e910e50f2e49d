"""Measures models on a GPU beside PyTorch, in float32 without TF32. It downloads nothing."""

import argparse
import copy
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import exports
import numpy as np
import torch
from models import Inputs, vision_network
from report import interleaved, print_table, seconds_of

import headrace as hr

BATCHES = [1, 32]
TOLERANCE = 1e-3
Tensors = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    network: Any
    forward: exports.Forward
    make_inputs: Callable[[int], Inputs]


def cases() -> Iterator[Case]:
    """Speed does not depend on trained weights, so these are seeded random ones."""
    import transformers

    random = np.random.default_rng(0)

    def images(batch: int) -> Inputs:
        return {"image": random.standard_normal((batch, 3, 224, 224), dtype=np.float32)}

    def tokens(batch: int) -> Inputs:
        return {"input_ids": random.integers(1000, 30000, (batch, 128))}

    def classify(network: Any, inputs: Tensors) -> tuple[Any, ...]:
        return (network(inputs["image"]),)

    yield Case("ResNet-50", vision_network("resnet50"), classify, images)
    yield Case("MobileNetV2", vision_network("mobilenet_v2"), classify, images)
    bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False).eval()
    for name, parameter in bert.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    yield Case("BERT-base", bert, exports.embed, tokens)


def export(case: Case, folder: Path) -> Path:
    example = case.make_inputs(2)
    axes = {name: {0: "batch"} for name in example}
    path = folder / case.name / "model.onnx"
    return exports.export(path, "torchscript", lambda: case.network, case.forward, example, axes)


def replayed(call: Callable[[], Any]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()

    # The graph reads the weights and inputs that `call` holds.
    def replay(_: object = call) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay


def timer(call: Callable[[], object]) -> Callable[[], float]:
    """Milliseconds from the call until the result is complete."""
    return lambda: 1e3 * statistics.median(seconds_of(call) for _ in range(15))


def pytorch_timers(case: Case, given: Tensors) -> dict[str, Callable[[], float]]:
    timers: dict[str, Callable[[], float]] = {}
    is_image = "image" in given
    for layout in [torch.contiguous_format, torch.channels_last][: 1 + is_image]:
        network = copy.deepcopy(case.network).to("cuda", memory_format=layout)
        inputs = {name: x.contiguous(memory_format=layout) for name, x in given.items()}

        def call(network: Any = network, inputs: Tensors = inputs) -> Any:
            return case.forward(network, inputs)

        def eager(call: Callable[[], Any] = call) -> None:
            call()
            torch.cuda.synchronize()

        eager()
        timers |= {f"eager {layout}": timer(eager), f"graph {layout}": timer(replayed(call))}
    return timers


def measure(case: Case, path: Path, batch: int) -> tuple[list[str], float]:
    arrays = case.make_inputs(batch)
    given = {name: torch.from_numpy(array).cuda() for name, array in arrays.items()}
    model = hr.Model(path, device="cuda")
    first_run = seconds_of(lambda: model.run(given))
    timers = pytorch_timers(case, given)
    timers["device"] = timer(lambda: model.run(given))
    timers["host"] = timer(lambda: model.run(arrays))
    times = interleaved(f"{case.name} {batch}", timers, 5, pause=0)

    exact = {name: x.double() if x.is_floating_point() else x for name, x in given.items()}
    (expected,) = case.forward(copy.deepcopy(case.network).to("cuda", torch.float64), exact)
    difference = torch.from_dlpack(model.run(given)[0]) - expected
    error = float(difference.abs().max() / expected.abs().max())
    eager, graph = (
        min(time for name, time in times.items() if name.startswith(kind))
        for kind in ["eager", "graph"]
    )
    figures = [times["device"], eager, graph, min(eager, graph) / times["device"], times["host"]]
    texts = [f"{figure:.2f}" for figure in figures]
    return [case.name, str(batch), *texts, f"{first_run:.1f}", f"{error:.0e}"], error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder for the exported files")
    folder = parser.parse_args().models / "gpu"
    hr.DeviceTensor([0.0])  # Its error says what is missing.
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)

    heading = "Model|Batch|Headrace|PyTorch|PyTorch graph|Ratio|From NumPy|First run, s|Error"
    rows, errors = [heading.split("|")], []
    for case in cases():
        path = export(case, folder)
        for batch in BATCHES:
            row, error = measure(case, path, batch)
            rows.append(row)
            errors.append(error)
    print_table(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; milliseconds", rows)
    if not all(error <= TOLERANCE for error in errors):
        sys.exit("Headrace's outputs differ from PyTorch's in float64")


if __name__ == "__main__":
    main()
