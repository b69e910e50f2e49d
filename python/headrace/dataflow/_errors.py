"""Error codes, the exceptions that carry them, and checks of arguments."""

import operator
from collections.abc import Mapping
from typing import Any

from headrace.errors import Error

PARAM_INVALID = 145000
NOT_INIT = 145001
SHAPE_INVALID = 145021
DATATYPE_INVALID = 145022
INNER_ERROR = 545000

# The codes for the statuses of the C++ API. Any other is INNER_ERROR.
_CODES = {
    1343225857: PARAM_INVALID,  # ge::PARAM_INVALID
    1343225864: PARAM_INVALID,  # ge::PATH_INVALID
    1343229963: NOT_INIT,  # ge::GE_CLI_GE_NOT_INITIALIZED
    DATATYPE_INVALID: DATATYPE_INVALID,
}


class DfException(Error):
    def __init__(self, message: str = "", error_code: int = PARAM_INVALID) -> None:
        super().__init__(message)
        self.message = message
        self.error_code = error_code


class DfAbortException(DfException):
    """Raised in a function, it ends the call without a result or a failure."""


def check(outcome: tuple[int, str]) -> None:
    """Raises unless the status of a C++ call, which comes with its message, is success."""
    status, message = outcome
    if status != 0:
        raise DfException(message, _CODES.get(status, INNER_ERROR))


def checked_int(role: str, value: Any, low: int = 0, high: int = 2**31 - 1) -> int:
    if not hasattr(value, "__index__") or not low <= operator.index(value) <= high:
        raise DfException(f"{role} is {value!r}, but must be a whole number from {low} to {high}")
    return operator.index(value)


def option_strings(options: Mapping[str, Any] | None) -> dict[str, str]:
    if not isinstance(options, Mapping | None):
        raise DfException(f"options must be a dict of strings, not a {type(options).__name__}")
    return {str(key): str(value) for key, value in (options or {}).items()}
