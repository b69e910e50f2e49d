"""Functions and models as process points."""

from __future__ import annotations

import enum
import inspect
import os
import traceback
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from headrace import _core
from headrace.dataflow import flow_func
from headrace.dataflow._errors import DfAbortException, DfException
from headrace.dataflow._instances import Instance, running
from headrace.dataflow._wiring import Attribute, ProcessPoint

Path = str | os.PathLike[str]


class Framework(enum.Enum):
    TENSORFLOW = "tensorflow"
    ONNX = "onnx"
    MINDSPORE = "mindspore"


def texts(options: Mapping[str, Any] | None) -> dict[str, str]:
    if not isinstance(options, Mapping | None):
        raise DfException(f"options must be a dict of strings, not a {type(options).__name__}")
    return {str(key): str(value) for key, value in (options or {}).items()}


class GraphProcessPoint(ProcessPoint):
    """A model's file. `load_params` are the ONNX parser's options."""

    def __init__(
        self,
        framework: Framework,
        graph_file: Path,
        load_params: Mapping[str, str] | None = None,
        compile_config_path: Path = "",
        name: str | None = None,
    ) -> None:
        if framework != Framework.ONNX:
            raise DfException(
                f"{framework} is not supported; export the model as ONNX, and use Framework.ONNX"
            )
        super().__init__(name or PurePath(graph_file).stem or "graph", compile_config_path)
        self._file = os.fspath(graph_file)
        self._load_params = texts(load_params)

    def _build(self, inputs: int, outputs: int) -> _core.GePoint:
        return _core.GePoint.of_onnx(self.name, self._config, self._file, self._load_params)


class FuncProcessPoint(ProcessPoint):
    """C++ functions by their compile config, or a class whose methods have `flow_func`'s wrappers.

    Nothing is built for a class, so `workspace_dir` is not needed and stays untouched.
    """

    def __init__(
        self,
        compile_config_path: Path | None = None,
        name: str | None = None,
        py_func: type | None = None,
        workspace_dir: Path | None = None,
    ) -> None:
        if (compile_config_path is None) == (py_func is None):
            raise DfException("a FuncProcessPoint needs either compile_config_path or py_func")
        stem = getattr(py_func, "__name__", None) or PurePath(compile_config_path or "").stem
        super().__init__(name or stem or "function", compile_config_path)
        self._class = py_func
        self._functions = flow_func._functions_of(py_func) if py_func is not None else []
        self._parameters: dict[str, Attribute] = {}
        self._closures: dict[str, ProcessPoint] = {}

    def set_init_param(self, attr_name: str, value: Any) -> None:
        self._parameters[str(attr_name)] = Attribute.of(attr_name, value)

    def add_invoked_closure(self, graph_key: str, graph_pp: ProcessPoint) -> None:
        if (
            graph_key in self._closures
            or not isinstance(graph_pp, ProcessPoint)
            or isinstance(graph_pp, FuncProcessPoint)
        ):
            raise DfException(
                "a closure needs a key of its own, and the process point of a graph or a flow"
            )
        self._closures[str(graph_key)] = graph_pp

    def _build(self, inputs: int, outputs: int) -> _core.GePoint:
        point = _core.GeFunction(self.name, self._config)
        for name, attribute in self._parameters.items():
            point.set_parameter(name, *attribute)
        for key, closure in self._closures.items():
            point.add_closure(key, closure._build(0, 0))
        if self._class is not None:
            params = flow_func.PyMetaParams(self.name, inputs, outputs, dict(self._parameters))
            point.host(
                [tuple(ports) for ports in self._functions],
                _starter(self._class, self._functions, params),
            )
        return point


def _starter(
    cls: type, functions: list[flow_func._Ports], params: flow_func.PyMetaParams
) -> Callable[[int, int, int], Any]:
    """What makes the object, and gives the callable through which the engine reaches it."""

    def start(device: int, id: int, total: int) -> Callable[..., int]:
        running.instance = own = Instance(device, id, total)
        try:
            instance = cls()
            for name, _ in inspect.getmembers(cls, lambda member: hasattr(member, "_df_init")):
                if code := getattr(instance, name)(params):
                    raise DfException(f"{cls.__name__}.{name} returned {code}")
        finally:
            running.instance = Instance()

        def call(index: int, context: _core.GeContext, inputs: list[Any]) -> int:
            ports, running.instance = functions[index], own
            run_context = flow_func.MetaRunContext(context)
            given = [
                flow_func.FlowMsgQueue(each, run_context, ports.outputs)
                if ports.is_stream
                else flow_func.FlowMsg(each)
                for each in inputs
            ]
            try:
                return int(getattr(instance, ports.name)(run_context, given) or 0)
            except DfAbortException:
                return 0
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{frame.filename}:{frame.lineno}"
                raise DfException(f"{type(error).__name__} at {place}: {error}") from None

        return call

    return start
