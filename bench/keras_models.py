"""Makes the benchmark's TFLite files with TensorFlow's converter, from seeded random weights."""

import contextlib
import io
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

NETWORKS = ["MobileNet", "MobileNetV2", "ResNet50"]
TYPES = ["float32", "int8"]


def path_of(folder: Path, network: str, dtype: str) -> Path:
    return folder / f"{network}-{dtype}.tflite"


def sample_images() -> Any:
    return np.random.default_rng(0).uniform(-1, 1, (4, 1, 224, 224, 3)).astype(np.float32)


def image_network(network: str) -> Any:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import tensorflow as tf

    tf.keras.utils.set_random_seed(0)
    model = getattr(tf.keras.applications, network)(weights=None, classifier_activation=None)
    # With real statistics the activations keep a usable scale through every layer.
    for layer in model.layers:
        if isinstance(layer, tf.keras.layers.BatchNormalization):
            layer.momentum = 0
    model(sample_images()[:, 0], training=True)
    return model


def convert(network: str, dtype: str) -> Any:
    model, images = image_network(network), sample_images()
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if dtype == "int8":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image] for image in images)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


if __name__ == "__main__":
    for case in tqdm([(n, t) for n in NETWORKS for t in TYPES], "Converting", leave=False):
        if not (path := path_of(Path(sys.argv[1]), *case)).exists():
            path.with_suffix(".partial").write_bytes(convert(*case))
            path.with_suffix(".partial").rename(path)
