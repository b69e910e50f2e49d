"""Operators written in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace import _core
from headrace.errors import InputError

registered: dict[tuple[str, str], Callable[..., Any]] = {}
"""Workers are given these along with a model."""


def _copy_if_sequence(value: Any) -> Any:
    # The function may reuse its arrays. The extension copies a lone one itself.
    return [np.array(item) for item in value] if isinstance(value, list) else value


def register_operator(domain: str, name: str, function: Callable[..., Any]) -> None:
    """Lets models that are opened from now on use the operator `name` of `domain`.

    `function` gets a node's inputs as read-only arrays (`None` for one that is left out), and its
    attributes as keywords. It returns an array of any shape, or a tuple with one for each output.
    A list stands for a sequence.
    """
    if not (isinstance(domain, str) and isinstance(name, str) and callable(function)):
        raise InputError("register_operator takes a domain, a name and a function")

    def call(inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        results = function(*inputs, **attributes)
        values = results if isinstance(results, tuple) else (results,)
        return [_copy_if_sequence(value) for value in values]

    _core.register_operator(domain, name, call)
    registered[domain, name] = function
