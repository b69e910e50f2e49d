"""Networks from the hub's weights, exported with both of PyTorch's exporters."""

import contextlib
import io
import logging
import shutil
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

EXPORTERS = ["torchscript", "dynamo"]
Inputs = dict[str, NDArray[Any]]
# Takes a dict of tensors by input name, and gives a tuple of them.
Forward = Callable[[Any, dict[str, Any]], tuple[Any, ...]]


def pretrained(kind: str, repository: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(repository, **options).eval()


def export(
    path: Path,
    exporter: str,
    load: Callable[[], Any],
    forward: Forward,
    example: Inputs,
    axes: Mapping[str, Mapping[int, str]],
) -> Path:
    """`axes` names the open axes of each input. The file is made only once."""
    if path.exists():
        return path
    import torch

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.network = load()

        def forward(self, *tensors: Any) -> tuple[Any, ...]:
            return forward(self.network, dict(zip(example, tensors, strict=True)))

    options: dict[str, Any] = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    if exporter == "dynamo":
        shapes = [dict.fromkeys(axes.get(name, {}), torch.export.Dim.DYNAMIC) for name in example]
        options = {"dynamo": True, "dynamic_shapes": (tuple(shapes),)}
    # The exporter may write a data file too, so the whole folder appears at once.
    partial = path.parent.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    tensors = tuple(torch.from_numpy(np.array(array)) for array in example.values())
    quiet = contextlib.redirect_stdout(io.StringIO())
    with warnings.catch_warnings(action="ignore"), quiet, torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(), tensors, partial / path.name, input_names=list(example), **options
        )
    partial.rename(path.parent)
    return path


def classify(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
    return (network(**inputs).logits,)


def detect(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
    found = network(**inputs)
    return found.logits, found.pred_boxes


def embed(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
    return (network(**inputs).last_hidden_state,)


def encode(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
    return (network.get_encoder()(**inputs).last_hidden_state,)


def decode(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
    ids, encoded = inputs.values()
    # Without a mask, the network calls a function that the TorchScript exporter lacks.
    given = {"decoder_input_ids": ids, "decoder_attention_mask": ids >= 0}
    return (network(**given, encoder_outputs=(encoded,), use_cache=False).logits,)


def transduce(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
    return (network(**inputs, use_cache=False).logits,)


def continue_text(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
    """Takes ids, a mask, positions and each layer's keys and values. Gives logits and the cache."""
    import transformers

    ids, mask, positions, *past = inputs.values()
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
    result = network(ids, past_key_values=cache, attention_mask=mask, position_ids=positions)
    layers = result.past_key_values.layers
    return result.logits, *(x for layer in layers for x in (layer.keys, layer.values))
