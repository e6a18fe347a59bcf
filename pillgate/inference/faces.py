"""Tells which of a product's two unlike faces a camera sees."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from pillgate.imaging.colour import lab
from pillgate.imaging.pixels import Floats
from pillgate.imaging.product import Crop

# The usual readings of the two faces are -1 and 1. One that is nearer to 0 than this is of neither.
LEAST_READING = 0.25
MIDDLE_SHARE = 0.3  # of the tablet's width, to each side of its centre
COLOUR_SAMPLES = 12  # along each side


def face_traits(crop: Crop) -> Floats:
    """Its `second_face_gain`, and then the colour of its middle in CIELAB."""
    x, y = map(round, crop.contour.centre)
    reach = max(1, round(MIDDLE_SHARE * crop.contour.width))
    step = max(1, 2 * reach // COLOUR_SAMPLES)
    middle = crop.picture[max(0, y - reach) : y + reach : step, max(0, x - reach) : x + reach : step]
    levels = np.sort(middle.reshape(-1, 3), axis=0)  # for medians, which neither print nor a glint moves
    return np.array([crop.second_face_gain, *lab(*levels[len(levels) // 2].tolist())])


class Faces(BaseModel):
    """A linear reading of `face_traits`. Every camera of a recipe gives a face the same number, 0 or 1."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    told_by: Literal["imprint", "colour"]
    weights: tuple[float, float, float, float]
    offset: float

    def face_of(self, traits: Floats) -> int | None:
        """None if it is unclear."""
        reading = float(traits @ self.weights) + self.offset
        return int(reading > 0) if abs(reading) >= LEAST_READING else None

    def shown_in(self, crop: Crop) -> int | None:
        return self.face_of(face_traits(crop))

    def swapped(self) -> "Faces":
        weights = tuple(-weight for weight in self.weights)
        return self.model_copy(update={"weights": weights, "offset": -self.offset})
