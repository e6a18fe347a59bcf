"""Contours, and how they are found by contrast alone, where no silhouette is known."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from pillgate.imaging.background import HUE_WEIGHT, border_medians
from pillgate.imaging.compiled import Bytes2, Singles2, kernel
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.resampling import shrunk

WORKING_SIDE_PX = 1024
FAINTEST_CONTRAST = 16
DUST_SHARE = 0.01  # of the largest object's area
FAINT_PART_GAIN = 1.15
FAINT_PART_PICTURES = 12  # enough for `has_faint_part`
_CUBES = np.arange(256, dtype=np.float32) ** 3

# For faint parts.
FAINTEST_SLOPE = 0.5  # levels a pixel; a step of about four levels
NOISE_MARGIN = 2.5
LEAST_EDGE_SEEN = 0.8  # of the rim that completing adds
LEAST_GAIN = 1.02
SHORTEST_EDGE_PX = 30  # in area; less is noise or dust
WIDEST_GAP_PX = 15
SMALLEST_PART_PX = 200
_NEAR = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


@dataclass(frozen=True)
class Contour:
    points: Floats  # n x 2, as (x, y)
    centre: tuple[float, float]
    axis_deg: float  # the long axis, clockwise from +x; which end is which is not known yet
    length: float
    width: float
    area: float
    cut_off: bool
    unseen: float = 0  # the share of it that shows no edge, and rests on the silhouette alone
    touched: bool = False  # something large lies against it

    @cached_property
    def solidity(self) -> float:
        return self.area / cv2.contourArea(cv2.convexHull(self.points))

    def enlarged(self, step: int) -> "Contour":
        """From a view that was shrunk by `step`, to the picture."""
        x, y = ((place + 0.5) * step - 0.5 for place in self.centre)
        return replace(
            self,
            points=(self.points + 0.5) * step - 0.5,
            centre=(x, y),
            length=self.length * step,
            width=self.width * step,
            area=self.area * step**2,
        )


def belt_colour(picture: Picture) -> Floats:
    colour: Floats = border_medians(picture)[-1]
    return colour


def find_contours(picture: Picture, *, faint: bool = False) -> list[Contour]:
    """Largest first. `faint` also looks for parts near the belt's shade."""
    step = math.ceil(max(picture.shape[:2]) / WORKING_SIDE_PX)
    if min(picture.shape[:2]) < 8 * step:
        return []
    view = shrunk(picture, step)
    contrast = _contrast(view)
    mask = (contrast > _edge_level(contrast)).astype(np.uint8)
    # Opening parts an object from the specks and fibres that graze it.
    solid = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    if faint:
        solid = _with_faint_parts(view, solid)
    borders, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    areas = [cv2.contourArea(border) for border in borders]
    smallest = max(16.0, DUST_SHARE * max(areas, default=0))
    contours = [
        measure(border[:, 0], step, mask.shape)
        for border, area in zip(borders, areas, strict=True)
        if area >= smallest
    ]
    if step > 1:
        contours = [fine for rough in contours for fine in _sharpened(rough, picture, step, faint)]
    return sorted(contours, key=lambda contour: -contour.area)


def _sharpened(rough: Contour, picture: Picture, step: int, faint: bool) -> list[Contour]:
    """A small object in a large picture is looked at again, alone and with finer steps."""
    margin = 4 * step + rough.length / 10
    corner = np.maximum(rough.points.min(axis=0) - margin, 0).astype(int)
    left, top = corner
    right, bottom = (rough.points.max(axis=0) + margin).astype(int)
    window = picture[top:bottom, left:right]
    if rough.cut_off or max(window.shape[:2]) > (step - 1) * WORKING_SIDE_PX:
        return [rough]
    pieces = []
    for fine in find_contours(window, faint=faint):
        x, y = (fine.centre + corner).tolist()
        if cv2.pointPolygonTest(rough.points, (x, y), False) >= 0:
            pieces.append(replace(fine, points=fine.points + corner.astype(np.float32), centre=(x, y)))
    return pieces or [rough]


def has_faint_part(pictures: Iterable[Picture]) -> bool:
    """Whether contrast alone misses much of this product, in a quarter of its pictures or more."""
    gains = [
        find_contours(picture, faint=True)[0].area / plain[0].area
        for picture in pictures
        if (plain := find_contours(picture))
    ]
    return bool(gains and np.quantile(gains, 0.75) > FAINT_PART_GAIN)


def _contrast(view: Picture) -> Floats:
    """Each pixel's distance from the belt's colour."""
    belt = belt_colour(view)
    # The offset keeps the hue of a nearly black belt, which is mostly noise, close to grey.
    shade = (belt + 64) / np.linalg.norm(belt + 64)
    along = np.outer(shade, shade)
    weigh = (along + HUE_WEIGHT * (np.eye(3) - along)) / np.sqrt(3)
    smooth = cv2.GaussianBlur(view, (3, 3), 0).astype(np.float32)
    difference = cv2.transform(smooth, np.column_stack([weigh, -weigh @ belt]))
    return cv2.sqrt(cv2.transform(difference * difference, np.ones((1, 3))))


