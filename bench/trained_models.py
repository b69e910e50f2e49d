"""Networks to train, exported with batch norm kept and dropout at zero."""

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Batch = tuple[list[NDArray[Any]], NDArray[Any]]
CLASSES = 10


@dataclass(frozen=True)
class Network:
    name: str
    batch_size: int
    sample: tuple[int, ...]

    def path(self, folder: Path) -> Path:
        return folder / "training" / f"{self.name}.onnx"

    def batch(self, seed: int = 0) -> Batch:
        random, shape = np.random.default_rng(seed), (self.batch_size, *self.sample)
        labels = random.integers(0, CLASSES, self.batch_size)
        if self.name != "MiniLM":
            return [random.standard_normal(shape, np.float32)], labels
        mask = np.arange(shape[1]) < random.integers(shape[1] // 2, shape[1] + 1, (shape[0], 1))
        return [random.integers(1000, 30000, shape), mask.astype(np.int64)], labels

    def in_pytorch(self) -> Any:
        import torch

        torch.manual_seed(0)
        if self.name == "MLP":
            layers = torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, CLASSES)
            return torch.nn.Sequential(*layers)
        if self.name == "MiniLM":
            return text_classifier()
        import torchvision

        if self.name == "ResNet-18":
            return torchvision.models.resnet18()
        return torchvision.models.mobilenet_v2(dropout=0)

    def export(self, folder: Path) -> Path:
        """The images' batch is fixed at 1, as in most files."""
        if (path := self.path(folder)).exists():
            return path
        import torch

        path.parent.mkdir(parents=True, exist_ok=True)
        is_text = self.name == "MiniLM"
        names = ["ids", "mask"] if is_text else ["x"]
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.in_pytorch().eval(),
                tuple(torch.from_numpy(x[: 1 + is_text]) for x in self.batch()[0]),
                partial := path.with_suffix(".partial"),
                input_names=names,
                dynamic_axes={name: {0: "batch"} for name in names if is_text},
                do_constant_folding=False,
                opset_version=17,
                dynamo=False,
            )
        return partial.rename(path)


def text_classifier() -> Any:
    import exports
    import torch

    class Classifier(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.encoder = exports.pretrained(
                "AutoModel",
                "sentence-transformers/all-MiniLM-L6-v2",
                add_pooling_layer=False,
                hidden_dropout_prob=0,
                attention_probs_dropout_prob=0,
            )
            self.head = torch.nn.Linear(384, CLASSES)

        def forward(self, ids: Any, mask: Any) -> Any:
            return self.head(self.encoder(ids, mask).last_hidden_state[:, 0])

    return Classifier().train()


NETWORKS = {
    network.name: network
    for network in [
        Network("ResNet-18", 16, (3, 224, 224)),
        Network("MobileNetV2", 16, (3, 224, 224)),
        Network("MiniLM", 16, (64,)),
        Network("MLP", 32, (784,)),
    ]
}

if __name__ == "__main__":
    for each in NETWORKS.values():
        each.export(Path(sys.argv[1]))
