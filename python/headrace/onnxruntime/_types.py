"""ONNX Runtime's names for types, and its rules for what an input may be given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import _core
from headrace._base.arrays import numpy_type, type_name
from headrace._engine.model import TensorSpec
from headrace.onnxruntime._errors import invalid_argument

_RENAMED = {"float32": "float", "float64": "double", "float8_e8m0fnu": "float8e8m0"}
# Those that a buffer can have.
_PLAIN_TYPES = [
    *("float32", "float64", "float16", "bfloat16", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


@dataclass(frozen=True, eq=False)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    shape: list[int | str | None]


def element_name(dtype: np.dtype[Any]) -> str:
    name = type_name(dtype)
    return _RENAMED.get(name, name.replace("_", ""))


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or from its number in ONNX."""
    if not isinstance(element_type, int):
        return numpy_type(element_type)
    for name in _PLAIN_TYPES:
        if _core.onnx_code(name) == element_type:
            return numpy_type(name)
    raise invalid_argument(f"a buffer cannot have the element type number {element_type}")


def to_node_arg(spec: TensorSpec, fixed_sizes: Mapping[str, int]) -> NodeArg:
    text = f"tensor({element_name(spec.dtype)})"
    if spec.key_dtype is not None:
        text = f"map({element_name(spec.key_dtype)},{text})"
    if spec.is_sequence:
        text = f"seq({text})"
    if spec.is_optional:
        text = f"optional({text})"
    is_tensor = not spec.is_sequence and spec.key_dtype is None
    dims = spec.shape if is_tensor and spec.shape else []
    return NodeArg(
        spec.name, text, [fixed_sizes.get(d, d) if isinstance(d, str) else d for d in dims]
    )


def conform(spec: TensorSpec, value: Any) -> Any:
    """Lists take the input's type, and an array must have it already."""
    if value is None or spec.key_dtype is not None:
        return value
    if spec.is_sequence and isinstance(value, list):
        return [_conform_tensor(spec, item) for item in value]
    return _conform_tensor(spec, value)


def _conform_tensor(spec: TensorSpec, value: Any) -> Any:
    if isinstance(value, list | tuple):
        try:
            value = np.array(value, spec.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise invalid_argument(f"input {spec.name!r} is no {spec.dtype}: {error}") from None
    dtype = getattr(value, "dtype", None)
    if not isinstance(dtype, np.dtype):
        return value
    if type_name(dtype) != type_name(spec.dtype):
        raise invalid_argument(
            f"Unexpected input data type. Actual: (tensor({element_name(dtype)})) , expected: "
            f"(tensor({element_name(spec.dtype)})) for input {spec.name!r}"
        )
    if spec.shape == [] and isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(())
    # A column of a data frame holds NaN or None where a string is missing.
    if dtype.kind == "O" and not set(map(type, np.asarray(value).flat)) <= {str, bytes}:
        return np.vectorize(str, otypes=[object])(value)
    return value
