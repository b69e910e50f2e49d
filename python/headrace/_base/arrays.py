"""The slow paths of turning Python's values into what the extension reads."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace import _core
from headrace._base.checks import whole_number
from headrace.errors import InputError

DLPACK_CUDA = 2
# For `np.require`: C order, aligned, and not a subclass.
_PACKED: Any = ("C", "A", "E")
_TEXT_KINDS = ("O", "S", "T", "U")


def numpy_type(dtype: DTypeLike) -> np.dtype[Any]:
    """`np.dtype`, also for the types of ml_dtypes, whose slow import waits until one is needed.

    Strings are objects.
    """
    if isinstance(dtype, str) and dtype == "string":
        return np.dtype(object)
    try:
        return np.dtype(dtype)
    except TypeError:
        importlib.import_module("ml_dtypes")
        return np.dtype(dtype)


def type_name(dtype: DTypeLike) -> str:
    """What the extension calls an element type."""
    found = numpy_type(dtype)
    return "string" if found.kind in _TEXT_KINDS else found.name


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA


def to_packed(value: Any) -> NDArray[Any] | tuple[NDArray[Any], str] | str:
    """A packed array in native byte order, or the end of a sentence that says why there is none.

    A type that NumPy itself lacks comes as its bits and its name.
    """
    try:
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            value = np.from_dlpack(value)
        array = np.asarray(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        return f"cannot be read as an array: {error}"
    if array.dtype.type.__module__ == "ml_dtypes":
        bits = array.view(f"u{array.itemsize}")
        return np.require(bits, requirements=_PACKED), array.dtype.name
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        found = f"an array of {array.dtype}" if array is value else f"a {type(value).__name__}"
        return f"is {found}, but must hold floats, integers or bools"
    plain = array.view(np.dtype(array.dtype.str))
    return np.require(plain, array.dtype.newbyteorder("="), _PACKED)


def to_text_array(value: Any) -> NDArray[np.object_] | None:
    """A packed array of objects, or `None` if `value` is not meant to hold strings."""
    first = value
    for _ in range(64):  # A list may hold itself.
        if not isinstance(first, list | tuple) or not first:
            break
        first = first[0]
    if hasattr(first, "columns"):  # A data frame has a type only as an array.
        value = first = np.asarray(value)
    kind = getattr(getattr(first, "dtype", None), "kind", None)
    if not isinstance(first, str | bytes) and kind not in _TEXT_KINDS:
        return None
    return np.asarray(value, dtype=object, order="C")


def keys_and_values(maps: Any, role: str) -> tuple[list[Any], list[Any]]:
    """Of a dict, or of a list of dicts that all have the same keys."""
    if isinstance(maps, dict):
        return list(maps), list(maps.values())
    if any(not isinstance(each, dict) or each.keys() != maps[0].keys() for each in maps):
        raise InputError(f"{role} is a list whose dicts have different keys; give one at a time")
    return list(maps[0]), [[each[key] for key in maps[0]] for each in maps]


def find_overflow(given: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    """A finite value of `given` that the float type `dtype` cannot hold, or `None`."""
    if "float" not in dtype.name or given.dtype.kind not in "iuf":
        return None
    with np.errstate(all="ignore"):
        lost = np.isfinite(given) & ~np.isfinite(given.astype(dtype))
    return given[lost][0] if lost.any() else None


def with_single_floats(value: Any) -> Any:
    """Python's own floats become float32."""
    if hasattr(value, "dtype"):
        return value
    array = np.asarray(value)
    if array.dtype != np.float64:
        return value
    lost = find_overflow(array, np.dtype(np.float32))
    if lost is not None:
        raise InputError(
            f"Python's floats become float32, which cannot hold {lost}; give a float64 array"
        )
    return array.astype(np.float32)


def as_buffer(role: str, value: Any, *, writable: bool) -> Any:
    """An array over the very memory of `value`, which is used in place."""
    if is_on_gpu(value):
        return value
    try:
        if not isinstance(value, np.ndarray):
            share = np.from_dlpack if hasattr(value, "__dlpack__") else memoryview
            value = np.asarray(share(value))
    except (TypeError, BufferError, RuntimeError):
        raise InputError(
            f"{role} is used in place, so it cannot be a {type(value).__name__}"
        ) from None
    if not (value.flags.c_contiguous and value.flags.aligned and value.dtype.isnative):
        raise InputError(
            f"{role} is used in place, so it must be packed, aligned and in native byte order"
        )
    if writable and not value.flags.writeable:
        raise InputError(f"{role} is read-only")
    return value


def is_own_memory(base: object) -> bool:
    """Whether the last `base` of an array is memory that the extension gave out."""
    owner = base.obj if isinstance(base, memoryview) else base
    return type(owner).__name__ == "nb_ndarray"


def to_attribute(name: str, value: Any) -> Any:
    """An int, a float, a string, a list of one of those, or an array. A type becomes its number."""
    if isinstance(value, np.dtype | type):
        return _core.onnx_code(type_name(value))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, int):
        return whole_number(name, value)
    if isinstance(value, float | str | np.ndarray):
        return value
    if isinstance(value, list | tuple | range):
        items = [to_attribute(name, item) for item in value]
        kinds = {type(item) for item in items}
        if kinds == {int, float}:
            return [float(item) for item in items]
        if len(kinds) <= 1 and kinds <= {int, float, str}:
            return items
    raise InputError(f"{name} is {value!r}; give a number, a string, a list of either, or an array")
