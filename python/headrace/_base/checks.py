"""Checking users' arguments, so that a wrong one is named before the extension refuses its type."""

import operator
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from headrace.errors import InputError

T = TypeVar("T")


def whole_number(name: str, value: Any, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} is {value!r}, but must be a whole number") from None
    if not least <= number <= most:
        raise InputError(f"{name} is {number}; it must be from {least} to {most}")
    return int(number)


def positive_count(name: str, value: Any) -> int:
    return whole_number(name, value, 1, 2**30)


def real_number(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise InputError(f"{name} is {value!r}, but must be a number")
    return float(value)


def optional(check: Callable[[str, Any], T], name: str, value: Any) -> T | None:
    return None if value is None else check(name, value)


def seconds(timeout: Any) -> float | None:
    return None if timeout is None else real_number("timeout", timeout)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and "\0" not in os.fsdecode(value)


def file_path(name: str, path: Any) -> str:
    if not is_path(path):
        raise InputError(f"{name} is {path!r}, but must be a path")
    return os.fsdecode(path)


def named_shapes(shapes: Any) -> dict[str, list[int]]:
    named = {} if shapes is None else shapes
    if not isinstance(named, Mapping) or not all(np.iterable(shape) for shape in named.values()):
        raise InputError(f"the shapes are {shapes!r}, but must be a dict such as {{'x': [1, 3]}}")
    return {
        str(name): [whole_number(f"a size of {name!r}", size) for size in shape]
        for name, shape in named.items()
    }


def signature_key(signature: object) -> str:
    if signature is not None and not isinstance(signature, str):
        raise InputError(f"the signature is {signature!r}, but must be a name")
    return signature or ""


def cache_options(cache_dir: Any, key: Any) -> tuple[str, str | None]:
    """The folder, which is empty if none is given, and the key."""
    folder = os.fsdecode(cache_dir) if isinstance(cache_dir, str | bytes | os.PathLike) else None
    if cache_dir is not None and (not folder or "\0" in folder):
        raise InputError(f"cache_dir is {cache_dir!r}, but must be a folder's path")
    if key is not None and not (isinstance(key, str) and key.isascii()):
        raise InputError(f"the key is {key!r}, but must be 1 to 128 letters, digits, _ or -")
    return folder or "", key
