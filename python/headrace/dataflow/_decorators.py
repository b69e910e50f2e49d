"""Ordinary functions and classes as nodes."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.dataflow import _bindings, flow_func
from headrace.dataflow._errors import DfException, checked_int
from headrace.dataflow._instances import (
    Methods,
    get_running_instance_num,
    in_worker_process,
    results_of,
)
from headrace.dataflow._messages import pack, unpack
from headrace.dataflow._points import FuncProcessPoint
from headrace.dataflow._tensors import TensorDesc
from headrace.dataflow._wiring import MAX_PORTS, FlowNode


@dataclass(frozen=True)
class _Options:
    num_returns: int | None = None
    stream_input: str | None = None
    choice_output: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.num_returns is not None:
            checked_int("num_returns", self.num_returns, 1, MAX_PORTS)
        if self.stream_input not in (None, "Queue"):
            raise DfException(f'stream_input is {self.stream_input!r}, but can only be "Queue"')
        if self.choice_output is not None and not callable(self.choice_output):
            raise DfException("choice_output must be a function of one output's value")


def _output_count(function: Callable[..., Any], options: _Options) -> int:
    """Only a tuple of fixed length counts as several."""
    if options.num_returns is not None:
        return options.num_returns
    hint = inspect.signature(function).return_annotation
    if isinstance(hint, str):
        try:
            hint = typing.get_type_hints(function)["return"]
        except (NameError, TypeError):
            return 1
    is_iterable = typing.get_origin(hint) in (Iterable, Iterator, Generator)
    if is_iterable and inspect.isgeneratorfunction(function):
        hint = next(iter(typing.get_args(hint)), None)
    items = typing.get_args(hint) if typing.get_origin(hint) is tuple else ()
    return len(items) if items and ... not in items else 1


def _input_count(function: Callable[..., Any], *, has_self: bool) -> int:
    parameters = list(inspect.signature(function).parameters.values())
    if has_self:
        parameters = parameters[1:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if not named or any(p.kind == p.VAR_POSITIONAL for p in parameters):
        raise DfException(f"{function.__name__} needs a named parameter for each input")
    return len(named)


@dataclass(frozen=True)
class _Method:
    """A function of a node, and the node's ports that it serves."""

    options: _Options
    inputs: range
    outputs: range

    def port_list(self) -> str:
        """As `proc_wrapper` takes it."""
        words = [f"i{port}" for port in self.inputs] + [f"o{port}" for port in self.outputs]
        if self.options.stream_input:
            words.append("stream_input")
        return ",".join(words)

    def call(
        self, function: Callable[..., Any], context: flow_func.MetaRunContext, inputs: list[Any]
    ) -> None:
        """Calls `function` on messages or queues, and sends what it gives."""
        if not self.options.stream_input:
            envelopes = [message._envelope for message in inputs]
            if not envelopes:
                return  # A call without inputs only tells of another function's exception.
            bypassing = _bypassing_message(envelopes)
            if bypassing is not None:
                for output in self.outputs:
                    context._send(output, bypassing)
                return
            inputs = [unpack(envelope) for envelope in envelopes]
        for result in results_of(function(*inputs)):
            self._send_result(context, result)

    def _send_result(self, context: flow_func.MetaRunContext, result: Any) -> None:
        count = len(self.outputs)
        if count > 1 and not (isinstance(result, tuple) and len(result) == count):
            raise DfException(f"it has {count} outputs, so it must give a tuple of as many")
        values = result if count > 1 else [result]
        choose = self.options.choice_output
        # All are packed first, so that nothing is sent if one cannot be.
        packed = [
            (output, pack(value, context._core.new_envelope()))
            for output, value in zip(self.outputs, values, strict=True)
            if choose is None or choose(value)
        ]
        for output, envelope in packed:
            context._send(output, envelope)


def _bypassing_message(envelopes: list[_bindings.Envelope]) -> _bindings.Envelope | None:
    """An error or the bare end of the stream. Neither is an argument: it goes past the function."""
    for envelope in envelopes:
        if envelope.code != 0:
            return envelope
    if all(each.flow_flags & flow_func.FLOW_FLAG_EOS and not each.arrays() for each in envelopes):
        return envelopes[0]
    return None


def _number_ports(
    functions: Mapping[str, tuple[Callable[..., Any], _Options]], *, has_self: bool
) -> dict[str, _Method]:
    """Each function gets the next inputs and outputs of the node."""
    methods = {}
    inputs = outputs = range(0)
    for name, (function, options) in functions.items():
        inputs = range(inputs.stop, inputs.stop + _input_count(function, has_self=has_self))
        outputs = range(outputs.stop, outputs.stop + _output_count(function, options))
        methods[name] = _Method(options, inputs, outputs)
    return methods


