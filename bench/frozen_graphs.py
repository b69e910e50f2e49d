"""Frozen TensorFlow graphs, checked against TensorFlow and timed beside their ONNX twins.

The weights are seeded and random. tf2onnx makes each twin from the frozen graph.
"""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
import tf2onnx
from inference import THREADS, TOLERANCE, error_of, median_seconds, onnxruntime_session
from keras_models import image_network
from report import interleaved, print_table
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import headrace as hr

TOKENS = 128


def small_bert(depth: int = 4, width: int = 256, heads: int = 4) -> Any:
    layers = tf.keras.layers
    ids, mask = (tf.keras.Input((TOKENS,), dtype="int32") for _ in range(2))
    positions = np.random.default_rng(0).normal(0, 0.02, (1, TOKENS, width)).astype(np.float32)
    x = layers.LayerNormalization(epsilon=1e-12)(layers.Embedding(30522, width)(ids) + positions)
    for _ in range(depth):
        attention = layers.MultiHeadAttention(heads, width // heads)
        x = x + attention(x, x, attention_mask=mask[:, None])
        x = layers.LayerNormalization(epsilon=1e-12)(x)
        x = x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(x))
        x = layers.LayerNormalization(epsilon=1e-12)(x)
    return tf.keras.Model([ids, mask], layers.Dense(width, "tanh")(x[:, 0]))


def cases() -> dict[str, tuple[Callable[[], Any], list[Any]]]:
    random = np.random.default_rng(1)
    image = random.uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32)
    ids = random.integers(30522, size=(1, TOKENS), dtype=np.int32)
    mask = (np.arange(TOKENS) < 100).astype(np.int32)[None]
    return {
        "MobileNetV2": (functools.partial(image_network, "MobileNetV2"), [image]),
        "ResNet-50": (functools.partial(image_network, "ResNet50"), [image]),
        "BERT, 4 layers of 256": (small_bert, [ids, mask]),
    }


def freeze(model: Any, inputs: list[Any]) -> Any:
    specs = [tf.TensorSpec((None, *x.shape[1:]), x.dtype, f"x{i}") for i, x in enumerate(inputs)]
    function = tf.function(lambda *x: model(list(x) if len(x) > 1 else x[0], training=False))
    return convert_variables_to_constants_v2(function.get_concrete_function(*specs))


def spell_erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """tf2onnx lacks it. Headrace knows a GELU with 1 + erf(-x), so the twin loses nothing."""
    one = graph.make_const(f"{name}/one", np.array(1, np.float32))
    negated = graph.make_node("Neg", [node.input[0]])
    node.type, node.domain = "Add", ""
    graph.replace_inputs(node, [graph.make_node("Erf", negated.output).output[0], one.output[0]])


def compare(name: str, frozen: Any, inputs: list[Any], folder: Path) -> tuple[list[str], bool]:
    graph = frozen.graph.as_graph_def()
    path, twin = folder / f"{name}.pb", folder / f"{name}.onnx"
    path.write_bytes(graph.SerializeToString())
    names = [tensor.name for tensor in frozen.inputs]
    outputs = [frozen.outputs[0].name]
    options = {"opset": 18, "output_path": twin, "custom_op_handlers": {"Erfc": (spell_erfc, [])}}
    tf2onnx.convert.from_graph_def(graph, input_names=names, output_names=outputs, **options)
    feed = dict(zip(names, inputs, strict=True))
    model = hr.Model(path, threads=THREADS)
    runs: dict[str, Callable[[], Any]] = {
        "Frozen": functools.partial(model.run, {key[:-2]: x for key, x in feed.items()}),
        "Twin": functools.partial(hr.Model(twin, threads=THREADS).run, feed),
        "ONNX Runtime": functools.partial(onnxruntime_session(twin).run, None, feed),
        "TensorFlow": functools.partial(frozen, *map(tf.constant, inputs)),
    }
    error = error_of(runs["Frozen"]()[0], runs["TensorFlow"]()[0].numpy())
    timers = {key: functools.partial(median_seconds, run) for key, run in runs.items()}
    own, *others = interleaved(name, timers, rounds=5).values()
    cells = [f"{1e3 * other:.3g} ({other / own:.2f})" for other in others]
    return [name, f"{1e3 * own:.3g}", *cells, f"{error:.0e}"], error <= TOLERANCE


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = [["Model", "Frozen", "Its ONNX twin", "The twin in ONNX Runtime", "TensorFlow", "Error"]]
    matches = True
    for name, (make, inputs) in cases().items():
        tf.keras.utils.set_random_seed(0)
        row, is_right = compare(name, freeze(make(), inputs), inputs, folder)
        rows.append(row)
        matches &= is_right
    print_table("Milliseconds for frozen graphs, and how many times the frozen graph's", rows)
    if not matches:
        sys.exit("Headrace's outputs differ from TensorFlow's")


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "frozen")
