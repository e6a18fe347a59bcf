"""`teach --preview`: the outlines and crops that teaching would use, with no network."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import can_create, legible
from pillgate.core.progress import Progress
from pillgate.imaging.files import list_pictures, read_picture, write_picture
from pillgate.imaging.pixels import Picture
from pillgate.imaging.segmentation import Contour
from pillgate.inference.inspection import captioned, contact_sheet
from pillgate.training.dataset import MOST_TABLETS, Dataset, crop_all
from pillgate.training.outlines import Survey, UntrustedOutlines, check_outlines, spread

SHEET, CROPS = "outlines.png", "crops"
CARDS, COLUMNS, CARD_PX = 24, 6, 300
AROUND_SHARE = 0.7  # of an object's length: room to see a shadow, or a half that was missed


@dataclass(frozen=True)
class PreviewReport:
    """Its fields are the keys of `teach --preview --json`."""

    tablets: int
    pictures: int  # that are not set aside
    length_px: float
    width_px: float
    set_aside: dict[str, str]
    sheet: str
    crops: str


def write_preview(good_dir: Path, folder: Path, progress: Progress) -> PreviewReport:
    paths = list_pictures(good_dir)
    _check_destination(good_dir, folder)
    if len(paths) > MOST_TABLETS:
        raise BadInput(f"{good_dir} has too many pictures: {len(paths)}. Teach from at most {MOST_TABLETS}.")
    for stale in (folder / CROPS).glob("*.png"):
        stale.unlink()
    try:
        dataset, survey = crop_all(good_dir, paths, progress)
        write_picture(folder / SHEET, draw_outlines(survey, dataset.set_aside))
        _write_crops(dataset, folder / CROPS)
        check_outlines(survey, dataset.set_aside)
    except UntrustedOutlines as doubt:
        raise shown(doubt, folder / SHEET) from None
    geometry = dataset.product.geometry
    return PreviewReport(
        tablets=sum(map(len, dataset.crops.values())),
        pictures=len(dataset.crops),
        length_px=round(geometry.length.typical, 1),
        width_px=round(geometry.width.typical, 1),
        set_aside={str(path): why for path, why in sorted(dataset.set_aside.items())},
        sheet=str(folder / SHEET),
        crops=str(folder / CROPS),
    )


def shown(doubt: UntrustedOutlines, sheet: Path) -> BadInput:
    """Draws the outlines, and gives the refusal that points to them."""
    write_picture(sheet, draw_outlines(doubt.survey, doubt.set_aside))
    return BadInput(f"{doubt} {sheet} shows the outlines.")


def _check_destination(good_dir: Path, folder: Path) -> None:
    good, crops = good_dir.resolve(), (folder / CROPS).resolve()
    if crops.is_relative_to(good) or good.is_relative_to(crops):
        raise BadInput(
            f"A preview in {folder} would mix with the pictures of {good_dir}. Name another folder."
        )
    if not can_create(crops / SHEET):
        raise BadInput(f"Cannot write in {folder}. Name another folder.")
    if any(crops.glob("*")) and not (folder / SHEET).exists():
        raise BadInput(f"{folder / CROPS} holds files, and is no earlier preview. Name a new folder.")


def _write_crops(dataset: Dataset, folder: Path) -> None:
    taken: set[str] = set()
    for path, crops in dataset.crops.items():
        stem = "-".join(path.relative_to(dataset.folder).with_suffix("").parts)
        for crop in crops:
            name, number = stem, 1
            while name.lower() in taken:
                number += 1
                name = f"{stem}-{number}"
            taken.add(name.lower())
            write_picture(folder / f"{name}.png", crop)


def draw_outlines(survey: Survey, set_aside: dict[Path, str]) -> Picture:
    """Pictures that were set aside come first, but take at most half of the sheet."""
    odd = spread([path for path in survey.outlines if path in set_aside], CARDS // 2)
    usual = spread([path for path in survey.outlines if path not in set_aside], CARDS - len(odd))
    cards = [_card(path, survey.outlines[path], set_aside.get(path)) for path in odd + usual]
    return contact_sheet(cards, min(COLUMNS, len(cards)))


def _card(path: Path, contours: list[Contour], why: str | None) -> Picture:
    picture, corner = read_picture(path), np.zeros(2, int)
    if contours:
        points, margin = np.vstack([one.points for one in contours]), AROUND_SHARE * contours[0].length
        corner = np.maximum(points.min(axis=0) - margin, 0).astype(int)
        right, bottom = (points.max(axis=0) + margin).astype(int)
        picture = picture[corner[1] : bottom, corner[0] : right]
    scale = CARD_PX / max(picture.shape[:2])
    size = [max(1, round(scale * side)) for side in picture.shape[1::-1]]
    card = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    rims = [np.rint(16 * ((one.points - corner + 0.5) * scale - 0.5)).astype(np.int32) for one in contours]
    cv2.polylines(card, rims, True, (255, 0, 0) if why else (0, 200, 0), 1, cv2.LINE_AA, shift=4)
    name = legible(path.name)[-16:]
    return captioned(card, f"{name}: {why}" if why else name, CARD_PX, is_good=not why)
