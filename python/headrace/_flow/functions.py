"""Users' functions as process points, and the headers of the messages that they see."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict, Unpack

from headrace import _core
from headrace._base.checks import whole_number
from headrace.errors import InputError


class Header(NamedTuple):
    """What travels beside a message's values. A node's outputs inherit it from its first input."""

    start_time: int | None = None
    end_time: int | None = None
    end_of_segment: bool = False
    end_of_stream: bool = False
    padding: int = 0
    """How many of a window's last members are zeros that `CountBatch(pad=True)` added."""
    user_data: Any = None


class HeaderFields(TypedDict, total=False):
    start_time: int | None
    end_time: int | None
    end_of_segment: bool
    end_of_stream: bool
    user_data: Any


def changed_header(base: Header, fields: HeaderFields) -> Header:
    known = HeaderFields.__annotations__
    if unknown := fields.keys() - known:
        raise InputError(f"a header has no field {min(unknown)!r}; it has {', '.join(known)}")
    start, end, segment, stream, padding, user_data = base._replace(**fields)
    start = None if start is None else whole_number("start_time", start)
    end = None if end is None else whole_number("end_time", end)
    return Header(start, end, bool(segment), bool(stream), padding, user_data)


def message_id() -> int:
    """Inside a pipeline function: the id of the message that it is working on."""
    return _core.message_id()


def header() -> Header:
    """Inside a pipeline function: the header of its message."""
    return Header(*_core.get_header())


def set_header(**fields: Unpack[HeaderFields]) -> None:
    """Inside a pipeline function: changes the header of what it emits from now on."""
    _core.set_header(changed_header(header(), fields))


def _generates(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function) and not inspect.isclass(function):
        function = type(function).__call__
    return inspect.isgeneratorfunction(function)


def _input_range(function: Callable[..., Any], bound: int) -> tuple[int, int | None]:
    """The fewest and the most positional arguments, past the first `bound`."""
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):
        return 1, None
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    free = positional[bound:]
    required = sum(p.default is p.empty for p in free)
    takes_any_number = any(p.kind == p.VAR_POSITIONAL for p in parameters)
    return required, None if takes_any_number else len(free)


class _ObjectFactory:
    """Builds the objects of a class, and holds each until it is torn down."""

    def __init__(self, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._build = functools.partial(cls, *args, **kwargs)
        self._living: dict[int, tuple[Any, contextlib.ExitStack]] = {}

    def build(self) -> Any:
        instance = self._build()
        stack = contextlib.ExitStack()
        if isinstance(instance, contextlib.AbstractContextManager):
            stack.enter_context(instance)
        elif callable(getattr(instance, "close", None)):
            stack.callback(instance.close)
        self._living[threading.get_ident()] = instance, stack
        return instance

    def tear_down(self) -> None:
        """On the thread that built it, which has no other."""
        _, stack = self._living.pop(threading.get_ident())
        stack.close()


def _define_method(
    cls: type, method: str, maker: _core.ObjectMaker, *, shares: bool
) -> _core.FunctionPp:
    found = next((vars(base)[method] for base in cls.__mro__ if method in vars(base)), None)
    if found is None:
        raise InputError(f"class {cls.__name__} has no method {method}")
    function = getattr(cls, method)
    least, most = _input_range(function, 1 if inspect.isfunction(found) else 0)
    name = method if shares else cls.__name__
    anchor = _core.Anchor(method)
    return _core.FunctionPp.define(
        anchor, maker, name, least, most, generates=_generates(function), shares_object=shares
    )


class FunctionPp:
    """A function, or a class that is built from `args` once per replica and then called.

    A function gets `args` after its inputs. It returns one value per output, in a tuple if there
    are several. `None` emits nothing, and a generator emits many parts. An object is built, called
    and torn down on one thread: as a context manager if it is one, or else by its `close()`.
    """

    def __init__(self, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        origin = _core.Anchor(functools.partial(FunctionPp, f, *args, **kwargs))
        self._anchors = [origin]
        self._core = self._define(f, args, kwargs).with_origin(origin)

    def _define(
        self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _core.FunctionPp:
        if inspect.isclass(f) and any("__call__" in vars(base) for base in f.__mro__):
            factory = _core.Anchor(_ObjectFactory(f, args, kwargs))
            self._anchors.append(factory)
            return _define_method(f, "__call__", _core.ObjectMaker(factory), shares=False)
        if not callable(f):
            raise InputError(f"a FunctionPp needs a function or a class, but got {f!r}")
        if inspect.isclass(f) and (args or kwargs):
            raise InputError(
                f"class {f.__name__} needs a __call__ method to be a pipeline function"
            )
        bound = functools.partial(f, **kwargs) if kwargs else f
        least, most = _input_range(bound, 0)
        least = max(least - len(args), 0)
        if most is not None:
            most = max(most - len(args), 0)
        function = (lambda *inputs: bound(*inputs, *args)) if args else bound
        name = getattr(getattr(f, "func", f), "__name__", type(f).__name__).strip("<>")
        anchor = _core.Anchor(function)
        self._anchors.append(anchor)
        return _core.FunctionPp.define(
            anchor, None, name, least, most, generates=_generates(f), shares_object=False
        )

    @classmethod
    def _wrap(cls, core: _core.FunctionPp, *anchors: _core.Anchor) -> FunctionPp:
        function = cls.__new__(cls)
        function._core = core
        function._anchors = list(anchors)
        return function

    @classmethod
    def load(cls, library: str | os.PathLike[str], name: str, /, **parameters: Any) -> FunctionPp:
        """The C++ function that a shared library defines with `HR_FLOW_FUNCTION(name, ...)`."""
        return cls._wrap(_core.FunctionPp.load(library, name, parameters))


class Shared:
    """One object for several nodes. It has one thread, so their calls never overlap."""

    def __init__(self, cls: type, /, *args: Any, **kwargs: Any) -> None:
        if not inspect.isclass(cls):
            raise InputError(f"Shared needs a class to build, but got {cls!r}")
        self._class = cls
        self._origin = functools.partial(Shared, cls, *args, **kwargs)
        self._factory = _core.Anchor(_ObjectFactory(cls, args, kwargs))
        self._maker = _core.ObjectMaker(self._factory)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin, ()

    def method(self, name: str) -> FunctionPp:
        """A function for a node, which calls this method of the one object."""
        core = _define_method(self._class, name, self._maker, shares=True)
        origin = _core.Anchor(functools.partial(self.method, name))
        return FunctionPp._wrap(core.with_origin(origin), origin, self._factory)
