"""Judges pictures and videos as the line would judge the same tablets, and draws why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import legible
from pillgate.core.progress import Progress
from pillgate.core.verdicts import Reason
from pillgate.imaging.crop import enlarged, overlay
from pillgate.imaging.files import check_picture, read_picture
from pillgate.imaging.fragments import DUST_MM, dust_in_px
from pillgate.imaging.origin import ScaleCheck, captured_at
from pillgate.imaging.pixels import Floats, Picture, is_colour, plain, to_bytes
from pillgate.imaging.product import Crop, Product
from pillgate.imaging.segmentation import DUST_SHARE, Contour
from pillgate.imaging.video import Video, is_video
from pillgate.inference.cascade import Cascade, Judgement
from pillgate.inference.following import Sighting, best_sightings
from pillgate.inference.recipe import Recipe

PANEL_WIDTH = 352
CAPTION_HEIGHT = 28
MARGIN_PX = 24
PAPER, RED, GREEN = (32, 32, 36), (255, 120, 110), (120, 220, 140)


@dataclass(frozen=True)
class Finding:
    """One object. It has a crop and a judgement only if it is one whole tablet of the right size."""

    picture: Picture
    reason: Reason
    crop: Crop | None = None
    judgement: Judgement | None = None
    path: Path | None = None
    frame: int | None = None  # of a video, from 0
    time_s: float | None = None

    @property
    def passed(self) -> bool:
        return self.reason is Reason.GOOD


def inspect_files(
    paths: Sequence[Path], recipe: Recipe, cascade: Cascade, progress: Progress, dust_mm: float | None = None
) -> Iterator[list[Finding]]:
    """The objects of each picture, or of each frame of a video that shows some best.

    Show none before the last has come: their scale is only known then.
    """
    product, scale = recipe.product, ScaleCheck(recipe.product)
    if dust_mm is not None and not (dust_mm > 0 and recipe.settings.mm_per_px):
        raise BadInput(
            "--dust-mm needs a size, and a recipe with a scale. Leave it out, or teach with --mm-per-px."
        )
    dust_px = dust_in_px(recipe.settings.mm_per_px, dust_mm or DUST_MM)
    of_known_scale = captured_at(recipe.settings.mm_per_px, paths)
    for path in paths:
        if is_video(path):
            Video(path).check_opens()
        else:
            check_picture(path)
    for path in progress(paths, "Inspecting"):
        for picture, findings in _pictures_of(path, product, cascade, dust_px):
            if is_colour(picture) != product.geometry.colour and findings[0].reason is not Reason.NO_TABLET:
                has, wants = ("grey", "colour") if product.geometry.colour else ("in colour", "grey")
                raise BadInput(
                    f"{path} is {has}, but the recipe was taught from {wants} pictures. Use {wants} ones."
                )
            if path.parent not in of_known_scale:
                scale.note(str(path), picture, [finding.reason for finding in findings])
            yield [replace(finding, path=path) for finding in findings]
    cascade.finish()
    scale.conclude()


def _pictures_of(
    path: Path, product: Product, cascade: Cascade, dust_px: float | None
) -> Iterator[tuple[Picture, list[Finding]]]:
    if is_video(path):
        yield from _inspect_video(path, product, cascade, dust_px)
    else:
        picture = read_picture(path)
        yield picture, inspect_picture(picture, product, cascade, dust_px)


def inspect_picture(
    picture: Picture, product: Product, cascade: Cascade, dust_px: float | None = None
) -> list[Finding]:
    return [_judge(picture, crop, cascade) for crop in product.crops(picture, dust_px)]


def _judge(picture: Picture, crop: Crop | Reason, cascade: Cascade) -> Finding:
    if isinstance(crop, Reason):
        return Finding(picture, crop)
    judgement = cascade.judge(crop.pixels)
    if judgement.reason is Reason.BAD_SCORE:
        return Finding(picture, judgement.reason)
    return Finding(picture, judgement.reason, crop, judgement)


def _inspect_video(
    path: Path, product: Product, cascade: Cascade, dust_px: float | None
) -> Iterator[tuple[Picture, list[Finding]]]:
    """It is read twice: to follow the objects, and then to judge each once."""
    video, frames = Video(path), []
    for number, (_, picture) in enumerate(video.frames()):
        frames.append([Sighting.of(number, *one) for one in enumerate(_objects(picture, product))])
    video.check_all_read()
    chosen: dict[int, list[Sighting]] = {}
    for one in best_sightings(frames, (picture.shape[1], len(picture)), product.geometry.width.typical):
        chosen.setdefault(one.frame, []).append(one)
    if not chosen:
        yield picture, [Finding(picture, Reason.NO_TABLET)]
        return

    video = Video(path)
    for number, (time_s, picture) in enumerate(video.frames()):
        if number in chosen:
            crops = product.crops(picture, dust_px)
            judged = (_judge(_round(one, picture), crops[one.index], cascade) for one in chosen[number])
            yield picture, [replace(finding, frame=number, time_s=time_s) for finding in judged]
    video.check_all_read()


def _objects(picture: Picture, product: Product) -> list[Contour]:
    """Those for which `Product.crops` has an answer, in its order."""
    return [
        one for one in product.contours(picture) if one.area >= DUST_SHARE * product.geometry.area.typical
    ]


def _round(sighting: Sighting, picture: Picture) -> Picture:
    """The part of a frame that shows which object is meant."""
    (left, top), (right, bottom) = sighting.box.astype(int).tolist()
    rows = slice(max(0, top - MARGIN_PX), bottom + MARGIN_PX)
    return picture[rows, max(0, left - MARGIN_PX) : right + MARGIN_PX]


def _verifier_overlay(crop: Picture, anomaly_map: Floats) -> Picture:
    """As DTDD draws it, at 0.6 to the picture's 0.4. Dark red is the threshold, or the peak beyond it."""
    anomaly = enlarged(anomaly_map, crop) / max(1.0, float(anomaly_map.max()))
    colours = cv2.applyColorMap(to_bytes(255 * np.nan_to_num(anomaly)), cv2.COLORMAP_JET)[..., ::-1]
    return to_bytes(0.6 * colours + 0.4 * crop)


