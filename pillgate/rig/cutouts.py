"""Cuts tablets out of photographs, at the rig's scale."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.progress import Progress
from pillgate.imaging import segmentation
from pillgate.imaging.files import list_pictures, read_picture
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.segmentation import Contour, belt_colour, find_contours, measure
from pillgate.rig.description import MM_PER_PX, STANDARD_LINE
from pillgate.training.labelled import labelled_samples

MARGIN_PX = 6
PHOTOS_MEASURED = 50
THICKNESS = 0.6  # of a tablet's width


class Truth(StrEnum):
    GOOD = "good"
    DEFECTIVE = "defective"
    CANARY = "canary"


@dataclass(frozen=True, eq=False)
class Cutout:
    name: str
    truth: Truth
    pixels: Picture
    alpha: Mask
    is_broken: bool = False  # which shows from every side

    @cached_property
    def contour(self) -> Contour:
        borders, _ = cv2.findContours(
            (self.alpha > 127).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        return measure(max(borders, key=cv2.contourArea)[:, 0], 1, self.alpha.shape)

    def edge_on(self) -> "Cutout":
        """A data set has no photographs of a tablet's side, so this one is narrowed to stand for one."""
        height, width = self.alpha.shape
        middle = np.array([width - 1, height - 1]) / 2
        along = cv2.getRotationMatrix2D((0, 0), self.contour.axis_deg, 1)[:, :2]
        narrowing = along.T @ np.diag([1, THICKNESS]) @ along
        matrix = np.column_stack([narrowing, middle - narrowing @ middle])
        pixels = cv2.warpAffine(self.pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        return replace(self, pixels=pixels, alpha=cv2.warpAffine(self.alpha, matrix, (width, height)))

    def rim(self) -> Floats:
        """The corners of its convex hull, in pixels from the middle of its picture."""
        hull = cv2.convexHull(cv2.findNonZero((self.alpha > 127).astype(np.uint8))).reshape(-1, 2)
        rim: Floats = hull - (np.array(self.alpha.shape[::-1]) - 1) / 2
        return rim


class CutoutSet:
    """A data set's tablets, all scaled by the one factor that gives a good one this length."""

    def __init__(self, dataset: Path, tablet_mm: float = STANDARD_LINE.tablet_mm) -> None:
        self.teaching_paths = list_pictures(dataset / "train" / "good")
        self._samples = labelled_samples(dataset)
        first_few = self.teaching_paths[: segmentation.FAINT_PART_PICTURES]
        self._faint = segmentation.has_faint_part(map(read_picture, first_few))
        photos = [_photograph(path, self._faint) for path in self.teaching_paths[:PHOTOS_MEASURED]]
        self._scale = tablet_mm / MM_PER_PX / float(np.median([contour.length for _, contour in photos]))
        self.belt: Floats = np.median([belt_colour(picture) for picture, _ in photos], axis=0)

    def for_teaching(self, progress: Progress) -> list[Cutout]:
        return [self._cut(path, Truth.GOOD) for path in progress(self.teaching_paths, "Cutting tablets out")]

    def for_testing(self, progress: Progress) -> list[Cutout]:
        cutouts = [
            self._cut(sample.path, Truth.DEFECTIVE if sample.defective else Truth.GOOD)
            for sample in progress(self._samples, "Cutting tablets out")
        ]
        return cutouts + canaries(next(cutout for cutout in cutouts if cutout.truth is Truth.GOOD))

    def _cut(self, path: Path, truth: Truth) -> Cutout:
        return cut_out(f"{path.parent.name}/{path.name}", truth, *_photograph(path, self._faint), self._scale)


def cut_out(name: str, truth: Truth, picture: Picture, contour: Contour, scale: float) -> Cutout:
    small = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    points = (contour.points + 0.5) * scale - 0.5
    left, top, width, height = cv2.boundingRect(points.astype(np.float32))
    padded = np.pad(small, [(MARGIN_PX, MARGIN_PX), (MARGIN_PX, MARGIN_PX), (0, 0)], mode="edge")
    pixels = padded[top : top + height + 2 * MARGIN_PX, left : left + width + 2 * MARGIN_PX].copy()
    alpha = np.zeros(pixels.shape[:2], np.uint8)
    corners = np.rint((points - (left - MARGIN_PX, top - MARGIN_PX)) * 16).astype(np.int32)
    cv2.fillPoly(alpha, [corners], (255,), cv2.LINE_AA, shift=4)
    # Grown a little, so that the edge is the photograph's own.
    grown = cv2.dilate(alpha, np.ones((3, 3), np.uint8))
    return Cutout(name, truth, pixels, cv2.GaussianBlur(grown, (3, 3), 0))


def canaries(good: Cutout) -> list[Cutout]:
    """Objects too gross for any recipe to miss: if one passes, the verdict was another's."""
    height, width = good.alpha.shape
    half, blotted = good.alpha.copy(), good.pixels.copy()
    half[:, width // 2 :] = 0
    is_dark = good.pixels[good.alpha > 127].mean() < 128
    colour = (250, 240, 60) if is_dark else (90, 20, 110)
    cv2.circle(blotted, (width // 2, height // 2), min(height, width) // 3, colour, cv2.FILLED)
    return [
        replace(good, name="canary/half", truth=Truth.CANARY, alpha=half, is_broken=True),
        replace(good, name="canary/blot", truth=Truth.CANARY, pixels=blotted),
    ]


def _photograph(path: Path, faint: bool) -> tuple[Picture, Contour]:
    picture = read_picture(path)
    contours = find_contours(picture, faint=faint)
    if not contours:
        raise BadInput(f"{path} shows no tablet. Remove it from the data set.")
    return picture, contours[0]
