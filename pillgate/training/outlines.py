"""Learns a product's outline and way up from its pictures, and says when they are not to be trusted."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.progress import Progress, phase
from pillgate.imaging.alignment import (
    Signature,
    end_contrast,
    learn_end_contrast,
    learn_template,
    placement,
    signature,
)
from pillgate.imaging.files import read_picture
from pillgate.imaging.pixels import Floats, Picture, is_colour, is_mosaic
from pillgate.imaging.product import NEIGHBOUR_SHARE, Geometry, Product, learn_geometry, shade_of
from pillgate.imaging.segmentation import Contour, belt_colour, find_contours
from pillgate.imaging.silhouette import learning
from pillgate.imaging.silhouette.model import Silhouette
from pillgate.imaging.silhouette.segmenter import Segmenter

TEMPLATE_FACES = 100
MOST_SET_ASIDE = 1 / 3  # of the pictures, for their outlines
MOST_USUALLY_UNSEEN = 0.35  # of the rim
END_SHARE = 0.06  # of the length
FLAT_END, ROUND_END = 0.85, 0.75  # of the width, within END_SHARE of the tip
GHOST_LEVELS = 1.5
_OUTLINE_FAULTS = "too small", "too large", "touching"
_CONTRAST_CURE = "Use a belt whose colour differs from every part of the tablet, and light it from all sides."


@dataclass
class Survey:
    """What the pictures show. The lists have an entry for each whole tablet."""

    paths: list[Path]
    silhouette: Silhouette | None
    outlines: dict[Path, list[Contour]] = field(default_factory=dict)  # of every object
    tablets: list[Contour] = field(default_factory=list)
    shades: list[float] = field(default_factory=list)
    end_contrasts: list[Floats] = field(default_factory=list)
    belts: list[Floats] = field(default_factory=list)
    faces: list[tuple[Contour, Signature]] = field(default_factory=list)  # of some only
    colour: bool = False

    def signatures(self, geometry: Geometry) -> list[Signature]:
        """Of the `faces` that are of the product's size."""
        return [face for contour, face in self.faces if not geometry.fault(contour)] or [self.faces[0][1]]


class UntrustedOutlines(BadInput):
    """It carries the outlines, so that the user can be shown them."""

    def __init__(self, message: str, survey: Survey, set_aside: dict[Path, str] | None = None) -> None:
        super().__init__(message)
        self.survey, self.set_aside = survey, set_aside or {}


def spread(paths: list[Path], count: int) -> list[Path]:
    """From the whole folder, since one face's pictures may all come first."""
    return [paths[at] for at in np.linspace(0, len(paths) - 1, min(count, len(paths))).astype(int)]


