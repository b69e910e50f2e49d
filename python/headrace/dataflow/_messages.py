"""Python's values as messages, and what travels beside them."""

from __future__ import annotations

import enum
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np

from headrace.dataflow import _bindings
from headrace.dataflow._errors import DfException, checked_int
from headrace.dataflow._tensors import DT_STRING, DType, Tensor

MSG_TYPE_TENSOR_DATA = 0
MSG_TYPE_RAW_MSG = 1
MSG_TYPE_USER_DEFINE_START = 1024
MSG_TYPE_PICKLED_MSG = 65535

_USER_BYTES = 64
_FIELD_LIMITS = {
    "start_time": 2**64 - 1,
    "end_time": 2**64 - 1,
    "flow_flags": 2**32 - 1,
    "transaction_id": 2**64 - 1,
}


class FlowFlag(enum.IntFlag):
    DATA_FLOW_FLAG_EOS = 1
    DATA_FLOW_FLAG_SEG = 2


@dataclass
class FlowInfo:
    """What travels beside a message's data."""

    start_time: int = 0
    end_time: int = 0
    flow_flags: int = 0
    transaction_id: int = 0
    """At 0, a feed takes the next id."""
    batch_ids: list[int] = field(default_factory=list, init=False)
    """Headrace's own: the ids of a batch's members."""
    padding_count: int = field(default=0, init=False)
    """Headrace's own: how many rows of zeros follow a batch's members."""
    data_size: int = field(default=0, init=False, repr=False, compare=False)
    """How far the user data has been set."""
    _user_data: bytearray = field(
        default_factory=lambda: bytearray(_USER_BYTES), init=False, repr=False
    )

    _fetched_id: int = field(default=0, init=False, repr=False, compare=False)

    @staticmethod
    def _user_range(size: int, offset: int) -> slice:
        offset = checked_int("the offset", offset, 0, _USER_BYTES - 1)
        size = checked_int("the size of the user data", size, 1, _USER_BYTES - offset)
        return slice(offset, offset + size)

    def set_user_data(self, user_data: bytes | bytearray, offset: int = 0) -> None:
        self._user_data[self._user_range(len(user_data), offset)] = user_data
        self.data_size = max(self.data_size, offset + len(user_data))

    @property
    def user_data(self) -> bytearray:
        """All 64 bytes."""
        return self._user_data

    def get_user_data(self, size: int, offset: int = 0) -> bytearray:
        return self._user_data[self._user_range(size, offset)]

    def _to_envelope(self) -> _bindings.Envelope:
        envelope = _bindings.Envelope()
        for name, limit in _FIELD_LIMITS.items():
            setattr(envelope, name, checked_int(name, getattr(self, name), 0, limit))
        envelope.user_data = bytes(self._user_data)
        return envelope

    @classmethod
    def _from_envelope(cls, envelope: _bindings.Envelope) -> FlowInfo:
        info = cls(*(getattr(envelope, name) for name in _FIELD_LIMITS))
        info._fetched_id = info.transaction_id
        info.batch_ids = envelope.batch_ids
        info.padding_count = envelope.padding_count
        info.set_user_data(envelope.user_data)
        return info


_classes: dict[int, type] = {}


def _class_at(key: int) -> type:
    return _classes[key]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends classes by reference. Loading one by value would reset the live class."""

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type):
            return super().reducer_override(obj)
        _classes[id(obj)] = obj
        return _class_at, (id(obj),)


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class MsgTypeRegister:
    """Classes that travel as bytes of their own making, which a C++ function can read."""

    def __init__(self) -> None:
        self._writers: dict[type, tuple[int, Callable[[Any], Any]]] = {}
        self._readers: dict[int, Callable[[Any], Any]] = {
            MSG_TYPE_PICKLED_MSG: pickle.loads,
            MSG_TYPE_RAW_MSG: bytes,
        }

    def register(
        self,
        msg_type: int,
        clz: type,
        serialize_func: Callable[[Any], Any],
        deserialize_func: Callable[[Any], Any],
        size_func: Callable[[Any], int] | None = None,
    ) -> None:
        """`size_func` is not needed: the size is that of the bytes."""
        msg_type = checked_int(
            "msg_type", msg_type, MSG_TYPE_USER_DEFINE_START, MSG_TYPE_PICKLED_MSG - 1
        )
        is_repeat = clz in self._writers and self._writers[clz][0] == msg_type
        if msg_type in self._readers and not is_repeat:
            raise DfException(f"msg_type {msg_type} is already registered for another class")
        self._writers[clz] = msg_type, serialize_func
        self._readers[msg_type] = deserialize_func


msg_type_register = MsgTypeRegister()


def pack(value: Any, envelope: _bindings.Envelope, *, copy: bool = True) -> _bindings.Envelope:
    """Fills an empty message with `value`. Pass `copy=False` if nobody else can change it."""
    if value is None:
        return envelope
    writer = msg_type_register._writers.get(type(value))
    array = value.numpy() if isinstance(value, Tensor) else value
    dtype = DType.of(array.dtype) if type(array) is np.ndarray else None
    if writer is None and dtype is not None and dtype != DT_STRING:
        envelope.set_tensor(array.astype(dtype.numpy, order="C", copy=copy))
        envelope.is_array = array is value
        return envelope
    envelope.type, write = writer or (MSG_TYPE_PICKLED_MSG, _pickled)
    try:
        envelope.set_raw_data(np.frombuffer(bytes(write(value)), np.uint8))
    except (TypeError, pickle.PicklingError) as error:
        raise DfException(
            f"a {type(value).__name__} cannot be made into a message: {error}"
        ) from error
    return envelope


def unpack(envelope: _bindings.Envelope) -> Any:
    """The inverse of `pack`. Only a `Tensor` shares the message's memory, and is read-only."""
    arrays = envelope.arrays()
    if envelope.is_raw:
        read = msg_type_register._readers.get(envelope.type, bytes)
        return read(memoryview(arrays[0]))
    values = [array.copy() if envelope.is_array else Tensor._wrap(array) for array in arrays]
    if not values:
        return None
    return values[0] if len(values) == 1 else values


def as_tensors(envelope: _bindings.Envelope) -> list[Any]:
    """Copies of a message's tensors. A pickled object becomes one if it can, or stays as it is."""
    if not envelope.is_raw or envelope.type != MSG_TYPE_PICKLED_MSG:
        return [Tensor(array) for array in envelope.arrays()]
    value = unpack(envelope)
    try:
        return [Tensor(value)]
    except (DfException, ValueError):
        return [value]
