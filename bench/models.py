"""The benchmark's models and their inputs. Each file is exported or downloaded once."""

import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import exports
import numpy as np
from numpy.typing import NDArray
from quantiser import quantise

import headrace as hr

Inputs = dict[str, NDArray[Any]]
MINILM = "Xenova/all-MiniLM-L6-v2"
# The models that are also measured in int8, by how their names start.
QUANTISED = ["ResNet-50", "MobileNetV2", "MobileNetV3", "EfficientNet", "MiniLM-L6 1x", "BERT"]


@dataclass(frozen=True)
class Case:
    name: str
    model: Callable[[Path], Path]
    inputs: Inputs
    group: str = "float32"
    # For a quantised model, the one that it was made from.
    float_model: Callable[[Path], Path] | None = None


def vision_network(architecture: str, size: tuple[int, int] = (224, 224)) -> Any:
    """Speed does not depend on trained weights, so these are seeded random ones."""
    import torch
    import torchvision

    torch.manual_seed(0)
    segments = architecture in torchvision.models.list_models(torchvision.models.segmentation)
    network = torchvision.models.get_model(
        architecture, **({"weights_backbone": None} if segments else {})
    )
    # Fresh batch norms are the identity. With real statistics the activations keep a usable
    # scale through every layer, so that comparing the outputs means something.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, std=0.1)
    with torch.no_grad():
        network(torch.randn(4, 3, *size))
    return network.eval()


def export_vision(architecture: str, folder: Path, size: tuple[int, int] = (224, 224)) -> Path:
    path = folder / f"{architecture}.onnx"
    if path.exists():
        return path
    import torch

    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            vision_network(architecture, size),
            (torch.randn(1, 3, *size),),
            partial,
            input_names=["image"],
            output_names=["logits"],
            opset_version=17,
            dynamo=False,
        )
    return partial.rename(path)


def download_minilm(_: Path) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM, "onnx/model.onnx"))


def export_from_hub(
    kind: str, repository: str, forward: exports.Forward, example: Inputs, folder: Path
) -> Path:
    path = folder / repository.rpartition("/")[2] / "model.onnx"
    load = functools.partial(exports.pretrained, kind, repository)
    return exports.export(path, "torchscript", load, forward, example, {})


def build_perceptron(folder: Path, batch: int | str = 1) -> Path:
    graph, random = hr.Graph(), np.random.default_rng(0)
    x = graph.input("x", np.float32, [batch, 64])
    for rows, columns in [(64, 128), (128, 128), (128, 10)]:
        weights = random.standard_normal((rows + 1, columns), np.float32) / rows**0.5
        x = graph.op("Gemm", x, weights[1:], weights[0])
        x = graph.op("Relu", x) if columns > 10 else x
    graph.output(x)
    graph.save(folder / "perceptron.onnx")
    return folder / "perceptron.onnx"


def export_recurrent(kind: str, example: Inputs, folder: Path) -> Path:
    def load() -> Any:
        import torch

        torch.manual_seed(0)
        return getattr(torch.nn, kind)(example["x"].shape[2], 256, 2, bidirectional=kind == "LSTM")

    def forward(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
        return (network(inputs["x"])[0],)

    return exports.export(folder / kind / "model.onnx", "torchscript", load, forward, example, {})


def quantised(case: Case, weight_bits: int) -> Case:
    """Networks on images get fixed ranges, and those on text dynamic ones, as is usual."""
    is_dynamic = "input_ids" in case.inputs

    def make(folder: Path) -> Path:
        path = folder / f"{case.name.split()[0]}-int8-w{weight_bits}.onnx"
        samples = None if is_dynamic else [case.inputs]
        return quantise(case.model(folder), path, samples, weight_bits=weight_bits)

    name = f"{case.name}, {'dynamic' if is_dynamic else 'QDQ'}, {weight_bits}-bit weights"
    return Case(name, make, case.inputs, f"int8-w{weight_bits}", case.model)


def other_cases(random: np.random.Generator) -> Iterator[Case]:
    """Other kinds of network, at odd sizes."""
    for name, architecture, size in [
        ("EfficientNet-B0", "efficientnet_b0", (241, 233)),
        ("MobileNetV3", "mobilenet_v3_large", (199, 257)),
        ("ShuffleNetV2", "shufflenet_v2_x1_0", (227, 227)),
        ("SqueezeNet", "squeezenet1_1", (231, 201)),
        ("DenseNet-121", "densenet121", (193, 211)),
        ("RegNetY-800MF", "regnet_y_800mf", (215, 229)),
        ("ConvNeXt-T", "convnext_tiny", (200, 168)),
        ("LR-ASPP", "lraspp_mobilenet_v3_large", (321, 433)),
    ]:
        image = {"image": random.standard_normal((1, 3, *size), dtype=np.float32)}
        make = functools.partial(export_vision, architecture, size=size)
        yield Case(f"{name} {size[0]}x{size[1]}", make, image, "other")
    for kind, batch in [("LSTM", 1), ("GRU", 7)]:
        steps = {"x": random.standard_normal((97, batch, 80), dtype=np.float32)}
        make = functools.partial(export_recurrent, kind, steps)
        yield Case(f"{kind} 97x{batch}", make, steps, "other")


def float_cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    image = {"image": random.standard_normal((1, 3, 224, 224), dtype=np.float32)}
    yield Case("ResNet-18", lambda folder: export_vision("resnet18", folder), image)
    yield Case("ResNet-50", lambda folder: export_vision("resnet50", folder), image)
    yield Case("MobileNetV2", lambda folder: export_vision("mobilenet_v2", folder), image)
    for batch, length in [(1, 128), (32, 32)]:
        ids = random.integers(1000, 30000, (batch, length))
        tokens = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        yield Case(f"MiniLM-L6 {batch}x{length}", download_minilm, tokens)
        if batch == 1:
            bert = "AutoModel", "google-bert/bert-base-uncased", exports.embed, tokens
            yield Case(f"BERT-base 1x{length}", functools.partial(export_from_hub, *bert), tokens)
    pixels = {"pixel_values": image["image"]}
    vit = "AutoModelForImageClassification", "google/vit-base-patch16-224", exports.classify, pixels
    yield Case("ViT-B/16", functools.partial(export_from_hub, *vit), pixels)
    row = {"x": random.standard_normal((1, 64), dtype=np.float32)}
    yield Case("MLP 64-128-128-10", build_perceptron, row, "small")
    yield from other_cases(random)


def cases() -> Iterator[Case]:
    floats = list(float_cases())
    yield from floats
    for weight_bits in [7, 8]:
        for start in QUANTISED:
            source = next(case for case in floats if case.name.startswith(start))
            yield quantised(source, weight_bits)