def survey_pictures(folder: Path, paths: list[Path], most_tablets: int, progress: Progress) -> Survey:
    with phase(progress, "Finding the outline"):
        survey = Survey(paths, learning.learn_silhouette(map(_developed, spread(paths, learning.PICTURES))))
    no_tablet = f"Most pictures in {folder} show no whole tablet. Leave plain belt all round each one."
    if not survey.silhouette:
        survey.outlines = {
            path: find_contours(read_picture(path)) for path in spread(paths, learning.PICTURES)
        }
        raise UntrustedOutlines(no_tablet, survey)
    segmenter = Segmenter(survey.silhouette)
    example_by_colour: dict[bool, Path] = {}
    every = math.ceil(len(paths) / TEMPLATE_FACES)
    for number, path in enumerate(progress(paths, "Measuring")):
        picture = _developed(path)
        survey.outlines[path] = segmenter.contours(picture)
        whole = [contour for contour in survey.outlines[path] if not contour.cut_off]
        if not whole:
            continue
        tablets = [contour for contour in whole if contour.area > NEIGHBOUR_SHARE * whole[0].area]
        survey.tablets += tablets
        survey.shades += [shade_of(picture, tablet) for tablet in tablets]
        survey.end_contrasts += [end_contrast(picture, tablet) for tablet in tablets]
        survey.belts += [belt_colour(picture)] * len(tablets)
        if number % every == 0 or not survey.faces:
            some = tablets[: 1 + TEMPLATE_FACES // len(paths)]
            survey.faces += [(tablet, signature(picture, tablet)) for tablet in some]
        survey.colour = is_colour(picture)
        example_by_colour.setdefault(survey.colour, path)
        if len(example_by_colour) > 1:
            raise BadInput(
                f"{example_by_colour[False]} is grey, but {example_by_colour[True]} is in colour. "
                "Teach from one camera's pictures."
            )
        if len(survey.tablets) > most_tablets:
            raise BadInput(
                f"The first {number + 1} pictures in {folder} show over {most_tablets} tablets, "
                "which is the limit. Teach from fewer pictures."
            )
    if not survey.tablets:
        raise UntrustedOutlines(no_tablet, survey)
    return survey


def _developed(path: Path) -> Picture:
    picture = read_picture(path)
    if is_mosaic(picture):
        raise BadInput(
            f"{path} is a raw Bayer mosaic saved as grey, and does not say which pixel has which colour. "
            "Have the camera's software save colour pictures, or take them with `pillgate capture`."
        )
    return picture


def learn_product(survey: Survey, crop_scale: float | None = None) -> Product:
    belt = np.median(survey.belts, axis=0)
    try:
        geometry = learn_geometry(
            survey.tablets,
            survey.shades,
            belt,
            colour=survey.colour,
            silhouette=survey.silhouette,
            crop_scale=crop_scale,
        )
    except BadInput as error:
        raise UntrustedOutlines(str(error), survey) from None
    faces = survey.signatures(geometry)
    if geometry.oblong:
        axes_deg = np.array([tablet.axis_deg for tablet in survey.tablets])
        if contrast := learn_end_contrast(np.array(survey.end_contrasts), axes_deg, geometry.shade.typical):
            geometry = geometry.model_copy(update={"end_contrast": contrast})
            faces = faces[:1]  # its halves lay it, and no template is consulted
    return Product(geometry, learn_template(faces, oblong=geometry.oblong))


def check_outlines(survey: Survey, set_aside: dict[Path, str]) -> None:
    faults = Counter(why for why in set_aside.values() if why in _OUTLINE_FAULTS)
    unseen = float(np.median([tablet.unseen for tablet in survey.tablets]))
    if _is_half_a_capsule(survey):
        doubt = f"The outline seems to hold half a capsule, whose other half is too faint. {_CONTRAST_CURE}"
    elif unseen > MOST_USUALLY_UNSEEN:
        doubt = f"No edge shows along {unseen:.0%} of a tablet's outline. {_CONTRAST_CURE}"
    elif faults.total() > MOST_SET_ASIDE * len(survey.paths):
        doubt = (
            f"The outlines fail in {faults.total()} of {len(survey.paths)} pictures, most as "
            f"{faults.most_common(1)[0][0]}. Show whole tablets of one product, apart, on a clean belt."
        )
    else:
        return
    raise UntrustedOutlines(doubt, survey, set_aside)


def _is_half_a_capsule(survey: Survey) -> bool:
    """One end is cut square, and beyond that end something faint turns with the tablet."""
    views = []
    shown = [path for path, contours in survey.outlines.items() if contours]
    for path in spread(shown, learning.PICTURES):
        contour = survey.outlines[path][0]
        along, across = cv2.transform(
            contour.points[None], placement(contour.centre, contour.axis_deg, 1, (0, 0))
        )[0].T
        tips = (
            along > along.max() - END_SHARE * contour.length,
            along < along.min() + END_SHARE * contour.length,
        )
        front, back = (np.ptp(across[tip]) / contour.width for tip in tips)
        if max(front, back) > FLAT_END and min(front, back) < ROUND_END:
            views.append(_beyond_ends(read_picture(path), contour, 0 if front > back else 180))
    if 2 * len(views) <= min(len(shown), learning.PICTURES):
        return False
    # The belt's texture averages out, and shadows that follow the lamp fall alike at both ends.
    beyond_round, beyond_flat = np.abs(np.mean(views, axis=0)).max(axis=3).reshape(2, -1)
    return bool(np.quantile(beyond_flat, 0.9) > np.quantile(beyond_round, 0.9) + GHOST_LEVELS)


def _beyond_ends(picture: Picture, contour: Contour, turn_deg: float) -> Floats:
    """How the picture differs from the belt behind the contour and in front, where another half would be."""
    side = 16  # samples to its length
    scale = side / contour.length
    smooth = cv2.blur(picture, (max(1, round(1 / scale)),) * 2)
    matrix = placement(contour.centre, contour.axis_deg + turn_deg, scale, (1.5 * side, side / 2))
    belt = belt_colour(picture)
    view = cv2.warpAffine(smooth, matrix, (3 * side + 1, side + 1), borderValue=belt.tolist()) - belt
    return np.stack([view[:, : side - 3], view[:, 3 - side :]])
