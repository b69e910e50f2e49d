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

Inputs = dict[str, NDArray[Any]]
MINILM = "Xenova/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Case:
    name: str
    model: Callable[[Path], Path]
    inputs: Inputs


def export_classifier(architecture: str, folder: Path) -> Path:
    """Speed does not depend on trained weights, so these are seeded random ones."""
    path = folder / f"{architecture}.onnx"
    if path.exists():
        return path
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.get_model(architecture)
    # Fresh batch norms are the identity. With real statistics the activations keep a usable
    # scale through every layer, so that comparing the outputs means something.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, std=0.1)
    with torch.no_grad():
        network(torch.randn(8, 3, 224, 224))
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (torch.randn(1, 3, 224, 224),),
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


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    image = {"image": random.standard_normal((1, 3, 224, 224), dtype=np.float32)}
    yield Case("ResNet-18", lambda folder: export_classifier("resnet18", folder), image)
    yield Case("ResNet-50", lambda folder: export_classifier("resnet50", folder), image)
    yield Case("MobileNetV2", lambda folder: export_classifier("mobilenet_v2", folder), image)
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
