"""serving_models.py FOLDER: makes the files that are served in the benchmark, ahead of it."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import exports
import numpy as np
from models import build_perceptron, download_minilm
from serving_client import Inputs

RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Served:
    name: str
    file: str
    make_inputs: Callable[[], Inputs]
    callers: int
    batches: tuple[int, ...]
    """The sizes of batch that are tried, in process and in Triton."""


def image() -> Inputs:
    return {"pixel_values": RANDOM.standard_normal((1, 3, 224, 224), dtype=np.float32)}


def tokens(length: int) -> Inputs:
    ids = RANDOM.integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def row() -> Inputs:
    return {"x": RANDOM.standard_normal((1, 64), dtype=np.float32)}


RESNET, MINILM, PERCEPTRON = (
    "serving/resnet/model.onnx",
    "serving/minilm.onnx",
    "serving/perceptron.onnx",
)
SERVED = [
    Served("ResNet-50", RESNET, image, 8, (1, 2, 4)),
    Served("MiniLM-L6, 128 tokens", MINILM, functools.partial(tokens, 128), 8, (1, 4, 8)),
    Served("MiniLM-L6, 16 tokens", MINILM, functools.partial(tokens, 16), 32, (1, 8, 32)),
    Served("MLP 64-128-128-10", PERCEPTRON, row, 32, (1, 32)),
]


def write_files(models: Path) -> None:
    load = functools.partial(
        exports.pretrained, "AutoModelForImageClassification", "microsoft/resnet-50"
    )
    axes = {"pixel_values": {0: "batch"}}
    exports.export(models / RESNET, "torchscript", load, exports.classify, image(), axes)
    (models / MINILM).unlink(missing_ok=True)
    (models / MINILM).symlink_to(download_minilm(models))
    build_perceptron((models / PERCEPTRON).parent, batch="batch")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
