"""A tablet's length, width and colour, and the limits on them that a recipe holds."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Measurement, Reason
from pillgate.imaging.colour import Colorimeter, ColourSample, ColourStandard, learn_colour
from pillgate.imaging.pixels import Picture
from pillgate.imaging.product import Crop, Geometry, Product, Range
from pillgate.imaging.segmentation import Contour

# Lots differ by 2 or 3 delta E, and teaching seldom sees more than one.
LEAST_DELTA_E, DELTA_E_MARGIN = 5.0, 1.5
LEAST_SHADE_PERCENT, SHADE_DEVIATIONS = 10.0, 3.5
# Few tablets seldom show the extremes. Divided by their number, these widen the two margins.
SPARE_MARGIN, SPARE_PERCENT = 15, 200
RARE_SHARE = 0.01  # of the taught tablets may be odd without widening a limit
STRANGER_DELTA_E, STRANGER_RATIO = 10, 4  # nor does one this far from the others: it is of another colour
MOST_DELTA_E = 100
# The outline has rejected these, but it is that of one whole object.
MEASURABLE = Reason.TOO_SMALL, Reason.TOO_LARGE, Reason.WRONG_SHADE

Bounds = tuple[float, float]


class MeasurementLimits(BaseModel):
    """The outline's own ranges, in `Geometry`, apply as well. So no limit can reach beyond them."""

    model_config = ConfigDict(frozen=True)

    unit: Literal["mm", "px"]
    length: Range
    width: Range
    colour_delta_e: float | None = None  # the most; these three are None together
    shade_percent: Range | None = None
    standard: ColourStandard | None = None

    def fault(
        self, length: float, width: float, delta_e: float | None, shade_percent: float | None = None
    ) -> Reason | None:
        """A figure that is not a number is beyond its limit."""
        if length > self.length.high or width > self.width.high:
            return Reason.TOO_LARGE
        if not (length >= self.length.low and width >= self.width.low):
            return Reason.TOO_SMALL
        shades = self.shade_percent
        if shades and shade_percent is not None and not shades.low <= shade_percent <= shades.high:
            return Reason.WRONG_SHADE
        if self.colour_delta_e and delta_e is not None and not delta_e <= self.colour_delta_e:
            return Reason.WRONG_COLOUR
        return None

    def edited(
        self,
        geometry: Geometry,
        mm_per_px: float | None,
        *,
        length: Bounds | None = None,
        width: Bounds | None = None,
        colour_delta_e: float | None = None,
        shade_percent: Bounds | None = None,
    ) -> "MeasurementLimits":
        """A copy with these limits. One that could not take effect, or would pass nothing, is refused."""
        widest, changes = size_limits(geometry, mm_per_px), dict[str, Range | float]()
        if length:
            changes["length"] = _narrowed(widest.length, length, "length", self.unit)
        if width:
            changes["width"] = _narrowed(widest.width, width, "width", self.unit)
        if not self.standard and (shade_percent or colour_delta_e is not None):
            raise BadInput("This recipe was taught before colours were measured. Teach it again.")
        if shade_percent and self.shade_percent:
            widest_shades = _widest_shades(geometry.shade, self.shade_percent)
            changes["shade_percent"] = _narrowed(widest_shades, shade_percent, "shade", "%")
        if colour_delta_e is not None:
            if not 0 < colour_delta_e <= MOST_DELTA_E:
                raise BadInput(f"Give the colour's limit as a delta E above 0, and at most {MOST_DELTA_E}.")
            changes["colour_delta_e"] = colour_delta_e
        return self.model_copy(update=changes)


def _widest_shades(levels: Range, present: Range) -> Range:
    darkest, lightest = (round(100 * (level / levels.typical - 1), 1) for level in (levels.low, levels.high))
    return Range(low=min(darkest, present.low), typical=0, high=max(lightest, present.high))


