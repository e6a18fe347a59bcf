"""What the line scanner finds on the rig's clean and dirty belts, and what it invents. It needs no clock."""

import argparse
import time

import cv2
import numpy as np

from pillgate.acquisition.blobs import Box
from pillgate.acquisition.finding.marker import BeltState
from pillgate.acquisition.scan.line import Strip
from pillgate.acquisition.scene import Scene
from pillgate.core.position import Span
from pillgate.imaging.compiled import compile_all
from pillgate.imaging.flatfield import FlatField, row_pair
from pillgate.imaging.pixels import Raw, to_bytes
from pillgate.rig.description import MM_PER_PX, Surface
from pillgate.rig.layout import BLOCK_ROWS
from pillgate.rig.sensor import Sensor

DARK, PALE = (30, 34, 40), (200, 200, 195)
BELTS = {
    "clean": (DARK, 13, Surface()),
    "50 grains": (DARK, 13, Surface(powder_per_cm2=50)),
    "texture 4, 10 grains, film": (DARK, 25, Surface(texture_levels=4, powder_per_cm2=10, film_levels=4)),
    "texture 4, 50 grains, film": (DARK, 25, Surface(texture_levels=4, powder_per_cm2=50, film_levels=4)),
    "the same, pale": (PALE, 25, Surface(texture_levels=4, powder_per_cm2=50, film_levels=4)),
    "texture 8": (DARK, 45, Surface(texture_levels=8)),
}
CALIBRATION_ROWS, PITCH_PX, HALF_PX = 2048, 600, 150
# The size in millimetres, and the width of the edge if only that shows.
STRANGER, SOFTGEL, SPECK = ((8, 8), 0), ((8, 12), 0.3), ((0.6, 0.6), 0)


def filmed(colour: tuple[int, int, int], min_contrast: int, surface: Surface, rows: int) -> tuple[Raw, Scene]:
    sensor = Sensor([], np.array(colour), seed=0, surface=surface)
    sensor.soil(Span(*[CALIBRATION_ROWS * MM_PER_PX + 1] * 2))
    raw = np.vstack([sensor.block(top, BLOCK_ROWS) for top in range(0, CALIBRATION_ROWS + rows, BLOCK_ROWS)])
    flat = FlatField(row_pair(raw[:CALIBRATION_ROWS]), sensor.identity.pixel_format)
    return raw[CALIBRATION_ROWS + BLOCK_ROWS :], Scene(sensor.identity, flat, min_contrast, dust_px=10)


def scan(raw: Raw, scene: Scene) -> tuple[list[Box], BeltState]:
    strip, boxes = Strip(scene), []
    for number, block in enumerate(np.split(raw, len(raw) // BLOCK_ROWS)):
        advance = strip.push(block, number)
        assert advance
        boxes += [blob.box for blob in advance.blobs]
    return boxes, strip.marker.state


def found(raw: Raw, scene: Scene, shape: tuple[tuple[float, float], float], levels: float) -> str:
    """Half of the objects are lighter than the belt, and half darker if the belt leaves room."""
    raw, rng, (size_mm, edge_mm) = raw.copy(), np.random.default_rng(0), shape
    places = [(x, y) for y in range(1200, len(raw) - 400, PITCH_PX) for x in range(300, 2300, PITCH_PX)]
    for x, y in places:
        cover = np.zeros((2 * HALF_PX,) * 2, np.uint8)
        outline = rng.uniform(-2, 2, 2) + HALF_PX, np.divide(size_mm, MM_PER_PX), rng.uniform(0, 180)
        cv2.ellipse(cover, outline, 1, round(edge_mm / MM_PER_PX) - 1)
        sign = rng.choice([-1, 1]) if levels < scene.flat.belt_colour.min() else 1
        window = raw[y - HALF_PX : y + HALF_PX, x - HALF_PX : x + HALF_PX]
        window[:] = to_bytes(window + sign * levels / scene.flat.gains[0, x] * cover)
    boxes, _ = scan(raw, scene)
    reach = round(min(size_mm) / 2 / MM_PER_PX)
    hits = sum(any(map(Box(y - reach, y + reach, x - reach, x + reach).overlaps, boxes)) for x, y in places)
    return f"{hits}/{len(places)} at {levels:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--metres", type=float, default=2)
    rows = BLOCK_ROWS * round(1000 * parser.parse_args().metres / MM_PER_PX / BLOCK_ROWS)
    cv2.setNumThreads(1)
    compile_all()
    for name, belt in BELTS.items():
        raw, scene = filmed(*belt, rows)
        began = time.process_time()
        invented, state = scan(raw, scene)
        block_ms = 1000 * (time.process_time() - began) * BLOCK_ROWS / len(raw)
        print(f"{name}: {len(invented)} false objects; {block_ms:.2f} ms of processor a block")
        print("  8 mm strangers:", *(found(raw, scene, STRANGER, one) for one in (6, state.faintest)))
        print("  softgels:", *(found(raw, scene, SOFTGEL, one) for one in (10, state.faintest_edge)))
        print("  specks:", found(raw, scene, SPECK, 2 * scene.min_contrast))


if __name__ == "__main__":
    main()