def _make_node(name: str, methods: Mapping[str, _Method], make: Callable[[], Methods]) -> FlowNode:
    """Writes the class that `FuncProcessPoint` takes. `make` gives what to call for each method."""

    def set_up(self: Any) -> None:
        # Several instances of a Python function gain nothing from threads.
        if get_running_instance_num() > 1:
            self._df_functions = in_worker_process(name, list(methods), make)
        else:
            self._df_functions = make()

    def member_for(key: str) -> Callable[..., None]:
        @flow_func.proc_wrapper(methods[key].port_list())
        def member(self: Any, context: flow_func.MetaRunContext, inputs: list[Any]) -> None:
            methods[key].call(self._df_functions[key], context, inputs)

        return member

    node_class = type(name, (), {"__init__": set_up} | {key: member_for(key) for key in methods})
    last = list(methods.values())[-1]
    return FuncProcessPoint(py_func=node_class).fnode(
        last.inputs.stop, last.outputs.stop, f"{name}_fnode"
    )


def method(
    *,
    num_returns: int | None = None,
    stream_input: str | None = None,
    choice_output: Callable[[Any], Any] | None = None,
) -> Callable[[flow_func._Function], flow_func._Function]:
    """Marks a method of a `pyflow` class. It is wired as `node.name(...)`."""
    options = _Options(num_returns, stream_input, choice_output)

    def mark(function: flow_func._Function) -> flow_func._Function:
        vars(function)["_df_options"] = options
        return function

    return mark


def _class_node(cls: type, prepare: Callable[[], Any], /, *args: Any, **kwargs: Any) -> FlowNode:
    marked = inspect.getmembers(cls, lambda member: hasattr(member, "_df_options"))
    if not marked:
        raise DfException(f"class {cls.__name__} needs a method that has @df.method()")

    def make() -> dict[str, Any]:
        prepare()
        instance = cls(*args, **kwargs)
        return {name: getattr(instance, name) for name, _ in marked}

    functions = {name: (member, member._df_options) for name, member in marked}
    methods = _number_ports(functions, has_self=True)
    node = _make_node(cls.__name__, methods, make)

    def wire(name: str, *inputs: Any) -> Any:
        served = methods[name]
        return node._wire(f"{node.name}.{name}", inputs, served.inputs, served.outputs)

    for name in methods:
        if name in vars(node):
            raise DfException(f"a node has a {name} of its own; give the method another name")
        setattr(node, name, functools.partial(wire, name))
    return node


def _decorate_class(cls: Any, options: _Options, prepare: Callable[[], Any]) -> Any:
    if options != _Options():
        raise DfException(
            "for a class, num_returns, stream_input and choice_output go to @df.method"
        )

    def fnode(subclass: type, /, *args: Any, **kwargs: Any) -> FlowNode:
        return _class_node(subclass, prepare, *args, **kwargs)

    cls.fnode = classmethod(fnode)
    return cls


def _decorate_function(
    function: Callable[..., Any], options: _Options, prepare: Callable[[], Any]
) -> Any:
    def make() -> dict[str, Any]:
        prepare()
        return {"call": function}

    def fnode() -> FlowNode:
        methods = _number_ports({"call": (function, options)}, has_self=False)
        return _make_node(function.__name__, methods, make)

    # `fnode` goes on a wrapper, so that one function can be decorated in several ways.
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    vars(wrapper)["fnode"] = fnode
    return wrapper


def pyflow(
    target: Any = None,
    /,
    *,
    num_returns: int | None = None,
    stream_input: str | None = None,
    choice_output: Callable[[Any], Any] | None = None,
    resources: Mapping[str, int] | None = None,
    env_hook_func: Callable[[], Any] | None = None,
    visible_device_enable: bool = False,
) -> Any:
    """Gives a function or a class an `fnode()` that makes a node of it.

    `env_hook_func` is called when the node starts. `resources` and `visible_device_enable` only
    place a node on Ascend hardware.
    """
    options = _Options(num_returns, stream_input, choice_output)
    unknown = set(resources or ()) - {"num_cpus", "memory"}
    if unknown:
        raise DfException(f"{min(unknown)!r} is not a resource; use num_cpus or memory")
    prepare = env_hook_func or (lambda: None)

    def decorate(given: Any) -> Any:
        if inspect.isclass(given):
            return _decorate_class(given, options, prepare)
        if inspect.isfunction(given):
            return _decorate_function(given, options, prepare)
        raise DfException(f"pyflow takes a function or a class, not {given!r}")

    return decorate if target is None else decorate(target)


def npu_model(
    target: Any = None,
    /,
    *,
    optimize_level: int = 1,
    input_descs: Sequence[TensorDesc] | None = None,
    **options: Any,
) -> Any:
    """`pyflow`, for code that takes and gives PyTorch's tensors. Here they stay on the CPU.

    `optimize_level` and `input_descs` only say how a model is compiled for Ascend hardware.
    """
    checked_int("optimize_level", optimize_level, 1, 2)
    return pyflow(target, **options)
