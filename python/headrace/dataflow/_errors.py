"""Codes, and the exceptions that carry them."""

import operator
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
    status, message = outcome
    if status != 0:
        raise DfException(message, _CODES.get(status, INNER_ERROR))


def whole(role: str, value: Any, least: int = 0, most: int = 2**31 - 1) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise DfException(f"{role} is {value!r}, but must be a whole number from {least} to {most}")
    return operator.index(value)
