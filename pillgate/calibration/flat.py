"""A basic flat field, measured on the moving, empty belt."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from pillgate.acquisition.blobs import Pieces
from pillgate.acquisition.camera import Camera, Controls, Identity, frames_of
from pillgate.core.documents import Document, read_document
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.imaging.flatfield import EmptyBelt, FlatField, Shading, shading_tiles
from pillgate.imaging.pixels import Floats, Raw

ROWS = 4096
FRAMES = 16
PATIENCE_S = 75  # for each frame: over an indexed machine's longest cycle
MOST_CLIPPED = 0.001
LEAST_EVENNESS = 0.4
CONTRASTS = 12.0, 25.0  # as low as the belt allows, since what is fainter is painted over
CURE = "Run `pillgate calibrate flat` on the moving, empty belt."


class Calibration(Document):
    format: Literal[1] = 1
    taken: datetime
    camera: Identity
    controls: Controls
    belt_levels: tuple[list[float], list[float]]  # an even row and an odd one
    shading: list[list[PositiveFloat]]  # tiles over a frame
    min_contrast: PositiveFloat  # at which this belt is still empty

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.shading_tiles().ndim != 2 or not self.evenness:  # a ragged table raises this too
            raise ValueError
        return self

    def flat_field(self) -> FlatField:
        pixel_format = self.camera.pixel_format
        return FlatField(np.reshape(self.belt_levels, pixel_format.shape(2, self.camera.width)), pixel_format)

    def shading_tiles(self) -> Floats:
        return np.array(self.shading)

    @property
    def evenness(self) -> float:
        """The dimmest place's light over the brightest's, at worst."""
        tiles = self.shading_tiles()
        return self.flat_field().evenness * float((tiles.min(axis=0) / tiles.max(axis=0)).min())

    def check_camera(self, camera: Identity) -> None:
        if camera != self.camera:
            raise BadInput(f"The camera is {camera}, but the calibration is for {self.camera}. {CURE}")


def load_calibration(path: Path, controls: Controls) -> Calibration:
    calibration = read_document(Calibration, path, CURE)
    if calibration.controls != controls:
        raise BadInput(
            f"{path} was taken at {calibration.controls}, but the camera is set to {controls}. {CURE}"
        )
    return calibration


def measure_flat(
    camera: Camera, controls: Controls, min_contrast: float | None, dust_px: float
) -> Calibration:
    frames, identity = _grab(camera), camera.identity
    if np.mean([(frame == 255).mean() for frame in frames]) > MOST_CLIPPED:
        raise CheckFailed("The belt is too bright to measure. Lower camera.exposure_us or camera.gain_db.")
    mean = sum((frame / np.float32(len(frames)) for frame in frames), np.zeros(identity.shape, np.float32))
    even, odd = mean.reshape(identity.height // 2, 2, -1).mean(axis=0, dtype=float).round(2).tolist()
    calibration = Calibration(
        taken=datetime.now(UTC),
        camera=identity,
        controls=controls,
        belt_levels=(even, odd),
        shading=shading_tiles(mean).astype(float).round(3).clip(min=0.001).tolist(),
        min_contrast=CONTRASTS[1],
    )

    flat, shading = calibration.flat_field(), Shading(calibration.shading_tiles(), identity.shape)
    row_pairs = (shading.even(frame).reshape(-1, *flat.levels.shape)[::8] for frame in frames)
    spread = np.quantile([np.abs(rows - flat.levels) * flat.gains for rows in row_pairs], 0.9999)
    calibration = calibration.model_copy(
        update={"min_contrast": float(np.clip(round(2 * spread), *CONTRASTS))}
    )
    belt = EmptyBelt(flat, min_contrast or calibration.min_contrast, shading)
    if any(Pieces(belt.occupied(frame), dust_px).is_object.any() for frame in frames):
        raise CheckFailed("The belt is not empty. Clear it and clean it, then calibrate again.")
    if calibration.evenness < LEAST_EVENNESS:
        raise CheckFailed(
            f"The dimmest part of the belt gets {calibration.evenness:.0%} of the brightest part's light, "
            f"and {LEAST_EVENNESS:.0%} is needed. Move the lamps, and keep all but the belt out of view."
        )
    return calibration


def _grab(camera: Camera) -> list[Raw]:
    frames: list[Raw] = []
    wanted = max(FRAMES, -(-ROWS // camera.identity.height))
    while frame := next(frames_of(camera, PATIENCE_S), None):
        if len(frame.pixels) == camera.identity.height:
            frames.append(frame.pixels.copy())
        if len(frames) == wanted:
            return frames
    raise CheckFailed(
        f"The camera gave {len(frames)} frames, and {wanted} are needed. Run the belt for longer."
    )
