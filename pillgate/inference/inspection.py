"""Judges picture files, as the line would judge the same tablets."""

from dataclasses import dataclass
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.imaging.files import read_picture
from pillgate.imaging.pixels import Picture, is_colour
from pillgate.imaging.product import Crop, Product
from pillgate.inference.cascade import Cascade, Judgement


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


def inspect_file(path: Path, product: Product, cascade: Cascade) -> list[Finding]:
    picture = read_picture(path)
    findings = inspect_picture(picture, product, cascade)
    if is_colour(picture) != product.geometry.colour and findings[0].reason is not Reason.NO_TABLET:
        has, wants = ("grey", "colour") if product.geometry.colour else ("in colour", "grey")
        raise BadInput(f"{path} is {has}, but the recipe was taught from {wants} pictures. Use {wants} ones.")
    return findings


def inspect_picture(picture: Picture, product: Product, cascade: Cascade) -> list[Finding]:
    def judge(crop: Crop | Reason) -> Finding:
        if isinstance(crop, Reason):
            return Finding(picture, crop)
        judgement = cascade.judge(crop.pixels)
        if judgement.reason is Reason.BAD_SCORE:
            return Finding(picture, judgement.reason)
        return Finding(picture, judgement.reason, crop, judgement)

    return [judge(crop) for crop in product.crops(picture)]
