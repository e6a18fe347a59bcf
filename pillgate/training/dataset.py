"""From folders of good tablets and of known defects to the product's geometry and the training crops."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

import numpy as np

from pillgate.core.errors import BadInput, naming_camera
from pillgate.core.files import legible
from pillgate.core.progress import Progress, of_camera
from pillgate.core.verdicts import Reason
from pillgate.imaging.alignment import Signature
from pillgate.imaging.colour import ColourSample
from pillgate.imaging.files import check_picture, decode_picture, list_pictures, read_picture
from pillgate.imaging.fragments import dust_in_px
from pillgate.imaging.measurement import Gauge, MeasurementLimits, learn_limits
from pillgate.imaging.origin import Origin, ScaleCheck, by_camera, name_within, read_origins
from pillgate.imaging.pixels import Floats, Picture, is_colour
from pillgate.imaging.product import MAX_ENLARGEMENT, Crop, Product
from pillgate.inference.faces import Cue, FaceReader, Faces, look_of
from pillgate.inference.recipe import DEFECTS, TUNING, load_recipe
from pillgate.training.cameras import CameraPictures
from pillgate.training.defects.upright import upright
from pillgate.training.outlines import Survey, check_outlines, learn_product, spread, survey_pictures

FEWEST_PICTURES = 30
MOST_TABLETS = 5000
FEWEST_CROP_PIXELS, MOST_CROP_PIXELS = 64 * 64, 640 * 640
UPRIGHT_PICTURES = 30

MOST_PICTURES = 200  # every engine scores them all before it may run
MOST_MB = 200


@dataclass(frozen=True)
class Resolution:
    """As the user gave them, in mm a pixel."""

    mm_per_px: float | None = None  # of the pictures
    crop_mm_per_px: float | None = None

    def of_pictures(self, folder: Path, origins: list[Origin]) -> float | None:
        captured = origins[0].mm_per_px if origins else None
        if captured and self.mm_per_px not in (None, captured):
            raise BadInput(f"{folder} was captured at {captured} mm a pixel. Leave out --mm-per-px.")
        return captured or self.mm_per_px

    def crop_scale(self, mm_per_px: float | None) -> float | None:
        if not self.crop_mm_per_px:
            return None
        if not mm_per_px:
            raise BadInput("--crop-mm-per-px needs the pictures' own scale. Add --mm-per-px.")
        if self.crop_mm_per_px < mm_per_px / MAX_ENLARGEMENT:
            raise BadInput(
                f"The pictures have {mm_per_px:.3g} mm a pixel, so a finer crop than "
                f"{mm_per_px / MAX_ENLARGEMENT:.3g} would show no more. Raise --crop-mm-per-px."
            )
        return mm_per_px / self.crop_mm_per_px


AS_IT_COMES = Resolution()


@dataclass(frozen=True)
class FaceSample:
    looks: dict[Cue, Floats]
    axis_deg: float

    @classmethod
    def of(cls, crop: Crop) -> "FaceSample":
        return cls({cue: look_of(crop, cue) for cue in get_args(Cue)}, crop.contour.axis_deg)


@dataclass
class Dataset:
    """One camera's."""

    camera: CameraPictures
    product: Product
    origins: list[Origin]
    signatures: list[Signature]  # of some of its tablets
    crops: dict[Path, list[Picture]] = field(default_factory=dict)  # by source photograph
    set_aside: dict[Path, str] = field(default_factory=dict)
    colours: dict[Path, list[ColourSample]] = field(default_factory=dict)
    face_samples: dict[Path, list[FaceSample]] = field(default_factory=dict)
    mm_per_px: float | None = None
    faces: Faces | None = None

    def cut_crops(self, product: Product, progress: Progress) -> None:
        """Anew, from every picture."""
        paths, dust_px = self.camera.paths, dust_in_px(self.mm_per_px)
        self.product = upright(product, map(read_picture, spread(paths, UPRIGHT_PICTURES)))
        self.crops, self.set_aside = {}, {}
        first_with: dict[bytes, Path] = {}
        for path in progress(paths, "Cropping"):
            picture = read_picture(path)
            # A copy on each side of the split would make the held-out scores look better than they are.
            original = first_with.setdefault(hashlib.sha256(picture.tobytes()).digest(), path)
            found = self.product.crops(picture, dust_px)
            crops = [crop for crop in found if isinstance(crop, Crop)]
            if original != path:
                self.put_aside(path, f"a copy of {original.name}")
            elif crops:
                self.crops[path] = [crop.pixels for crop in crops]
                self.colours[path] = [ColourSample.of(crop, self.product.geometry) for crop in crops]
                self.face_samples[path] = [FaceSample.of(crop) for crop in crops if crop.signature]
            else:
                reason = next(why for why in found if isinstance(why, Reason))
                self.put_aside(path, reason.replace("_", " "))

    def faces_in(self, path: Path) -> list[int | None]:
        """Which each of its crops shows, once the `faces` are known."""
        assert self.faces
        reader = FaceReader(self.faces)
        return [reader.face_of(sample.looks[self.faces.told_by]) for sample in self.face_samples[path]]

    def put_aside(self, path: Path, why: str) -> None:
        self.crops.pop(path, None)
        self.set_aside[path] = why

    def stacked(self, paths: list[Path]) -> Floats:
        return np.stack([crop for path in paths for crop in self.crops[path]])

    def limits(self, mm_per_px: float | None) -> MeasurementLimits:
        samples = [sample for path in self.crops for sample in self.colours[path]]
        return learn_limits(samples, self.product.geometry, mm_per_px)

    def check_enough(self) -> None:
        _check_count(self.camera.folder, len(self.crops), "different, usable pictures")


