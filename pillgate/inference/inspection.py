"""Judges picture files, as the line would judge the same tablets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.progress import Progress
from pillgate.core.verdicts import Reason
from pillgate.imaging.files import check_picture, read_picture
from pillgate.imaging.fragments import DUST_MM, dust_in_px
from pillgate.imaging.origin import ScaleCheck, captured_at
from pillgate.imaging.pixels import Picture, is_colour
from pillgate.imaging.product import Crop, Product
from pillgate.inference.cascade import Cascade, Judgement
from pillgate.inference.recipe import Recipe


@dataclass(frozen=True)
class Finding:
    """One object. It has a crop and a judgement only if it is one whole tablet of the right size."""

    picture: Picture
    reason: Reason
    crop: Crop | None = None
    judgement: Judgement | None = None

    @property
    def passed(self) -> bool:
        return self.reason is Reason.GOOD


def inspect_files(
    paths: Sequence[Path], recipe: Recipe, cascade: Cascade, progress: Progress, dust_mm: float | None = None
) -> Iterator[list[Finding]]:
    """The objects of each file. Show none before the last has come: their scale is only known then."""
    product, scale = recipe.product, ScaleCheck(recipe.product)
    if dust_mm is not None and not (dust_mm > 0 and recipe.settings.mm_per_px):
        raise BadInput(
            "--dust-mm needs a size, and a recipe with a scale. Leave it out, or teach with --mm-per-px."
        )
    dust_px = dust_in_px(recipe.settings.mm_per_px, dust_mm or DUST_MM)
    of_known_scale = captured_at(recipe.settings.mm_per_px, paths)
    for path in paths:
        check_picture(path)
    for path in progress(paths, "Inspecting"):
        picture = read_picture(path)
        findings = inspect_picture(picture, product, cascade, dust_px)
        if is_colour(picture) != product.geometry.colour and findings[0].reason is not Reason.NO_TABLET:
            has, wants = ("grey", "colour") if product.geometry.colour else ("in colour", "grey")
            raise BadInput(
                f"{path} is {has}, but the recipe was taught from {wants} pictures. Use {wants} ones."
            )
        if path.parent not in of_known_scale:
            scale.note(str(path), picture, [finding.reason for finding in findings])
        yield findings
    cascade.finish()
    scale.conclude()


def inspect_picture(
    picture: Picture, product: Product, cascade: Cascade, dust_px: float | None = None
) -> list[Finding]:
    def judge(crop: Crop | Reason) -> Finding:
        if isinstance(crop, Reason):
            return Finding(picture, crop)
        judgement = cascade.judge(crop.pixels)
        if judgement.reason is Reason.BAD_SCORE:
            return Finding(picture, judgement.reason)
        return Finding(picture, judgement.reason, crop, judgement)

    return [judge(crop) for crop in product.crops(picture, dust_px)]
