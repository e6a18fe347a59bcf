"""Gives a mark its kind: by the classifier that `teach` fitted, or by rules in a recipe that has none."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from pillgate.imaging.pixels import Floats
from pillgate.inference.defects.defect import Kind
from pillgate.inference.defects.traits import Traits

LEAST_CONFIDENCE = 0.55


def as_inputs(traits: Traits, names: Sequence[str] = Traits._fields) -> Floats:
    """On a scale that is linear near zero and logarithmic far from it, so that no one size rules."""
    return np.arcsinh([2 * getattr(traits, name) for name in names])


class KindClassifier(BaseModel):
    """A perceptron with one hidden layer. The last row of each matrix is its bias."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kinds: list[str]
    traits: list[str]
    hidden: list[list[float]]
    output: list[list[float]]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        units = len(self.output) - 1
        shapes = (len(self.traits) + 1, units), (units + 1, len(self.kinds))
        if (np.shape(self.hidden), np.shape(self.output)) != shapes or set(self.traits) - set(Traits._fields):
            raise ValueError("the classifier does not fit its traits and kinds")
        return self

    @property
    def taught_kinds(self) -> list[str]:
        """The names of the user's own."""
        return [kind for kind in self.kinds if kind not in list(Kind)]

    def kind_of(self, traits: Traits) -> str:
        hidden = np.maximum(np.append(as_inputs(traits, self.traits), 1) @ np.array(self.hidden), 0)
        logits = np.append(hidden, 1) @ np.array(self.output)
        confidence = 1 / np.exp(logits - logits.max()).sum()
        return self.kinds[logits.argmax()] if confidence >= LEAST_CONFIDENCE else Kind.OTHER


def kind_by_rules(traits: Traits) -> str:
    """The plainest cases, with limits that suit painted defects on any product."""
    is_compact = traits.slenderness < 4.5
    if traits.least_depth < 3.5 and traits.thickness > traits.length / 12 and traits.from_backdrop < 60:
        return Kind.CHIP
    if traits.detail_lost > (0.2 if is_compact else 0.05) and traits.strangeness < 0.5:
        return Kind.PRINT
    if is_compact and traits.length > 30 and traits.hue_share > 0.4:
        return Kind.COLOUR
    if traits.slenderness < 3:
        return Kind.SPOT
    if is_compact or traits.thickness > 4:
        return Kind.OTHER
    if traits.slenderness > 24 and traits.jaggedness < 1:
        return Kind.FIBRE
    if traits.contrast > 38 and traits.jaggedness > 0.4:
        return Kind.CRACK
    return Kind.SCRATCH if traits.breadth < 20 else Kind.OTHER
