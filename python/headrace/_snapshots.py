"""How a value that enters a flow is copied, for the types that the extension does not know."""

import collections
import copy
import dataclasses
import enum
import functools
import mmap
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.tensors import DeviceTensor

Copy = Callable[[Any], Any]
Fill = Callable[[Any, Copy], Any]

_LENDS_MEMORY = ("__dlpack__", "__array_interface__", "__cuda_array_interface__")


def _same(value: Any) -> Any:
    return value


def _fill_tuple(value: tuple[Any, ...], copy_member: Copy) -> Any:
    members = [copy_member(member) for member in value]
    if all(new is old for new, old in zip(members, value, strict=True)):
        return value
    # A named tuple, or else a structure such as PyTorch's results.
    return getattr(value, "_make", type(value))(members)


def _fill_sequence(shell: Any, copy_member: Copy) -> Any:
    for index, member in enumerate(list(shell)):
        shell[index] = copy_member(member)
    return shell


def _fill_mapping(shell: Any, copy_member: Copy) -> Any:
    for key, member in list(shell.items()):
        if (new := copy_member(member)) is not member:
            shell[key] = new
    return shell


def _fill_record(shell: Any, copy_member: Copy) -> Any:
    fields = dataclasses.fields(shell) if dataclasses.is_dataclass(shell) else ()
    for name in {*getattr(shell, "__dict__", ()), *(field.name for field in fields)}:
        if hasattr(shell, name):
            object.__setattr__(shell, name, copy_member(getattr(shell, name)))
    return shell


def _copy_view(view: memoryview) -> memoryview:
    if isinstance(view.obj, bytes):
        return view
    try:
        return memoryview(view.tobytes()).cast(view.format, view.shape or ())  # type: ignore[call-overload, no-any-return]
    except (TypeError, ValueError):
        return np.array(view).data.toreadonly()


def _copy_mapped(memory: mmap.mmap) -> Any:
    with memoryview(memory) as view:
        return memory if view.readonly else view.tobytes()


def _copy_buffer(value: Any) -> Any:
    duplicate = _copy_array_like(value)
    return _copy_view(memoryview(value)) if duplicate is value else duplicate


def _copy_array_like(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except (TypeError, ValueError, RuntimeError, copy.Error):
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value).copy()
        # Otherwise it is a handle, such as to a data set in a file.
        return np.array(value) if any(hasattr(value, name) for name in _LENDS_MEMORY) else value


@functools.lru_cache(maxsize=256)
def copier_of(kind: type, is_buffer: bool) -> Copy | tuple[Copy, Fill] | None:
    """For a buffer, what copies it. For a container, what makes a shallow copy and what then
    replaces its members. `None` for any other object, which is passed on as it is."""
    torch = sys.modules.get("torch")
    if issubclass(kind, np.void):
        return np.void.copy
    if issubclass(kind, np.generic | str | bytes | enum.Enum | type):
        return None
    if torch is not None and issubclass(kind, torch.Tensor):
        return lambda tensor: tensor.clone()
    if issubclass(kind, DeviceTensor):
        return lambda tensor: DeviceTensor(tensor, tensor.device)
    if issubclass(kind, memoryview):
        return _copy_view
    if issubclass(kind, mmap.mmap):
        return _copy_mapped
    if issubclass(kind, bytearray | set):
        return copy.copy
    if issubclass(kind, tuple):
        return _same, _fill_tuple
    if issubclass(kind, dict | collections.UserDict):
        return copy.copy, _fill_mapping
    if issubclass(kind, list | collections.deque | collections.UserList):
        return copy.copy, _fill_sequence
    if dataclasses.is_dataclass(kind) or issubclass(kind, types.SimpleNamespace):
        return copy.copy, _fill_record
    if is_buffer:
        return _copy_buffer
    is_array_like = any(hasattr(kind, name) for name in ("__array__", *_LENDS_MEMORY))
    return _copy_array_like if is_array_like else None
