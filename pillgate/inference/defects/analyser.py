"""From a rejected tablet to its defects, each with its outline, size and kind."""

from functools import cached_property

import cv2
import numpy as np

from pillgate.core.verdicts import Reason
from pillgate.imaging.alignment import placement
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.product import Crop
from pillgate.imaging.segmentation import Contour
from pillgate.inference.defects.appearance import Appearance
from pillgate.inference.defects.defect import Defect, Kind, extent, moved, outlines_of
from pillgate.inference.defects.marks import MOST_MARKS, Blemish, find_marks
from pillgate.inference.defects.naming import kind_by_rules
from pillgate.inference.defects.rim import fibres_at_rim, fit_rim, misfit_pieces
from pillgate.inference.defects.traits import traits_of
from pillgate.inference.recipe import Recipe, SampleKind

LEAST_DELTA_E, DELTA_E_MARGIN = 4.0, 1.25  # the second is over that of the good tablets
PLAIN_CONTRAST = 40  # levels; a tablet's colour explains a fainter mark
PLAIN_AREA_PX = 30
SAME_SHAPE_SHARE = 0.04
LEAST_CHIP_DEPTH = 0.1  # on average, over its width; a shorter tablet lacks only a thin crescent
FIBRE_GAP_PX = 12  # of a crop: the rim hides so much of a fibre that crosses it
FIBRE_BREADTH_SHARE = 0.15  # of its length, bends and all


def can_show_defects(reason: Reason) -> bool:
    """Whether a tablet with no anomaly map is worth a look. A hair on it makes it `touching`."""
    return reason.is_defect or reason is Reason.TOUCHING


