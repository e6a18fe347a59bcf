"""From a picture to the contour of each object in it, without shadows and powder.

The silhouette only says where to look. Where the tablet's own colours stop short of it, or carry on past it,
the contour follows them, so a broken tablet is not mended and what lies against one is not cut off.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from pillgate.imaging.background import Background, Shading, evenly_lit
from pillgate.imaging.compiled import Bytes3, Flags1, Singles2, kernel
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.resampling import shrunk
from pillgate.imaging.segmentation import DUST_SHARE, FAINTEST_CONTRAST, Contour, belt_colour, measure
from pillgate.imaging.silhouette.evidence import BESIDE_PX
from pillgate.imaging.silhouette.model import (
    SAME_COLOUR_LEVELS,
    Palette,
    Pose,
    Shape,
    Silhouette,
    Threshold,
    resampled,
    smoothed,
)
from pillgate.imaging.silhouette.search import PoseSearch
from pillgate.imaging.silhouette.tracing import Rim, Tracer

LEAST_BLOB_SHARE = 0.08  # of a tablet's area; no smaller blob is tried as one
TWIN_SHARE = 0.25  # of a tablet's area, in its colours beside it: too much for a shadow of the same shade
STRANGER_SHARE = 0.02  # less is left to the search for fragments, which can tell it from powder
SHORTEST_CHIP, SHORTEST_LUMP = 5, 9  # rays
_NEAR = np.ones((3, 3), np.uint8)
_PAIR = np.ones((2, 2), np.uint8)


@dataclass(frozen=True)
class PreparedPicture:
    """A picture, at the scale at which it is traced, and as cells."""

    picture: Picture
    cells: Picture
    background: Background
    shading: Shading  # of the cells


@dataclass(frozen=True)
class Fit:
    rim: Rim
    pose: Pose
    blob: Contour


class Beside(NamedTuple):
    """What a blob holds beyond the tablet's rim, in shares of a tablet's area."""

    alike: float  # in the tablet's colours, which a shadow may have too
    own: float  # in those of them that no shadow has
    stranger: float  # neither that, nor belt, nor shadow


def blobs_in(cells: Picture, belt: Floats, threshold: Threshold, cell_px: int) -> list[Contour]:
    """Largest first, in pixels."""
    foreign = Background(belt, threshold.shadow).split(cells).foreign
    # Grains and scratches are no more than a cell wide.
    solid = cv2.dilate(cv2.erode((foreign > threshold.level).view(np.uint8), _PAIR), _PAIR, anchor=(0, 0))
    # Doubled, a border runs close to the cells' outer edges.
    solid = cv2.resize(solid, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    borders, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    blobs = [measure(border[:, 0], cell_px / 2, solid.shape) for border in borders if cv2.contourArea(border)]
    return sorted(blobs, key=lambda blob: -blob.area)


class Segmenter:
    def __init__(self, silhouette: Silhouette, *, is_rough: bool = False) -> None:
        self.silhouette, self.shape = silhouette, Shape.of(silhouette)
        self._palette = Palette(silhouette.colours)
        self._search = PoseSearch(self.shape)
        self._tracer = Tracer(self.shape, self._palette, is_rough=is_rough)

    def contours(self, picture: Picture) -> list[Contour]:
        """Largest first."""
        shrink = self.shape.shrink
        if min(picture.shape[:2]) < 4 * shrink * self.shape.cell_px:
            return []
        scene = self.scene(picture)
        found: list[Contour] = []
        for blob in self.blobs(scene):
            if any(self._belongs(blob, contour) for contour in found):
                continue
            new = self._objects(scene, blob)
            found += [one for one in new if not any(_holds(old, one.centre) for old in found)] or [
                replace(blob, touched=True)
            ]
        found = [contour.enlarged(shrink) for contour in found] if shrink > 1 else found
        return sorted(found, key=lambda contour: -contour.area)

    def scene(self, picture: Picture) -> PreparedPicture:
        picture = shrunk(picture, self.shape.shrink)
        cells = evenly_lit(shrunk(picture, self.shape.cell_px))
        background = Background(belt_colour(cells), self.silhouette.deepest_shadow)
        return PreparedPicture(picture, cells, background, background.split(cells))

    def blobs(self, scene: PreparedPicture) -> list[Contour]:
        blobs = blobs_in(scene.cells, scene.background.colour, self.silhouette.threshold, self.shape.cell_px)
        blobs = [blob for blob in blobs if blob.area >= DUST_SHARE * self.shape.area]
        if len(blobs) < 2:
            return blobs
        # A patch of light or shade has no edge.
        steps = cv2.morphologyEx(scene.cells, cv2.MORPH_GRADIENT, _NEAR)

        def has_edge(blob: Contour) -> bool:
            places = resampled(blob.points, 32)[None] / self.shape.cell_px
            along = cv2.remap(steps, places, None, cv2.INTER_NEAREST)[0].max(axis=1)
            return bool(np.sort(along)[-len(along) // 4] > FAINTEST_CONTRAST)

        return list(filter(has_edge, blobs)) or blobs[:1]

    def fit(self, scene: PreparedPicture, blob: Contour) -> Fit:
        pose = self._search.near(blob, scene.shading)
        return Fit(*self._tracer.trace(scene.picture, scene.background, pose), blob)

    def _belongs(self, blob: Contour, contour: Contour) -> bool:
        """As another part of it or as its shadow, which the search for fragments has yet to prove."""
        depth = max(cv2.pointPolygonTest(contour.points, point, True) for point in blob.points.tolist())
        is_small = blob.area < TWIN_SHARE * self.shape.area
        return _holds(contour, blob.centre) or (is_small and depth > -self.shape.cell_px)

    def _objects(self, scene: PreparedPicture, blob: Contour, *, may_split: bool = True) -> list[Contour]:
        if blob.area < LEAST_BLOB_SHARE * self.shape.area:
            return self._by_colour(scene, blob, None)
        rim = self.fit(scene, blob).rim
        missing, goes_on = self._misses(rim, scene.background)
        unseen = np.count_nonzero(~(rim.seen | missing)) / len(missing)
        cut_off = _is_cut_off(rim.points, rim.seen, 2 * self.shape.cell_px, *scene.picture.shape[:2])
        contour = replace(measure(rim.points, 1, scene.picture.shape), unseen=unseen, cut_off=cut_off)
        beside = self.beside(scene, blob, contour)
        twin = beside.alike > TWIN_SHARE + self.silhouette.shadow_alike
        is_larger = twin or beside.own > DUST_SHARE or bool(goes_on.any())
        if beside.stranger > STRANGER_SHARE and not is_larger:
            return [replace(contour, touched=True)]
        if not (is_larger or missing.any()):
            return [contour]
        pieces = self._by_colour(scene, blob, contour, twin=twin)
        if may_split and len(pieces) > 1:  # only a shadow or a narrow gap joined them
            return [one for piece in pieces for one in self._objects(scene, piece, may_split=False)]
        return [replace(piece, touched=is_larger) for piece in pieces]

    def _misses(self, rim: Rim, background: Background) -> tuple[Mask, Mask]:
        """The rays with belt or shadow just within the rim, and those with tablet just beyond it."""
        sides = np.concatenate([rim.colours(-BESIDE_PX), rim.colours(BESIDE_PX)])
        unlike, foreign = self._palette.distance(sides), background.split(sides).foreign
        is_belt, is_tablet = _wrong_sides(sides, unlike, foreign, self._least_foreign, SAME_COLOUR_LEVELS)
        if np.count_nonzero(is_belt | is_tablet) <= SHORTEST_CHIP // 2:
            return np.zeros(len(is_belt), bool), np.zeros(len(is_belt), bool)
        missing = smoothed(is_belt.astype(np.float32), SHORTEST_CHIP) > 0.5
        return missing, smoothed(is_tablet.astype(np.float32), SHORTEST_LUMP) > 0.9

    def beside(self, scene: PreparedPicture, blob: Contour, contour: Contour) -> Beside:
        cell = self.shape.cell_px
        rest = np.zeros(scene.cells.shape[:2], np.uint8)
        inner, outer = (
            [np.rint((one.points + 0.5) / cell - 0.5).astype(np.int32)] for one in (contour, blob)
        )
        cv2.fillPoly(rest, outer, (1,))
        cv2.fillPoly(rest, inner, (0,))
        cv2.polylines(rest, inner, True, (0,), 2)
        cell_share = cell**2 / self.shape.area
        if cv2.countNonZero(rest) * cell_share < DUST_SHARE:
            return Beside(0, 0, 0)
        foreign = cv2.erode(rest & (scene.shading.foreign > self._least_foreign), _PAIR)[rest > 0] > 0
        alike = self._palette.distance(scene.cells[rest > 0]) < SAME_COLOUR_LEVELS
        return Beside(*(cell_share * cells.sum() for cells in (alike, alike & foreign, foreign & ~alike)))

    def _by_colour(
        self, scene: PreparedPicture, blob: Contour, traced: Contour | None, *, twin: bool = False
    ) -> list[Contour]:
        """The blob's objects, pixel by pixel. This is slower, and good tablets seldom need it."""
        cell = self.shape.cell_px
        polygons = [np.rint(one.points).astype(np.int32) for one in (blob, traced) if one]
        left, top, width, height = cv2.boundingRect(np.vstack(polygons))
        right, bottom = left + width + cell, top + height + cell
        left, top = max(0, left - cell), max(0, top - cell)
        window = cv2.GaussianBlur(scene.picture[top:bottom, left:right], (3, 3), 0)
        in_blob, *in_traced = (
            cv2.fillPoly(np.zeros(window.shape[:2], np.uint8), [polygon], (1,), offset=(-left, -top))
            for polygon in polygons
        )
        lift, foreign = scene.background.split(window)
        solid = foreign > self._least_foreign
        if traced:
            unlike = self._palette.distance(window)
            if twin:
                solid |= (unlike < 2 * SAME_COLOUR_LEVELS) & (unlike < np.abs(lift))
            solid &= cv2.dilate(in_blob, _NEAR, iterations=cell) > 0
            # Grown, to take in the blur of its edge.
            is_tablet = cv2.dilate((unlike <= SAME_COLOUR_LEVELS + 2 * foreign).view(np.uint8), _NEAR)
            solid |= (in_traced[0] > 0) & (is_tablet > 0)
        else:
            threshold = self.silhouette.threshold
            solid = (
                Background(scene.background.colour, threshold.shadow).split(window).foreign > threshold.level
            )
        mask = cv2.morphologyEx(solid.view(np.uint8), cv2.MORPH_OPEN, _NEAR)
        borders, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=(left, top))
        return [
            replace(measure(border[:, 0], 1, scene.picture.shape), unseen=traced.unseen if traced else 0)
            for border in borders
            if cv2.contourArea(border) >= DUST_SHARE * self.shape.area
        ]

    @property
    def _least_foreign(self) -> float:
        return max(FAINTEST_CONTRAST, self.silhouette.threshold.level)


