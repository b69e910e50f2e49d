"""Running a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import _core
from headrace._arrays import positive_count, whole_number
from headrace.errors import InputError
from headrace.graph import Graph

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Graph


@dataclass(frozen=True)
class TensorSpec:
    """What a model declares about an input or an output."""

    name: str
    dtype: np.dtype[Any]
    shape: list[int | str | None] | None
    """Per axis a size, a name or `None`; `None` as a whole if not even the rank is declared."""
    is_sequence: bool = False
    """A list of arrays, each of which `dtype` and `shape` describe."""
    is_optional: bool = False
    """It may be `None`."""


def _to_specs(rows: Sequence[_core.Spec]) -> list[TensorSpec]:
    return [TensorSpec(row[0], np.dtype(row[1]), *row[2:]) for row in rows]


class Model:
    """A checked graph that any number of threads can run at once.

    `threads` caps how much of the process's one pool a run may use.
    """

    def __init__(self, source: ModelSource, *, threads: int | None = None) -> None:
        cap = 0 if threads is None else positive_count("threads", threads)
        if isinstance(source, Graph):
            self._core = _core.Model.from_graph(source._core, cap)
        elif isinstance(source, bytes | bytearray | memoryview):
            self._core = _core.Model.from_graph(_core.Graph.from_bytes(bytes(source)), cap)
        elif isinstance(source, str | os.PathLike) and "\0" not in os.fspath(source):
            self._core = _core.Model.from_path(source, cap)
        else:
            found = type(source).__name__
            raise InputError(f"a model is a path, the bytes of a file or a Graph, not this {found}")

    @property
    def inputs(self) -> list[TensorSpec]:
        return _to_specs(self._core.inputs())

    @property
    def outputs(self) -> list[TensorSpec]:
        return _to_specs(self._core.outputs())

    def compile(self, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        """Does now what the first run at these shapes would. Fixed inputs may be left out."""
        sizes = {
            name: [whole_number(f"a size of {name!r}", size) for size in shape]
            for name, shape in (shapes or {}).items()
        }
        self._core.compile(sizes)

    def run(self, inputs: Mapping[str, Any] | Sequence[Any]) -> list[Any]:
        """Takes inputs by name or by position, and gives new arrays in the order of `outputs`."""
        if isinstance(inputs, (list, tuple)):
            return self._core.run_listed(inputs)
        if isinstance(inputs, Mapping):
            return self._core.run_named(dict(inputs))
        names = ", ".join(f"{name!r}: ..." for name, *_ in self._core.inputs())
        found = type(inputs).__name__
        raise InputError(f"run takes a dict such as {{{names}}} or a list, not a {found}")

    def stats(self) -> dict[str, int]:
        """`compiles` (plans made so far), `arena_bytes` and `weight_bytes`."""
        return self._core.stats()