def _edge_level(contrast: Floats) -> float:
    """The contrast at which edges are steepest: above soft shadows, below a capsule's paler half."""
    sample = np.minimum(contrast[::2, ::2], 255).astype(np.uint8)
    split, _ = cv2.threshold(sample, 0, 255, cv2.THRESH_OTSU)
    counts = cv2.calcHist([sample], [0], None, [256], [0, 256]).ravel()
    objects = (counts * (np.arange(256) > split)).cumsum()
    steepness = cv2.morphologyEx(sample, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    weight = cv2.LUT(steepness, _CUBES)
    if not objects[-1] or not steepness.any():
        return FAINTEST_CONTRAST
    steepest = float((weight * sample).sum() / weight.sum())
    lower_quartile = int(objects.searchsorted(objects[-1] / 4))
    return max(FAINTEST_CONTRAST, min(steepest, 0.8 * lower_quartile))


def measure(corners: Floats, step: float, shape: tuple[int, ...]) -> Contour:
    """`corners` are in a view of this shape, whose pixels are `step` of the picture's."""
    points, cut_off = _in_picture(corners, step, shape[0], shape[1])
    moments = cv2.moments(points)
    area = moments["m00"]
    axis = 0.5 * math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])
    return Contour(
        points=points,
        centre=(moments["m10"] / area, moments["m01"] / area),
        axis_deg=math.degrees(axis),
        length=_extent(points, math.cos(axis), math.sin(axis)),
        width=_extent(points, -math.sin(axis), math.cos(axis)),
        area=area,
        cut_off=cut_off,
    )


@kernel
def _in_picture(corners: Singles2, step: float, rows: int, columns: int) -> tuple[Floats, bool]:
    """Also whether any lies at the edge of the view."""
    points, cut_off = np.empty((len(corners), 2), np.float32), False
    for at in range(len(corners)):
        x, y = corners[at, 0], corners[at, 1]
        cut_off |= not (0 < x < columns - 1 and 0 < y < rows - 1)
        points[at, 0], points[at, 1] = (x + 0.5) * step - 0.5, (y + 0.5) * step - 0.5
    return points, cut_off


@kernel
def _extent(points: Singles2, across: float, down: float) -> float:
    least, most = math.inf, -math.inf
    for at in range(len(points)):
        place = points[at, 0] * across + points[at, 1] * down
        least, most = min(least, place), max(most, place)
    return most - least


def mean_level(picture: Picture, points: Floats) -> float:
    """Within a closed curve, and of all three colours."""
    rim = np.rint(points).astype(np.int32)
    left, top, width, height = cv2.boundingRect(rim)
    if min(left, top, picture.shape[1] - left - width, len(picture) - top - height) < 0:
        return mean_level(picture, rim.clip(0, np.array(picture.shape[1::-1]) - 1))
    inside = cv2.fillPoly(np.zeros((height, width), np.uint8), [rim], (1,), offset=(-left, -top))
    return _masked_mean(picture.reshape(len(picture), 3 * picture.shape[1]), inside, top, left)


@kernel
def _masked_mean(picture: Bytes2, inside: Bytes2, top: int, left: int) -> float:
    total = count = 0
    for row in range(len(inside)):
        levels, of_row, in_row = picture[top + row, 3 * left :], np.int32(0), np.int32(0)
        for at in range(inside.shape[1]):
            light = np.int32(levels[3 * at] + levels[3 * at + 1] + levels[3 * at + 2])
            of_row, in_row = np.int32(of_row + light * inside[row, at]), np.int32(in_row + inside[row, at])
        total, count = total + int(of_row), count + int(in_row)
    return total / max(1, 3 * count)


def _with_faint_parts(view: Picture, solid: Mask) -> Mask:
    """Adds to `solid` the parts of an object that are near the belt's shade.

    Contrast cannot tell such a part from a shadow, but its edge is sharp and closes round it.
    """
    edges: Mask = _sharp_edges(view, solid) | solid
    near_edge, near_solid = cv2.dilate(edges, _NEAR), cv2.dilate(solid, _NEAR, iterations=2)
    bridged = cv2.dilate(edges, np.ones((WIDEST_GAP_PX, WIDEST_GAP_PX), np.uint8))
    count, groups = cv2.connectedComponents(bridged)
    whole = solid.copy()
    solid_areas = np.bincount(np.asarray(groups, int)[solid > 0], minlength=count)
    for group in np.flatnonzero(solid_areas > SMALLEST_PART_PX):
        hull = np.zeros_like(solid)
        cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(edges & (groups == group))), (1,))
        hull = cv2.erode(hull, _NEAR)  # an edge shows on both sides of the rim
        new_rim = (hull > cv2.erode(hull, np.ones((3, 3), np.uint8))) & (near_solid == 0)
        gains = np.count_nonzero(hull) > LEAST_GAIN * np.count_nonzero(hull & solid)
        if gains and new_rim.any() and near_edge[new_rim].mean() >= LEAST_EDGE_SEEN:
            whole |= hull
    return whole


def _sharp_edges(view: Picture, solid: Mask) -> Mask:
    def slope(sigma: float) -> Picture:
        smooth = cv2.GaussianBlur(view.astype(np.float32), (0, 0), sigma)
        across, down = (cv2.Sobel(smooth, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        return cv2.sqrt(cv2.transform(across * across + down * down, np.full((1, 3), 1 / 3)))

    fine = slope(1.15)
    noise = float(np.median(fine[::4, ::4][solid[::4, ::4] == 0])) if not solid[::4, ::4].all() else 0
    # A shadow is as steep from afar as from close by.
    sharp = np.asarray(fine - slope(4.0) > max(FAINTEST_SLOPE, NOISE_MARGIN * noise), np.uint8)
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(sharp)
    long_enough = stats[:, cv2.CC_STAT_AREA] >= SHORTEST_EDGE_PX
    return np.asarray(sharp & long_enough[np.asarray(pieces, int)])
