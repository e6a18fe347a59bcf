"""A basic flat field, measured on the moving, empty belt."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np

from pillgate.acquisition.camera import Camera, Controls, Identity
from pillgate.acquisition.strip import Strip
from pillgate.core.clock import now
from pillgate.core.documents import Document, read_document
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import Raw

ROWS = 4096
PATIENCE_S = 10
MOST_CLIPPED = 0.001
LEAST_EVENNESS = 0.4
CURE = "Run `pillgate calibrate flat` on the moving, empty belt."


class Calibration(Document):
    format: Literal[1] = 1
    taken: datetime
    camera: Identity
    controls: Controls
    belt_levels: tuple[list[float], list[float]]

    def flat_field(self) -> FlatField:
        return FlatField(np.array(self.belt_levels), self.camera.pixel_format)

    def check_camera(self, camera: Identity) -> None:
        if camera != self.camera:
            raise BadInput(f"The camera is {camera}, but the calibration is for {self.camera}. {CURE}")


def load_calibration(path: Path, controls: Controls) -> Calibration:
    calibration = read_document(Calibration, path, CURE)
    if any(len(levels) != calibration.camera.width for levels in calibration.belt_levels):
        raise BadInput(f"{path} is damaged. {CURE}")
    if calibration.controls != controls:
        raise BadInput(
            f"{path} was taken at {calibration.controls}, but the camera is set to {controls}. {CURE}"
        )
    return calibration


def measure_flat(camera: Camera, controls: Controls, min_contrast: float, dust_px: float) -> Calibration:
    blocks = _grab(camera)
    row_pairs = np.vstack(blocks).reshape(-1, 2, camera.identity.width)
    if (row_pairs == 255).mean() > MOST_CLIPPED:
        raise CheckFailed("The belt is too bright to measure. Lower camera.exposure_us or camera.gain_db.")
    even, odd = row_pairs.mean(axis=0).round(2).tolist()
    calibration = Calibration(
        taken=datetime.now(UTC), camera=camera.identity, controls=controls, belt_levels=(even, odd)
    )

    flat = calibration.flat_field()
    strip = Strip(flat, min_contrast, dust_px)
    for number, block in enumerate([*blocks, blocks[0]]):  # the repeat ends any object in the last block
        advance = strip.push(block, number)
        if advance is None or advance.blobs:
            raise CheckFailed("The belt is not empty. Clear it and clean it, then calibrate again.")
    if flat.evenness < LEAST_EVENNESS:
        raise CheckFailed(
            f"The dimmest part of the belt gets {flat.evenness:.0%} of the brightest part's light, and "
            f"{LEAST_EVENNESS:.0%} is needed. Move the lamps, and keep all but the belt out of view."
        )
    return calibration


def _grab(camera: Camera) -> list[Raw]:
    blocks: list[Raw] = []
    give_up = now() + PATIENCE_S
    while sum(map(len, blocks)) < ROWS:
        if now() > give_up:
            raise CheckFailed("The camera answers but sends too few rows. Start the belt.")
        if frame := camera.read(timeout_s=0.1):
            blocks.append(frame.pixels.copy())
    return blocks
