"""Draws tablets and capsules, good and damaged, as a relief under a lamp."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.progress import Progress
from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import Floats, Mask, Picture, to_bytes
from pillgate.training.synthetic_defects import PLAIN, SyntheticDefect, lump, walk

SIDE_PX = 384
LAMP = np.array([-0.25, -0.35, 0.90])

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Design:
    length_px: float = 300
    width_px: float = 170
    colour: Colour = (236, 206, 178)
    belt: Colour = (34, 44, 58)
    imprint: str = "PG 20"
    back_imprint: str | None = None  # half of the tablets then lie on their front
    cap_colour: Colour | None = None  # makes it a capsule
    speckles: int = 0
    mono: bool = False


PRODUCTS = {
    "oval": Design(),
    "round": Design(220, 220, colour=(170, 70, 80), belt=(210, 210, 205), imprint="A7"),
    "two-faced": Design(230, 230, colour=(190, 215, 235), imprint="K4", back_imprint="250"),
    "mono": Design(290, 150, colour=(225, 225, 225), imprint="M 12", mono=True),
    "speckled": Design(290, 190, colour=(225, 225, 220), belt=(18, 16, 30), imprint="FP", speckles=30),
    "pale-half": Design(
        310, 112, (222, 222, 218), (205, 205, 200), imprint="PG 75", cap_colour=(40, 70, 160)
    ),
}


def draw_tablet(
    design: Design, blemish: SyntheticDefect | None, rng: np.random.Generator, angle_deg: float = 0
) -> tuple[Picture, Mask]:
    """The picture, and where its defect is. The tablet turns, and the lamp does not."""
    y, x = np.mgrid[:SIDE_PX, :SIDE_PX].astype(np.float32) - SIDE_PX / 2
    half = np.array([design.length_px, design.width_px]) / 2 * rng.normal(1, 0.003)
    if design.cap_colour:
        radius = np.hypot(np.maximum(np.abs(x) - (half[0] - half[1]), 0), y) / half[1]
    else:
        power = 2 if design.length_px == design.width_px else 2.4
        radius = (np.abs(x / half[0]) ** power + np.abs(y / half[1]) ** power) ** (1 / power)
    depth = (1 - radius) * half[1]  # about the distance inside the rim
    cover = np.clip(depth + 0.5, 0, 1)

    dome = 0.22 * half[1] * (1 - np.minimum(radius, 1) ** 2) + 7 * (1 - np.exp(-np.maximum(depth, 0) / 6))
    text = design.back_imprint if design.back_imprint and rng.random() < 0.5 else design.imprint
    height = dome - rng.normal(3.2, 0.15) * _soft(_imprint(text, design), 1.6) + 0.07 * _grain(1.0, rng)
    paint = _coating(design, x < 0, rng)

    flaw = _flaw(blemish, half, rng) if blemish else np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    if blemish:
        _damage(blemish, flaw, height, paint, cover, rng)

    turn = cv2.getRotationMatrix2D((SIDE_PX / 2, SIDE_PX / 2), angle_deg, 1)
    lamp_x, lamp_y = LAMP[:2] @ turn[:, :2]
    slope_y, slope_x = np.gradient(height)
    light = (LAMP[2] - lamp_x * slope_x - lamp_y * slope_y) / np.sqrt(1 + slope_x**2 + slope_y**2)
    tablet = paint * (0.35 + 0.62 * np.clip(light, 0, 1))[..., None]
    picture = cover[..., None] * (tablet - design.belt)
    mask: Mask = np.where((flaw > 127) & (depth > 0), 255, 0).astype(np.uint8)
    if angle_deg:
        picture = cv2.warpAffine(picture.astype(np.float32), turn, mask.shape, flags=cv2.INTER_CUBIC)
        mask = cv2.warpAffine(mask, turn, mask.shape, flags=cv2.INTER_NEAREST)
    picture = design.belt + picture + rng.normal(0, 0.8, tablet.shape)
    return to_bytes(picture[..., [1, 1, 1]] if design.mono else picture), mask


def draw_dataset(
    folder: Path,
    design: Design,
    counts: tuple[int, int, int],
    seed: int,
    progress: Progress,
    kinds: Sequence[SyntheticDefect] = PLAIN,
    *,
    any_angle: bool = False,
) -> None:
    """In MVTec layout. `counts`: good to teach from, good to test, and of each kind of defect."""
    to_teach, to_test, of_each = counts
    jobs: list[tuple[str, SyntheticDefect | None, int]] = [
        ("train/good", None, number) for number in range(to_teach)
    ]
    jobs += [("test/good", None, number) for number in range(to_test)]
    jobs += [(f"test/{kind}", kind, number) for kind in kinds for number in range(of_each)]
    rng = np.random.default_rng(seed)
    for subfolder, blemish, number in progress(jobs, "Drawing tablets"):
        picture, mask = draw_tablet(design, blemish, rng, rng.uniform(0, 360) if any_angle else 0)
        write_picture(folder / subfolder / f"{number:03}.png", picture)
        if blemish:
            write_picture(folder / "ground_truth" / blemish / f"{number:03}_mask.png", np.dstack([mask] * 3))


def _coating(design: Design, on_cap: Mask, rng: np.random.Generator) -> Floats:
    colour = np.where(on_cap[..., None], design.cap_colour or design.colour, design.colour)
    paint: Floats = colour * rng.normal(1, 0.008) * (1 + 0.006 * _grain(5, rng))[..., None]
    if design.speckles:
        speckles = np.zeros((SIDE_PX, SIDE_PX), np.uint8)
        for place in rng.uniform(0, SIDE_PX, (3 * design.speckles, 2)):  # a third land on the tablet
            speckle = lump(place, rng.uniform(1, 4), rng)
            cv2.fillPoly(speckles, [speckle], (rng.uniform(60, 220),), cv2.LINE_AA)
        paint += _soft(speckles, 0.9)[..., None] * (np.array([150, 70, 90]) - paint)
    return paint


def _damage(
    blemish: SyntheticDefect,
    flaw: Mask,
    height: Floats,
    paint: Floats,
    cover: Floats,
    rng: np.random.Generator,
) -> None:
    """Changes the relief, the paint and the cover in place."""
    mark = _soft(flaw, 0.8)
    match blemish:
        case SyntheticDefect.SPOT:
            paint += rng.uniform(0.5, 0.85) * mark[..., None] * (np.array([70, 48, 36]) - paint)
        case SyntheticDefect.CRACK:
            height -= 3 * mark
            paint *= 1 - 0.45 * mark[..., None]
        case SyntheticDefect.SCRATCH:
            height -= mark * (2 + 0.3 * _grain(1.0, rng))
            paint += 0.7 * mark[..., None] * (250 - paint)
        case (
            SyntheticDefect.CHIP
        ):  # the coating is gone, the pale core shows, and a bite is missing from the rim
            height -= _soft(flaw, 2) * (6 + 0.9 * _grain(1.6, rng))
            paint += mark[..., None] * (np.array([244, 242, 236]) - paint)
            cover *= 1 - _soft(cv2.erode(flaw, np.ones((3, 3), np.uint8), iterations=14), 0.8)
        case SyntheticDefect.STAIN:
            paint *= 1 - rng.uniform(0.6, 1) * _soft(flaw, 4)[..., None] * (0.12, 0.22, 0.42)
        case SyntheticDefect.MOULD:
            height += mark * (1 + 0.5 * _grain(1.0, rng))
            paint += 0.6 * mark[..., None] * (np.array([84, 104, 78]) - paint)
        case SyntheticDefect.BUMP:
            height += rng.uniform(4, 7) * _soft(flaw, 3)
        case SyntheticDefect.FRAGMENT:  # of another tablet's core, stuck on
            height += _soft(flaw, 1.2) * (5 + 0.6 * _grain(1.6, rng))
            paint += 0.5 * mark[..., None] * (np.array([244, 242, 236]) - paint)


def _imprint(text: str, design: Design) -> Mask:
    letters = np.zeros((200, 800), np.uint8)
    cv2.putText(
        letters, text, (10, 150), cv2.FONT_HERSHEY_SIMPLEX, 3, (255,), thickness=3, lineType=cv2.LINE_AA
    )
    left, top, width, height = cv2.boundingRect(letters)
    scale = min(0.58 * design.length_px / width, 0.6 * design.width_px / height)
    matrix = np.array([[scale, 0, -scale * (left + width / 2)], [0, scale, -scale * (top + height / 2)]])
    matrix[:, 2] += SIDE_PX / 2
    return cv2.warpAffine(letters, matrix, (SIDE_PX, SIDE_PX))


def _flaw(blemish: SyntheticDefect, half: Floats, rng: np.random.Generator) -> Mask:
    angle = rng.uniform(0, 2 * np.pi)
    outward = half * (np.cos(angle), np.sin(angle))
    rim, within = SIDE_PX / 2 + 1.02 * outward, SIDE_PX / 2 + rng.uniform(0.3, 0.7) * outward
    flaw = np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    match blemish:
        case SyntheticDefect.SPOT:
            cv2.fillPoly(flaw, [lump(within, rng.uniform(4, 9), rng)], (255,), cv2.LINE_AA)
        case SyntheticDefect.CHIP:
            cv2.fillPoly(flaw, [lump(rim, rng.uniform(22, 36), rng)], (255,), cv2.LINE_AA)
        case SyntheticDefect.CRACK:
            cv2.polylines(flaw, [walk(rim, -outward, rng.uniform(70, 130), 0.5, rng)], False, (255,), 2)
        case SyntheticDefect.SCRATCH:
            heading = rng.normal(0, 30, 2) - outward
            cv2.polylines(flaw, [walk(within, heading, rng.uniform(50, 90), 0.06, rng)], False, (255,), 2)
        case SyntheticDefect.MOULD:
            for colony in rng.normal(within, 7, (16, 2)):
                cv2.fillPoly(flaw, [lump(colony, rng.uniform(1.5, 4), rng)], (255,), cv2.LINE_AA)
        case _:
            radius = rng.uniform(14, 24) if blemish is SyntheticDefect.STAIN else rng.uniform(8, 14)
            cv2.fillPoly(flaw, [lump(within, radius, rng)], (255,), cv2.LINE_AA)
    return flaw


def _soft(mask: Mask, sigma: float) -> Floats:
    return cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), sigma)


def _grain(sigma: float, rng: np.random.Generator) -> Floats:
    grain: Floats = cv2.GaussianBlur(rng.standard_normal((SIDE_PX, SIDE_PX), np.float32), (0, 0), sigma)
    grain /= grain.std()
    return grain
