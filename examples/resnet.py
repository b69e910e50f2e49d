"""Writes resnet18.onnx, from timm's weights for ImageNet. It needs safetensors, but no PyTorch."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import headrace as hr

WEIGHTS = "timm/resnet18.a1_in1k"
# Its configuration names ImageNet's classes.
NAMES = "microsoft/resnet-50"


class ResNet18:
    def __init__(self, path: str) -> None:
        self.graph = hr.Graph()
        self.weights = load_file(path)

    def weight(self, name: str) -> hr.Value:
        return self.graph.constant(self.weights[name], name)

    def convolve(self, x: hr.Value, layer: str, norm: str, stride: int = 1) -> hr.Value:
        padding = self.weights[f"{layer}.weight"].shape[-1] // 2
        filters = self.weight(f"{layer}.weight")
        x = self.graph.op("Conv", x, filters, name=layer, strides=[stride] * 2, pads=[padding] * 4)
        parts = ["weight", "bias", "running_mean", "running_var"]
        statistics = [self.weight(f"{norm}.{part}") for part in parts]
        return self.graph.op("BatchNormalization", x, *statistics, name=norm)

    def block(self, x: hr.Value, name: str, stride: int) -> hr.Value:
        y = self.graph.op("Relu", self.convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = self.convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = self.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.graph.op("Relu", x + y)

    def build(self) -> hr.Graph:
        graph = self.graph
        x = graph.input("image", np.float32, ["batch", 3, 224, 224])
        x = graph.op("Relu", self.convolve(x, "conv1", "bn1", stride=2))
        x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for layer in range(1, 5):
            x = self.block(x, f"layer{layer}.0", stride=1 if layer == 1 else 2)
            x = self.block(x, f"layer{layer}.1", stride=1)
        x = graph.op("Flatten", graph.op("GlobalAveragePool", x))
        head = self.weight("fc.weight"), self.weight("fc.bias")
        graph.output(graph.op("Gemm", x, *head, name="fc", transB=1), "scores")
        return graph


def main() -> None:
    graph = ResNet18(hf_hub_download(WEIGHTS, "model.safetensors")).build()
    labels = json.loads(Path(hf_hub_download(NAMES, "config.json")).read_text())["id2label"]
    names = [labels[str(number)].partition(",")[0] for number in range(len(labels))]
    # With these in its metadata, the commands need no flags.
    hr.Trainer(graph).export(
        "resnet18.onnx", class_names=names, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]
    )
    print("wrote resnet18.onnx")


if __name__ == "__main__":
    main()
