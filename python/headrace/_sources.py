"""Choosing the thread on which `map` reads its source."""

import contextlib
import gc
import operator
import sys
import threading
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from typing import Any

_MOST_OBJECTS = 2000
_MOST_MEMBERS = 200
_MOST_DEPTH = 8
_REENTRANT_LOCK = type(threading.RLock())


def _has_length(items: Iterable[Any], iterator: Iterator[Any]) -> bool:
    # A progress bar has the method even if what it wraps has no length.
    with contextlib.suppress(TypeError):
        if isinstance(items, Sized):
            return len(items) >= 0
    return operator.length_hint(iterator, -1) >= 0


def _belongs_to_this_thread(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, threading.local):
        return bool(vars(value))
    if kind is _REENTRANT_LOCK:
        return bool(value._is_owned())
    sqlite = sys.modules.get("_sqlite3")
    return sqlite is not None and issubclass(kind, sqlite.Connection | sqlite.Cursor)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _used_by(function: types.FunctionType) -> list[Any]:
    """What it has captured, and the globals that it names, in its own module or in another."""
    used = [function.__closure__, function.__defaults__]
    if (function.__module__ or "").partition(".")[0] in sys.stdlib_module_names:
        return used
    names = set(_names_in(function.__code__))
    named = [function.__globals__.get(name) for name in names]
    modules = [vars(value) for value in named if type(value) is types.ModuleType]
    return used + named + [module.get(name) for module in modules for name in names]


def _reached_from(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        return _used_by(value)
    if issubclass(kind, type | types.ModuleType | types.CodeType):
        return []
    if kind in (list, tuple, dict, set, deque) and len(value) > _MOST_MEMBERS:
        return []
    return [*gc.get_referents(value), getattr(kind, "__next__", None)]


def _is_tied_to_this_thread(iterator: Iterator[Any]) -> bool:
    torch = sys.modules.get("torch")
    if torch is not None and (not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")):
        return True
    seen: dict[int, Any] = {}
    waiting: deque[tuple[Any, int]] = deque([(iterator, 0)])
    while waiting and len(seen) < _MOST_OBJECTS:
        value, depth = waiting.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if _belongs_to_this_thread(value):
            return True
        if depth < _MOST_DEPTH:
            waiting.extend((each, depth + 1) for each in _reached_from(value))
    return False


def needs_own_thread(items: Iterable[Any], iterator: Iterator[Any]) -> bool:
    """A source of unknown length may wait for its next item, and results must not wait with it.

    But one that uses what belongs to the calling thread would fail on another, or give other items.
    """
    return not _has_length(items, iterator) and not _is_tied_to_this_thread(iterator)