class DefectAnalyser:
    """Make one for a recipe and keep it: its first tablet takes a few tenths of a second."""

    def __init__(self, recipe: Recipe) -> None:
        self.product, self._mm_per_px = recipe.product, recipe.settings.mm_per_px
        self._good = recipe.reference.crops[recipe.reference.of(SampleKind.GOOD)]
        self._scale = self.product.geometry.crop_scale
        classifier = recipe.settings.defect_kinds
        self._kind_of = classifier.kind_of if classifier else kind_by_rules
        faces = recipe.settings.faces
        self._kind_of_wrong_faces = Kind.COLOUR if faces and faces.told_by == "colour" else Kind.PRINT

    @cached_property
    def appearance(self) -> Appearance:
        return Appearance(self._good)

    def prepare(self) -> None:
        """Does now what would make the first tablets slow."""
        appearance = self.appearance
        for mark in find_marks(appearance, appearance.levelled(self._good[0]), np.ones((1, 1))):
            traits_of(mark, appearance)

    def find(
        self,
        picture: Picture,
        reason: Reason,
        crop: Crop | None = None,
        anomaly_map: Floats | None = None,
        contour: Contour | None = None,
    ) -> list[Defect]:
        """Worst first. A defective tablet has at least one, and so has a doubtful one whose map is given.

        The map is in units of the threshold, and of any size. Without a crop, `contour` says which object of
        the picture is meant; by default the largest.
        """
        if anomaly_map is None and not can_show_defects(reason):
            return []
        contour = crop.contour if crop else contour or next(iter(self.product.contours(picture)), None)
        if contour is None:
            return []
        if reason is Reason.WRONG_FACES:  # no one place is at fault
            return [self._whole(contour, self._kind_of_wrong_faces)]
        if reason in (Reason.TOO_SMALL, Reason.TOO_LARGE):
            return self._of_wrong_size(picture, contour, missing=reason is Reason.TOO_SMALL)
        if reason is Reason.TOUCHING and anomaly_map is None:
            return self._of_touching(picture, contour)
        # What is left of the reasons that judge a tablet without its map is its shade and its colour.
        is_off_colour = reason.is_defect and reason is not Reason.DEFECT
        if is_off_colour and (anomaly_map is None or anomaly_map.max() <= 1):
            return [self._whole(contour, Kind.COLOUR)]
        return self._of_face(crop or self.product.crop(picture, contour), anomaly_map, is_off_colour)

    def _of_face(self, crop: Crop, anomaly_map: Floats | None, is_off_colour: bool = False) -> list[Defect]:
        levelled = self.appearance.levelled(crop.pixels)
        marks = find_marks(self.appearance, levelled, anomaly_map)
        colour = []
        limits = np.maximum(LEAST_DELTA_E, DELTA_E_MARGIN * self.appearance.usual_colour_shift)
        if is_off_colour or (levelled.colour_shift > limits).any():
            colour = [self._whole(crop.contour, Kind.COLOUR)]
            marks = [mark for mark in marks if _contrast(mark) > PLAIN_CONTRAST]
        defects = [self._named(mark, crop) for mark in marks]
        defects = self._with_fibres(defects, fibres_at_rim(crop.picture, crop.contour.points, self._scale))
        return (colour + defects)[:MOST_MARKS] or [self._whole(crop.contour, Kind.OTHER)]

    def _of_touching(self, picture: Picture, contour: Contour) -> list[Defect]:
        """A crumb beside it is no defect of the tablet. But a fibre, or a chip's core, passes for one."""
        if self.product.geometry.fault(contour):
            return []
        crop = self.product.crop(picture, contour)
        marks = find_marks(self.appearance, self.appearance.levelled(crop.pixels), None)
        if ends := fibres_at_rim(picture, contour.points, self._scale):
            pieces = [self._placed(mark, crop, Kind.OTHER) for mark in marks]
            return [defect for defect in self._with_fibres(pieces, ends) if defect.kind == Kind.FIBRE]
        plain = (
            mark for mark in marks if _contrast(mark) > PLAIN_CONTRAST and mark.mask.sum() >= PLAIN_AREA_PX
        )
        named = (self._named(mark, crop) for mark in plain)
        return [defect for defect in named if defect.kind == Kind.CHIP or defect.kind not in list(Kind)]

    def _of_wrong_size(self, picture: Picture, contour: Contour, *, missing: bool) -> list[Defect]:
        geometry, depth = self.product.geometry, self.appearance.depth
        ratios = contour.length / geometry.length.typical, contour.width / geometry.width.typical
        factors = *ratios, (contour.area / geometry.area.typical) ** 0.5
        is_same_shape = (
            max(factors) / min(factors) < 1 + SAME_SHAPE_SHARE and abs(min(factors) - 1) > SAME_SHAPE_SHARE
        )
        start = placement(contour.centre, contour.axis_deg, self._scale, (depth.shape[1] / 2, len(depth) / 2))
        defects = []
        if not is_same_shape and (to_crop := fit_rim(contour.points, start, depth)) is not None:
            for piece in misfit_pieces(moved(contour.points, to_crop), depth, missing=missing):
                is_chip = missing and cv2.contourArea(piece) > LEAST_CHIP_DEPTH * extent(piece) ** 2
                outline = moved(piece, cv2.invertAffineTransform(to_crop))
                defects.append(self._defect([outline], Kind.CHIP if is_chip else Kind.OTHER))
        ends = [] if missing else fibres_at_rim(picture, contour.points, self._scale)
        return self._with_fibres(defects, ends)[:MOST_MARKS] or [self._whole(contour, Kind.OTHER)]

    def _with_fibres(self, defects: list[Defect], ends: list[Floats]) -> list[Defect]:
        """What runs on over the belt is a fibre, whatever it looks like on the tablet."""
        if not ends:
            return defects
        outlines, others = list(ends), []
        for defect in defects:
            points = np.concatenate(defect.outlines)
            gap = min(np.linalg.norm(points[:, None] - end, axis=2).min() for end in ends)
            sides = cv2.minAreaRect(np.concatenate([points, *ends]).astype(np.float32))[1]
            is_in_line = len(ends) > 1 and min(sides) < FIBRE_BREADTH_SHARE * max(sides)
            if is_in_line or gap * self._scale < FIBRE_GAP_PX:
                outlines += defect.outlines
            else:
                others.append(defect)
        fibre = self._defect(outlines, Kind.FIBRE)
        return [*others, fibre] if others and others[0] is defects[0] else [fibre, *others]

    def _named(self, mark: Blemish, crop: Crop) -> Defect:
        kind = self._kind_of(traits_of(mark, self.appearance)) if mark.is_located else Kind.OTHER
        return self._placed(mark, crop, kind)

    def _placed(self, mark: Blemish, crop: Crop, kind: str) -> Defect:
        to_picture = cv2.invertAffineTransform(crop.cut.from_picture)
        return self._defect([moved(one + mark.corner, to_picture) for one in outlines_of(mark.mask)], kind)

    def _whole(self, contour: Contour, kind: Kind) -> Defect:
        return Defect.within([contour.points], kind, self._mm_per_px, pixel_px=0)

    def _defect(self, outlines: list[Floats], kind: str) -> Defect:
        return Defect.within(outlines, kind, self._mm_per_px, 1 / self._scale)


def _contrast(mark: Blemish) -> float:
    return float(cv2.mean(mark.mismatch.excess, mark.mask)[0])
