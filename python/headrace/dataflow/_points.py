"""Functions and models as process points."""

from __future__ import annotations

import enum
import functools
import inspect
import os
import pathlib
import traceback
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from headrace.dataflow import _bindings, flow_func
from headrace.dataflow._errors import DfAbortException, DfException, option_strings
from headrace.dataflow._instances import Instance, current
from headrace.dataflow._wiring import Attribute, ProcessPoint

Path = str | os.PathLike[str]


class Framework(enum.Enum):
    TENSORFLOW = "tensorflow"
    ONNX = "onnx"
    MINDSPORE = "mindspore"


class GraphProcessPoint(ProcessPoint):
    """A model's file. `load_params` are the parser's options."""

    def __init__(
        self,
        framework: Framework,
        graph_file: Path,
        load_params: Mapping[str, str] | None = None,
        compile_config_path: Path = "",
        name: str | None = None,
    ) -> None:
        if framework not in (Framework.ONNX, Framework.TENSORFLOW):
            raise DfException(
                f"{framework} is not supported; export the model as ONNX, and use Framework.ONNX"
            )
        super().__init__(name or PurePath(graph_file).stem or "graph", compile_config_path)
        self._file = os.fspath(graph_file)
        self._load_params = option_strings(load_params)

    def _build(self, inputs: int, outputs: int) -> _bindings.ProcessPoint:
        return _bindings.ProcessPoint.from_file(
            self.name, self._config, self._file, self._load_params
        )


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

    def set_init_param(self, attr_name: str, attr_value: Any) -> None:
        self._parameters[str(attr_name)] = Attribute.of(attr_name, attr_value)

    def add_invoked_closure(
        self,
        graph_key: str,
        graph_pp: ProcessPoint | None = None,
        *,
        flow_graph_pp: ProcessPoint | None = None,
    ) -> None:
        graph_pp = graph_pp or flow_graph_pp
        is_graph = isinstance(graph_pp, ProcessPoint) and not isinstance(graph_pp, FuncProcessPoint)
        if graph_pp is None or graph_key in self._closures or not is_graph:
            raise DfException(
                "a closure needs a key of its own, and the process point of a graph or a flow"
            )
        self._closures[str(graph_key)] = graph_pp

    def _build(self, inputs: int, outputs: int) -> _bindings.ProcessPoint:
        point = _bindings.FunctionPoint(self.name, self._config)
        for name, attribute in self._parameters.items():
            point.set_init_param(name, *attribute)
        for key, closure in self._closures.items():
            point.add_closure(key, closure._build(inputs=0, outputs=0))
        if self._class is not None:
            params = flow_func.PyMetaParams(self.name, inputs, outputs, dict(self._parameters))
            params._work_path = _folder_of(self._class)
            point.host_functions(
                [tuple(ports) for ports in self._functions],
                functools.partial(_HostedObject, self._class, self._functions, params),
            )
        return point


def _folder_of(cls: type) -> str:
    """That of its source file, or the current one if it has none."""
    source = getattr(inspect.getmodule(cls), "__file__", None)
    return str(pathlib.Path(source).absolute().parent if source else pathlib.Path.cwd())


class _HostedObject:
    """One instance of a node's class. The engine makes it, and calls it to run a function."""

    def __init__(
        self,
        cls: type,
        functions: list[flow_func._Ports],
        params: flow_func.PyMetaParams,
        device: int,
        instance_id: int,
        instance_count: int,
    ) -> None:
        self._functions = functions
        self._instance = Instance(device, instance_id, instance_count)
        current.instance = self._instance
        try:
            self._object = cls()
            for name, _ in inspect.getmembers(cls, lambda member: hasattr(member, "_df_init")):
                code = getattr(self._object, name)(params)
                if code:
                    raise DfException(f"{cls.__name__}.{name} returned {code}")
        finally:
            current.instance = Instance()

    def __call__(self, index: int, context: _bindings.Context, inputs: list[Any]) -> int:
        current.instance = self._instance
        function = self._functions[index]
        run_context = flow_func.MetaRunContext(context)
        arguments: list[Any]
        if function.is_stream:
            arguments = [
                flow_func.FlowMsgQueue(queue, run_context, function.outputs) for queue in inputs
            ]
        else:
            arguments = [flow_func.FlowMsg(envelope) for envelope in inputs]
        try:
            return int(getattr(self._object, function.name)(run_context, arguments) or 0)
        except DfAbortException:
            return 0
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{frame.filename}:{frame.lineno}"
            raise DfException(f"{type(error).__name__} at {place}: {error}") from None
