"""Starting the engine, and feeding and fetching."""

from __future__ import annotations

import atexit
import re
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace.dataflow import _bindings
from headrace.dataflow._errors import NOT_INIT, DfException, check, checked_int, option_strings
from headrace.dataflow._messages import FlowFlag, FlowInfo, as_tensors, pack, unpack
from headrace.dataflow._points import Path
from headrace.dataflow._tensors import Tensor
from headrace.dataflow._wiring import (
    FlowData,
    FlowNode,
    FlowOutput,
    ProcessPoint,
    as_output,
    forget_names,
    unique_name,
)

# The statuses that mean a timeout.
_QUEUE_FULL = 207014
_QUEUE_EMPTY = 207013
_FETCH_TIMED_OUT = 545601

_SECONDS_TO_WAIT_AT_THE_END = 3


class _Engine:
    """What lasts from `init` to `finalize`."""

    current: _Engine | None = None

    def __init__(self) -> None:
        self.later_options: dict[str, str] = {}
        self.sessions: weakref.WeakSet[_bindings.Session] = weakref.WeakSet()


def init(flow_options: Mapping[str, str] | None = None) -> None:
    """A second call warns, and its options apply to the graphs that are made after it."""
    if _Engine.current is None:
        check(_bindings.initialize(option_strings(flow_options)))
        _Engine.current = _Engine()
    else:
        warnings.warn("df.init has been called already", stacklevel=2)
        _Engine.current.later_options |= option_strings(flow_options)


def finalize() -> None:
    """Ends every graph, once it has worked off what it was fed.

    One that gets no further for three seconds is cancelled, with a warning.
    """
    engine = _Engine.current
    if engine is None:
        return
    _Engine.current = None
    sessions = list(engine.sessions)
    try:
        for session in sessions:
            session.finish()
    finally:
        deadline = time.monotonic() + _SECONDS_TO_WAIT_AT_THE_END
        for session in sessions:
            session.close(max(deadline - time.monotonic(), 0))
        forget_names()
        check(_bindings.finalize())


atexit.register(finalize)


def _name_order(data: FlowData) -> list[Any]:
    """Numbers count by their value, so that the tenth unnamed input follows the ninth."""
    return [
        int(part) if index % 2 else part
        for index, part in enumerate(re.split(r"([0-9]+)", data.name))
    ]


def _operators_behind(outputs: list[FlowOutput]) -> list[FlowData | FlowNode]:
    """All that `outputs` depend on, breadth first."""
    operators = list(dict.fromkeys(output.node for output in outputs))
    seen = set(operators)
    for operator in operators:  # The list grows meanwhile.
        sources = operator._sources if isinstance(operator, FlowNode) else []
        for port, source in enumerate(sources):
            if source is None:
                raise DfException(f"input {port} of {operator.name} is not wired")
            if source.node not in seen:
                seen.add(source.node)
                operators.append(source.node)
    return operators


