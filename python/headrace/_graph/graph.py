"""Building a model by hand."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from headrace import _core
from headrace._base.arrays import find_overflow, numpy_type, type_name, with_single_floats
from headrace._base.checks import positive_count, signature_key, whole_number
from headrace.errors import InputError, ModelError


class Value:
    """A tensor inside a `Graph`. In arithmetic, a number or an array takes the value's type."""

    __array_ufunc__ = None  # So that `array * value` is left to `__rmul__`.

    def __init__(self, graph: Graph, core: _core.Value) -> None:
        self._graph = graph
        self._core = core

    @property
    def name(self) -> str:
        return self._core.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(self._core.dtype)

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self._core.dtype})"

    def _as_value(self, other: Operand) -> Value:
        """`other` as a value of the same graph. A number or an array takes this one's type."""
        if isinstance(other, Value):
            return other
        given = np.asarray(other)
        lost = find_overflow(given, self.dtype)
        if lost is not None:
            raise InputError(f"{self.name!r} is {self.dtype}, which cannot hold {lost}")
        if isinstance(other, float):
            return Value(self._graph, self._core.constant_like(other))
        converted = given.astype(self.dtype)
        if "float" not in self.dtype.name and not np.array_equal(given, converted):
            raise InputError(f"{self.name!r} is {self.dtype}, which cannot hold {other}")
        return self._graph.constant(converted)

    def _apply(self, op: str, *operands: Operand) -> Value:
        return self._graph.op(op, *map(self._as_value, operands))

    def __neg__(self) -> Value:
        return self._apply("Neg", self)

    def __add__(self, other: Operand) -> Value:
        return self._apply("Add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self._apply("Add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._apply("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("Mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self._apply("Mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._apply("Div", other, self)

    def __pow__(self, other: Operand) -> Value:
        return self._apply("Pow", self, other)

    def __rpow__(self, other: Operand) -> Value:
        return self._apply("Pow", other, self)

    def __matmul__(self, other: Operand) -> Value:
        return self._apply("MatMul", self, other)

    def __rmatmul__(self, other: Operand) -> Value:
        return self._apply("MatMul", other, self)


Operand = Value | ArrayLike


class Graph:
    """A model in ONNX's vocabulary. `Model` runs it, and `save` writes it as ONNX."""

    def __init__(self, opset: int = _core.DEFAULT_OPSET) -> None:
        self._core = _core.Graph(positive_count("opset", opset))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, signature: str | None = None) -> Graph:
        """Reads an ONNX, TFLite, circle or frozen TensorFlow file, or an nnpackage."""
        graph = cls()
        graph._core = _core.Graph.load(path, signature_key(signature))
        return graph

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str | None]) -> Value:
        """Each axis has a size, or is unknown, with a name or without."""
        dims = [
            dim if isinstance(dim, str | None) else whole_number("a size", dim) for dim in shape
        ]
        try:
            element_type = type_name(dtype)
        except TypeError:
            element_type = str(dtype)  # The extension refuses it by name.
        return Value(self, self._core.input(name, element_type, dims))

    def constant(self, array: ArrayLike, name: str = "") -> Value:
        """Copies `array`. Python's floats become float32, and its integers int64."""
        return Value(self, self._core.constant(with_single_floats(array), name))

    def variable(self, name: str, initial: ArrayLike) -> Value:
        """State that lasts between a model's runs, and starts as a copy of `initial`."""
        return Value(self, self._core.variable(name, with_single_floats(initial)))

    def assign(self, variable: Value, value: Operand) -> None:
        """After each run, `variable` holds `value`, which must have its type and shape."""
        if not isinstance(variable, Value):
            raise ModelError(f"assign takes a Value that variable() made, but got {variable!r}")
        self._core.assign(variable._core, variable._as_value(value)._core)

    def op(self, type: str, /, *inputs: Operand | None, name: str = "", **attributes: Any) -> Value:
        """Applies an ONNX operator. `None` skips an optional input, and arrays become constants."""
        return self.multi_op(type, *inputs, outputs=1, name=name, **attributes)[0]

    def multi_op(
        self, type: str, /, *inputs: Operand | None, outputs: int, name: str = "", **attributes: Any
    ) -> list[Value]:
        """The same as `op`, for an operator with several outputs."""
        values = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        cores = [None if value is None else value._core for value in values]
        subgraphs = {
            key: value._core for key, value in attributes.items() if isinstance(value, Graph)
        }
        plain = {key: value for key, value in attributes.items() if key not in subgraphs}
        count = positive_count("outputs", outputs)
        results = self._core.op(type, cores, count, plain, name, subgraphs)
        return [Value(self, core) for core in results]

    def subgraph(self) -> Graph:
        """An empty graph for a branch or a loop's body. It can read this graph's values."""
        graph = Graph()
        graph._core = self._core.subgraph()
        return graph

    def output(self, value: Value, name: str = "") -> None:
        """Makes `value` the next output of the graph."""
        if not isinstance(value, Value):
            raise ModelError(f"an output must be a Value of this graph, but got {value!r}")
        self._core.output(value._core, name)

    def save(self, path: str | os.PathLike[str], *, external_data: bool = False) -> None:
        """Writes an ONNX file, atomically. With `external_data`, weights go to `<path>.data`."""
        self._core.save(path, external_data)
