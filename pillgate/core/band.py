"""The cascade's rules: which tablets get a second look, and what the two scores then make together."""

import math
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field


class Triage(StrEnum):
    PASS = "pass"
    DOUBTFUL = "doubtful"
    REJECT = "reject"


class Band(BaseModel):
    """The doubt band. Scores are in units of their own stage's threshold, so it holds on any engine."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    low: float = Field(gt=0, lt=1)
    high: float = Field(gt=1)
    verifier_weight: float = Field(gt=0, le=1)
    limit: float = Field(gt=0)  # of the two scores' weighted geometric mean


def triage(band: Band | None, stage1_score: float) -> Triage:
    """With no band, stage 1 judges alone. A score that no tablet could have is a reject."""
    low, high = (band.low, band.high) if band else (1, 1)
    if 0 < stage1_score <= low:
        return Triage.PASS
    return Triage.DOUBTFUL if low < stage1_score <= high else Triage.REJECT


def cascade_score(band: Band | None, stage1_score: float, verifier_score: float | None) -> float:
    """The one scale: at most 1 passes. Stage 2 moves a tablet within the band, and never out of it.

    A doubtful tablet with no second look goes to the top of the band. A broken score gives NaN.
    """
    if band is None or triage(band, stage1_score) is not Triage.DOUBTFUL:
        return stage1_score
    if verifier_score is None:
        return band.high
    if not 0 < verifier_score < math.inf:
        return math.nan
    joint = (
        math.pow(stage1_score, 1 - band.verifier_weight)
        * math.pow(verifier_score, band.verifier_weight)
        / band.limit
    )
    if joint <= 1:
        return 1 - (1 - band.low) * (1 - joint)
    return max(1 + (band.high - 1) * (1 - 1 / joint), math.nextafter(1, 2))
