"""Nodes and their edges. The C++ objects are made from them when a FlowGraph starts."""

from __future__ import annotations

import abc
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace.dataflow import _bindings
from headrace.dataflow._errors import DfException, checked_int
from headrace.dataflow._tensors import DType, Tensor, TensorDesc

MAX_PORTS = 65535

_name_counts: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
_name_lock = threading.Lock()


def unique_name(stem: str) -> str:
    with _name_lock:
        number = next(_name_counts[stem])
    return unique_name(f"{stem}_{number}") if number else str(stem)


def forget_names() -> None:
    _name_counts.clear()


class Attribute(NamedTuple):
    """A value, and the C++ type that it is to have."""

    kind: str
    """Of the value, or of its items: "bool", "int", "float", "str", "dtype" or "ints"."""
    is_list: bool
    value: Any

    @classmethod
    def of(cls, name: str, value: Any) -> Attribute:
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if isinstance(value, DType):
            return cls("dtype", is_list=False, value=value.code)
        for scalar_type in (bool, float, str):
            if isinstance(value, scalar_type):
                return cls(scalar_type.__name__, is_list=False, value=value)
        if isinstance(value, int):
            return cls("int", is_list=False, value=checked_int(name, value, -(2**63), 2**63 - 1))
        if isinstance(value, list | tuple):
            items = [cls.of(name, item) for item in value]
            kind = _common_kind(items)
            if kind is not None:
                return cls(kind, is_list=True, value=[item.value for item in items])
        raise DfException(
            f"{name} is {value!r}, but must be a number, a string, a data type or a list of them"
        )


def _common_kind(items: list[Attribute]) -> str | None:
    """The kind of a list that holds `items`, or `None` if C++ has no such list."""
    kinds = {item.kind for item in items}
    if any(item.is_list for item in items):
        return "ints" if kinds == {"int"} and all(item.is_list for item in items) else None
    if not kinds:
        return "int"
    if kinds == {"float", "int"}:
        return "float"
    return kinds.pop() if len(kinds) == 1 else None


@dataclass
class CountBatch:
    """Stacks `batch_size` messages on a new first axis."""

    batch_size: int = 0
    slide_stride: int = 0
    timeout: int = 0
    """In milliseconds; 0 is none."""
    padding: bool = False

    def _checked(self) -> CountBatch:
        return CountBatch(
            checked_int("batch_size", self.batch_size, 0, 2**32),
            checked_int("slide_stride", self.slide_stride, 0, 2**32),
            checked_int("timeout", self.timeout, 0, 2**32),
            bool(self.padding),
        )


@dataclass
class TimeBatch:
    """Joins messages until their time stamps span `time_window`."""

    time_window: int = 0
    batch_dim: int = -1
    drop_remainder: bool = False

    def _checked(self) -> TimeBatch:
        return TimeBatch(
            checked_int("time_window", self.time_window, -1, 2**63 - 1),
            checked_int("batch_dim", self.batch_dim, -1),
            bool(self.drop_remainder),
        )


def _only_batch(input_attrs: Any) -> CountBatch | TimeBatch | None:
    """A checked copy of the batching that `map_input` got, alone or in a list."""
    if isinstance(input_attrs, CountBatch | TimeBatch):
        return input_attrs._checked()
    batches = list(input_attrs or [])
    if not batches:
        return None
    if len(batches) > 1 or not isinstance(batches[0], CountBatch | TimeBatch):
        raise DfException("an input takes one CountBatch or TimeBatch at most")
    return batches[0]._checked()


class ProcessPoint(abc.ABC):
    """What a node runs: functions, a model or a nested graph."""

    def __init__(self, name: str, compile_config_path: Any) -> None:
        self.name = name
        self._config = str(compile_config_path or "")

    def fnode(self, input_num: int, output_num: int, name: str | None = None) -> FlowNode:
        return FlowNode(input_num, output_num, name).add_process_point(self)

    @abc.abstractmethod
    def _build(self, inputs: int, outputs: int) -> _bindings.ProcessPoint: ...


class FlowOperator:
    def __init__(self, name: str) -> None:
        self.name = unique_name(name)
        self._attributes: dict[str, Attribute] = {}

    def set_attr(self, attr_name: str, attr_value: Any) -> None:
        self._attributes[str(attr_name)] = Attribute.of(attr_name, attr_value)


