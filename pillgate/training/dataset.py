"""From folders of good tablets and of known defects to the product's geometry and the training crops."""

import hashlib
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import legible
from pillgate.core.progress import Progress
from pillgate.core.verdicts import Reason
from pillgate.imaging.alignment import Signature, learn_template, signature
from pillgate.imaging.files import check_picture, decode_picture, list_pictures, read_picture
from pillgate.imaging.fragments import dust_in_px
from pillgate.imaging.origin import Origin, ScaleCheck, read_origins
from pillgate.imaging.pixels import Floats, Picture, is_colour
from pillgate.imaging.product import Crop, Product, learn_geometry, shade_of
from pillgate.imaging.segmentation import (
    FAINT_PART_PICTURES,
    Contour,
    belt_colour,
    find_contours,
    has_faint_part,
)
from pillgate.inference.recipe import DEFECTS, load_recipe

FEWEST_PICTURES = 30
MOST_TABLETS = 5000
TEMPLATE_FACES = 100

MOST_PICTURES = 200  # every engine scores them all before it may run
MOST_MB = 200


@dataclass
class Dataset:
    folder: Path
    product: Product
    origins: list[Origin]
    crops: dict[Path, list[Picture]] = field(default_factory=dict)  # by source photograph
    set_aside: dict[Path, str] = field(default_factory=dict)

    def put_aside(self, path: Path, why: str) -> None:
        self.crops.pop(path, None)
        self.set_aside[path] = why

    def stacked(self, paths: list[Path]) -> Floats:
        return np.stack([crop for path in paths for crop in self.crops[path]])

    def check_enough(self) -> None:
        _check_count(self.folder, len(self.crops), "different, usable pictures")


def load_dataset(folder: Path, progress: Progress) -> Dataset:
    """Reads each picture twice rather than keep them all in memory."""
    paths = list_pictures(folder)
    _check_count(folder, len(paths), "pictures")
    origins = read_origins(paths)
    for path in paths:
        check_picture(path)
    dataset = Dataset(folder, _learn_product(folder, paths, progress), origins)
    dust_px = dust_in_px(origins[0].mm_per_px if origins else None)
    first_with: dict[bytes, Path] = {}
    for path in progress(paths, "Cropping"):
        picture = read_picture(path)
        # A copy on each side of the split would make the held-out scores look better than they are.
        original = first_with.setdefault(hashlib.sha256(picture.tobytes()).digest(), path)
        found = dataset.product.crops(picture, dust_px)
        crops = [crop.pixels for crop in found if isinstance(crop, Crop)]
        if original != path:
            dataset.put_aside(path, f"a copy of {original.name}")
        elif crops:
            dataset.crops[path] = crops
        else:
            reason = next(why for why in found if isinstance(why, Reason))
            dataset.put_aside(path, reason.replace("_", " "))
    dataset.check_enough()
    return dataset


def _learn_product(folder: Path, paths: list[Path], progress: Progress) -> Product:
    contours: list[Contour] = []
    faces: list[tuple[Contour, Signature]] = []
    shades: list[float] = []
    belts = []
    example_by_colour: dict[bool, Path] = {}
    faint = has_faint_part(map(read_picture, paths[:: len(paths) // FAINT_PART_PICTURES]))
    # Drawn from the whole folder, since one face's pictures may all come first.
    every = math.ceil(len(paths) / TEMPLATE_FACES)
    for number, path in enumerate(progress(paths, "Measuring")):
        picture = read_picture(path)
        whole = [contour for contour in find_contours(picture, faint=faint) if not contour.cut_off]
        if not whole:
            continue
        tablets = [contour for contour in whole if contour.area > whole[0].area / 3]
        contours += tablets
        shades += [shade_of(picture, tablet) for tablet in tablets]
        if number % every == 0 or not faces:
            some = tablets[: 1 + TEMPLATE_FACES // len(paths)]
            faces += [(tablet, signature(picture, tablet)) for tablet in some]
        belts.append(belt_colour(picture))
        example_by_colour.setdefault(is_colour(picture), path)
        if len(example_by_colour) > 1:
            raise BadInput(
                f"{example_by_colour[False]} is grey, but {example_by_colour[True]} is in colour. "
                "Teach from one camera's pictures."
            )
        if len(contours) > MOST_TABLETS:
            raise BadInput(
                f"The first {number + 1} pictures in {folder} show over {MOST_TABLETS} tablets, "
                "which is the limit. Teach from fewer pictures."
            )

    if not contours:
        raise BadInput(f"No picture in {folder} shows a whole tablet. Leave plain belt all round each one.")
    _check_count(folder, len(contours), "whole tablets")
    geometry = learn_geometry(
        contours, shades, np.median(belts, axis=0), colour=True in example_by_colour, faint=faint
    )
    fitting = [face for contour, face in faces if not geometry.fault(contour)] or [faces[0][1]]
    return Product(geometry, learn_template(fitting, oblong=geometry.oblong))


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
    if replaced and (replaced / DEFECTS).exists():
        try:
            files = dict(load_recipe(replaced).defects)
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
    files: dict[str, bytes], product: Product, dust_px: float | None = None
) -> list[tuple[str, Picture]]:
    """Every tablet in them counts as defective. One that its contour rejects needs no crop."""
    crops, scale = [], ScaleCheck(product)
    for name, content in files.items():
        picture = decode_picture(content, name)
        found = product.crops(picture, dust_px)
        if found == [Reason.NO_TABLET] or is_colour(picture) != product.geometry.colour:
            raise BadInput(
                f"The known defect {name} shows no tablet, or is from another camera than the good ones. "
                "Remove it; if the recipe has kept it, add --forget-defects."
            )
        crops += [(name, crop.pixels) for crop in found if isinstance(crop, Crop)]
        reasons = [Reason.DEFECT if isinstance(crop, Crop) else crop for crop in found]
        scale.note(f"The known defect {name}", picture, reasons)
    try:
        scale.conclude()
    except BadInput as error:
        raise BadInput(f"{error} If the recipe has kept it, add --forget-defects.") from None
    return crops
