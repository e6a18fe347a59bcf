"""The cascade's rules: which tablets get a second look, and what the two scores then make together."""

import math
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field

from pillgate.core.verdicts import Reason, judge_score


class Band(BaseModel):
    """The doubt band. Scores are in units of their own stage's threshold, so it holds on any engine."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    low: float = Field(gt=0, lt=1)
    high: float = Field(gt=1)
    verifier_weight: float = Field(gt=0, le=1)
    limit: float = Field(gt=0)  # of the two scores' weighted geometric mean


@dataclass(frozen=True)
class Scores:
    """One tablet's anomaly scores so far, and what follows from them. With no band, stage 1 judges alone."""

    band: Band | None
    stage1: float
    stage2: float | None = None

    @property
    def doubtful(self) -> bool:
        return self.band is not None and self.band.low < self.stage1 <= self.band.high

    @property
    def needs_stage2(self) -> bool:
        return self.doubtful and self.stage2 is None

    @property
    def score(self) -> float:
        """The one scale: at most 1 passes. Stage 2 moves a tablet within the band, and never out of it.

        A doubtful tablet with no second look goes to the top of the band. A broken second look gives NaN.
        """
        band = self.band
        if band is None or not self.doubtful:
            return self.stage1
        if self.stage2 is None:
            return band.high
        if judge_score(self.stage2) is Reason.BAD_SCORE:
            return math.nan
        weight = band.verifier_weight
        joint = math.pow(self.stage1, 1 - weight) * math.pow(self.stage2, weight) / band.limit
        if joint <= 1:
            return 1 - (1 - band.low) * (1 - joint)
        return max(1 + (band.high - 1) * (1 - 1 / joint), math.nextafter(1, 2))

    @property
    def reason(self) -> Reason:
        """BAD_SCORE if either score is no positive number."""
        if self.stage2 is not None and judge_score(self.stage2) is Reason.BAD_SCORE:
            return Reason.BAD_SCORE
        return judge_score(self.score)