def load_dataset(folder: Path, progress: Progress, resolution: Resolution = AS_IT_COMES) -> Dataset:
    """Of a folder of one camera's pictures."""
    [dataset] = load_datasets([CameraPictures(folder, list_pictures(folder))], progress, resolution)
    return dataset


def load_datasets(
    cameras: Sequence[CameraPictures], progress: Progress, resolution: Resolution = AS_IT_COMES
) -> list[Dataset]:
    """For each camera, enough good crops to teach from, with outlines that can be trusted."""
    for camera in cameras:
        _check_count(camera.folder, len(camera.paths), "pictures")
    datasets = []
    for camera in cameras:
        with naming_camera(camera.name):
            dataset, survey = crop_all(camera, of_camera(camera.name, progress), resolution)
            check_outlines(survey, dataset.set_aside)
            dataset.check_enough()
        datasets.append(dataset)
    return datasets


def crop_all(
    camera: CameraPictures, progress: Progress, resolution: Resolution = AS_IT_COMES
) -> tuple[Dataset, Survey]:
    """Reads each picture twice rather than keep them all in memory."""
    origins = read_origins(camera.paths)
    if camera.mm_per_px:
        resolution = replace(resolution, mm_per_px=camera.mm_per_px)
    mm_per_px = resolution.of_pictures(camera.folder, origins)
    crop_scale = resolution.crop_scale(mm_per_px)
    for path in camera.paths:
        check_picture(path)
    survey = survey_pictures(camera.folder, camera.paths, MOST_TABLETS, progress)
    product = learn_product(survey, crop_scale)
    height, width, _ = product.geometry.crop_shape
    if crop_scale and not FEWEST_CROP_PIXELS <= height * width <= MOST_CROP_PIXELS:
        raise BadInput(
            f"At {resolution.crop_mm_per_px:g} mm a pixel a crop would be {width} x {height}, and it must "
            f"have {FEWEST_CROP_PIXELS:,} to {MOST_CROP_PIXELS:,} pixels. Change --crop-mm-per-px."
        )
    dataset = Dataset(camera, product, origins, survey.signatures(product.geometry), mm_per_px=mm_per_px)
    dataset.cut_crops(product, progress)
    return dataset, survey


def _check_count(folder: Path, count: int, what: str) -> None:
    if count < FEWEST_PICTURES:
        raise BadInput(
            f"{folder} has too few {what}: {count}. Teaching needs at least {FEWEST_PICTURES}, "
            "and does best with 200 or more."
        )
    if count > MOST_TABLETS:
        raise BadInput(f"{folder} has too many {what}: {count}. Teach from at most {MOST_TABLETS}.")


def load_defects(
    folder: Path | None, replaced: Path | None, cameras: Sequence[str] = ()
) -> dict[str, dict[str, bytes]]:
    """By camera, the files in `folder`, after those that the recipe to be replaced has kept."""
    defects = _kept_defects(replaced, cameras) if replaced else {}
    if folder:
        for camera, paths in by_camera(list_pictures(folder), cameras).items():
            _add_defects(defects.setdefault(camera, {}), folder, paths, camera)
    return {camera: defects.get(camera, {}) for camera in cameras or [""]}


def _kept_defects(replaced: Path, cameras: Sequence[str]) -> dict[str, dict[str, bytes]]:
    cure = "To replace it and lose its known defects, add --forget-defects."
    if not any(any(replaced.glob(f"*{name}")) for name in (DEFECTS, TUNING)):
        return {}
    try:
        models = load_recipe(replaced).per_camera
    except BadInput as error:
        raise BadInput(f"{error} {cure}") from None
    kept = {one.camera: one.defects | (one.tuning.defects if one.tuning else {}) for one in models}
    for camera, files in kept.items():
        if files and camera not in (cameras or [""]):
            whose = f"camera {camera}, which is not taught now" if camera else "a camera that has no name"
            raise BadInput(f"{replaced} has known defects from {whose}. {cure}")
    return kept


def _add_defects(files: dict[str, bytes], folder: Path, paths: list[Path], camera: str) -> None:
    for path in paths:
        read_picture(path)
        name = legible(name_within(folder, path, camera).as_posix())
        content = path.read_bytes()
        if content not in files.values():
            files[f"{len(files)}/{name}" if name in files else name] = content
        if len(files) > MOST_PICTURES or sum(map(len, files.values())) > MOST_MB * 1_000_000:
            raise BadInput(
                f"{folder} takes the known defects past {MOST_PICTURES} pictures or {MOST_MB} MB. "
                "Keep only the faintest."
            )


def crop_defects(
    files: dict[str, bytes], product: Product, dust_px: float | None = None, gauge: Gauge | None = None
) -> list[tuple[str, Picture]]:
    """Every tablet in them counts as defective. One that its contour or the gauge rejects needs no crop."""
    crops, scale = [], ScaleCheck(product)
    for name, content in files.items():
        picture = decode_picture(content, name)
        found = product.crops(picture, dust_px)
        if found == [Reason.NO_TABLET] or is_colour(picture) != product.geometry.colour:
            raise BadInput(
                f"The known defect {name} shows no tablet, or is from another camera than the good ones. "
                "Remove it; if the recipe has kept it, add --forget-defects."
            )
        whole = [crop for crop in found if isinstance(crop, Crop)]
        crops += [(name, crop.pixels) for crop in whole if not (gauge and gauge.measure(crop).fault)]
        reasons = [Reason.DEFECT if isinstance(crop, Crop) else crop for crop in found]
        scale.note(f"The known defect {name}", picture, reasons)
    try:
        scale.conclude()
    except BadInput as error:
        raise BadInput(f"{error} If the recipe has kept it, add --forget-defects.") from None
    return crops
