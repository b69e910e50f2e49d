"""The `onnxruntime` package's interface, on Headrace. docs/onnxruntime.md says what differs."""

from headrace.onnxruntime import capi
from headrace.onnxruntime._binding import IOBinding
from headrace.onnxruntime._install import VERSION, install
from headrace.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from headrace.onnxruntime._providers import (
    get_all_providers,
    get_available_providers,
    get_device,
)
from headrace.onnxruntime._session import InferenceSession, ModelMetadata
from headrace.onnxruntime._types import NodeArg
from headrace.onnxruntime._values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
__version__ = VERSION


def get_version_string() -> str:
    """That of the ONNX Runtime whose interface this is."""
    return VERSION


def set_default_logger_severity(severity: int) -> None:
    """Means nothing here: HEADRACE_LOG sets what is logged."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Means nothing here: HEADRACE_LOG sets what is logged."""


def disable_telemetry_events() -> None:
    """Means nothing here: there is no telemetry."""


def enable_telemetry_events() -> None:
    """Means nothing here: there is no telemetry."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Means nothing here: CUDA's libraries are found when a GPU is first used."""
