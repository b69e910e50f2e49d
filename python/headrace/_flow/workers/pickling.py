"""Functions, models and values as bytes for another process."""

import functools
import io
import itertools
import marshal
import pickle
import sys
import traceback
import types
import weakref
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from headrace import _core
from headrace._graph import operators
from headrace.errors import Error, InputError

Frame: TypeAlias = tuple[bytes, list[Any]]
"""A pickle, and the memory of its large arrays, which is not copied into it."""

_SMALLEST_BUFFER = 4096
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})

_complete_classes: weakref.WeakSet[type] = weakref.WeakSet()


def _fill_once(cls: type, recipe: tuple[Any, Any]) -> None:
    """A class that travels by value comes back with its objects, and must not be reset then."""
    if cls not in _complete_classes:
        _complete_classes.add(cls)
        fill, state = recipe
        fill(cls, state)


@functools.cache
def _send_by_value_unless_importable(name: str) -> None:
    """For modules that were loaded from a path, as those of a pipeline file are."""
    module = sys.modules.get(name)
    top = name.partition(".")[0]
    if name == "__main__" or not getattr(module, "__file__", None):
        return
    if not any(finder.find_spec(top, None) for finder in sys.meta_path):
        cloudpickle.register_pickle_by_value(module)


def _open_model(path: str, digest: str, data: bytes, options: Any, custom: Any) -> _core.Model:
    for (domain, name), function in custom.items():
        operators.register_operator(domain, name, function)
    return _core.model_from(path, digest, data, _core.ModelOptions(*options))


def _can_pickle(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    shares_files = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _core.Model):
            custom = {key: f for key, f in operators.registered.items() if _can_pickle(f)}
            return _open_model, (*_core.recipe_of(value, self.shares_files), custom)
        if isinstance(value, types.CodeType):
            # cloudpickle would drop its file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type | types.FunctionType) and isinstance(value.__module__, str):
            _send_by_value_unless_importable(value.__module__)
        reduced = super().reducer_override(value)
        if not (isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6):
            return reduced
        _complete_classes.add(value)
        make, arguments, state, _, _, fill = reduced
        return make, arguments, (fill, state), None, None, _fill_once


def to_frame(value: Any, *, is_plain: bool = False, shares_files: bool = False) -> Frame:
    """`is_plain` promises that it holds no class or function, so that plain pickle will do."""
    buffers: list[Any] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < _SMALLEST_BUFFER
        if not is_small:
            buffers.append(buffer)
        return is_small

    if is_plain:
        return pickle.dumps(value, 5, buffer_callback=stays_inside), buffers
    file = io.BytesIO()
    pickler = _Pickler(file, 5, stays_inside)
    pickler.shares_files = shares_files
    pickler.dump(value)
    return file.getvalue(), buffers


def from_frame(frame: Frame) -> Any:
    return pickle.loads(frame[0], buffers=frame[1])


def size_of(frame: Frame) -> int:
    return len(frame[0]) + sum(memoryview(buffer).nbytes for buffer in frame[1])


def _portable(error: BaseException) -> BaseException:
    """With its traceback as a note. One that cannot be made again travels as its text."""
    lines = traceback.format_tb(error.__traceback__)
    if lines:
        error.add_note("In the worker:\n" + "".join(lines).rstrip())
    try:
        from_frame(to_frame(error))
    except Exception:
        stand_in = Error(f"{type(error).__name__}: {error}")
        stand_in.__notes__ = getattr(error, "__notes__", [])
        return stand_in
    return error


def _chained(errors: list[BaseException], notes: list[list[str]]) -> BaseException:
    for error, its_notes in zip(errors, notes, strict=True):
        if its_notes:
            error.__notes__ = its_notes
    for error, cause in itertools.pairwise(errors):
        error.__cause__ = cause
    return errors[0]


class _WithCauses:
    """Unpickles as the error. Pickle would leave out its `__cause__`, and some kinds' notes."""

    def __init__(self, error: BaseException) -> None:
        chain = [error]
        cause = error.__cause__
        while cause is not None and all(cause is not earlier for earlier in chain):
            chain.append(cause)
            cause = cause.__cause__
        self._errors = [_portable(each) for each in chain]

    def __reduce__(self) -> tuple[Any, ...]:
        return _chained, (self._errors, [getattr(each, "__notes__", []) for each in self._errors])


def error_frame(error: BaseException) -> Frame:
    return to_frame(_WithCauses(error))


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) is np.ndarray and not value.dtype.hasobject)


def pack(contents: Any, role: str) -> Frame:
    """`contents` is a header and values. An exception may stand for the values, or for both."""
    if isinstance(contents, BaseException):
        return error_frame(contents)
    header, values = contents
    try:
        if isinstance(values, BaseException):
            return to_frame((header, _WithCauses(values)))
        is_plain = (header is None or _is_plain(header[-1])) and all(map(_is_plain, values))
        return to_frame(contents, is_plain=is_plain)
    except Exception as error:
        fix = "use arrays or values that pickle can write"
        return error_frame(InputError(f"its {role} cannot leave its process ({error}); {fix}"))


def unpack(frame: Frame, role: str) -> Any:
    try:
        return from_frame(frame)
    except Exception as error:
        return InputError(f"its {role} cannot be unpickled ({type(error).__name__}: {error})")