def _narrowed(widest: Range, bounds: Bounds, name: str, unit: str) -> Range:
    low, high = bounds
    if not widest.low <= low < widest.typical < high <= widest.high:
        raise BadInput(
            f"The limits of the {name} must lie on both sides of the taught {widest.typical:g} {unit}, and "
            f"within {widest.low:g} to {widest.high:g} {unit}. For other tablets, teach a recipe from them."
        )
    return Range(low=low, typical=widest.typical, high=high)


def size_limits(geometry: Geometry, mm_per_px: float | None) -> MeasurementLimits:
    """The widest that the outline allows, and no colour. They are rounded outward, and so reject no more."""

    def scaled(px: Range) -> Range:
        low, typical, high = (100 * size * (mm_per_px or 1) for size in (px.low, px.typical, px.high))
        return Range(low=math.floor(low) / 100, typical=round(typical) / 100, high=math.ceil(high) / 100)

    return MeasurementLimits(
        unit="mm" if mm_per_px else "px", length=scaled(geometry.length), width=scaled(geometry.width)
    )


def learn_limits(
    samples: Sequence[ColourSample], geometry: Geometry, mm_per_px: float | None
) -> MeasurementLimits:
    standard, readings = learn_colour(samples, geometry)
    delta_es, gains = np.sort(readings, axis=0).T
    rare = max(1, int(RARE_SHARE * len(readings)))
    strangers = (delta_es > max(STRANGER_DELTA_E, STRANGER_RATIO * np.quantile(delta_es, 0.9))).sum()
    delta_e = (DELTA_E_MARGIN + SPARE_MARGIN / len(readings)) * delta_es[-1 - rare - strangers]
    shades = 100 * (gains - 1)
    reach = max(LEAST_SHADE_PERCENT, SHADE_DEVIATIONS * 1.4826 * np.median(np.abs(shades)))
    spare = SPARE_PERCENT / len(readings)
    darkest, lightest = shades[rare] - spare, shades[-1 - rare] + spare
    shade_percent = Range(
        low=round(float(min(-reach, darkest)), 1),
        typical=0,
        high=round(float(max(reach, lightest)), 1),
    )
    colour = {
        "colour_delta_e": round(max(LEAST_DELTA_E, float(delta_e)), 1),
        "shade_percent": shade_percent,
        "standard": standard,
    }
    return size_limits(geometry, mm_per_px).model_copy(update=colour)


class Gauge:
    """Measures tablets for the line, `inspect` and `evaluate` alike. With no limits, it faults none."""

    def __init__(self, product: Product, limits: MeasurementLimits | None, mm_per_px: float | None) -> None:
        self._product, self._limits, self._mm_per_px = product, limits, mm_per_px
        standard = limits.standard if limits else None
        self._colorimeter = Colorimeter(standard, product.geometry) if standard else None

    def measure(self, crop: Crop) -> Measurement:
        """The limits are held against the rounded figures, so a record shows why its tablet failed."""
        contour, scale = crop.contour, self._mm_per_px
        size = px = round(contour.length, 2), round(contour.width, 2)
        mm: tuple[float | None, float | None] = None, None
        if scale:
            size = mm = round(contour.length * scale, 3), round(contour.width * scale, 3)
        delta_e = shade = None
        if self._colorimeter:
            reading = self._colorimeter.read(crop)
            delta_e, shade = round(reading.delta_e, 2), round(100 * (reading.shade - 1), 1) + 0.0
        fault = self._limits.fault(*size, delta_e, shade) if self._limits else None
        return Measurement(*px, *mm, delta_e, shade, fault)

    def measure_rejected(
        self, picture: Picture, reason: Reason, contour: Contour | None = None
    ) -> Measurement | None:
        """Of an object with no crop; by default the largest. A clump's size would say nothing."""
        if reason not in MEASURABLE:
            return None
        contour = contour or self._product.contours(picture)[0]
        measured = self.measure(self._product.crop(picture, contour))._replace(fault=reason)
        if reason is Reason.TOO_SMALL:  # the places for its colour may lie on the belt
            return measured._replace(colour_delta_e=None, shade_percent=None)
        return measured
