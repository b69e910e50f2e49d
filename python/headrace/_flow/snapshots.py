"""How a value that enters a flow is copied, for the types that the extension does not know."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import mmap
import operator
import sys
import types
from collections.abc import Callable, ItemsView, Iterator, KeysView
from typing import Any

import numpy as np

from headrace._base.tensors import DeviceTensor

Copy = Callable[[Any], Any]
Fill = Callable[[Any, Copy], Any]

_MEMORY_PROTOCOLS = ("__dlpack__", "__array_interface__", "__cuda_array_interface__")
_VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)


def _same(value: Any) -> Any:
    return value


def _fill_tuple(value: tuple[Any, ...], copy_member: Copy) -> Any:
    members = [copy_member(member) for member in value]
    if all(new is old for new, old in zip(members, value, strict=True)):
        return value
    try:
        shell = tuple.__new__(type(value), members)
    except TypeError:
        # A structure that is defined in C, such as PyTorch's results.
        return type(value)(members)
    _copy_attributes(value, shell)
    return _fill_record(shell, copy_member)


def _slots_of(value: Any) -> Iterator[tuple[Any, Any]]:
    for base in type(value).__mro__:
        if "__slots__" not in vars(base) and base is not collections.defaultdict:
            continue
        for slot in vars(base).values():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    yield slot, slot.__get__(value)


def _dict_of(value: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _copy_attributes(value: Any, shell: Any) -> None:
    if _dict_of(value) is value:
        object.__setattr__(shell, "__dict__", shell)
    else:
        _dict_of(shell).update(_dict_of(value))
    for slot, member in _slots_of(value):
        slot.__set__(shell, member)


def _fill_record(shell: Any, copy_member: Copy) -> Any:
    attributes = _dict_of(shell)
    if attributes is not shell:
        attributes.update({name: copy_member(member) for name, member in attributes.items()})
    for slot, member in _slots_of(shell):
        slot.__set__(shell, copy_member(member))
    return shell


def _shallow_copy(base: Any, value: Any) -> Any:
    """By the methods of `base`, since a subclass may take other arguments or refuse changes."""
    try:
        shell = base.__new__(type(value))
    except TypeError:
        # It is defined in C, and has state of its own.
        return copy.copy(value)
    if issubclass(base, dict):
        for key, member in base.items(value):
            base.__setitem__(shell, key, member)
    elif base is collections.deque:
        base.__init__(shell, base.__iter__(value), value.maxlen)
    elif base is not object:
        base.__init__(shell, base.copy(value))
    _copy_attributes(value, shell)
    return shell


def _fill_container(base: Any, shell: Any, copy_member: Copy) -> Any:
    places = base.items(shell) if issubclass(base, dict) else enumerate(base.__iter__(shell))
    for place, member in list(places):
        base.__setitem__(shell, place, copy_member(member))
    return _fill_record(shell, copy_member)


def _fill_view(view: Any, copy_member: Copy) -> Any:
    if isinstance(view, types.MappingProxyType):
        return types.MappingProxyType(copy_member(dict(view)))
    if isinstance(view, KeysView):
        return dict.fromkeys(view).keys()
    if isinstance(view, ItemsView):
        return copy_member(dict(view)).items()
    return copy_member(dict(enumerate(view))).values()


def _fill_objects(shell: Any, copy_member: Copy) -> Any:
    plain = np.asarray(shell)
    if plain.dtype.names:
        for name in plain.dtype.names:
            _fill_objects(plain[name], copy_member)
    elif plain.dtype == object:
        for index in np.ndindex(plain.shape):
            plain[index] = copy_member(plain[index])
    shell.setflags(write=False)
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
        return np.array(value) if any(hasattr(value, name) for name in _MEMORY_PROTOCOLS) else value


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
    if issubclass(kind, np.ndarray):
        return operator.methodcaller("copy"), _fill_objects
    if issubclass(kind, tuple):
        return _same, _fill_tuple
    if issubclass(kind, _VIEWS):
        return _same, _fill_view
    for base in (bytearray, set):
        if issubclass(kind, base):
            return functools.partial(_shallow_copy, base)
    for container in (collections.OrderedDict, dict, list, collections.deque):
        if issubclass(kind, container):
            fill = functools.partial(_fill_container, container)
            return functools.partial(_shallow_copy, container), fill
    if issubclass(kind, collections.UserDict | collections.UserList | collections.ChainMap):
        return functools.partial(_shallow_copy, object), _fill_record
    if dataclasses.is_dataclass(kind) or issubclass(kind, types.SimpleNamespace):
        return copy.copy, _fill_record
    if is_buffer:
        return _copy_buffer
    is_array_like = any(hasattr(kind, name) for name in ("__array__", *_MEMORY_PROTOCOLS))
    return _copy_array_like if is_array_like else None
