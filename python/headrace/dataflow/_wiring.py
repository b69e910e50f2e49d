"""Nodes and their edges. They are only noted, until a FlowGraph starts."""

from __future__ import annotations

import abc
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace import _core
from headrace.dataflow._errors import DfException, whole
from headrace.dataflow._tensors import DType, Tensor, TensorDesc

_names: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
_naming = threading.Lock()


def unique_name(stem: str) -> str:
    with _naming:
        number = next(_names[stem])
    return unique_name(f"{stem}_{number}") if number else str(stem)


def forget_names() -> None:
    _names.clear()


class Attribute(NamedTuple):
    kind: str
    is_list: bool
    value: Any

    @classmethod
    def of(cls, name: str, value: Any) -> Attribute:
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        if isinstance(value, DType):
            return cls("dtype", False, value.code)
        if isinstance(value, int) and not isinstance(value, bool):
            return cls("int", False, whole(name, value, -(2**63), 2**63 - 1))
        for kind in (bool, float, str):
            if isinstance(value, kind):
                return cls(kind.__name__, False, value)
        if isinstance(value, list | tuple):
            items = [cls.of(name, item) for item in value]
            kinds = {(item.kind, item.is_list) for item in items} or {("int", False)}
            kind_name, is_nested = min(kinds)
            if (len(kinds) == 1 or kinds == {("float", False), ("int", False)}) and (
                not is_nested or kind_name == "int"
            ):
                return cls("ints" if is_nested else kind_name, True, [item.value for item in items])
        raise DfException(
            f"{name} is {value!r}, but must be a number, a string, a data type or a list of them"
        )


@dataclass
class CountBatch:
    batch_size: int = 0
    slide_stride: int = 0
    timeout: int = 0
    """In milliseconds; 0 is none."""
    padding: bool = False

    def _checked(self) -> CountBatch:
        return CountBatch(
            whole("batch_size", self.batch_size, 0, 2**32),
            whole("slide_stride", self.slide_stride, 0, 2**32),
            whole("timeout", self.timeout, 0, 2**32),
            bool(self.padding),
        )


@dataclass
class TimeBatch:
    time_window: int = 0
    batch_dim: int = -1
    drop_remainder: bool = False

    def _checked(self) -> TimeBatch:
        return TimeBatch(
            whole("time_window", self.time_window, -1, 2**63 - 1),
            whole("batch_dim", self.batch_dim, -1),
            bool(self.drop_remainder),
        )


class ProcessPoint(abc.ABC):
    def __init__(self, name: str, compile_config_path: Any) -> None:
        self.name = name
        self._config = str(compile_config_path or "")

    def fnode(self, input_num: int, output_num: int, name: str | None = None) -> FlowNode:
        return FlowNode(input_num, output_num, name or self.name).add_process_point(self)

    @abc.abstractmethod
    def _build(self, inputs: int, outputs: int) -> _core.GePoint: ...


class FlowOperator:
    def __init__(self, name: str) -> None:
        self.name = unique_name(name)
        self._attributes: dict[str, Attribute] = {}

    def set_attr(self, attr_name: str, value: Any) -> None:
        self._attributes[str(attr_name)] = Attribute.of(attr_name, value)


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
        self._sources: list[FlowOutput | None] = [None] * whole("input_num", input_num, 1, 65535)
        self._output_count = whole("output_num", output_num, 0, 65535)
        self._point: ProcessPoint | None = None
        self._input_map: dict[int, tuple[int, CountBatch | TimeBatch | None]] = {}
        self._output_map: dict[int, int] = {}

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
        return wired if len(wired) > 1 else wired[0] if wired else None

    def add_process_point(self, pp: ProcessPoint) -> FlowNode:
        if self._point is not None or not isinstance(pp, ProcessPoint):
            raise DfException(f"{self.name} takes exactly one process point")
        self._point = pp
        return self

    def _checked_ports(
        self, own: int, count: int, pp: ProcessPoint, theirs: int
    ) -> tuple[int, int]:
        if pp is not self._point:
            raise DfException(
                f"that is not the process point of {self.name}; call add_process_point first"
            )
        return (
            whole("the node's port", own, 0, count - 1),
            whole("the process point's port", theirs, 0, count - 1),
        )

    def map_input(
        self,
        node_input_index: int,
        pp: ProcessPoint,
        pp_input_index: int,
        input_attrs: Sequence[CountBatch | TimeBatch] | None = None,
    ) -> FlowNode:
        own, theirs = self._checked_ports(node_input_index, len(self._sources), pp, pp_input_index)
        batches = (
            [input_attrs]
            if isinstance(input_attrs, CountBatch | TimeBatch)
            else list(input_attrs or [])
        )
        if len(batches) > 1 or not all(
            isinstance(batch, CountBatch | TimeBatch) for batch in batches
        ):
            raise DfException("an input takes one CountBatch or TimeBatch at most")
        self._input_map[own] = theirs, batches[0]._checked() if batches else None
        return self

    def map_output(
        self, node_output_index: int, pp: ProcessPoint, pp_output_index: int
    ) -> FlowNode:
        own, theirs = self._checked_ports(
            node_output_index, self._output_count, pp, pp_output_index
        )
        self._output_map[own] = theirs
        return self

    def set_alias(self, name: str) -> None:
        """It is taken as it is, because a deploy file names the node by it."""
        self.name = str(name)
        unique_name(self.name)

    def set_balance_scatter(self) -> None:
        self.set_attr("_balance_scatter", True)

    def set_balance_gather(self) -> None:
        self.set_attr("_balance_gather", True)

    def _build(self) -> _core.GeNode:
        """All but its edges."""
        if self._point is None:
            raise DfException(f"{self.name} has no process point; call add_process_point")
        node = _core.GeNode(self.name, len(self._sources), self._output_count)
        point = self._point._build(len(self._sources), self._output_count)
        node.add_point(point)
        for own, (theirs, batch) in self._input_map.items():
            node.map_input(own, point, theirs, batch)
        for own, theirs in self._output_map.items():
            node.map_output(own, point, theirs)
        return node
