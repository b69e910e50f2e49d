"""Functions that handle messages themselves, for `FuncProcessPoint(py_func=...)`."""

from __future__ import annotations

import enum
import inspect
import logging
import math
import queue
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from headrace.dataflow import _bindings, _instances
from headrace.dataflow._errors import DfAbortException, DfException, checked_int
from headrace.dataflow._messages import (
    MSG_TYPE_PICKLED_MSG,
    MSG_TYPE_RAW_MSG,
    MSG_TYPE_TENSOR_DATA,
    MSG_TYPE_USER_DEFINE_START,
    FlowInfo,
    pack,
    unpack,
)
from headrace.dataflow._tensors import DT_UINT8, DType, Tensor, alloc_tensor
from headrace.dataflow._wiring import Attribute

__all__ = [
    "DEBUG",
    "DEBUG_LOG",
    "ERROR",
    "FLOW_FLAG_EOS",
    "FLOW_FLAG_SEG",
    "FLOW_FUNC_ERR_ATTR_NOT_EXITS",
    "FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH",
    "FLOW_FUNC_ERR_DRV_ERROR",
    "FLOW_FUNC_ERR_EVENT_ERROR",
    "FLOW_FUNC_ERR_MEM_BUF_ERROR",
    "FLOW_FUNC_ERR_PARAM_INVALID",
    "FLOW_FUNC_ERR_QUEUE_ERROR",
    "FLOW_FUNC_ERR_TIME_OUT_ERROR",
    "FLOW_FUNC_ERR_USER_DEFINE_END",
    "FLOW_FUNC_ERR_USER_DEFINE_START",
    "FLOW_FUNC_FAILED",
    "FLOW_FUNC_STATUS_EXIT",
    "FLOW_FUNC_STATUS_REDEPLOYING",
    "FLOW_FUNC_SUCCESS",
    "INFO",
    "MSG_TYPE_PICKLED_MSG",
    "MSG_TYPE_RAW_MSG",
    "MSG_TYPE_TENSOR_DATA",
    "MSG_TYPE_TENSOR_LIST",
    "MSG_TYPE_TORCH_TENSOR_MSG",
    "MSG_TYPE_USER_DEFINE_START",
    "RUN_LOG",
    "WARN",
    "AffinityPolicy",
    "BalanceConfig",
    "FlowFuncLogger",
    "FlowMsg",
    "FlowMsgQueue",
    "MetaRunContext",
    "PyMetaParams",
    "init_wrapper",
    "logger",
    "proc_wrapper",
]

FLOW_FUNC_SUCCESS = 0
FLOW_FUNC_ERR_PARAM_INVALID = 164000
FLOW_FUNC_ERR_ATTR_NOT_EXITS = 164001
FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH = 164002
FLOW_FUNC_FAILED = 564000
FLOW_FUNC_ERR_TIME_OUT_ERROR = 564001
FLOW_FUNC_STATUS_EXIT = 564004
FLOW_FUNC_STATUS_REDEPLOYING = 564003
FLOW_FUNC_ERR_DRV_ERROR = 564100
FLOW_FUNC_ERR_MEM_BUF_ERROR = 564101
FLOW_FUNC_ERR_QUEUE_ERROR = 564102
FLOW_FUNC_ERR_EVENT_ERROR = 564103
FLOW_FUNC_ERR_USER_DEFINE_START = 9900000
FLOW_FUNC_ERR_USER_DEFINE_END = 9999999
MSG_TYPE_TORCH_TENSOR_MSG = 1023
MSG_TYPE_TENSOR_LIST = 2
FLOW_FLAG_EOS = 1
FLOW_FLAG_SEG = 2
DEBUG_LOG = 0
RUN_LOG = 1
DEBUG = logging.DEBUG
INFO = logging.INFO
WARN = logging.WARNING
ERROR = logging.ERROR

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Ports(NamedTuple):
    """A method of a node's class, and the ports that it serves."""

    name: str
    inputs: list[int]
    outputs: list[int]
    is_stream: bool


def init_wrapper() -> Callable[[_Function], _Function]:
    """Marks a method that is called once, with a `PyMetaParams`, when the node starts."""

    def mark(function: _Function) -> _Function:
        vars(function)["_df_init"] = True
        return function

    return mark


