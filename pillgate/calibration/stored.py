"""A calibration as it is kept: one file, which holds all that the daemon needs of it."""

import base64
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pillgate.acquisition.camera import Controls, Identity
from pillgate.acquisition.settings import CameraSettings
from pillgate.core.documents import Document, read_document
from pillgate.core.errors import BadInput
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import Floats

CURE = "Run `pillgate calibrate`."
GAIN_STEPS, LEVEL_STEPS = 2048, 16  # to a unit, in a table of 16 bits
MOST_GAIN = 30.0
Value = int | float | str
Key = Literal[
    "camera.exposure_us",
    "camera.gain_db",
    "camera.balance_red",
    "camera.balance_green",
    "camera.balance_blue",
    "camera.mm_per_px",
    "camera.line_rate_hz",
    "camera.encoder_divider",
    "camera.belt_runs",
    "belt.lanes_from_px",
    "belt.lanes_to_px",
    "gate.distance_mm",
]


class _StoredPart(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Measured(_StoredPart):
    """It stands in for a key of the configuration, until somebody edits that key."""

    value: Value
    configured: Value | None


class Field(_StoredPart):
    """The flat field. Each table is a 16-bit PNG in base64, and its checksums show any damage."""

    evened_by: Literal["card", "belt"]
    min_contrast: PositiveFloat  # at which this belt is still empty
    noise: float | None = None  # on the corrected card, in its noisiest colour
    rows: PositiveInt  # 2 for a line sensor
    dead: list[tuple[NonNegativeInt, NonNegativeInt]]
    dark: str
    gains: str
    belt: str

    @classmethod
    def of(cls, flat: FlatField, evened_by: Literal["card", "belt"], min_contrast: float) -> Self:
        return cls(
            evened_by=evened_by,
            min_contrast=min_contrast,
            rows=len(flat.levels),
            dead=flat.dead[:, :2].tolist(),
            dark=_packed(flat.dark),
            gains=_packed(flat.gains.clip(1 / GAIN_STEPS, MOST_GAIN) * GAIN_STEPS),
            belt=_packed(flat.levels * LEVEL_STEPS),
        )

    def unpacked(self, camera: Identity) -> FlatField:
        dark, gains, belt = self.tables(camera)
        return FlatField(
            belt / np.float32(LEVEL_STEPS),
            camera.pixel_format,
            gains / np.float32(GAIN_STEPS),
            dark.astype(np.uint8),
            self.dead,
        )

    def tables(self, camera: Identity) -> list[Floats]:
        shape = camera.pixel_format.shape(self.rows, camera.width)
        return [_table(text).reshape(shape) for text in (self.dark, self.gains, self.belt)]


def _packed(table: Floats) -> str:
    words = np.rint(table.astype(np.float32)).astype(np.uint16).reshape(len(table), -1)
    return base64.b64encode(cv2.imencode(".png", words)[1].tobytes()).decode()


def _table(text: str) -> Floats:
    data = np.frombuffer(base64.b64decode(text), np.uint8)
    if not data.size or (table := cv2.imdecode(data, cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError
    return table


class Calibration(Document):
    format: Literal[1] = 1
    version: PositiveInt
    taken: datetime
    who: str
    why: str
    steps: list[str]  # of the run that made it; the rest is from the version before
    camera: Identity
    controls: Controls
    settings: dict[Key, Measured]
    field: Field

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        field = self.field
        is_outside = any(row >= field.rows or column >= self.camera.width for row, column in field.dead)
        if is_outside or field.rows not in (2, self.camera.height) or not field.tables(self.camera)[1].all():
            raise ValueError
        return self

    @cached_property
    def id(self) -> str:  # an area sensor's runs to megabytes
        return super().id

    def flat_field(self) -> FlatField:
        return self.field.unpacked(self.camera)

    def standing(self, configured: Mapping[str, object]) -> dict[Key, Measured]:
        """The measured settings whose keys have not been edited since."""
        return {key: one for key, one in self.settings.items() if configured[key] == one.configured}

    def fits(self, camera: CameraSettings) -> bool:
        return self.controls == camera.controls and camera.is_line_sensor == (self.field.rows == 2)

    def check_camera(self, camera: Identity) -> None:
        if camera != self.camera:
            raise BadInput(f"The camera is {camera}, but the calibration is for {self.camera}. {CURE}")


def read_calibration(path: Path) -> Calibration:
    return read_document(Calibration, path, CURE)