class FlowData(FlowOperator):
    """An input. What `feed_data` gets for it is checked against `schema`, and cast to its type."""

    def __init__(
        self, data_cls: type = Tensor, schema: TensorDesc | None = None, name: str | None = None
    ) -> None:
        if data_cls is not Tensor or not isinstance(schema, TensorDesc | None):
            raise DfException(
                "data_cls must be df.Tensor, and schema a TensorDesc; feed takes any object"
            )
        super().__init__(name or "FlowData")
        self.schema = schema


@dataclass(frozen=True)
class FlowOutput:
    node: FlowNode | FlowData
    index: int


def as_output(source: Any) -> FlowOutput:
    if not isinstance(source, FlowData | FlowOutput):
        raise DfException(
            f"only a FlowData or a node's output can be wired, not this {type(source).__name__}"
        )
    return source if isinstance(source, FlowOutput) else FlowOutput(source, 0)


class FlowNode(FlowOperator):
    """Calling it wires its inputs, and gives `None`, its output or a tuple of them."""

    def __init__(self, input_num: int, output_num: int, name: str | None = None) -> None:
        super().__init__(name or "FlowNode")
        input_count = checked_int("input_num", input_num, 1, MAX_PORTS)
        self._sources: list[FlowOutput | None] = [None] * input_count
        self._output_count = checked_int("output_num", output_num, 0, MAX_PORTS)
        self._point: ProcessPoint | None = None
        self._input_map: dict[int, tuple[int, CountBatch | TimeBatch | None]] = {}
        self._output_map: dict[int, int] = {}

    @property
    def input_num(self) -> int:
        return len(self._sources)

    @property
    def output_num(self) -> int:
        return self._output_count

    def __call__(self, *inputs: FlowData | FlowOutput) -> Any:
        return self._wire(self.name, inputs, range(len(self._sources)), range(self._output_count))

    def _wire(
        self, name: str, inputs: Sequence[Any], ports: Sequence[int], outputs: Sequence[int]
    ) -> Any:
        if len(inputs) != len(ports):
            raise DfException(f"{name} has {len(ports)} inputs, but got {len(inputs)}")
        if any(self._sources[port] for port in ports):
            raise DfException(f"{name} is already wired; make a new node for each use")
        for port, source in zip(ports, [as_output(each) for each in inputs], strict=True):
            self._sources[port] = source
        wired = tuple(FlowOutput(self, index) for index in outputs)
        if not wired:
            return None
        return wired[0] if len(wired) == 1 else wired

    def add_process_point(self, pp: ProcessPoint) -> FlowNode:
        if self._point is not None or not isinstance(pp, ProcessPoint):
            raise DfException(f"{self.name} takes exactly one process point")
        self._point = pp
        return self

    def _checked_ports(
        self, node_port: int, count: int, pp: ProcessPoint, point_port: int
    ) -> tuple[int, int]:
        if pp is not self._point:
            raise DfException(
                f"that is not the process point of {self.name}; call add_process_point first"
            )
        return (
            checked_int("the node's port", node_port, 0, count - 1),
            checked_int("the process point's port", point_port, 0, count - 1),
        )

    def map_input(
        self,
        node_input_index: int,
        pp: ProcessPoint,
        pp_input_index: int,
        input_attrs: Sequence[CountBatch | TimeBatch] | None = None,
    ) -> FlowNode:
        node_port, point_port = self._checked_ports(
            node_input_index, len(self._sources), pp, pp_input_index
        )
        self._input_map[node_port] = point_port, _only_batch(input_attrs)
        return self

    def map_output(
        self, node_output_index: int, pp: ProcessPoint, pp_output_index: int
    ) -> FlowNode:
        node_port, point_port = self._checked_ports(
            node_output_index, self._output_count, pp, pp_output_index
        )
        self._output_map[node_port] = point_port
        return self

    def set_alias(self, name: str) -> FlowNode:
        """Renames the node. The name gets no number, because a deploy file refers to it."""
        self.name = str(name)
        unique_name(self.name)  # So that no later node gets it.
        return self

    def set_balance_scatter(self) -> None:
        self.set_attr("_balance_scatter", True)

    def set_balance_gather(self) -> None:
        self.set_attr("_balance_gather", True)

    def _build(self) -> _bindings.Node:
        """The C++ node, without its edges."""
        if self._point is None:
            raise DfException(f"{self.name} has no process point; call add_process_point")
        node = _bindings.Node(self.name, len(self._sources), self._output_count)
        point = self._point._build(len(self._sources), self._output_count)
        node.add_point(point)
        for node_port, (point_port, batch) in self._input_map.items():
            node.map_input(node_port, point, point_port, batch)
        for node_port, point_port in self._output_map.items():
            node.map_output(node_port, point, point_port)
        return node