def _holds(contour: Contour, point: tuple[float, float]) -> bool:
    return cv2.pointPolygonTest(contour.points, point, False) >= 0


@kernel
def _is_cut_off(points: Singles2, seen: Flags1, unseen_px: int, rows: int, columns: int) -> bool:
    """Where the rim shows no edge, it must keep `unseen_px` from the edge of the picture."""
    for at in range(len(points)):
        x, y = points[at, 0], points[at, 1]
        if min(x, y, columns - 1 - x, rows - 1 - y) < (1 if seen[at] else unseen_px):
            return True
    return False


@kernel
def _wrong_sides(
    sides: Bytes3, unlike: Singles2, foreign: Singles2, least_foreign: float, same_colour: float
) -> tuple[Mask, Mask]:
    """Each table has a row from within the rim, and one from beyond it."""
    rays = sides.shape[1]
    is_belt, is_tablet = np.empty(rays, np.bool_), np.empty(rays, np.bool_)
    for ray in range(rays):
        step: Any = np.float32(0)
        for colour in range(3):
            one, other = sides[0, ray, colour], sides[1, ray, colour]
            step = max(step, np.float32(max(one, other) - min(one, other)))
        within, beyond = foreign[0, ray], foreign[1, ray]
        is_belt[ray] = unlike[0, ray] > same_colour + 2 * max(within, step)
        is_tablet[ray] = beyond > max(least_foreign, 0.7 * within, 2 * unlike[1, ray], 3 * step)
    return is_belt, is_tablet
