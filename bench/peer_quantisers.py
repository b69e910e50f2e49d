"""ONNX Runtime's quantiser and NNCF, each with the settings that are worth trying on a task."""

import contextlib
import functools
import io
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
from exports import Inputs
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from peers import openvino
from quantiser import Samples
from quantising_tasks import Task
from report import has_vnni

# NNCF reports its use over the network unless this is set.
os.environ["NNCF_CI"] = "1"

import nncf

# Takes the source, the output and the samples.
Quantiser = Callable[[Path, Path, list[Inputs]], None]
BLOCK_SIZE = 32


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    logging.disable(logging.WARNING)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


def at_opset_13(source: Path) -> onnx.ModelProto:
    """Both peers need it for a scale for each channel."""
    model = onnx.load(source)
    is_old = model.opset_import[0].version < 13
    return onnx.version_converter.convert_version(model, 13) if is_old else model


def onnxruntime_static(source: Path, output: Path, samples: list[Inputs], **options: Any) -> None:
    quantization.quantize_static(
        at_opset_13(source),
        output,
        Samples(samples),
        per_channel=True,
        reduce_range=not has_vnni(),
        activation_type=quantization.QuantType.QUInt8,
        **options,
    )


def onnxruntime_percentile(
    source: Path, output: Path, samples: list[Inputs], **options: Any
) -> None:
    """It holds every value of every sample in memory, so it gets fewer."""
    method = quantization.CalibrationMethod.Percentile
    onnxruntime_static(source, output, samples[:32], calibrate_method=method, **options)


def onnxruntime_dynamic(source: Path, output: Path, _: list[Inputs]) -> None:
    options = {"per_channel": True, "reduce_range": not has_vnni()}
    quantization.quantize_dynamic(source, output, op_types_to_quantize=["MatMul"], **options)


def onnxruntime_blocks(source: Path, output: Path, _: list[Inputs], method: Any = None) -> None:
    """The last layer stays in float."""
    model = onnx.load(source)
    last = [node.name for node in model.graph.node if node.op_type == "MatMul"][-1]
    quantiser = nbits.MatMulNBitsQuantizer(
        model, block_size=BLOCK_SIZE, accuracy_level=4, nodes_to_exclude=[last], algo_config=method
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(output))


def onnxruntime_quantisers(task: Task) -> dict[str, Quantiser]:
    if task.bits == 4:
        k_quant = nbits.KQuantWeightOnlyQuantConfig()
        return {
            "nearest": onnxruntime_blocks,
            "k-quant": functools.partial(onnxruntime_blocks, method=k_quant),
        }
    products: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    if task.is_transformer:
        products = {"op_types_to_quantize": ["MatMul"]}
        extra = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]}
    averaged = extra | {"CalibMovingAverage": True}
    quantisers: dict[str, Quantiser] = {
        "mean extremes": functools.partial(onnxruntime_static, extra_options=averaged, **products),
        "percentile": functools.partial(onnxruntime_percentile, extra_options=extra, **products),
    }
    if task.is_transformer:
        return quantisers | {"dynamic": onnxruntime_dynamic}
    return quantisers | {"extremes": onnxruntime_static}


def nncf_static(source: Path, output: Path, samples: list[Inputs], **options: Any) -> None:
    model = nncf.quantize(openvino.Core().read_model(source), nncf.Dataset(samples), **options)
    openvino.save_model(model, output.with_suffix(".xml"), compress_to_fp16=False)


def nncf_blocks(source: Path, output: Path, samples: list[Inputs], *, uses_data: bool) -> None:
    fitting = {"dataset": nncf.Dataset(samples), "awq": True, "scale_estimation": True}
    model = nncf.compress_weights(
        openvino.Core().read_model(source),
        mode=nncf.CompressWeightsMode.INT4_ASYM,
        group_size=BLOCK_SIZE,
        **(fitting if uses_data else {}),
    )
    openvino.save_model(model, output.with_suffix(".xml"), compress_to_fp16=False)


def nncf_quantisers(task: Task) -> dict[str, Quantiser]:
    if task.bits == 4:
        return {
            "nearest": functools.partial(nncf_blocks, uses_data=False),
            "AWQ and fitted scales": functools.partial(nncf_blocks, uses_data=True),
        }
    overflow = nncf.OverflowFix.DISABLE if has_vnni() else nncf.OverflowFix.ENABLE

    def with_options(alpha: float = 0.95, **options: Any) -> Quantiser:
        alphas = nncf.AdvancedSmoothQuantParameters(matmul=alpha)
        advanced = nncf.AdvancedQuantizationParameters(
            overflow_fix=overflow, smooth_quant_alphas=alphas
        )
        return functools.partial(nncf_static, advanced_parameters=advanced, **options)

    if task.is_transformer:
        kind = nncf.ModelType.TRANSFORMER
        return {f"alpha {alpha}": with_options(alpha, model_type=kind) for alpha in (0.95, 0.5)}
    mixed = nncf.QuantizationPreset.MIXED
    return {
        "mixed": with_options(preset=mixed),
        "full bias correction": with_options(preset=mixed, fast_bias_correction=False),
    }
