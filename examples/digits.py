"""Trains a small network on handwritten digits, exports it, and serves it in a pipeline.

The digits are those of E. Alpaydin and C. Kaynak, "Optical Recognition of Handwritten Digits"
(UCI Machine Learning Repository, CC BY 4.0), which come with scikit-learn.
"""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import headrace as hr


def untrained_network() -> hr.Graph:
    graph, random = hr.Graph(), np.random.default_rng(0)

    def weights(*shape: int) -> NDArray[Any]:
        return np.float32(2 / np.prod(shape[1:])) ** 0.5 * random.standard_normal(shape, np.float32)

    x = graph.input("image", np.float32, ["batch", 1, 8, 8])
    for channels, filters in [(1, 16), (16, 32)]:
        ones = np.ones(filters, np.float32)
        x = graph.op("Conv", x, weights(filters, channels, 3, 3), pads=[1, 1, 1, 1])
        x = graph.op("Relu", graph.op("BatchNormalization", x, ones, 0 * ones, 0 * ones, ones))
    x = graph.op("Flatten", graph.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    x = graph.op("Dropout", x, np.float32(0.2))
    x = graph.op("Gemm", x, weights(10, 512), np.zeros(10, np.float32), transB=1)
    graph.output(graph.op("Softmax", x), "shares")
    return graph


def scale(pixels: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(pixels.reshape(-1, 1, 8, 8) / 16, np.float32)


def main(profile: Path | None = None) -> None:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    unseen, seen = np.split(np.random.default_rng(0).permutation(len(labels)), [360])
    trainer = hr.Trainer(untrained_network(), loss="cross_entropy", optimizer=hr.Adam(lr=3e-3))
    trainer.fit(scale(pixels[seen]), labels[seen], epochs=10, validation=0.1, progress=True)
    with tempfile.TemporaryDirectory() as folder:
        trainer.export(path := Path(folder) / "digits.onnx")
        images = hr.FlowNode(scale)(hr.FlowData("pixels"))
        shares = hr.FlowNode(hr.Model(path), name="network", batch=hr.Batch(32))(images)
        recording = hr.profile(profile) if profile else None
        flow = hr.FlowGraph([hr.FlowNode(np.argmax)(shares)])
        with flow, recording or contextlib.nullcontext():
            answers = np.array([result.values[0] for result in flow.map(pixels[unseen])])

    for row in pixels[unseen[:4]].reshape(4, 8, 8).transpose(1, 0, 2):
        print("  ".join("".join(" .+#"[int(ink) // 5] * 2 for ink in line) for line in row))
    print("  ".join(f"{f'read as {answer}':^16}" for answer in answers[:4]))
    right = np.mean(answers == labels[unseen])
    print(f"\n{right:.1%} right of {len(unseen)} digits that it was not trained on")
    if recording:
        print(f"\n{recording.findings[0]}\nThe profile's report is {recording.report}")


if __name__ == "__main__":
    main()
