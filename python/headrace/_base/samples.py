"""The forms in which users give samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def _is_list_of_arrays(data: Any, count: int) -> bool:
    """Whether `data` has an array for each of `count` inputs or outputs, or is one array's rows."""
    if not isinstance(data, list | tuple) or len(data) == 0:
        return False
    if count > 1:
        return np.ndim(data[0]) > 0
    return len(data) == 1 and hasattr(data[0], "shape")


def to_samples(data: Any, count: int) -> dict[str, Any] | list[Any]:
    if isinstance(data, Mapping):
        return {str(name): array for name, array in data.items()}
    return list(data) if _is_list_of_arrays(data, count) else [data]
