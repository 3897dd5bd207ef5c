"""Checks of the callers' arguments."""

import math
import numbers
import operator
from typing import SupportsIndex

from dtf._errors import InvalidArgumentError, InvalidTypeError

DEFAULT_TIMEOUT = 600.0
MAX_INT64 = 2**63 - 1
NO_LIMIT = 0


def milliseconds(timeout: float | None) -> int:
    """A timeout in seconds as libdtf takes it."""
    if timeout is None:
        return NO_LIMIT
    if not isinstance(timeout, numbers.Real):
        raise InvalidTypeError(f"timeout must be seconds or None, not {type(timeout).__name__}")
    if not float(timeout) >= 0:
        raise InvalidArgumentError(f"timeout is {timeout}, but must be 0 or more")
    return max(math.ceil(min(float(timeout) * 1000, MAX_INT64)), 1)


def whole_number(what: str, value: SupportsIndex, least: int = 0, most: int = MAX_INT64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{what} must be a whole number, not {type(value).__name__}") from None
    if not least <= number <= most:
        raise InvalidArgumentError(f"{what} is {number}, but must be from {least} to {most}")
    return number


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{what} must be a str, not {type(value).__name__}")
    if "\0" in value or not (value.isascii() or _is_utf8(value)):
        raise InvalidArgumentError(f"{what}, {value!r:.200}, must be UTF-8 without a NUL")
    return value


def _is_utf8(value: str) -> bool:
    return value.encode(errors="replace").decode() == value
