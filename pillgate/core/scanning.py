"""The ways in which a camera can look at tablets."""

from enum import StrEnum

MOST_CAMERAS = 6


class Scan(StrEnum):
    LINE = "line"
    AREA = "area"
    TRIGGERED = "triggered"


class Direction(StrEnum):
    """Which way tablets move in an upright picture."""

    UP = "up"
    DOWN = "down"


class Sees(StrEnum):
    """Which part of a tablet a camera looks at, as it lies on the belt."""

    TOP = "top"
    UNDERSIDE = "underside"
    SIDE = "side"
