"""Checking the source and the options that a model and a trainer have in common."""

import os
from collections.abc import Mapping
from typing import Any

from headrace import _core
from headrace._base.checks import (
    cache_options,
    file_path,
    is_path,
    positive_count,
    signature_key,
    whole_number,
)
from headrace._engine.variables import Variable
from headrace._graph.graph import Graph
from headrace.errors import InputError

_FileBytes = bytes | bytearray | memoryview


def _check_variables(variables: Any) -> dict[str, _core.Variable]:
    if variables is None:
        return {}
    if not isinstance(variables, Mapping) or not all(
        isinstance(variable, Variable) for variable in variables.values()
    ):
        raise InputError("variables maps names to Variables, as another model's `variables` does")
    return {str(name): variable._core for name, variable in variables.items()}


def _check_precision(precision: Any) -> _core.Precision:
    if precision not in ("f32", "bf16"):
        raise InputError(f"precision is {precision!r}, but must be 'f32' or 'bf16'")
    return _core.Precision[precision]


def _check_device(device: Any) -> str:
    if not isinstance(device, str):
        raise InputError(f"the device is {device!r}, but must be 'cpu', 'cuda' or 'cuda:N'")
    return device


def _check_placement(placement: Any) -> dict[str, str]:
    if placement is None:
        return {}
    if not isinstance(placement, Mapping) or not all(
        isinstance(node, str) and isinstance(device, str) for node, device in placement.items()
    ):
        raise InputError("placement maps the names or operator types of nodes to devices")
    return dict(placement)


def _check_executor(executor: Any) -> str:
    if not isinstance(executor, str):
        raise InputError(f"the executor is {executor!r}; use 'linear', 'dataflow' or 'parallel'")
    return executor


def _check_flag(name: str, flag: Any) -> bool:
    if not isinstance(flag, bool):
        raise InputError(f"{name} is {flag!r}, but must be True or False")
    return flag


def _check_outputs(outputs: Any) -> list[str]:
    if outputs is None:
        return []
    names = [outputs] if isinstance(outputs, str) else outputs
    if not isinstance(names, list | tuple) or {type(name) for name in names} != {str}:
        raise InputError(f"outputs is {outputs!r}, but must list the names of one or more values")
    return list(names)


def graph_or_path(source: Any, signature: str) -> _core.Graph | str:
    if isinstance(source, _FileBytes):
        return _core.Graph.from_bytes(bytes(source), signature)
    if isinstance(source, Graph):
        return source._core
    if is_path(source):
        return os.fsdecode(source)
    found = type(source).__name__
    fix = "; give its SerializeToString()" if found == "ModelProto" else ""
    raise InputError(f"a model is a path, a file's bytes or a Graph, not this {found}{fix}")


def open_model(source: Any, options: _core.ModelOptions) -> _core.Model:
    if isinstance(source, _FileBytes):
        return _core.Model.from_bytes(bytes(source), options)
    opened = graph_or_path(source, signature="")
    if isinstance(opened, _core.Graph):
        return _core.Model.from_graph(opened, options)
    return _core.Model.from_path(opened, options)


def open_source(
    source: Any, *, signature: Any, **options: Any
) -> tuple[_core.Graph | str, _core.ModelOptions]:
    """The source as a graph or a path, and the options that go with that."""
    # Bytes become a graph here, which uses the signature up.
    is_bytes = isinstance(source, _FileBytes)
    checked = model_options(signature=None if is_bytes else signature, **options)
    return graph_or_path(source, signature_key(signature)), checked


def model_options(
    *,
    threads: Any,
    device: Any,
    cache_dir: Any,
    key: Any,
    signature: Any,
    dump_level: Any,
    dump_dir: Any,
    placement: Any,
    executor: Any,
    scheduler: Any,
    profiling_mode: Any,
    precision: Any = "f32",
    variables: Any = None,
    outputs: Any = None,
) -> _core.ModelOptions:
    """As the extension takes them."""
    cache_folder, cache_key = cache_options(cache_dir, key)
    return _core.ModelOptions(
        threads=0 if threads is None else positive_count("threads", threads),
        cache_dir=cache_folder,
        key=cache_key,
        variables=_check_variables(variables),
        precision=_check_precision(precision),
        device=_check_device(device),
        placement=_check_placement(placement),
        signature=signature_key(signature),
        dump_level=whole_number("dump_level", dump_level, 0, 2),
        dump_dir="" if dump_dir is None else file_path("dump_dir", dump_dir),
        executor=_check_executor(executor),
        scheduler=_check_flag("scheduler", scheduler),
        profiling_mode=_check_flag("profiling_mode", profiling_mode),
        outputs=_check_outputs(outputs),
    )
