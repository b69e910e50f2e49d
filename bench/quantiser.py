"""int8 models, as ONNX Runtime's quantiser writes them."""

import logging
from pathlib import Path

import onnx
from exports import Inputs
from onnxruntime import quantization


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: list[Inputs]) -> None:
        self.rest = iter(inputs)

    def get_next(self) -> Inputs | None:
        return next(self.rest, None)


def quantise(
    source: Path, path: Path, samples: list[Inputs] | None, form: str = "QDQ", weight_bits: int = 7
) -> Path:
    """Dynamic without `samples`. The file is made only once."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    model, partial = onnx.load(source), path.with_name("partial.onnx")
    # With 8 bits, ONNX Runtime's sums saturate on AVX2 unless it is in its exact mode.
    options = {"per_channel": True, "reduce_range": weight_bits == 7}
    if samples is None:
        quantization.quantize_dynamic(model, partial, **options)
    else:
        options["activation_type"] = quantization.QuantType.QUInt8
        layout = quantization.QuantFormat[form]
        quantization.quantize_static(model, partial, Samples(samples), layout, **options)
    return partial.rename(path)
