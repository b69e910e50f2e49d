"""Ordinary functions and classes as nodes."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from headrace.dataflow import flow_func
from headrace.dataflow._errors import DfException, whole
from headrace.dataflow._instances import get_running_instance_num, in_a_process, results_of
from headrace.dataflow._messages import pack, unpack
from headrace.dataflow._points import FuncProcessPoint
from headrace.dataflow._wiring import FlowNode


@dataclass(frozen=True)
class _Options:
    num_returns: int | None = None
    stream_input: str | None = None
    choice_output: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.num_returns is not None:
            whole("num_returns", self.num_returns, 1, 65535)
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
    if typing.get_origin(hint) in (Iterable, Iterator, Generator) and inspect.isgeneratorfunction(
        function
    ):
        hint = typing.get_args(hint)[0] if typing.get_args(hint) else None
    items = typing.get_args(hint) if typing.get_origin(hint) is tuple else ()
    return len(items) if items and ... not in items else 1


def _input_count(function: Callable[..., Any], bound: int) -> int:
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if not named or any(p.kind == p.VAR_POSITIONAL for p in parameters):
        raise DfException(f"{function.__name__} needs a named parameter for each input")
    return len(named)


def _serve(
    function: Callable[..., Any],
    options: _Options,
    outputs: range,
    context: flow_func.MetaRunContext,
    inputs: list[Any],
) -> None:
    if not options.stream_input:
        envelopes = [message._envelope for message in inputs]
        coded = next((envelope for envelope in envelopes if envelope.code != 0), None)
        # Neither an error nor the bare end of the stream is an argument.
        if coded or all(
            each.flow_flags & flow_func.FLOW_FLAG_EOS and not each.arrays(False)
            for each in envelopes
        ):
            for output in outputs if envelopes else ():
                context._send(output, coded or envelopes[0])
            return
        inputs = [unpack(envelope) for envelope in envelopes]
    for result in results_of(function(*inputs)):
        if len(outputs) > 1 and not (isinstance(result, tuple) and len(result) == len(outputs)):
            raise DfException(f"it has {len(outputs)} outputs, so it must give a tuple of as many")
        chosen = [
            (output, pack(value, context._core.blank()))
            for output, value in zip(outputs, result if len(outputs) > 1 else [result], strict=True)
            if options.choice_output is None or options.choice_output(value)
        ]
        for output, envelope in chosen:
            context._send(output, envelope)


def _node(
    name: str,
    methods: Mapping[str, tuple[Callable[..., Any], _Options]],
    bound: int,
    make: Callable[[], Mapping[str, Any]],
) -> tuple[FlowNode, dict[str, tuple[range, range]]]:
    """Numbers the ports of `methods` in turn. `make` gives what to call for each."""

    def set_up(self: Any) -> None:
        # Several instances of a Python function gain nothing from threads.
        is_one_of_many = get_running_instance_num() > 1
        self._df_calls = in_a_process(name, list(methods), make) if is_one_of_many else make()

    members: dict[str, Any] = {"__init__": set_up}
    ports = {}
    inputs = outputs = range(0)
    for key, (function, options) in methods.items():
        inputs = range(inputs.stop, inputs.stop + _input_count(function, bound))
        outputs = range(outputs.stop, outputs.stop + _output_count(function, options))
        ports[key] = inputs, outputs

        def serve(
            self: Any, context: flow_func.MetaRunContext, given: list[Any], key: str = key
        ) -> None:
            _serve(self._df_calls[key], methods[key][1], ports[key][1], context, given)

        words = [*(f"i{port}" for port in inputs), *(f"o{port}" for port in outputs)]
        members[key] = flow_func.proc_wrapper(
            ",".join(words + ["stream_input"] * bool(options.stream_input))
        )(serve)
    return FuncProcessPoint(py_func=type(name, (), members)).fnode(inputs.stop, outputs.stop), ports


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

    node, ports = _node(
        cls.__name__, {name: (member, member._df_options) for name, member in marked}, 1, make
    )

    def wire(name: str, *inputs: Any) -> Any:
        return node._wire(f"{node.name}.{name}", inputs, *ports[name])

    for name in ports:
        if name in vars(node):
            raise DfException(f"a node has a {name} of its own; give the method another name")
        setattr(node, name, functools.partial(wire, name))
    return node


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
    if unknown := set(resources or ()) - {"num_cpus", "memory"}:
        raise DfException(f"{min(unknown)!r} is not a resource; use num_cpus or memory")
    prepare = env_hook_func or (lambda: None)

    def decorate(given: Any) -> Any:
        if inspect.isclass(given):
            if options != _Options():
                raise DfException(
                    "for a class, num_returns, stream_input and choice_output go to @df.method"
                )
            node_class: Any = given
            node_class.fnode = classmethod(
                lambda cls, /, *args, **kwargs: _class_node(cls, prepare, *args, **kwargs)
            )
            return given
        if not inspect.isfunction(given):
            raise DfException(f"pyflow takes a function or a class, not {given!r}")

        def make() -> dict[str, Any]:
            prepare()
            return {"call": given}

        def fnode() -> FlowNode:
            node, _ = _node(given.__name__, {"call": (given, options)}, 0, make)
            return node

        # On a wrapper, so that one function can be decorated in several ways.
        wrapper = functools.wraps(given)(lambda *args, **kwargs: given(*args, **kwargs))
        vars(wrapper)["fnode"] = fnode
        return wrapper

    return decorate if target is None else decorate(target)
