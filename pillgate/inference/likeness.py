"""Notices pictures that are plainly unlike the taught ones, on which a recipe's verdicts say little.

A high score cannot show that, since defects have those too. So it goes by what no defect of a tablet changes.
"""

import math
from statistics import median

import numpy as np

from pillgate.core.verdicts import Measurement, Reason
from pillgate.imaging.colour import lab
from pillgate.imaging.crop import edge_width
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.segmentation import belt_colour
from pillgate.inference.cascade import Cascade
from pillgate.inference.recipe import Recipe, SampleKind

BELT_DELTA_E = 12  # a lamp that the daemon tolerates moves a white belt by 9
PLAIN_LEVELS = 1  # a sensor's noise is more
MOST_BLUR = 0.15  # how much wider edges may be; a crop's own sharp rim keeps that under 0.3 at any blur
SHARPNESS_CROPS = 50
OTHER_SIZE_SHARE = 0.15  # in length and in width; a broken or squeezed tablet keeps one of them
STAINED_DELTA_E = 3  # such a tablet may score high all over through its own fault
FLOOR_QUANTILE, FLOOR_RISE = 0.3, 0.25  # the rise is a share of the way to the threshold
MOST_FLOOR_RISE = 1 / 3  # of the floor itself, which lies far below the threshold in a recipe of format 3
NEARLY_ALL = 0.9  # of the objects; some defects cover a whole tablet too, but not in every picture
FEWEST_FLOORS, REFERENCE_CROPS = 3, 8

WARNING = "These pictures are unlike the ones that the recipe was taught from, so its verdicts may be wrong"
CAPTURE_CURE = "Judge pictures saved by `pillgate capture`, or teach a recipe from pictures like these."
CURE = "Check the recipe. Take them as the taught ones were taken, or teach from pictures like these."


class LikenessCheck:
    """Each cause must hold for most of the pictures, so one odd picture or tablet is none."""

    def __init__(self, recipe: Recipe, cascade: Cascade) -> None:
        self._recipe, self._cascade, self._geometry = recipe, cascade, recipe.settings.geometry
        self._belt_gaps: list[float] = []
        self._are_photographs: list[bool] = []
        self._are_strangers: list[bool] = []
        self._are_rejected: list[bool] = []
        self._floors: list[float] = []
        self._edge_widths: list[float] = []
        reference = recipe.reference
        self._good_crops = reference.crops[reference.of(SampleKind.GOOD)[:REFERENCE_CROPS]]

    def note_picture(self, picture: Picture, *, is_captured: bool) -> None:
        belt = belt_colour(picture)
        self._belt_gaps.append(math.dist(lab(*belt.tolist()), lab(*self._geometry.backdrop)))
        # The line lays each tablet on plain belt, also in the records' pictures, which have no note.
        self._are_photographs.append(not is_captured and bool(np.abs(picture[0] - belt).max() > PLAIN_LEVELS))

    def note_object(self, reason: Reason, measurement: Measurement | None, stage1_map: Floats | None) -> None:
        self._are_rejected.append(reason is not Reason.GOOD)
        self._are_strangers.append(reason is Reason.NO_TABLET or self._is_of_other_size(measurement))
        is_stained = measurement and (measurement.colour_delta_e or 0) > STAINED_DELTA_E
        if stage1_map is not None and reason in (Reason.GOOD, Reason.DEFECT) and not is_stained:
            self._floors.append(_floor(stage1_map))

    def note_crop(self, crop: Picture) -> None:
        if len(self._edge_widths) < SHARPNESS_CROPS:
            self._edge_widths.append(edge_width(crop))

    def _is_of_other_size(self, measured: Measurement | None) -> bool:
        if not measured:
            return False
        length, width = self._geometry.length.typical, self._geometry.width.typical
        shares = measured.length_px / length - 1, measured.width_px / width - 1
        return min(map(abs, shares)) > OTHER_SIZE_SHARE

    def warnings(self) -> list[str]:
        causes, cure = [], CURE
        if self._belt_gaps and (gap := median(self._belt_gaps)) > BELT_DELTA_E:
            causes.append(f"the background differs by {gap:.0f} delta E")
        if self._edge_widths:
            blur = median(self._edge_widths) / median(map(edge_width, self._good_crops)) - 1
            if blur > MOST_BLUR:
                causes.append("they are blurred")
        if _most(self._are_strangers):
            causes.append("most show nothing of the product's size")
        if _most(self._are_rejected):
            if self._recipe.settings.calibrations and _most(self._are_photographs):
                causes.append("the recipe is from the line's camera, and they are not")
                cure = CAPTURE_CURE
            elif self._scores_high_all_over():
                causes.append("the tablets score high all over, as in another light, focus or noise")
        return [f"{WARNING}: {'; '.join(causes)}. {cure}"] if causes else []

    def _scores_high_all_over(self) -> bool:
        needed = max(FEWEST_FLOORS, NEARLY_ALL * len(self._are_rejected))
        if len(self._floors) < needed:
            return False
        usual = median(_floor(self._cascade.judge(crop).stage1_map) for crop in self._good_crops)
        rise = min(FLOOR_RISE * (1 - usual), MOST_FLOOR_RISE * usual)
        return sum(floor - usual > rise for floor in self._floors) >= needed


def _floor(anomaly_map: Floats) -> float:
    """How the tablet scores away from any defect."""
    rows, columns = anomaly_map.shape
    middle = anomaly_map[rows // 5 : rows - rows // 5, columns // 8 : columns - columns // 8]
    return float(np.quantile(middle, FLOOR_QUANTILE))


def _most(truths: list[bool]) -> bool:
    return 2 * sum(truths) > len(truths)
