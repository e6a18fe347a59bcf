"""Judges pictures and videos as the line would judge the same tablets, and draws why."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import legible
from pillgate.core.progress import Progress
from pillgate.core.verdicts import Measurement, Reason
from pillgate.imaging.crop import enlarged
from pillgate.imaging.files import check_picture, read_picture
from pillgate.imaging.fragments import DUST_MM, dust_in_px
from pillgate.imaging.origin import ScaleCheck, captured_at
from pillgate.imaging.pixels import Floats, Picture, is_colour, plain, to_bytes
from pillgate.imaging.product import Crop, Product
from pillgate.imaging.segmentation import DUST_SHARE, Contour
from pillgate.imaging.video import Video, is_video
from pillgate.inference.cascade import Cascade, Judgement
from pillgate.inference.defects.analyser import DefectAnalyser
from pillgate.inference.defects.defect import Defect, Kind
from pillgate.inference.defects.drawing import outlined
from pillgate.inference.following import Sighting, best_sightings
from pillgate.inference.likeness import LikenessCheck
from pillgate.inference.recipe import Recipe

MOST_READERS = 8
MOST_PIXELS_AHEAD = 60_000_000  # of the pictures that are read while another is judged

PANEL_WIDTH = 352
CAPTION_HEIGHT = 28
MARGIN_SHARE = 0.2  # of an object's length
PAPER, RED, GREEN = (32, 32, 36), (255, 120, 110), (120, 220, 140)


@dataclass(frozen=True)
class Finding:
    """One object. It has a crop and a judgement only if its outline is that of one whole tablet."""

    picture: Picture
    reason: Reason
    contour: Contour | None = None
    crop: Crop | None = None
    measurement: Measurement | None = None
    judgement: Judgement | None = None
    defects: Sequence[Defect] = ()  # of a reject, worst first
    face: int | None = None  # which of two it shows, if the recipe tells them apart
    path: Path | None = None
    frame: int | None = None  # of a video, from 0
    time_s: float | None = None

    @property
    def passed(self) -> bool:
        return self.reason is Reason.GOOD


class _ObjectFinder(threading.local):
    """All the work that needs no engine. Each thread has its own."""

    def __init__(self, recipe: Recipe, dust_px: float | None) -> None:
        self._product, self._gauge, self._dust_px = recipe.product, recipe.gauge, dust_px

    def find(self, picture: Picture) -> list[Finding]:
        """A tablet that has yet to be scored is `unverified`."""
        crops = self._product.crops(picture, self._dust_px)
        contours = [] if all(isinstance(crop, Crop) for crop in crops) else _objects(picture, self._product)
        findings = []
        for index, crop in enumerate(crops):
            if isinstance(crop, Crop):
                finding = Finding(picture, Reason.UNVERIFIED, crop.contour, crop, self._gauge.measure(crop))
            elif contours:
                measured = self._gauge.measure_rejected(picture, crop, contours[index])
                finding = Finding(picture, crop, contours[index], measurement=measured)
            else:
                finding = Finding(picture, crop)
            findings.append(finding)
        return findings

    def find_in_file(self, path: Path) -> list[Finding]:
        return self.find(read_picture(path))


def _objects(picture: Picture, product: Product) -> list[Contour]:
    """Those for which `Product.crops` has an answer, in its order."""
    return [
        one for one in product.contours(picture) if one.area >= DUST_SHARE * product.geometry.area.typical
    ]


class PictureInspector:
    """With `names_defects`, each reject has its defects, which takes a few milliseconds."""

    def __init__(
        self, recipe: Recipe, cascade: Cascade, dust_px: float | None = None, *, names_defects: bool = True
    ) -> None:
        self._recipe, self._cascade = recipe, cascade
        self._faces = recipe.face_reader
        self._finder = _ObjectFinder(recipe, dust_px)
        self._analyser = DefectAnalyser(recipe) if names_defects else None

    def inspect(self, picture: Picture) -> list[Finding]:
        return list(map(self._judged, self._finder.find(picture)))

    def _judged(self, finding: Finding) -> Finding:
        if finding.crop and finding.measurement:
            judgement = self._cascade.judge(finding.crop.pixels)
            if judgement.reason is Reason.BAD_SCORE:
                return replace(finding, reason=finding.measurement.fault or judgement.reason, crop=None)
            reason, faces = finding.measurement.fault or judgement.reason, self._faces
            face = faces.shown_in(finding.crop) if faces else None
            if faces and face is None and reason is Reason.GOOD:
                reason = Reason.WRONG_FACES
            finding = replace(finding, reason=reason, judgement=judgement, face=face)
        if finding.passed or not self._analyser:
            return finding
        anomaly_map = finding.judgement.anomaly_map if finding.judgement else None
        defects = self._analyser.find(
            finding.picture, finding.reason, finding.crop, anomaly_map, finding.contour
        )
        return replace(finding, defects=defects)


class FileInspector(PictureInspector):
    """It also checks that the files suit the recipe."""

    def __init__(self, recipe: Recipe, cascade: Cascade, dust_mm: float | None = None) -> None:
        if dust_mm is not None and not (dust_mm > 0 and recipe.settings.mm_per_px):
            raise BadInput(
                "--dust-mm needs a size, and a recipe with a scale. Leave it out, or teach with --mm-per-px."
            )
        super().__init__(recipe, cascade, dust_in_px(recipe.settings.mm_per_px, dust_mm or DUST_MM))
        self._product = recipe.product
        self.warnings: list[str] = []  # once the last file has been inspected

    def inspect_files(
        self, paths: Sequence[Path], progress: Progress
    ) -> Generator[list[Finding], None, None]:
        """The objects of each picture, or of each frame of a video that shows some best. Close it after use.

        Show none before the last has come: their scale is only known then.
        """
        scale, likeness = ScaleCheck(self._product), LikenessCheck(self._recipe, self._cascade)
        captured = captured_at(self._recipe.settings.mm_per_px, paths)
        sizes = []
        for path in paths:
            if is_video(path):
                Video(path).check_opens()
            else:
                sizes.append((path, check_picture(path)))
        with closing(self._read_ahead(sizes)) as pictures:
            for path in progress(paths, "Inspecting"):
                for found in self._found_in_video(path) if is_video(path) else [next(pictures)]:
                    self._check_colour(path, found[0])
                    findings = [replace(self._judged(finding), path=path) for finding in found]
                    picture, is_captured = found[0].picture, path.parent in captured
                    if not is_captured:
                        scale.note(str(path), picture, [finding.reason for finding in findings])
                    likeness.note_picture(picture, is_captured=is_captured)
                    for finding in findings:
                        _note(finding, likeness)
                    yield findings
        self.warnings = likeness.warnings()
        self._cascade.finish()
        scale.conclude()

    def _check_colour(self, path: Path, largest: Finding) -> None:
        in_colour = self._product.geometry.colour
        if largest.reason is not Reason.NO_TABLET and is_colour(largest.picture) != in_colour:
            has, wants = ("grey", "colour") if in_colour else ("in colour", "grey")
            raise BadInput(
                f"{path} is {has}, but the recipe was taught from {wants} pictures. Use {wants} ones."
            )

    def _read_ahead(self, sizes: Sequence[tuple[Path, int]]) -> Generator[list[Finding], None, None]:
        """Other cores decode and segment the next pictures, while the engine scores this one."""
        readers = min(MOST_READERS, len(os.sched_getaffinity(0)))
        ahead: deque[tuple[Future[list[Finding]], int]] = deque()
        with ThreadPoolExecutor(readers) as pool:
            for path, pixels in sizes:
                while ahead and (
                    len(ahead) > 2 * readers or pixels + sum(size for _, size in ahead) > MOST_PIXELS_AHEAD
                ):
                    yield ahead.popleft()[0].result()
                ahead.append((pool.submit(self._finder.find_in_file, path), pixels))
            while ahead:
                yield ahead.popleft()[0].result()

    def _found_in_video(self, path: Path) -> Iterator[list[Finding]]:
        """It is read twice: to follow the objects, and then to judge each once."""
        video, frames, product = Video(path), [], self._product
        for number, (_, picture) in enumerate(video.frames()):
            frames.append([Sighting.of(number, *one) for one in enumerate(_objects(picture, product))])
        video.check_all_read()
        chosen: dict[int, list[Sighting]] = {}
        for one in best_sightings(frames, (picture.shape[1], len(picture)), product.geometry.width.typical):
            chosen.setdefault(one.frame, []).append(one)
        if not chosen:
            yield [Finding(picture, Reason.NO_TABLET)]
            return

        video = Video(path)
        for number, (time_s, picture) in enumerate(video.frames()):
            if number in chosen:
                found = self._finder.find(picture)
                yield [replace(found[one.index], frame=number, time_s=time_s) for one in chosen[number]]
        video.check_all_read()


def _note(finding: Finding, likeness: LikenessCheck) -> None:
    stage1_map = finding.judgement.stage1_map if finding.judgement else None
    likeness.note_object(finding.reason, finding.measurement, stage1_map)
    if finding.crop:
        likeness.note_crop(finding.crop.pixels)


def _heat_overlay(crop: Picture, anomaly_map: Floats) -> Picture:
    """As DTDD draws it, at 0.6 to the picture's 0.4. Dark red is the threshold, or the peak beyond it."""
    anomaly = enlarged(anomaly_map, crop) / max(1.0, float(anomaly_map.max()))
    colours = cv2.applyColorMap(to_bytes(255 * np.nan_to_num(anomaly)), cv2.COLORMAP_JET)[..., ::-1]
    return to_bytes(0.6 * colours + 0.4 * crop)


