"""Judges picture files, as the line would judge the same tablets."""

from dataclasses import dataclass
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason, judge_score
from pillgate.imaging.files import read_picture
from pillgate.imaging.pixels import Floats, Picture, is_colour
from pillgate.imaging.product import Crop, Product
from pillgate.inference.scorer import Scorer


@dataclass(frozen=True)
class Finding:
    """One object. It has a crop, a map and a score only if it is one whole tablet of the right size."""

    picture: Picture
    reason: Reason
    score: float | None = None
    crop: Crop | None = None
    heat_map: Floats | None = None

    @property
    def passed(self) -> bool:
        return self.reason is Reason.GOOD


def inspect_file(path: Path, product: Product, scorer: Scorer) -> list[Finding]:
    picture = read_picture(path)
    findings = inspect_picture(picture, product, scorer)
    if is_colour(picture) != product.geometry.colour and findings[0].reason is not Reason.NO_TABLET:
        has, wants = ("grey", "colour") if product.geometry.colour else ("in colour", "grey")
        raise BadInput(f"{path} is {has}, but the recipe was taught from {wants} pictures. Use {wants} ones.")
    return findings


def inspect_picture(picture: Picture, product: Product, scorer: Scorer) -> list[Finding]:
    def judge(crop: Crop | Reason) -> Finding:
        if isinstance(crop, Reason):
            return Finding(picture, crop)
        heat_map = scorer.heat_maps(crop.pixels[None])[0]
        score = float(heat_map.max())
        reason = judge_score(score)
        if reason is Reason.BAD_SCORE:
            return Finding(picture, reason)
        return Finding(picture, reason, score, crop, heat_map)

    return [judge(crop) for crop in product.crops(picture)]
