"""`teach --preview`: the outlines and crops that teaching would use, with no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import cv2
import numpy as np

from pillgate.core.errors import BadInput, naming_camera
from pillgate.core.files import can_create, legible
from pillgate.core.progress import Progress, of_camera
from pillgate.core.scanning import Sees
from pillgate.imaging.files import read_picture, write_picture
from pillgate.imaging.pixels import Picture
from pillgate.imaging.segmentation import Contour
from pillgate.inference.inspection import captioned, contact_sheet
from pillgate.training.cameras import CameraPictures, find_cameras
from pillgate.training.dataset import MOST_TABLETS, Dataset, crop_all
from pillgate.training.faces import FaceCounts, check_faces_option, count_faces, learn_faces
from pillgate.training.outlines import Survey, UntrustedOutlines, check_outlines, spread

SHEET, CROPS = "outlines.png", "crops"
FACE_PREFIXES = {0: "face1-", 1: "face2-", None: "unclear-"}
CARDS, COLUMNS, CARD_PX = 24, 6, 300
AROUND_SHARE = 0.7  # of an object's length: room to see a shadow, or a half that was missed

Report = TypeVar("Report")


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


@dataclass(frozen=True)
class CameraReport(Generic[Report]):
    """What `teach` or its preview says of one camera. A lone camera has only the `report`."""

    name: str
    sees: Sees | None
    two_faces: FaceCounts | None
    report: Report

    @classmethod
    def of(cls, dataset: Dataset, report: Report) -> "CameraReport[Report]":
        return cls(dataset.camera.name, dataset.camera.sees, count_faces(dataset), report)


def write_preview(
    good_dir: Path, folder: Path, progress: Progress, stated: Sequence[str] = (), faces: int | None = None
) -> list[CameraReport[PreviewReport]]:
    """Each of several cameras gets a subfolder. `stated` and `faces` are as in `TeachOptions`."""
    cameras = find_cameras(good_dir, stated)
    check_faces_option(cameras, faces)
    for camera in cameras:
        _check_destination(good_dir, folder / camera.name)
        if (count := len(camera.paths)) > MOST_TABLETS:
            raise BadInput(
                f"{camera.folder} has too many pictures: {count}. Teach from at most {MOST_TABLETS}."
            )
    datasets = [
        _outlined(camera, folder / camera.name, of_camera(camera.name, progress)) for camera in cameras
    ]
    try:
        learn_faces(datasets, faces, progress)
    finally:  # the crops show why the faces were refused
        for dataset in datasets:
            _write_crops(dataset, folder / dataset.camera.name / CROPS)
    return [CameraReport.of(dataset, _report(dataset, folder / dataset.camera.name)) for dataset in datasets]


def _outlined(camera: CameraPictures, folder: Path, progress: Progress) -> Dataset:
    for stale in (folder / CROPS).glob("*.png"):
        stale.unlink()
    dataset = None
    try:
        with naming_camera(camera.name):
            dataset, survey = crop_all(camera, progress)
            write_picture(folder / SHEET, draw_outlines(survey, dataset.set_aside))
            check_outlines(survey, dataset.set_aside)
    except UntrustedOutlines as doubt:
        if dataset:
            _write_crops(dataset, folder / CROPS)
        raise shown(doubt, folder / SHEET) from None
    return dataset


def _report(dataset: Dataset, folder: Path) -> PreviewReport:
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
        source = "-".join(path.relative_to(dataset.camera.folder).with_suffix("").parts)
        faces = dataset.faces_in(path) if dataset.faces else None
        for index, crop in enumerate(crops):
            stem = FACE_PREFIXES[faces[index]] + source if faces else source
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
