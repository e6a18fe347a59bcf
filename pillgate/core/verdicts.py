"""Why a tablet passed or did not."""

import math
from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    GOOD = "good"

    # Something is wrong with the object.
    DEFECT = "defect"
    TOO_SMALL = "too_small"
    TOO_LARGE = "too_large"
    WRONG_SHADE = "wrong_shade"
    WRONG_COLOUR = "wrong_colour"
    WRONG_FACES = "wrong_faces"

    # The object may be fine, but there is no proof.
    NO_TABLET = "no_tablet"
    TOUCHING = "touching"
    CUT_OFF = "cut_off"
    BAD_SEAM = "bad_seam"
    ACROSS_LANES = "across_lanes"
    MISSING_VIEW = "missing_view"
    EXTRA_VIEW = "extra_view"
    AMBIGUOUS_VIEW = "ambiguous_view"
    NEIGHBOUR = "neighbour"
    UNSEEN_BELT = "unseen_belt"
    POSITION_UNSURE = "position_unsure"
    BAD_SCORE = "bad_score"
    INFERENCE_LOST = "inference_lost"
    LATE = "late"
    UNVERIFIED = "unverified"
    NOT_READY = "not_ready"
    PLC_REFUSED = "plc_refused"
    STOPPED = "stopped"

    # The line was held, and passed nothing.
    NO_BATCH = "no_batch"
    CHANGEOVER = "changeover"
    CAPTURE = "capture"
    CALIBRATION = "calibration"
    CHALLENGE = "challenge"
    SORTING_TEST = "sorting_test"

    @property
    def is_defect(self) -> bool:
        return self in _DEFECTS


_DEFECTS = (
    *(Reason.DEFECT, Reason.TOO_SMALL, Reason.TOO_LARGE),
    *(Reason.WRONG_SHADE, Reason.WRONG_COLOUR, Reason.WRONG_FACES),
)


class Measurement(NamedTuple):
    """One tablet's size and colour."""

    length_px: float
    width_px: float
    length_mm: float | None = None  # None without a scale
    width_mm: float | None = None
    colour_delta_e: float | None = None  # of the part that differs most; None if no colour was taught
    shade_percent: float | None = None  # how much lighter than the taught tablets; negative is darker
    fault: Reason | None = None  # the reason for which the recipe's limits reject it


def judge_score(score: float) -> Reason:
    """`score` is in units of the threshold. No real tablet scores 0, but a dead engine may."""
    if not 0 < score < math.inf:
        return Reason.BAD_SCORE
    return Reason.GOOD if score <= 1 else Reason.DEFECT
