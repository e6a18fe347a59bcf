"""The ways in which a camera can look at tablets."""

from enum import StrEnum


class Scan(StrEnum):
    LINE = "line"
    AREA = "area"
    TRIGGERED = "triggered"


class Direction(StrEnum):
    """Which way tablets move in an upright picture."""

    UP = "up"
    DOWN = "down"
