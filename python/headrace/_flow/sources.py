"""Choosing the thread on which `map` reads its source."""

import array
import contextlib
import gc
import signal
import sys
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

# The search of what a source uses stops after so many objects, and leaves out larger containers.
_MOST_OBJECTS = 1000
_MOST_MEMBERS = 200
_REENTRANT_LOCK = type(threading.RLock())
_CONTAINERS: list[Iterable[Any]] = [
    *([], (), range(0), "", "é", b"", bytearray(), set(), deque(), array.array("b")),
    *({}, {}.values(), {}.items(), OrderedDict(), reversed([])),
]
_CONTAINER_ITERATORS = {type(iter(container)) for container in _CONTAINERS}
# Their objects use what they hold without naming it.
_WRAPPER_MODULES = ("builtins", "itertools", "functools", "collections")
_IMPLIED_NAMES = ("__iter__", "__next__", "__call__", "__enter__", "__getitem__")


def _works_only_here(sqlite: Any, connection: Any) -> bool:
    """A connection does not tell whether it checks its thread, so it is tried on two."""
    refusals: list[threading.Thread] = []

    def probe() -> None:
        try:
            sqlite.Connection.cursor(connection)
        except sqlite.ProgrammingError:
            refusals.append(threading.current_thread())

    probe()
    other = threading.Thread(target=probe)
    other.start()
    other.join()
    return refusals == [other]


def _belongs_to_this_thread(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, threading.local):
        return bool(vars(value))
    if kind is _REENTRANT_LOCK:
        return bool(value._is_owned())
    sqlite = sys.modules.get("_sqlite3")
    if sqlite is not None and issubclass(kind, sqlite.Connection | sqlite.Cursor):
        return _works_only_here(sqlite, getattr(value, "connection", value))
    asyncio = sys.modules.get("asyncio")
    return value is signal.signal or (asyncio is not None and value is asyncio.get_event_loop)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _attributes(owner: Any, names: set[str]) -> Iterator[Any]:
    """As they are stored, so that no property runs."""
    kind = type(owner)
    spaces = [vars(base) for base in (owner if issubclass(kind, type) else kind).__mro__]
    with contextlib.suppress(AttributeError):
        spaces.append(object.__getattribute__(owner, "__dict__"))
    for space in spaces:
        for name in names & space.keys():
            yield space.get(name)
            if type(space.get(name)) is types.MemberDescriptorType:
                yield getattr(owner, name, None)


def used_by(iterator: Iterator[Any]) -> Iterator[Any]:
    """What it holds, and the globals and attributes that its code names, the nearest first."""
    seen: dict[int, Any] = {}
    names: set[str] = set(_IMPLIED_NAMES)
    owners: list[Any] = []
    waiting: deque[Any] = deque([iterator])
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        yield value
        kind = type(value)
        if kind is types.FunctionType:
            waiting.extend((value.__closure__, value.__defaults__))
            if (value.__module__ or "").partition(".")[0] not in sys.stdlib_module_names:
                named = set(_names_in(value.__code__))
                waiting.extend(value.__globals__.get(name) for name in named)
                waiting.extend(
                    each for owner in owners for each in _attributes(owner, named - names)
                )
                names |= named
        elif issubclass(kind, type | types.ModuleType) or kind.__module__ not in _WRAPPER_MODULES:
            owners.append(value)
            waiting.extend(_attributes(value, names))
        elif kind not in (list, tuple, dict, set, deque) or len(value) <= _MOST_MEMBERS:
            waiting.extend(gc.get_referents(value))


def needs_own_thread(items: Iterable[Any], iterator: Iterator[Any]) -> bool:
    """Any source but a container may wait for its next item, and results must not wait with it.

    But one that uses what belongs to the calling thread would fail on another.
    """
    if type(iterator) in _CONTAINER_ITERATORS or isinstance(items, np.ndarray):
        return False
    return not any(map(_belongs_to_this_thread, used_by(iterator)))
