"""Headrace compiles ONNX models to SIMD kernels and runs them in asynchronous pipelines."""

from importlib.metadata import version
from pathlib import Path

from headrace._base.sources import ImageFolder
from headrace._base.tensors import DeviceTensor
from headrace._core import devices
from headrace._engine.model import Model, Summary, TensorSpec
from headrace._engine.profiling import profile, profile_range
from headrace._engine.streams import Event, Stream
from headrace._engine.variables import Variable
from headrace._flow.functions import FunctionPp, Header, Shared, header, message_id, set_header
from headrace._flow.graph import FlowGraph
from headrace._flow.nodes import (
    Batch,
    CountBatch,
    FlowData,
    FlowNode,
    FlowOperator,
    GraphPp,
    TimeBatch,
)
from headrace._flow.results import Result
from headrace._graph.graph import Graph, Value
from headrace._graph.operators import register_operator
from headrace._language.model import Generation, LanguageModel
from headrace._quantize import QuantizedLayer, QuantizeReport, quantize
from headrace._serve import Server, serve
from headrace._train.optimizers import SGD, Adam, AdamW, LoRA, Schedule
from headrace._train.trainer import Trainer
from headrace.errors import Error, InputError, ModelError, NodeError

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Batch",
    "CountBatch",
    "DeviceTensor",
    "Error",
    "Event",
    "FlowData",
    "FlowGraph",
    "FlowNode",
    "FlowOperator",
    "FunctionPp",
    "Generation",
    "Graph",
    "GraphPp",
    "Header",
    "ImageFolder",
    "InputError",
    "LanguageModel",
    "LoRA",
    "Model",
    "ModelError",
    "NodeError",
    "QuantizeReport",
    "QuantizedLayer",
    "Result",
    "Schedule",
    "Server",
    "Shared",
    "Stream",
    "Summary",
    "TensorSpec",
    "TimeBatch",
    "Trainer",
    "Value",
    "Variable",
    "devices",
    "get_include",
    "get_library_dir",
    "header",
    "message_id",
    "profile",
    "profile_range",
    "quantize",
    "register_operator",
    "serve",
    "set_header",
]
__version__ = version("headrace")


def get_include() -> str:
    """The folder that holds `headrace/headrace.h`."""
    return str(Path(__file__).parent / "include")


def get_library_dir() -> str:
    """The folder that holds `libheadrace.so`, and CMake's package files under `cmake/`."""
    return str(Path(__file__).parent / "lib")