class FlowGraph:
    """The graph of all that `outputs` depend on. It is compiled at the first feed or fetch.

    Timeouts are milliseconds, or -1. A mistake raises `DfException`. A code is returned only for a
    timeout, or for a message that has one.
    """

    def __init__(
        self,
        outputs: Sequence[FlowOutput],
        graph_options: Mapping[str, str] | None = None,
        name: str | None = None,
        graphpp_builder_async: bool = False,
    ) -> None:
        if _Engine.current is None:
            raise DfException("the engine is not initialised; call df.init first", NOT_INIT)
        self.name = unique_name(name or "FlowGraph")
        if not isinstance(outputs, Sequence):
            outputs = [outputs]
        self._outputs = [as_output(output) for output in outputs]
        if not self._outputs:
            raise DfException("a FlowGraph needs at least one output")
        self._operators = _operators_behind(self._outputs)
        self._inputs = sorted(
            (node for node in self._operators if isinstance(node, FlowData)), key=_name_order
        )
        self._engine = _Engine.current
        self._session_options = dict(self._engine.later_options)
        self._options = option_strings(graph_options)
        self._alignment = (0, -1, False)
        self._catches_exceptions = False
        self._keeps_fetched_ids = False
        self._session: _bindings.Session | None = None
        self._start_lock = threading.Lock()

    def _check_unstarted(self) -> None:
        if self._session is not None:
            raise DfException("the graph is running; set this before the first feed")

    def set_contains_n_mapping_node(self, contains_n_mapping_node: bool) -> None:
        """Whether a feed keeps the id of a fetched `FlowInfo`."""
        self._keeps_fetched_ids = bool(contains_n_mapping_node)

    def set_inputs_align_attrs(
        self, align_max_cache_num: int, align_timeout: int, dropout_when_not_align: bool = False
    ) -> None:
        """Pairs messages by transaction id instead of by order."""
        self._check_unstarted()
        self._alignment = (
            checked_int("align_max_cache_num", align_max_cache_num, 0, 1024),
            checked_int("align_timeout", align_timeout, -1, 600_000),
            bool(dropout_when_not_align),
        )

    def set_exception_catch(self, enable_exception_catch: bool = False) -> None:
        self._check_unstarted()
        self._catches_exceptions = bool(enable_exception_catch)

    def _build(self) -> _bindings.Graph:
        nodes = {node: node._build() for node in self._operators if isinstance(node, FlowNode)}
        built: dict[FlowData | FlowNode, _bindings.Operator] = {
            data: _bindings.Data(data.name, index) for index, data in enumerate(self._inputs)
        }
        built.update(nodes.items())
        for operator, counterpart in built.items():
            for name, attribute in operator._attributes.items():
                counterpart.set_attribute(name, *attribute)
        for node, reader in nodes.items():
            for port, source in enumerate(map(as_output, node._sources)):
                reader.set_input(port, built[source.node], source.index)
        inputs = [built[data] for data in self._inputs]
        outputs = [(built[output.node], output.index) for output in self._outputs]
        graph = _bindings.Graph(self.name, inputs, outputs)
        graph.set_alignment(*self._alignment)
        graph.set_exception_catch(self._catches_exceptions)
        return graph

    def _started_session(self) -> _bindings.Session:
        if self._engine is not _Engine.current:
            raise DfException("df.finalize has ended this graph", NOT_INIT)
        with self._start_lock:
            if self._session is None:
                session = _bindings.Session(self._session_options)
                self._engine.sessions.add(session)
                check(session.start(self._build(), self._options))
                self._session = session
            return self._session

    def _feed(self, keys: Sequence[Any], envelopes: list[_bindings.Envelope], timeout: int) -> int:
        session = self._started_session()
        indexes = [self._inputs.index(data) for data in keys]
        status, message = session.feed(indexes, envelopes, checked_int("timeout", timeout, -1))
        if status != _QUEUE_FULL:
            check((status, message))
        return status

    def _check_keys(self, feed_dict: Mapping[FlowData, Any], is_partial: bool) -> None:
        if not isinstance(feed_dict, Mapping):
            raise DfException(
                f"feed_dict must be a dict of FlowData, not a {type(feed_dict).__name__}"
            )
        for key in feed_dict:
            if key not in self._inputs:
                raise DfException(
                    f"{getattr(key, 'name', key)!r} is not a FlowData that this graph reads"
                )
        missing = [data.name for data in self._inputs if data not in feed_dict]
        if missing and not (is_partial and feed_dict):
            raise DfException(
                f"input {missing[0]} is missing; feed it too, or pass partial_inputs=True"
            )

    def feed_data(
        self,
        feed_dict: Mapping[FlowData, Any],
        flow_info: FlowInfo | None = None,
        timeout: int = -1,
        partial_inputs: bool = False,
    ) -> int:
        """Feeds tensors, all or none. With the EOS flag, `feed_dict` may be empty."""
        info = flow_info or FlowInfo()
        header = info._to_envelope()
        if info.transaction_id == info._fetched_id and not self._keeps_fetched_ids:
            header.transaction_id = 0
        if feed_dict == {} and header.flow_flags & FlowFlag.DATA_FLOW_FLAG_EOS:
            return self._feed([], [header], timeout)
        self._check_keys(feed_dict, partial_inputs)
        tensors = [Tensor(value, tensor_desc=data.schema) for data, value in feed_dict.items()]
        envelopes = [pack(tensor, header.empty_like(), copy=False) for tensor in tensors]
        return self._feed(list(feed_dict), envelopes, timeout)

    def feed(
        self, feed_dict: Mapping[FlowData, Any], timeout: int = -1, partial_inputs: bool = False
    ) -> int:
        """Feeds copies of any objects, all or none."""
        self._check_keys(feed_dict, partial_inputs)
        envelopes = [pack(value, _bindings.Envelope()) for value in feed_dict.values()]
        return self._feed(list(feed_dict), envelopes, timeout)

    def _fetch(
        self, indexes: Sequence[int] | None, timeout: int
    ) -> tuple[list[_bindings.Envelope], int]:
        if not isinstance(indexes, Iterable | None):
            raise DfException(f"indexes is {indexes!r}, but must be a list or None")
        last = len(self._outputs) - 1
        ports = (
            []
            if indexes is None
            else [checked_int("an index", index, 0, last) for index in indexes]
        )
        session = self._started_session()
        (status, message), envelopes = session.fetch(ports, checked_int("timeout", timeout, -1))
        if not envelopes and status not in (_QUEUE_EMPTY, _FETCH_TIMED_OUT):
            check((status, message))
        return envelopes, status

    def fetch_data(
        self, indexes: Sequence[int] | None = None, timeout: int = -1
    ) -> tuple[list[Tensor], FlowInfo, int]:
        """Gives the outputs' tensors, the first output's info, and a code.

        An empty message adds no tensor, and an object that is not numbers or text stays as it is.
        """
        envelopes, code = self._fetch(indexes, timeout)
        tensors = [tensor for envelope in envelopes for tensor in as_tensors(envelope)]
        info = FlowInfo._from_envelope(envelopes[0]) if envelopes else FlowInfo()
        return tensors, info, code

    def fetch(
        self, indexes: Sequence[int] | None = None, timeout: int = -1
    ) -> tuple[list[Any], int]:
        """An object for each output, or none if the code is not 0."""
        envelopes, code = self._fetch(indexes, timeout)
        if code != 0:
            return [], code
        return [unpack(envelope) for envelope in envelopes], code


class FlowGraphProcessPoint(ProcessPoint):
    """A nested graph. Its inputs are numbered in the order of their names."""

    def __init__(
        self, flow_graph: FlowGraph, compile_config_path: Path = "", name: str | None = None
    ) -> None:
        if not isinstance(flow_graph, FlowGraph):
            raise DfException(f"it needs a FlowGraph, not a {type(flow_graph).__name__}")
        super().__init__(name or flow_graph.name, compile_config_path)
        self._graph = flow_graph

    def _build(self, inputs: int, outputs: int) -> _bindings.ProcessPoint:
        return _bindings.ProcessPoint.from_flow(self.name, self._config, self._graph._build())