def draw_panels(finding: Finding) -> Picture:
    """The crop; its defects, or for a pass its heat map; and the verifier's map, if that ran."""
    if not (finding.crop and finding.judgement):
        return _draw_unscored(finding)
    crop, judgement = finding.crop.pixels, finding.judgement
    if finding.defects:
        panels = [crop, outlined(crop, finding.defects, finding.crop.cut.from_picture)]
    else:
        panels = [crop, _heat_overlay(crop, judgement.anomaly_map)]
    if judgement.verifier_map is not None:
        panels.append(_heat_overlay(crop, judgement.verifier_map))
    return np.hstack(panels)


def _draw_unscored(finding: Finding) -> Picture:
    """The part of its picture that shows which object is meant."""
    view, left, top = finding.picture, 0, 0
    if contour := finding.contour:
        margin = MARGIN_SHARE * contour.length
        left, top = (contour.points.min(axis=0) - margin).clip(min=0).astype(int).tolist()
        right, bottom = (contour.points.max(axis=0) + margin + 1).astype(int).tolist()
        view = view[top:bottom, left:right]
    scale = PANEL_WIDTH / max(view.shape[:2])
    size = [max(1, round(scale * side)) for side in view.shape[1::-1]]
    panel = cv2.resize(view, size, interpolation=cv2.INTER_AREA)
    if not finding.defects:
        return panel
    from_picture = scale * np.array([(1, 0, -left), (0, 1, -top)], float)
    return np.hstack([panel, outlined(panel, finding.defects, from_picture)])


def draw_finding(finding: Finding, label: str) -> Picture:
    caption = f"{legible(label)}: {finding.reason}"
    if finding.judgement:
        caption += f", score {finding.judgement.score:.2f}"
    if finding.defects:
        caption += f"; {describe_defects(finding.defects)}"
    panels = draw_panels(finding)
    return captioned(panels, caption, panels.shape[1], is_good=finding.passed)


def describe_defects(defects: Sequence[Defect]) -> str:
    def size(defect: Defect) -> str:
        if defect.kind == Kind.COLOUR:
            return ""
        return f" {defect.size_px:.0f} px" if defect.size_mm is None else f" {defect.size_mm:.2f} mm"

    return ", ".join(legible(defect.kind) + size(defect) for defect in defects)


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
