"""Rough, scratched or dusty belts, drawn otherwise than the rig draws them, and strangers on them."""

import cv2
import numpy as np

from pillgate.acquisition.scan.line import Strip
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat, mosaic, plain, to_bytes
from tests.acquisition.scenery import scene_on

MM = 1 / 0.06  # in pixels
DARK, PALE = (34, 44, 58), (200, 200, 195)
FORMAT = PixelFormat.BAYER_RG8


def dirty_belt(colour=DARK, texture=0, grains=0, scratches=0, film=0, size=(2048, 768), seed=0):
    """Raw levels. `texture` is a deviation, and `grains` are on a square centimetre."""
    rng, (rows, columns) = np.random.default_rng(seed), size
    belt = mosaic(plain(colour, rows, columns), FORMAT).astype(np.float32) + film
    grain = cv2.GaussianBlur(rng.standard_normal(size, np.float32), (0, 0), 2.5)
    belt += texture * grain / grain.std()
    for _ in range(scratches):
        start, turn = rng.uniform(0, (columns, rows)), rng.normal(np.pi / 2, 0.4)
        end = start + rng.uniform(3, 60) * MM * np.array([np.cos(turn), np.sin(turn)])
        line = cv2.line(np.zeros(size, np.uint8), start.astype(int), end.astype(int), 255, 1, cv2.LINE_AA)
        belt += cv2.blur(line, (2, 2)) * np.float32(rng.uniform(-20, 45) / 255)
    powder = np.zeros(size, np.uint8)
    for x, y, side in rng.uniform(
        (0, 0, 0.1), (columns, rows, 0.3), (round(grains * belt.size / MM**2 / 100), 3)
    ):
        corners = cv2.boxPoints(((x, y), (0.85 * side * MM - 1,) * 2, rng.uniform(0, 90)))
        cv2.fillConvexPoly(powder, np.rint(16 * corners).astype(np.int32), 255, shift=4)
    belt += (235 - belt) * cv2.GaussianBlur(powder, (0, 0), 0.7) / 255
    return belt + 1.5 * rng.standard_normal(size, np.float32)


def with_stranger(belt, levels, centre, size_mm=(8, 8), edge_mm=None):
    """`levels` from the belt in red, green and blue. With `edge_mm`, only its outline shows."""
    cover = np.zeros(belt.shape, np.uint8)
    thickness = round(edge_mm * MM) - 1 if edge_mm else cv2.FILLED
    cv2.ellipse(cover, (centre, np.multiply(size_mm, MM).tolist(), 60), 255, thickness)
    return belt + mosaic(np.broadcast_to(np.float32(levels), (*belt.shape, 3)), FORMAT) * (cover > 0)


def scanned(belt, colour=DARK, min_contrast=25, **scene):
    """Its blobs, and the strip that found them, which was calibrated on clean belt."""
    flat = FlatField(mosaic(plain(colour, 2, belt.shape[1]), FORMAT), FORMAT)
    strip = Strip(scene_on(flat, min_contrast, **scene))
    blocks = enumerate(np.split(to_bytes(belt), len(belt) // 128))
    blobs, waiting, settled = [], [], 0
    for number, block in blocks:
        advance = strip.push(block, number)
        for box in [blob.box for blob in advance.blobs] + advance.unfinished:
            assert box.top >= settled or any(map(box.overlaps, waiting)), (
                "it lies on belt that was called empty"
            )
        blobs, waiting, settled = blobs + advance.blobs, advance.unfinished, advance.settled_rows
    return blobs, strip
