"""Data types and tensors."""

from __future__ import annotations

import enum
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from headrace._base.arrays import find_overflow
from headrace.dataflow._errors import DATATYPE_INVALID, SHAPE_INVALID, DfException, checked_int


class DType(enum.Enum):
    """Each has the C++ API's code, and NumPy's type."""

    DT_FLOAT = 0, np.float32
    DT_FLOAT16 = 1, np.float16
    DT_INT8 = 2, np.int8
    DT_INT32 = 3, np.int32
    DT_UINT8 = 4, np.uint8
    DT_INT16 = 6, np.int16
    DT_UINT16 = 7, np.uint16
    DT_UINT32 = 8, np.uint32
    DT_INT64 = 9, np.int64
    DT_UINT64 = 10, np.uint64
    DT_DOUBLE = 11, np.float64
    DT_BOOL = 12, np.bool_
    DT_STRING = 13, np.str_
    DT_BF16 = 27, ml_dtypes.bfloat16

    def __init__(self, code: int, numpy: type) -> None:
        self.code = code
        self.numpy: np.dtype[Any] = np.dtype(numpy)

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> DType | None:
        if dtype.kind in "SU":
            return cls.DT_STRING
        return next((known for known in cls if known.numpy == dtype.newbyteorder("=")), None)


DT_FLOAT = DType.DT_FLOAT
DT_FLOAT16 = DType.DT_FLOAT16
DT_BF16 = DType.DT_BF16
DT_DOUBLE = DType.DT_DOUBLE
DT_INT8 = DType.DT_INT8
DT_INT16 = DType.DT_INT16
DT_INT32 = DType.DT_INT32
DT_INT64 = DType.DT_INT64
DT_UINT8 = DType.DT_UINT8
DT_UINT16 = DType.DT_UINT16
DT_UINT32 = DType.DT_UINT32
DT_UINT64 = DType.DT_UINT64
DT_BOOL = DType.DT_BOOL
DT_STRING = DType.DT_STRING


@dataclass
class TensorDesc:
    """A type and a shape, in which -1 stands for any size."""

    dtype: DType
    shape: Sequence[int]

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, DType):
            raise DfException(
                f"{self.dtype!r} is not a data type such as df.DT_FLOAT", DATATYPE_INVALID
            )
        self.shape = [checked_int("a size", size, -1, 2**63 - 1) for size in self.shape]


def _check_shape(array: NDArray[Any], desc: TensorDesc) -> None:
    fits = len(desc.shape) == array.ndim and all(
        wanted in (-1, size) for wanted, size in zip(desc.shape, array.shape, strict=True)
    )
    if not fits:
        raise DfException(
            f"the data has shape {list(array.shape)}, but must have {desc.shape}", SHAPE_INVALID
        )


class Tensor:
    """A copy of anything that NumPy accepts, checked against `tensor_desc` and cast to its type."""

    _array: NDArray[Any]

    def __init__(self, data: Any, *, tensor_desc: TensorDesc | None = None) -> None:
        array = np.asarray(data.numpy() if isinstance(data, Tensor) else data)
        found = DType.of(array.dtype)
        if found is None:
            raise DfException(
                f"a tensor cannot hold values of type {array.dtype}", DATATYPE_INVALID
            )
        desc = tensor_desc or TensorDesc(found, array.shape)
        _check_shape(array, desc)
        if found == desc.dtype:
            # Strings keep their own length.
            dtype = array.dtype if found == DT_STRING else found.numpy
            self._array = array.astype(dtype, order="C")
            return

        lost = find_overflow(array, desc.dtype.numpy)
        if lost is not None:
            raise DfException(f"{desc.dtype.name} cannot hold the value {lost}", DATATYPE_INVALID)
        self._array = array.astype(desc.dtype.numpy, order="C")
        # Python's own numbers have no type to lose, so for them only a changed value counts.
        had_type = isinstance(data, Tensor) or hasattr(data, "dtype")
        if had_type or (self._array.dtype.kind in "iub" and (self._array != array).any()):
            warnings.warn(
                f"the data is {found.name}, and is cast to {desc.dtype.name}", stacklevel=2
            )

    @classmethod
    def _wrap(cls, array: NDArray[Any]) -> Tensor:
        """Shares the array's memory, and checks nothing."""
        tensor = cls.__new__(cls)
        tensor._array = array
        return tensor

    def numpy(self, copy: bool = False) -> NDArray[Any]:
        """The array of a function's input is read-only, unless it is a copy."""
        return self._array.copy() if copy else self._array

    def get_shape(self) -> list[int]:
        return list(self._array.shape)

    def get_data_type(self) -> type:
        """NumPy's type, such as `np.int32`."""
        return self._array.dtype.type

    def get_data_size(self) -> int:
        """In bytes."""
        return self._array.nbytes

    def get_element_cnt(self) -> int:
        return self._array.size

    def reshape(self, shape: Sequence[int]) -> int:
        """Gives this tensor another shape with as many elements. Returns 0, the code of success."""
        sizes = [checked_int("a size", size, 0, 2**48) for size in shape]
        if math.prod(sizes) != self._array.size:
            message = f"the tensor has shape {self.get_shape()}, so it cannot have {sizes}"
            raise DfException(message, SHAPE_INVALID)
        self._array = self._array.reshape(sizes)
        self._on_reshape(self._array)
        return 0

    def _on_reshape(self, array: NDArray[Any]) -> None:
        """For a tensor that belongs to a message."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(bool(copy)), dtype)

    def __repr__(self) -> str:
        return f"Tensor({self._array!r})"


def alloc_tensor(shape: Sequence[int], dtype: Any, align: int = 64) -> Tensor:
    """Zeros, to be written through `numpy()`. The type may be NumPy's."""
    if isinstance(dtype, type | np.dtype):
        dtype = DType.of(np.dtype(dtype)) or dtype
    sizes = [checked_int("a size", size, 0, 2**48) for size in TensorDesc(dtype, shape).shape]
    if dtype == DT_STRING:
        raise DfException(
            "a tensor of strings cannot be allocated; make it from its data", DATATYPE_INVALID
        )
    byte_count = math.prod(sizes) * dtype.numpy.itemsize
    memory = np.zeros(byte_count + checked_int("align", align, 1, 1024), np.uint8)
    start = -memory.ctypes.data % align
    return Tensor._wrap(memory[start : start + byte_count].view(dtype.numpy).reshape(sizes))