def proc_wrapper(func_list: str) -> Callable[[_Function], _Function]:
    """Marks a method that takes a context and messages, and serves ports such as "i0,i1,o0"."""
    words = [word.strip() for word in str(func_list).split(",") if word.strip()]
    if not all(re.fullmatch(r"[io][0-9]{1,5}|stream_input", word) for word in words):
        raise DfException(f'the ports are {func_list!r}, but must be like "i0,i1,o0"')
    inputs = [int(word[1:]) for word in words if word.startswith("i")]
    outputs = [int(word[1:]) for word in words if word.startswith("o")]

    def mark(function: _Function) -> _Function:
        vars(function)["_df_ports"] = inputs, outputs, "stream_input" in words
        return function

    return mark


def _functions_of(cls: type) -> list[_Ports]:
    members = inspect.getmembers(cls, lambda member: hasattr(member, "_df_ports"))
    if not inspect.isclass(cls) or not members:
        raise DfException("py_func must be a class with a method that has @proc_wrapper")
    return [_Ports(name, *member._df_ports) for name, member in members]


class FlowFuncLogger(logging.LoggerAdapter[logging.Logger]):
    """Writes to Python's logger "headrace.dataflow"."""

    def __init__(self) -> None:
        super().__init__(logging.getLogger("headrace.dataflow"))

    warn = logging.LoggerAdapter.warning
    run_info = logging.LoggerAdapter.info
    run_error = logging.LoggerAdapter.error

    def is_log_enable(self, log_type: int, log_level: int) -> bool:
        """Both types of log go to the one logger."""
        return self.isEnabledFor(log_level)

    def get_log_header(self) -> str:
        return self.logger.name


logger = FlowFuncLogger()


_ZEROS = {"int": 0, "float": 0.0, "str": "", "bool": False, "dtype": None}


def _attribute_getter(
    kind: str, *, is_list: bool = False
) -> Callable[[PyMetaParams, str], tuple[int, Any]]:
    def get(self: PyMetaParams, name: str) -> tuple[int, Any]:
        found = self._parameters.get(name)
        # Programs log the value without looking at the code.
        nothing = [] if is_list else _ZEROS[kind]
        if found is None:
            return FLOW_FUNC_ERR_ATTR_NOT_EXITS, nothing
        if (found.kind, found.is_list) != (kind, is_list):
            return FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH, nothing
        if kind != "dtype":
            return FLOW_FUNC_SUCCESS, found.value
        known = {dtype.code: dtype.numpy.type for dtype in DType}
        value = [known[code] for code in found.value] if is_list else known[found.value]
        return FLOW_FUNC_SUCCESS, value

    return get


class PyMetaParams:
    """Each `get_attr_` method gives a code and the value. A data type is NumPy's."""

    def __init__(
        self, name: str, inputs: int, outputs: int, parameters: Mapping[str, Attribute]
    ) -> None:
        self._name = name
        self._inputs = inputs
        self._outputs = outputs
        self._parameters = parameters
        self._work_path = ""

    get_attr_int = _attribute_getter("int")
    get_attr_int_list = _attribute_getter("int", is_list=True)
    get_attr_int_list_list = _attribute_getter("ints", is_list=True)
    get_attr_float = _attribute_getter("float")
    get_attr_float_list = _attribute_getter("float", is_list=True)
    get_attr_str = _attribute_getter("str")
    get_attr_str_list = _attribute_getter("str", is_list=True)
    get_attr_bool = _attribute_getter("bool")
    get_attr_bool_list = _attribute_getter("bool", is_list=True)
    get_attr_tensor_dtype = _attribute_getter("dtype")
    get_attr_tensor_dtype_list = _attribute_getter("dtype", is_list=True)

    def get_name(self) -> str:
        return self._name

    def get_work_path(self) -> str:
        """The folder of the class's source file."""
        return self._work_path

    get_running_device_id = staticmethod(_instances.get_running_device_id)
    get_running_instance_id = staticmethod(_instances.get_running_instance_id)
    get_running_instance_num = staticmethod(_instances.get_running_instance_num)

    def get_input_num(self) -> int:
        return self._inputs

    def get_output_num(self) -> int:
        return self._outputs


