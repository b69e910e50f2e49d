"""The Graph Engine's DataFlow API: `import headrace.dataflow as df`."""

from headrace.dataflow import flow_func
from headrace.dataflow._decorators import method, pyflow
from headrace.dataflow._errors import (
    DATATYPE_INVALID,
    INNER_ERROR,
    NOT_INIT,
    PARAM_INVALID,
    SHAPE_INVALID,
    DfAbortException,
    DfException,
)
from headrace.dataflow._graph import FlowGraph, FlowGraphProcessPoint, finalize, init
from headrace.dataflow._messages import FlowFlag, FlowInfo, msg_type_register
from headrace.dataflow._points import Framework, FuncProcessPoint, GraphProcessPoint
from headrace.dataflow._tensors import (
    DT_BF16,
    DT_BOOL,
    DT_DOUBLE,
    DT_FLOAT,
    DT_FLOAT16,
    DT_INT8,
    DT_INT16,
    DT_INT32,
    DT_INT64,
    DT_STRING,
    DT_UINT8,
    DT_UINT16,
    DT_UINT32,
    DT_UINT64,
    DType,
    Tensor,
    TensorDesc,
    alloc_tensor,
)
from headrace.dataflow._wiring import CountBatch, FlowData, FlowNode, FlowOutput, TimeBatch

__all__ = [
    "DATATYPE_INVALID",
    "DT_BF16",
    "DT_BOOL",
    "DT_DOUBLE",
    "DT_FLOAT",
    "DT_FLOAT16",
    "DT_INT8",
    "DT_INT16",
    "DT_INT32",
    "DT_INT64",
    "DT_STRING",
    "DT_UINT8",
    "DT_UINT16",
    "DT_UINT32",
    "DT_UINT64",
    "INNER_ERROR",
    "NOT_INIT",
    "PARAM_INVALID",
    "SHAPE_INVALID",
    "CountBatch",
    "DType",
    "DfAbortException",
    "DfException",
    "FlowData",
    "FlowFlag",
    "FlowGraph",
    "FlowGraphProcessPoint",
    "FlowInfo",
    "FlowNode",
    "FlowOutput",
    "Framework",
    "FuncProcessPoint",
    "GraphProcessPoint",
    "Tensor",
    "TensorDesc",
    "TimeBatch",
    "alloc_tensor",
    "finalize",
    "flow_func",
    "get_running_device_id",
    "get_running_instance_id",
    "get_running_instance_num",
    "init",
    "method",
    "msg_type_register",
    "pyflow",
]


def get_running_device_id() -> int:
    return 0


def get_running_instance_id() -> int:
    return 0


def get_running_instance_num() -> int:
    """Each node has one instance, on the CPU."""
    return 1
