"""OrtValue: an array on the host or on a GPU, or whatever else a run gives."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._base.arrays import as_buffer, is_on_gpu, type_name
from headrace._base.tensors import DeviceTensor
from headrace.onnxruntime._errors import invalid_argument
from headrace.onnxruntime._providers import device_name
from headrace.onnxruntime._types import element_name, to_dtype


def on_device(value: Any, device: str) -> Any:
    """A copy of an array, unless it is there already."""
    if isinstance(value, DeviceTensor):
        return value.numpy() if device == "cpu" else value
    return value if device == "cpu" else DeviceTensor(value, device)


def view_of_address(address: int, element_type: Any, shape: Sequence[int], device: str) -> Any:
    """An array over memory that the caller keeps alive."""
    dtype = to_dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or min(shape, default=0) < 0 or (not address and size > 0):
        raise invalid_argument(f"there is no buffer of {dtype} {list(shape)} at address {address}")
    if device != "cpu":
        return _core.view_on_device(address, type_name(dtype), list(shape), device)
    if size == 0:
        return np.empty(shape, dtype)
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """On the CPU it shares the array's memory. Each type of device has only one vendor."""
        return cls(on_device(np.asarray(numpy_obj, order="C"), device_name(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(data.view(to_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        zeros = np.zeros(shape, to_dtype(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        if is_on_gpu(data):
            return cls(_core.share_on_device(data))
        return cls(np.from_dlpack(data))

    def _tensor(self) -> Any:
        if not self.is_tensor():
            raise invalid_argument(f"this OrtValue holds a {type(self._value).__name__}, no tensor")
        return self._value

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | DeviceTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and not any(isinstance(x, dict) for x in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        return f"tensor({element_name(self._tensor().dtype)})"

    def element_type(self) -> int:
        return _core.onnx_code(type_name(self._tensor().dtype))

    def tensor_size_in_bytes(self) -> int:
        return int(math.prod(self.shape()) * self._tensor().dtype.itemsize)

    def device_name(self) -> str:
        return "cuda" if isinstance(self._value, DeviceTensor) else "cpu"

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return int(tensor._core.address() if self.device_name() == "cuda" else tensor.ctypes.data)

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self._tensor())

    def update_inplace(self, data: Any) -> None:
        tensor = self._tensor()
        given = np.asarray(data)
        if given.dtype != tensor.dtype or given.size != math.prod(tensor.shape):
            raise invalid_argument(
                f"the OrtValue is {tensor.dtype} {self.shape()}, "
                f"but the update is {given.dtype} {list(given.shape)}"
            )
        _core.copy_into(as_buffer("the OrtValue", tensor, writable=True), given)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._tensor(), dtype) if copy else np.asarray(self._tensor(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._tensor().__dlpack_device__()
