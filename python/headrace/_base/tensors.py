"""Arrays in a GPU's memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._base.arrays import DLPACK_CUDA, is_on_gpu, numpy_type
from headrace.errors import InputError

# What DLPack calls CUDA's default stream. A run waits for the work on it.
_DEFAULT_STREAM = 1


class DeviceTensor:
    """An array on a GPU. `torch.from_dlpack` and its like share its memory."""

    def __init__(self, array: Any, device: str = "cuda") -> None:
        """Copies `array` to `device`."""
        if not isinstance(device, str) or device == "cpu":
            raise InputError(f"the device is {device!r}, but must be 'cuda' or 'cuda:N'")
        self._core: _core.Tensor = _core.copy_to(array, device)._core

    @classmethod
    def _wrap(cls, core: _core.Tensor) -> DeviceTensor:
        tensor = cls.__new__(cls)
        tensor._core = core
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._core.shape())

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(self._core.dtype())

    @property
    def device(self) -> str:
        return self._core.device()

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        return np.asarray(_core.copy_to(self, "cpu"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InputError(f"this tensor is on {self.device!r}, so NumPy can only have a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, stream: Any = None, **options: Any) -> Any:
        # Whatever wrote it has ended, so there is nothing for the reader's stream to wait for.
        return self._core.to_dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, int(self.device.partition(":")[2] or 0)

    def __repr__(self) -> str:
        return f"DeviceTensor({self.dtype} {list(self.shape)} on {self.device!r})"


def find_on_device(value: Any, role: str) -> Any:
    """For the extension: its own tensor, a DLPack capsule, or None if `value` is not on a GPU."""
    if isinstance(value, DeviceTensor):
        return value._core
    try:
        if not is_on_gpu(value):
            return None
        # DLPack's stream is one of the current GPU's, and PyTorch hands over no tensor of another.
        device = f"cuda:{value.__dlpack_device__()[1]}"
        return _core.call_on_device(device, lambda: value.__dlpack__(stream=_DEFAULT_STREAM))
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise InputError(f"{role} cannot be read as an array: {error}") from None
