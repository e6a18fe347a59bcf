"""Draws embossed tablets, good and damaged, as a relief under a lamp."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.progress import Track
from pillgate.imaging.blemishes import Blemish, lump, walk
from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import Floats, Mask, Picture, to_bytes

SIDE_PX = 384
LAMP = np.array([-0.25, -0.35, 0.90])


@dataclass(frozen=True)
class Design:
    length_px: float = 300
    width_px: float = 170
    colour: tuple[int, int, int] = (236, 206, 178)
    belt: tuple[int, int, int] = (34, 44, 58)
    imprint: str = "PG 20"


def draw_tablet(design: Design, blemish: Blemish | None, rng: np.random.Generator) -> tuple[Picture, Mask]:
    """The picture, and where its defect is."""
    y, x = np.mgrid[:SIDE_PX, :SIDE_PX].astype(np.float32) - SIDE_PX / 2
    half = np.array([design.length_px, design.width_px]) / 2 * rng.normal(1, 0.003)
    power = 2 if design.length_px == design.width_px else 2.4
    radius = (np.abs(x / half[0]) ** power + np.abs(y / half[1]) ** power) ** (1 / power)
    depth = (1 - radius) * half[1]  # about the distance inside the rim
    cover = np.clip(depth + 0.5, 0, 1)

    dome = 0.22 * half[1] * (1 - np.minimum(radius, 1) ** 2) + 7 * (1 - np.exp(-np.maximum(depth, 0) / 6))
    height = dome - rng.normal(3.2, 0.15) * _soft(_imprint(design), 1.6) + 0.07 * _grain(1.0, rng)
    paint = np.multiply(design.colour, rng.normal(1, 0.008)) * (1 + 0.006 * _grain(5, rng))[..., None]

    flaw = _flaw(blemish, half, rng) if blemish else np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    mark = _soft(flaw, 0.8)
    match blemish:
        case Blemish.SPOT:
            paint += rng.uniform(0.5, 0.85) * mark[..., None] * (np.array([70, 48, 36]) - paint)
        case Blemish.CRACK:
            height -= 3 * mark
            paint *= 1 - 0.45 * mark[..., None]
        case Blemish.SCRATCH:
            height -= mark * (2 + 0.3 * _grain(1.0, rng))
            paint += 0.7 * mark[..., None] * (250 - paint)
        case Blemish.CHIP:  # the coating is gone, the pale core shows, and a bite is missing from the rim
            height -= _soft(flaw, 2) * (6 + 0.9 * _grain(1.6, rng))
            paint += mark[..., None] * (np.array([244, 242, 236]) - paint)
            cover *= 1 - _soft(cv2.erode(flaw, np.ones((3, 3), np.uint8), iterations=14), 0.8)

    slope_y, slope_x = np.gradient(height)
    light = (LAMP[2] - LAMP[0] * slope_x - LAMP[1] * slope_y) / np.sqrt(1 + slope_x**2 + slope_y**2)
    tablet = paint * (0.35 + 0.62 * np.clip(light, 0, 1))[..., None]
    picture = design.belt + cover[..., None] * (tablet - design.belt) + rng.normal(0, 0.8, tablet.shape)
    return to_bytes(picture), np.where((flaw > 127) & (depth > 0), 255, 0).astype(np.uint8)


def draw_dataset(folder: Path, design: Design, counts: tuple[int, int, int], seed: int, track: Track) -> None:
    """In MVTec layout. `counts`: good to teach from, good to test, and of each kind of defect."""
    to_teach, to_test, of_each = counts
    jobs: list[tuple[str, Blemish | None, int]] = [("train/good", None, number) for number in range(to_teach)]
    jobs += [("test/good", None, number) for number in range(to_test)]
    jobs += [(f"test/{kind}", kind, number) for kind in Blemish for number in range(of_each)]
    rng = np.random.default_rng(seed)
    for subfolder, blemish, number in track(jobs, "Drawing tablets"):
        picture, mask = draw_tablet(design, blemish, rng)
        write_picture(folder / subfolder / f"{number:03}.png", picture)
        if blemish:
            write_picture(folder / "ground_truth" / blemish / f"{number:03}_mask.png", np.dstack([mask] * 3))


def _imprint(design: Design) -> Mask:
    font, thickness = cv2.FONT_HERSHEY_SIMPLEX, 3
    letters = np.zeros((200, 800), np.uint8)
    cv2.putText(letters, design.imprint, (10, 150), font, 3, (255,), thickness, cv2.LINE_AA)
    left, top, width, height = cv2.boundingRect(letters)
    scale = 0.58 * design.length_px / width
    matrix = np.array([[scale, 0, -scale * (left + width / 2)], [0, scale, -scale * (top + height / 2)]])
    matrix[:, 2] += SIDE_PX / 2
    return cv2.warpAffine(letters, matrix, (SIDE_PX, SIDE_PX))


def _flaw(blemish: Blemish, half: Floats, rng: np.random.Generator) -> Mask:
    angle = rng.uniform(0, 2 * np.pi)
    outward = half * (np.cos(angle), np.sin(angle))
    rim, within = SIDE_PX / 2 + 1.02 * outward, SIDE_PX / 2 + rng.uniform(0.3, 0.7) * outward
    flaw = np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    match blemish:
        case Blemish.SPOT:
            cv2.fillPoly(flaw, [lump(within, rng.uniform(4, 9), rng)], (255,), cv2.LINE_AA)
        case Blemish.CHIP:
            cv2.fillPoly(flaw, [lump(rim, rng.uniform(22, 36), rng)], (255,), cv2.LINE_AA)
        case Blemish.CRACK:
            cv2.polylines(flaw, [walk(rim, -outward, rng.uniform(70, 130), 0.5, rng)], False, (255,), 2)
        case Blemish.SCRATCH:
            heading = rng.normal(0, 30, 2) - outward
            cv2.polylines(flaw, [walk(within, heading, rng.uniform(50, 90), 0.06, rng)], False, (255,), 2)
    return flaw


def _soft(mask: Mask, sigma: float) -> Floats:
    return cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), sigma)


def _grain(sigma: float, rng: np.random.Generator) -> Floats:
    grain: Floats = cv2.GaussianBlur(rng.standard_normal((SIDE_PX, SIDE_PX), np.float32), (0, 0), sigma)
    grain /= grain.std()
    return grain
