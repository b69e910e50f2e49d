"""Data that need not fit in memory: folders of images, and batches that come one by one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from headrace._base.checks import file_path, positive_count, real_number
from headrace.errors import InputError

Numbers = float | Sequence[float] | None
ImageSize = int | tuple[int, int] | None
Arrays = dict[str, Any] | list[Any]


def _to_numbers(name: str, given: Numbers) -> list[float]:
    return [] if given is None else [real_number(name, each) for each in np.ravel(given).tolist()]


def to_image_options(mean: Numbers, std: Numbers, size: ImageSize) -> dict[str, Any]:
    sides = (
        [] if size is None else [positive_count("size", each) for each in np.ravel(size).tolist()]
    )
    return {
        "mean": _to_numbers("mean", mean),
        "std": _to_numbers("std", std),
        "size": sides * 2 if len(sides) == 1 else sides,
    }


@dataclass(frozen=True)
class ImageFolder:
    """A folder that has a folder of images for each class, such as `photos/cat/1.jpg`.

    A pixel becomes `(pixel / 255 - mean) / std`, with one number for all channels or one for each.
    `size` is the height and the width, for a model that leaves them open. What is left out comes
    from the model's metadata, and else pixels are from 0 to 1. Without any of the three, the
    folder's path alone will do in its place.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    mean: Numbers = None
    std: Numbers = None
    size: ImageSize = None

    def _to_core(self) -> dict[str, Any]:
        path = file_path("the folder", self.path)
        return {"path": path, **to_image_options(self.mean, self.std, self.size)}


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape")


def _holds_numbers(value: Any) -> bool:
    """A batch may also carry names and other notes."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return _is_array(value) or isinstance(value, int | float)


def _to_arrays(value: Any) -> Arrays:
    if isinstance(value, Mapping):
        return {str(name): each for name, each in value.items() if _holds_numbers(each)}
    has_arrays = isinstance(value, list | tuple) and all(getattr(each, "ndim", 0) for each in value)
    return list(value) if has_arrays else [value]


def _split(batch: Any) -> tuple[Arrays, Arrays | None]:
    """Where only the model can tell the targets from the inputs, all come first."""
    if not isinstance(batch, list | tuple):
        return _to_arrays(batch), None
    if len(batch) == 2 and not all(map(_is_array, batch)):
        return _to_arrays(batch[0]), _to_arrays(batch[1])
    return list(batch), None


class BatchStream:
    """An iterable of batches, or a function that gives one, as the extension reads it."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches
        self.is_read_once = isinstance(batches, Iterator)
        self.count: int | None = None
        if isinstance(batches, Sized):
            # A DataLoader has the method even if its dataset has no length.
            with contextlib.suppress(TypeError):
                self.count = len(batches)

    def __iter__(self) -> Iterator[tuple[Arrays, Arrays | None]]:
        batches = self._batches if isinstance(self._batches, Iterable) else self._batches()
        return map(_split, batches)


Source = dict[str, Any] | BatchStream


def to_source(data: Any) -> Source | None:
    """`None` if it is neither a folder nor batches. Any list counts as batches."""
    if isinstance(data, str | os.PathLike):
        data = ImageFolder(data)
    if isinstance(data, ImageFolder):
        return data._to_core()
    if _is_array(data) or isinstance(data, Mapping | bytes):
        return None
    if isinstance(data, Iterable) or callable(data):
        return BatchStream(data)
    if hasattr(data, "__getitem__"):
        raise InputError(f"a {type(data).__name__} gives no batches; put it in a DataLoader")
    return None


def is_list_of_batches(data: Sequence[Any]) -> bool:
    """As opposed to a list of arrays, or the rows of one."""
    if len(data) == 0:
        return False
    first = data[0]
    if isinstance(first, list | tuple) and first:
        return isinstance(first[0], Mapping) or getattr(first[0], "ndim", 0) > 0
    return isinstance(first, Mapping)
