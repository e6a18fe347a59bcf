"""One tablet's size and colour, as they travel from a worker to the records."""

from typing import NamedTuple

from pillgate.core.verdicts import Reason


class Measurement(NamedTuple):
    length_px: float
    width_px: float
    length_mm: float | None = None  # None without a scale
    width_mm: float | None = None
    colour_delta_e: float | None = None  # of the part that differs most; None if no colour was taught
    shade_percent: float | None = None  # how much lighter than the taught tablets; negative is darker
    fault: Reason | None = None  # the reason for which the recipe's limits reject it
