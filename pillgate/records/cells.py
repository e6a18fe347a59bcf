"""Checks of what is read from the database. SQLite lets anybody put anything into any cell."""

import json
import math
from collections.abc import Callable
from typing import Any

from pillgate.core.errors import CheckFailed

Check = Callable[[Any], bool]
LAST_TIME = 253_402_214_400  # the last day that a date can name
LARGEST = 2**62  # leaves SQLite's integers room for a sum


class Altered(CheckFailed):
    """A cell holds what pillgate never writes."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.fault = f"{what} was altered."

    def __str__(self) -> str:
        return (
            f"The records cannot be read. {self.fault} "
            "Keep them for QA, and restore a backup or name a new records.path."
        )


def anything(_: Any) -> bool:
    return True


def is_text(value: Any) -> bool:
    return isinstance(value, str)


def is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def is_whole(value: Any) -> bool:
    return type(value) is int and abs(value) < LARGEST


def is_count(value: Any) -> bool:
    return is_whole(value) and value >= 0


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < LARGEST


def is_time(value: Any) -> bool:
    return is_number(value) and 0 <= value < LAST_TIME


def optional(check: Check) -> Check:
    return lambda value: value is None or check(value)


def list_of(check: Check) -> Check:
    return lambda value: isinstance(value, list) and all(map(check, value))


def dict_of(check: Check) -> Check:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


def tuple_of(*checks: Check) -> Check:
    return lambda value: (
        isinstance(value, list | tuple)
        and len(value) == len(checks)
        and all(check(part) for check, part in zip(checks, value, strict=True))
    )


def having(**checks: Check) -> Check:
    """A dictionary, which may have other keys too."""
    return lambda value: (
        isinstance(value, dict) and all(check(value.get(key)) for key, check in checks.items())
    )


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


# For what a command prints as JSON again: a number that JSON has no form for stays text.
as_printable = json.JSONDecoder(parse_float=_finite, parse_constant=str).decode


def parsed(cell: Any, check: Check, what: str, decode: Callable[[str], Any] = as_printable) -> Any:
    """The JSON in a cell. `what` names the cell, to begin a sentence."""
    try:
        if isinstance(cell, str) and check(value := decode(cell)):
            return value
    except (ValueError, RecursionError):
        pass
    raise Altered(what)
