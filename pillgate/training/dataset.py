"""From folders of good tablets and of known defects to the product's geometry and the training crops."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import legible
from pillgate.core.progress import Progress
from pillgate.core.verdicts import Reason
from pillgate.imaging.colour import ColourSample
from pillgate.imaging.files import check_picture, decode_picture, list_pictures, read_picture
from pillgate.imaging.fragments import dust_in_px
from pillgate.imaging.measurement import Gauge, MeasurementLimits, learn_limits
from pillgate.imaging.origin import Origin, ScaleCheck, read_origins
from pillgate.imaging.pixels import Floats, Picture, is_colour
from pillgate.imaging.product import MAX_ENLARGEMENT, Crop, Product
from pillgate.inference.recipe import DEFECTS, TUNING, load_recipe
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


@dataclass
class Dataset:
    folder: Path
    product: Product
    origins: list[Origin]
    crops: dict[Path, list[Picture]] = field(default_factory=dict)  # by source photograph
    set_aside: dict[Path, str] = field(default_factory=dict)
    colours: dict[Path, list[ColourSample]] = field(default_factory=dict)
    mm_per_px: float | None = None

    def put_aside(self, path: Path, why: str) -> None:
        self.crops.pop(path, None)
        self.set_aside[path] = why

    def stacked(self, paths: list[Path]) -> Floats:
        return np.stack([crop for path in paths for crop in self.crops[path]])

    def limits(self, mm_per_px: float | None) -> MeasurementLimits:
        samples = [sample for path in self.crops for sample in self.colours[path]]
        return learn_limits(samples, self.product.geometry, mm_per_px)

    def check_enough(self) -> None:
        _check_count(self.folder, len(self.crops), "different, usable pictures")


def load_dataset(folder: Path, progress: Progress, resolution: Resolution = AS_IT_COMES) -> Dataset:
    """Enough good crops to teach from, with outlines that can be trusted."""
    paths = list_pictures(folder)
    _check_count(folder, len(paths), "pictures")
    dataset, survey = crop_all(folder, paths, progress, resolution)
    check_outlines(survey, dataset.set_aside)
    dataset.check_enough()
    return dataset


def crop_all(
    folder: Path, paths: list[Path], progress: Progress, resolution: Resolution = AS_IT_COMES
) -> tuple[Dataset, Survey]:
    """Reads each picture twice rather than keep them all in memory."""
    origins = read_origins(paths)
    mm_per_px = resolution.of_pictures(folder, origins)
    crop_scale = resolution.crop_scale(mm_per_px)
    for path in paths:
        check_picture(path)
    survey = survey_pictures(folder, paths, MOST_TABLETS, progress)
    product = upright(learn_product(survey, crop_scale), map(read_picture, spread(paths, UPRIGHT_PICTURES)))
    height, width, _ = product.geometry.crop_shape
    if crop_scale and not FEWEST_CROP_PIXELS <= height * width <= MOST_CROP_PIXELS:
        raise BadInput(
            f"At {resolution.crop_mm_per_px:g} mm a pixel a crop would be {width} x {height}, and it must "
            f"have {FEWEST_CROP_PIXELS:,} to {MOST_CROP_PIXELS:,} pixels. Change --crop-mm-per-px."
        )
    dataset, dust_px = Dataset(folder, product, origins, mm_per_px=mm_per_px), dust_in_px(mm_per_px)
    first_with: dict[bytes, Path] = {}
    for path in progress(paths, "Cropping"):
        picture = read_picture(path)
        # A copy on each side of the split would make the held-out scores look better than they are.
        original = first_with.setdefault(hashlib.sha256(picture.tobytes()).digest(), path)
        found = dataset.product.crops(picture, dust_px)
        crops = [crop for crop in found if isinstance(crop, Crop)]
        if original != path:
            dataset.put_aside(path, f"a copy of {original.name}")
        elif crops:
            dataset.crops[path] = [crop.pixels for crop in crops]
            dataset.colours[path] = [ColourSample.of(crop, dataset.product.geometry) for crop in crops]
        else:
            reason = next(why for why in found if isinstance(why, Reason))
            dataset.put_aside(path, reason.replace("_", " "))
    return dataset, survey


def _check_count(folder: Path, count: int, what: str) -> None:
    if count < FEWEST_PICTURES:
        raise BadInput(
            f"{folder} has too few {what}: {count}. Teaching needs at least {FEWEST_PICTURES}, "
            "and does best with 200 or more."
        )
    if count > MOST_TABLETS:
        raise BadInput(f"{folder} has too many {what}: {count}. Teach from at most {MOST_TABLETS}.")


def load_defects(folder: Path | None, replaced: Path | None) -> dict[str, bytes]:
    """The files in `folder`, after those that the recipe to be replaced has kept."""
    files: dict[str, bytes] = {}
    if replaced and any((replaced / name).exists() for name in (DEFECTS, TUNING)):
        try:
            old = load_recipe(replaced)
            files = old.defects | (old.tuning.defects if old.tuning else {})
        except BadInput as error:
            raise BadInput(
                f"{error} To replace it and lose its known defects, add --forget-defects."
            ) from None
    for path in list_pictures(folder) if folder else []:
        assert folder
        read_picture(path)
        name = legible(path.relative_to(folder).as_posix())
        content = path.read_bytes()
        if content not in files.values():
            files[f"{len(files)}/{name}" if name in files else name] = content
        if len(files) > MOST_PICTURES or sum(map(len, files.values())) > MOST_MB * 1_000_000:
            raise BadInput(
                f"{folder} takes the known defects past {MOST_PICTURES} pictures or {MOST_MB} MB. "
                "Keep only the faintest."
            )
    return files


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
