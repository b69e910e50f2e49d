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


def open_source(
    source: Any,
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
) -> tuple[_core.Graph | str, _core.ModelOptions]:
    cap = 0 if threads is None else positive_count("threads", threads)
    shared = {} if variables is None else variables
    if not (isinstance(shared, Mapping) and all(isinstance(v, Variable) for v in shared.values())):
        raise InputError("variables maps names to Variables, as another model's `variables` does")
    cores = {str(name): variable._core for name, variable in shared.items()}
    if precision not in ("f32", "bf16"):
        raise InputError(f"precision is {precision!r}, but must be 'f32' or 'bf16'")
    cache_folder, cache_key = cache_options(cache_dir, key)
    places = {} if placement is None else placement
    if not isinstance(device, str):
        raise InputError(f"the device is {device!r}, but must be 'cpu', 'cuda' or 'cuda:N'")
    if not isinstance(places, Mapping) or not all(
        isinstance(text, str) for text in [*places, *places.values()]
    ):
        raise InputError("placement maps the names or operator types of nodes to devices")
    if not isinstance(executor, str):
        raise InputError(f"the executor is {executor!r}; use 'linear', 'dataflow' or 'parallel'")
    for name, flag in [("scheduler", scheduler), ("profiling_mode", profiling_mode)]:
        if not isinstance(flag, bool):
            raise InputError(f"{name} is {flag!r}, but must be True or False")
    entry = signature_key(signature)
    level = whole_number("dump_level", dump_level, 0, 2)
    folder = "" if dump_dir is None else file_path("dump_dir", dump_dir)
    opened: _core.Graph | str
    if isinstance(source, bytes | bytearray | memoryview):
        opened, entry = _core.Graph.from_bytes(bytes(source), entry), ""
    elif isinstance(source, Graph):
        opened = source._core
    elif is_path(source):
        opened = os.fsdecode(source)
    else:
        found = type(source).__name__
        fix = "; give its SerializeToString()" if found == "ModelProto" else ""
        raise InputError(f"a model is a path, a file's bytes or a Graph, not this {found}{fix}")
    rest = _core.Precision[precision], device, dict(places), entry, level, folder
    order = executor, scheduler, profiling_mode
    return opened, _core.ModelOptions(cap, cache_folder, cache_key, cores, *rest, *order)
