"""A process point as data, and a worker's flow made from that."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from headrace import _core
from headrace._flow.functions import FunctionPp

Port: TypeAlias = tuple[int, int]
"""A place in `Flow.nodes`, and one of that node's outputs."""


class Library(NamedTuple):
    path: Path
    name: str
    parameters: dict[str, Any]


class Flow(NamedTuple):
    nodes: list[tuple[Point | None, dict[str, Any], list[Port]]]
    """Each with its options and its inputs. A `FlowData` has no point."""
    inputs: list[int]
    outputs: list[Port]
    queue_depth: int


Point: TypeAlias = Callable[[], FunctionPp] | Library | _core.Model | Flow


def make_node(point: Point, options: dict[str, Any]) -> _core.FlowNode:
    if isinstance(point, _core.Model):
        return _core.FlowNode.of_model(point, options)
    if isinstance(point, Flow):
        return _core.FlowNode.of_flow(_make_flow(point), options)
    if isinstance(point, Library):
        return _core.FlowNode.of_function(_core.FunctionPp.load(*point), options)
    return _core.FlowNode.of_function(point()._core, options)


def _make_flow(flow: Flow) -> _core.FlowGraph:
    made: list[Any] = [
        _core.FlowData(options["name"]) if point is None else make_node(point, options)
        for point, options, _ in flow.nodes
    ]

    def outlets(ports: list[Port]) -> list[_core.FlowOperator]:
        return [made[node].output(index) for node, index in ports]

    for node, (_, _, inputs) in zip(made, flow.nodes, strict=True):
        if inputs:
            node.wire(outlets(inputs))
    inputs_made = [made[place] for place in flow.inputs]
    return _core.FlowGraph.build(outlets(flow.outputs), inputs_made, flow.queue_depth, "", None)