def draw_panels(finding: Finding) -> Picture:
    """The crop, its anomaly map, and the verifier's if that ran. With no score, the whole picture."""
    if not (finding.crop and finding.judgement):
        scale = PANEL_WIDTH / max(finding.picture.shape[:2])
        size = [max(1, round(scale * side)) for side in finding.picture.shape[1::-1]]
        return cv2.resize(finding.picture, size, interpolation=cv2.INTER_AREA)
    crop, second = finding.crop.pixels, finding.judgement.verifier_map
    verified = [] if second is None else [_verifier_overlay(crop, second)]
    return np.hstack([crop, overlay(crop, finding.judgement.anomaly_map), *verified])


def draw_finding(finding: Finding, label: str) -> Picture:
    panels = draw_panels(finding)
    caption = f"{legible(label)}: {finding.reason}"
    if finding.judgement:
        caption += f", score {finding.judgement.score:.2f}"
    return captioned(panels, caption, panels.shape[1], is_good=finding.passed)


def captioned(picture: Picture, caption: str, width: int, *, is_good: bool) -> Picture:
    card = _framed(picture, picture.shape[0] + CAPTION_HEIGHT, width)
    ink = GREEN if is_good else RED
    cv2.putText(card, caption, (6, len(card) - 9), cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink, 1, cv2.LINE_AA)
    return card


def contact_sheet(cards: Sequence[Picture], columns: int) -> Picture:
    height, width = np.max([card.shape[:2] for card in cards], axis=0) + 8
    blanks = [np.zeros((0, 0, 3), np.uint8)] * (-len(cards) % columns)
    cells = [_framed(card, height, width) for card in [*cards, *blanks]]
    return np.vstack([np.hstack(cells[at : at + columns]) for at in range(0, len(cells), columns)])


def _framed(picture: Picture, height: int, width: int) -> Picture:
    frame = plain(PAPER, height, width)
    frame[: picture.shape[0], : picture.shape[1]] = picture
    return frame
