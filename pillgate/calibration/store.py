"""A calibration as it is kept, in one file, and the history of versions beside it."""

import base64
import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pillgate.acquisition.camera import Identity
from pillgate.config.camera import CameraSettings, Controls
from pillgate.core.errors import BadInput
from pillgate.core.files import Document, can_create, read_document, write_whole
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
    "camera.at_mm",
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


class StoredFlatField(_StoredPart):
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
    field: StoredFlatField

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        field = self.field
        is_outside = any(row >= field.rows or column >= self.camera.width for row, column in field.dead)
        if is_outside or field.rows not in (2, self.camera.height) or not field.tables(self.camera)[1].all():
            raise ValueError
        return self

    @cached_property
    def id(self) -> str:  # cached: an area sensor's calibration is megabytes to hash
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


class History:
    def __init__(self, active: Path) -> None:
        self.path = active
        self.folder = active.with_name(f"{active.stem}-history")

    @contextmanager
    def locked(self) -> Iterator[None]:
        if not can_create(self.path) or not can_create(self.folder / "report"):
            raise BadInput(f"This user cannot write {self.path} and its history. Ask a technician.")
        self.folder.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BadInput("Somebody else is calibrating this station. Wait for them.") from None
            yield
        finally:
            os.close(folder)

    def active(self) -> Calibration | None:
        """None if it is missing or damaged."""
        with suppress(BadInput):
            return read_calibration(self.path)
        return None

    def versions(self) -> list[int]:
        names = (path.stem.removeprefix("version-") for path in self.folder.glob("version-*.json"))
        return sorted(int(name) for name in names if name.isascii() and name.isdigit())

    def read(self, version: int) -> Calibration:
        if version not in self.versions():
            raise BadInput(f"There is no version {version}. See `pillgate calibrate history`.")
        return read_calibration(self._file(version))

    def listing(self) -> list[dict[str, Any]]:
        """A version that is damaged has no id."""
        active = self.active()
        versions = {*self.versions(), active.version} if active else self.versions()
        listed = []
        for version in sorted(versions):
            is_active = active is not None and active.version == version
            entry: dict[str, Any] = {"version": version, "active": is_active, "id": None}
            with suppress(BadInput):
                one = active if active and is_active else self.read(version)
                entry |= one.model_dump(mode="json", include={"taken", "who", "why", "steps"})
                entry |= {"id": one.id, "camera": str(one.camera), "controls": str(one.controls)}
                entry["settings"] = {key: measured.value for key, measured in one.settings.items()}
            listed.append(entry)
        return listed

    def before(self, active: Calibration | None) -> Calibration:
        earlier = [one for one in self.versions() if active is None or one < active.version]
        if not earlier:
            raise BadInput("There is no earlier calibration. See `pillgate calibrate history`.")
        return self.read(earlier[-1])

    def next_version(self, active: Calibration | None) -> int:
        return max([active.version if active else 0, *self.versions()]) + 1

    def activate(self, calibration: Calibration, old: Calibration | None) -> None:
        """The active file changes last, and in one step."""
        for one in filter(None, (old, calibration)):
            if not self._file(one.version).exists():
                write_whole(self._file(one.version), one.to_bytes())
        write_whole(self.path, calibration.to_bytes())

    def report_path(self, taken: datetime) -> Path:
        names = (f"report-{taken:%Y%m%d-%H%M%S}{'+' * more}.html" for more in count())
        return next(self.folder / name for name in names if not (self.folder / name).exists())

    def _file(self, version: int) -> Path:
        return self.folder / f"version-{version}.json"