def _accessors(field: str) -> tuple[Callable[[FlowMsg], int], Callable[[FlowMsg, int], None]]:
    def read(self: FlowMsg) -> int:
        return int(getattr(self._envelope, field))

    def write(self: FlowMsg, value: int) -> None:
        setattr(self._envelope, field, int(value))

    return read, write


class _MessageTensor(Tensor):
    _envelope: _bindings.Envelope

    def _on_reshape(self, array: np.ndarray[Any, Any]) -> None:
        self._envelope.set_tensor(array)


class FlowMsg:
    """A message. An input's data is read-only; one that the context allocated can be written."""

    def __init__(self, envelope: _bindings.Envelope, is_writable: bool = False) -> None:
        self._envelope = envelope
        self._is_writable = is_writable

    get_msg_type, set_msg_type = _accessors("type")
    get_ret_code, set_ret_code = _accessors("code")
    get_start_time, set_start_time = _accessors("start_time")
    get_end_time, set_end_time = _accessors("end_time")
    get_flow_flags, set_flow_flags = _accessors("flow_flags")
    get_transaction_id, set_transaction_id = _accessors("transaction_id")

    def get_tensor(self) -> Tensor | None:
        arrays = self._envelope.arrays(self._is_writable)
        if not arrays or self._envelope.is_raw:
            return None
        tensor = _MessageTensor._wrap(arrays[0])
        vars(tensor)["_envelope"] = self._envelope
        return tensor

    def get_tensor_list(self) -> list[Tensor]:
        arrays = [] if self._envelope.is_raw else self._envelope.arrays(self._is_writable)
        return [Tensor._wrap(array) for array in arrays]

    def set_route_label(self, route_label: int) -> None:
        """Messages with one label reach one instance of the next node. 0 is none."""
        self._envelope.route_label = checked_int("route_label", route_label, 0, 2**32 - 1)

    def get_raw_data(self) -> memoryview | None:
        arrays = self._envelope.arrays(self._is_writable)
        return arrays[0].reshape(-1).view(np.uint8).data if arrays else None


class AffinityPolicy(enum.IntEnum):
    NO_AFFINITY = 0
    ROW_AFFINITY = 1
    COL_AFFINITY = 2


class BalanceConfig:
    """Each instance of the next node gets a run of the grid's rows, columns or cells."""

    def __init__(
        self,
        row_num: int,
        col_num: int,
        affinity_policy: AffinityPolicy = AffinityPolicy.NO_AFFINITY,
    ) -> None:
        self.row_num = row_num
        self.col_num = col_num
        self.affinity_policy = affinity_policy
        self.data_pos: list[tuple[int, int]] = []

    def set_data_pos(self, pos: Sequence[tuple[int, int]]) -> None:
        self.data_pos = list(pos)


