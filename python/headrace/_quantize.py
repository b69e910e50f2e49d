"""Making a model smaller and faster."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from typing import Any, Literal

from headrace import _core
from headrace._base.checks import file_path, optional, real_number, whole_number
from headrace._base.samples import to_samples
from headrace._base.sources import Source, is_list_of_batches, to_source
from headrace._engine.model import ModelSource
from headrace._engine.opening import graph_or_path
from headrace.errors import InputError


@dataclass(frozen=True)
class QuantizedLayer:
    """`form` is "int8", "int8 weights", "int4 weights" or "float".

    `error` is the relative error that quantising the layer alone puts in its result. `reason` says
    why it has more precision than was asked for, and is empty otherwise.
    """

    name: str
    op: str
    weights: int
    form: str
    kept_in_float: bool
    reason: str
    error: float


@dataclass(frozen=True, repr=False)
class QuantizeReport:
    """What quantising gained and lost. It prints as a table.

    `agreement` is the share of top classes that are the source's, or for other outputs 1 less the
    squared `error`. Those two and `speedup` are `None` if there was no data and no made-up input
    fitted the model. The accuracies are `None` without labels.
    """

    mode: str
    size_ratio: float
    speedup: float | None
    agreement: float | None
    error: float | None
    accuracy: float | None
    source_accuracy: float | None
    calibration_samples: int
    measured_samples: int
    warnings: list[str]
    layers: list[QuantizedLayer]
    _core: _core.QuantizeReport = field(compare=False)

    def __repr__(self) -> str:
        return self._core.table().rstrip("\n")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a web page with the figures, a plot and all layers."""
        self._core.save(file_path("path", path))


def _to_report(core: _core.QuantizeReport) -> QuantizeReport:
    return QuantizeReport(
        mode=core.mode,
        size_ratio=core.size_ratio,
        speedup=core.speedup,
        agreement=core.agreement,
        error=core.error,
        accuracy=core.accuracy,
        source_accuracy=core.source_accuracy,
        calibration_samples=core.calibration_samples,
        measured_samples=core.measured_samples,
        warnings=core.warnings,
        layers=[QuantizedLayer(*layer) for layer in core.layers()],
        _core=core,
    )


def _to_arrays(data: Any) -> dict[str, Any] | list[Any] | None:
    """A list that has arrays stays a list, and any other is one array's rows."""
    if data is None:
        return None
    is_list = isinstance(data, list | tuple)
    has_arrays = is_list and all(getattr(item, "ndim", 0) > 0 for item in data)
    return to_samples(data, len(data) if has_arrays else 1)


def _to_source(data: Any) -> Source | None:
    is_list_of_samples = isinstance(data, list | tuple) and not is_list_of_batches(data)
    return None if is_list_of_samples else to_source(data)


def quantize(
    source: ModelSource,
    output: str | os.PathLike[str],
    data: Any = None,
    *,
    mode: Literal["static", "dynamic", "weights"] | None = None,
    bits: int = 8,
    labels: Any = None,
    max_drop: float | None = None,
    progress: bool | None = None,
) -> QuantizeReport:
    """Writes a quantised ONNX file, and measures it on samples that calibration did not see.

    `data` is typical inputs and `labels` the right answers, both as for `Trainer.fit`. A folder
    or batches bring their own labels, or none. The mode "static" needs data, and only "weights"
    takes 4 bits. By default the model and the data decide.

    `max_drop` is the share of the accuracy that may be lost, or without labels of the agreement
    with the source. Layers keep more precision until the result is close enough; if none can stay
    quantised, this raises `ModelError` and writes nothing.
    """
    if mode is not None and not isinstance(mode, str):
        raise InputError(f"the mode is {mode!r}, but must be 'static', 'dynamic' or 'weights'")
    data_source = _to_source(data)
    options = {
        "source": data_source,
        "data": _to_arrays(data) if data_source is None else None,
        "mode": mode,
        "bits": whole_number("bits", bits, -64, 64),
        "labels": _to_arrays(labels),
        "max_drop": optional(real_number, "max_drop", max_drop),
        "progress": sys.stderr.isatty() if progress is None else bool(progress),
    }
    opened = graph_or_path(source, signature="")
    path = file_path("output", output)
    if isinstance(opened, str):
        return _to_report(_core.quantize_path(opened, path, options))
    return _to_report(_core.quantize_graph(opened, path, options))
