"""A product's size and shade, learnt from good tablets, and the one way from a picture to its crops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.imaging.alignment import RotationMatcher, Signature, end_contrast, placement, signature
from pillgate.imaging.background import Background
from pillgate.imaging.crop import CropTransform, Window
from pillgate.imaging.fragments import DUST_SHARE_OF_TABLET, Surroundings
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.segmentation import DUST_SHARE, Contour, belt_colour, find_contours, mean_level
from pillgate.imaging.silhouette.model import Silhouette
from pillgate.imaging.silhouette.segmenter import Segmenter

CROP_PIXELS = 320 * 128
CROP_MULTIPLE = 16  # the detector halves a crop four times
CROP_MARGIN_PX = 8
MAX_ENLARGEMENT = 1.5
OBLONG_RATIO = 1.15
MAX_SIZE_SPREAD = 0.05
LEAST_REACH_SHARE = 0.04
NEIGHBOUR_SHARE = 1 / 3  # of a tablet's area; a smaller object is a fragment
SHADE_SHARE, LEAST_SHADE_LEVELS = 0.10, 5
UNSEEN_MARGIN, UNSEEN_SPARE = 1.3, 0.15  # a shaded rim passes through the belt's level on both its sides
MOST_UNSEEN = 0.4  # half a tablet leaves more


class Range(BaseModel):
    model_config = ConfigDict(frozen=True)

    low: float
    typical: float
    high: float

    @classmethod
    def around(cls, values: Sequence[float], least_share: float) -> "Range":
        typical = float(np.median(values))
        reach = typical * max(least_share, 5 * _spread(values))
        return cls(low=typical - reach, typical=typical, high=typical + reach)

    @classmethod
    def of_shades(cls, shades: Sequence[float]) -> "Range":
        """From quantiles, which take in a second face but not an outlier."""
        dark, typical, light = (float(shade) for shade in np.quantile(shades, (0.04, 0.5, 0.96)))
        reach = max(SHADE_SHARE * typical, LEAST_SHADE_LEVELS)
        return cls(low=dark - reach, typical=typical, high=light + reach)


class Geometry(BaseModel):
    """Lengths are in pixels of the pictures that were taught."""

    model_config = ConfigDict(frozen=True)

    length: Range
    width: Range
    area: Range
    shade: Range  # the networks are trained to ignore brightness, so it is checked here
    solidity: float
    colour: bool
    faint: bool  # a part of it is near the belt's shade; only without a silhouette
    backdrop: tuple[int, int, int]
    crop_scale: float
    crop_width: int
    crop_height: int
    silhouette: Silhouette | None = None  # recipes of format 1 have none, and find tablets by contrast alone
    most_unseen: float = 0  # the share of the rim that may show no edge
    end_contrast: tuple[float, float, float] | None = None  # of a two-tone product, which it lays end for end

    @property
    def oblong(self) -> bool:
        return self.length.typical > OBLONG_RATIO * self.width.typical

    @property
    def crop_shape(self) -> tuple[int, int, int]:
        return self.crop_height, self.crop_width, 3

    def fault(self, contour: Contour) -> Reason | None:
        """Why this cannot be one whole tablet of the product, if it cannot."""
        sizes = [(contour.length, self.length), (contour.width, self.width), (contour.area, self.area)]
        if contour.cut_off:
            return Reason.CUT_OFF
        if any(size > limits.high for size, limits in sizes):
            waisted = contour.area > self.area.high and contour.solidity < self.solidity - 0.02
            return Reason.TOUCHING if waisted else Reason.TOO_LARGE
        if any(size < limits.low for size, limits in sizes) or contour.unseen > self.most_unseen:
            return Reason.TOO_SMALL
        return Reason.TOUCHING if contour.touched else None


@dataclass(frozen=True)
class Crop:
    picture: Picture
    cut: CropTransform
    contour: Contour
    signature: Signature | None = None  # if it was turned by its face

    @cached_property
    def pixels(self) -> Picture:
        return self.cut.of(self.picture)

    @property
    def holds_all(self) -> bool:
        """Whether no part of the contour lies beyond the crop, where no network would see it."""
        in_crop = cv2.transform(self.contour.points[None], self.cut.from_picture)
        left, top, width, height = cv2.boundingRect(in_crop)
        rows, columns = self.cut.weight.shape
        return min(left, top, columns - left - width, rows - top - height) >= 0

    @property
    def reach_px(self) -> float:
        """How far from the contour it paints over the picture."""
        rows, columns = self.cut.weight.shape
        corners = np.array([[(0, 0), (columns, 0), (columns, rows), (0, rows)]], np.float32)
        [corners] = cv2.transform(corners, cv2.invertAffineTransform(self.cut.from_picture))
        rim = self.contour.points.astype(np.float32)
        return max(-cv2.pointPolygonTest(rim, corner, True) for corner in corners.tolist())


@dataclass(frozen=True)
class Product:
    geometry: Geometry
    template: Floats

    def crops(self, picture: Picture, dust_px: float | None = None) -> list[Crop | Reason]:
        """For each object in the picture, its crop or the reason that it has none. Never empty.

        `dust_px` is `belt.dust_mm` in pixels. Where the scale is unknown, it goes by the tablet's size.
        """
        area = self.geometry.area.typical
        dust_px = dust_px or DUST_SHARE_OF_TABLET * area**0.5
        contours = self.contours(picture)
        large = [contour for contour in contours if contour.area > NEIGHBOUR_SHARE * area]
        found = [
            self.fault(picture, contour) or self._whole_crop(picture, contour, large, dust_px)
            for contour in contours
            if contour.area >= DUST_SHARE * area
        ]
        return found or [Reason.NO_TABLET]

    def contours(self, picture: Picture) -> list[Contour]:
        """Of every object, largest first."""
        if self._segmenter:
            return self._segmenter.contours(picture)
        return find_contours(picture, faint=self.geometry.faint)

    def fault(self, picture: Picture, contour: Contour) -> Reason | None:
        if reason := self.geometry.fault(contour):
            return reason
        limits = self.geometry.shade
        return None if limits.low <= shade_of(picture, contour) <= limits.high else Reason.WRONG_SHADE

    def _whole_crop(
        self, picture: Picture, contour: Contour, large: Sequence[Contour], dust_px: float
    ) -> Crop | Reason:
        """A crop that hides nothing: neither a part of the tablet, nor what lies beside it."""
        crop = self.crop(picture, contour)
        if not crop.holds_all:
            return Reason.TOO_LARGE
        neighbours = [other for other in large if other is not contour]
        silhouette = self.geometry.silhouette
        beside = Surroundings(picture, contour, neighbours, crop.reach_px, dust_px, silhouette)
        if not silhouette:
            return Reason.TOUCHING if beside.has_large_mark() else crop
        marks = beside.marks_at_rim(Background(belt_colour(picture), silhouette.deepest_shadow))
        if marks is None:
            return Reason.TOUCHING
        return replace(crop, cut=self._cut(contour, crop.cut.from_picture, marks)) if marks else crop

    def crop(self, picture: Picture, contour: Contour) -> Crop:
        geometry, face = self.geometry, None
        if geometry.end_contrast:
            turn = 0.0 if end_contrast(picture, contour) @ geometry.end_contrast > 0 else 180.0
        else:
            face = signature(picture, contour)
            turn = self._rotation_matcher.turn_deg(face)
        middle = (geometry.crop_width - 1) / 2, (geometry.crop_height - 1) / 2
        matrix = placement(contour.centre, contour.axis_deg + turn, geometry.crop_scale, middle)
        return Crop(picture, self._cut(contour, matrix), contour, face)

    def _cut(self, contour: Contour, matrix: Floats, windows: Sequence[Window] = ()) -> CropTransform:
        shape, backdrop = self.geometry.crop_shape, self.geometry.backdrop
        if self.geometry.silhouette:
            return CropTransform.close_round(contour.points, matrix, shape, backdrop, windows)
        return CropTransform.round(contour.points, matrix, shape, backdrop)

    @cached_property
    def _segmenter(self) -> Segmenter | None:
        return Segmenter(self.geometry.silhouette) if self.geometry.silhouette else None

    @cached_property
    def _rotation_matcher(self) -> RotationMatcher:
        return RotationMatcher(self.template, oblong=self.geometry.oblong)


def shade_of(picture: Picture, contour: Contour) -> float:
    """The mean level within the contour."""
    return mean_level(picture, contour.points)


def learn_geometry(
    contours: Sequence[Contour],
    shades: Sequence[float],
    belt: Floats,
    *,
    colour: bool,
    silhouette: Silhouette | None = None,
    crop_scale: float | None = None,
) -> Geometry:
    """With no `crop_scale`, a crop has about as many pixels whatever the product's size."""
    lengths = [contour.length for contour in contours]
    if _spread(lengths) > MAX_SIZE_SPREAD:
        raise BadInput(
            f"The tablets differ in length by {_spread(lengths):.0%}. "
            "Teach from one product, photographed from one distance."
        )
    length = Range.around(lengths, 0.06)
    width = Range.around([contour.width for contour in contours], 0.08)
    scale = crop_scale or min(MAX_ENLARGEMENT, 0.92 * (CROP_PIXELS / (length.typical * width.typical)) ** 0.5)
    # A tablet with no long axis is turned by its face, so its length may point anywhere.
    oblong = length.typical > OBLONG_RATIO * width.typical
    along, across = zip(*(_reaches(contour, oblong=oblong) for contour in contours), strict=True)
    unseen = np.quantile([contour.unseen for contour in contours], 0.95)
    red, green, blue = (round(float(level)) for level in belt)
    return Geometry(
        length=length,
        width=width,
        area=Range.around([contour.area for contour in contours], 0.10),
        shade=Range.of_shades(shades),
        solidity=float(np.median([contour.solidity for contour in contours])),
        colour=colour,
        faint=False,
        silhouette=silhouette,
        most_unseen=min(MOST_UNSEEN, UNSEEN_MARGIN * float(unseen) + UNSEEN_SPARE),
        backdrop=(red, green, blue),
        crop_scale=scale,
        crop_width=_crop_side(length, along, scale),
        crop_height=_crop_side(width if oblong else length, across, scale),
    )


def _reaches(contour: Contour, *, oblong: bool) -> tuple[float, float]:
    """How far it may reach from its centre, along its crop and across it."""
    to_axes = placement(contour.centre, contour.axis_deg, 1, (0, 0))
    offsets = cv2.transform(contour.points[None], to_axes)[0]
    along, across = np.abs(offsets).max(axis=0) if oblong else [np.hypot(*offsets.T).max()] * 2
    return float(along), float(across)


def _crop_side(limits: Range, reaches: Sequence[float], scale: float) -> int:
    """Room for the largest tablet that may pass. A triangle or a drop reaches past half its length."""
    span = max(limits.high, 2 * Range.around(reaches, LEAST_REACH_SHARE).high)
    side = max(span * scale, limits.typical * scale + 2 * CROP_MARGIN_PX)
    return int(np.ceil(side / CROP_MULTIPLE)) * CROP_MULTIPLE


def _spread(values: Sequence[float]) -> float:
    """Standard deviation over mean, from medians so that outliers do not widen it."""
    typical = np.median(values)
    return float(1.4826 * np.median(np.abs(np.subtract(values, typical))) / typical)