class MetaRunContext:
    """A new message has the stamps, flags, id and user data of the call's first input."""

    def __init__(self, core: _bindings.Context) -> None:
        self._core = core

    def alloc_tensor_msg(self, shape: Sequence[int], dtype: Any, align: int = 64) -> FlowMsg:
        envelope = self._core.new_envelope()
        envelope.set_tensor(alloc_tensor(shape, dtype, align).numpy())
        return FlowMsg(envelope, is_writable=True)

    def alloc_tensor_list_msg(
        self, shapes: Sequence[Sequence[int]], dtypes: Sequence[DType], align: int = 64
    ) -> FlowMsg:
        envelope = self._core.new_envelope()
        envelope.set_tensor_list(
            [alloc_tensor(*pair, align).numpy() for pair in zip(shapes, dtypes, strict=True)]
        )
        envelope.type = MSG_TYPE_TENSOR_LIST
        return FlowMsg(envelope, is_writable=True)

    def alloc_raw_data_msg(self, size: int, align: int = 64) -> FlowMsg:
        envelope = self._core.new_envelope()
        envelope.set_raw_data(alloc_tensor([size], DT_UINT8, align).numpy())
        envelope.type = MSG_TYPE_RAW_MSG
        return FlowMsg(envelope, is_writable=True)

    def alloc_empty_data_msg(self, msg_type: int = MSG_TYPE_TENSOR_DATA) -> FlowMsg:
        envelope = self._core.new_envelope()
        envelope.type = msg_type
        return FlowMsg(envelope)

    def to_flow_msg(self, tensor: Any) -> FlowMsg:
        envelope = pack(Tensor(tensor), self._core.new_envelope(), copy=False)
        return FlowMsg(envelope, is_writable=True)

    def _envelope_of(self, message: Any) -> _bindings.Envelope:
        if isinstance(message, FlowMsg):
            return message._envelope
        if message is None:
            return self.alloc_empty_data_msg()._envelope
        return self.to_flow_msg(message)._envelope

    def set_output(
        self, index: int, output: Any, balance_config: BalanceConfig | None = None
    ) -> int:
        """`output` is a message, an array or `None`. Waits while the queue is full."""
        return self.set_multi_outputs(index, [output], balance_config)

    def set_multi_outputs(
        self, index: int, outputs: Sequence[Any], balance_config: BalanceConfig | None = None
    ) -> int:
        index = checked_int("the index", index)
        if balance_config:
            return self._core.scatter(
                index,
                [self._envelope_of(output) for output in outputs],
                balance_config.row_num,
                balance_config.col_num,
                int(balance_config.affinity_policy),
                balance_config.data_pos,
            )
        for output in outputs:
            code = self._core.send(index, self._envelope_of(output))
            if code != FLOW_FUNC_SUCCESS:
                return code
        return FLOW_FUNC_SUCCESS

    def run_flow_model(
        self, model_key: str, input_msgs: Sequence[Any], timeout: int = -1
    ) -> tuple[int, list[FlowMsg]]:
        code, outputs = self._core.invoke_closure(
            model_key,
            [self._envelope_of(each) for each in input_msgs],
            checked_int("timeout", timeout, -1),
        )
        return code, [FlowMsg(output) for output in outputs]

    def get_user_data(self, size: int, offset: int = 0) -> bytearray:
        """Always 64 bytes: those that were asked for, and then zeros."""
        info = FlowInfo._from_envelope(self._core.new_envelope())
        return info.get_user_data(size, offset).ljust(len(info.user_data), b"\0")

    def raise_exception(self, exception_code: int, user_context_id: int) -> None:
        self._core.raise_exception(exception_code, user_context_id)

    def get_exception(self) -> tuple[bool, int, int]:
        return self._core.get_exception()

    def _send(self, index: int, envelope: _bindings.Envelope) -> None:
        code = self._core.send(index, envelope)
        if code != FLOW_FUNC_SUCCESS:
            exception = DfAbortException if code == FLOW_FUNC_STATUS_EXIT else DfException
            raise exception(f"output {index} cannot be sent", code)


class FlowMsgQueue:
    """An input of a function with `stream_input`. It gives values. Times are in milliseconds."""

    def __init__(
        self, core: _bindings.Queue, context: MetaRunContext, outputs: Sequence[int]
    ) -> None:
        self._core = core
        self._context = context
        self._outputs = outputs
        self.maxsize = core.size_and_depth()[1]

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Raises `queue.Empty`, or `DfAbortException` once the graph is ending."""
        if not block:
            timeout = 0
        milliseconds = -1 if timeout is None else min(math.ceil(max(timeout, 0)), 2**31 - 1)
        while True:
            code, envelope = self._core.dequeue(milliseconds)
            if code == FLOW_FUNC_ERR_TIME_OUT_ERROR:
                raise queue.Empty
            if code != FLOW_FUNC_SUCCESS:
                raise DfAbortException("the FlowGraph is ending", code)
            if envelope.code == 0:
                return unpack(envelope)
            # A message with a code goes past the function.
            for output in self._outputs:
                self._context._send(output, envelope)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def qsize(self) -> int:
        return self._core.size_and_depth()[0]

    def empty(self) -> bool:
        return self.qsize() == 0

    def full(self) -> bool:
        size, depth = self._core.size_and_depth()
        return size >= depth
