"""The `camera` section of the configuration."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from pillgate.config.base import Location, Section
from pillgate.core.scanning import Direction, Scan
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import WIRE_FORMATS

_GENTL_ONLY = (
    *("serial", "producer", "width", "height", "offset_x", "offset_y", "pixel_format", "line_rate_hz"),
    *(
        "trigger_source",
        "trigger_edge",
        "encoder_a",
        "encoder_b",
        "encoder_divider",
        "strobe_line",
        "features",
    ),
)


LARGEST_SIDE_PX = 16_384


@dataclass(frozen=True)
class Controls:
    """All that changes what the same scene looks like."""

    exposure_us: float
    gain_db: float
    balance: tuple[float, float, float] = (1, 1, 1)
    features: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        parts = [f"{self.exposure_us:g} us", f"{self.gain_db:g} dB"]
        if self.balance != (1, 1, 1):
            parts.append("balance {:g}:{:g}:{:g}".format(*self.balance))
        return ", ".join(parts + [f"{name}={value}" for name, value in self.features])


class CameraKind(StrEnum):
    GENTL = "gentl"
    SHARED_MEMORY = "shared-memory"
    FILES = "files"


class CameraSettings(Section):
    kind: CameraKind = Field(default=CameraKind.GENTL, description="The driver.")
    serial: str | None = Field(
        default=None, description="`gentl`: which camera; needed if there are several."
    )
    producer: Location | None = Field(
        default=None, description="`gentl`: the maker's `.cti` file; otherwise they are searched for."
    )
    path: Location | None = Field(
        default=None, description="`shared-memory`: its file. `files`: a folder of frames, or a video."
    )
    buffers: int = Field(default=32, ge=4, le=1024, description="`gentl`: frames that may wait to be read.")

    scan: Scan = Field(default=Scan.LINE, description="How the camera looks at the belt.")
    thin_window: bool = Field(
        default=False, description="With `scan: line`: it is an area sensor, whose frames overlap."
    )
    belt_runs: Direction = Field(default=Direction.UP, description="Which way tablets move in the picture.")
    mm_per_px: float = Field(
        default=0, ge=0.005, le=1, description="The size of a pixel on the belt, along and across."
    )
    min_delay_ms: float = Field(
        default=0, ge=0, le=200, description="The least time from a frame's exposure to its prompt arrival."
    )
    max_delay_ms: float = Field(default=2, ge=0.5, le=200, description="The most; `camera grab` measures it.")

    width: int | None = Field(
        default=None, ge=8, le=LARGEST_SIDE_PX, multiple_of=CELL_PX, description="Columns; otherwise all."
    )
    height: int | None = Field(
        default=None,
        ge=8,
        le=LARGEST_SIDE_PX,
        multiple_of=CELL_PX,
        description="Rows of a frame; otherwise all. `scan: line` needs it.",
    )
    # Cameras disagree on whether an odd offset changes the Bayer pattern that they name.
    offset_x: int = Field(default=0, ge=0, le=LARGEST_SIDE_PX, multiple_of=2, description="The first column.")
    offset_y: int = Field(default=0, ge=0, le=LARGEST_SIDE_PX, multiple_of=2, description="The first row.")
    pixel_format: str | None = Field(
        default=None, description="Its GenICam name; otherwise the camera's first of 8 bits."
    )
    exposure_us: float = Field(default=40, ge=1, le=100_000, description="Exposure of a row or frame.")
    gain_db: float = Field(default=0, ge=0, le=48, description="Sensor gain.")
    balance_red: float = Field(default=1, ge=0.1, le=16, description="White balance, as a factor.")
    balance_green: float = Field(default=1, ge=0.1, le=16, description="The same for green.")
    balance_blue: float = Field(default=1, ge=0.1, le=16, description="The same for blue.")
    frame_rate_hz: float | None = Field(
        default=None, ge=0.5, le=20_000, description="Frames a second; `area` and `thin_window` need it."
    )
    line_rate_hz: float | None = Field(
        default=None, ge=1, le=1_000_000, description="Rows a second, for a line camera with no trigger."
    )
    trigger_source: str | None = Field(
        default=None, description="What starts each row of a line camera, or each `triggered` frame."
    )
    trigger_edge: Literal["rising", "falling"] = Field(default="rising", description="Which edge of it.")
    encoder_a: str | None = Field(default=None, description="The camera's input for the encoder's phase A.")
    encoder_b: str | None = Field(default=None, description="The same for phase B.")
    encoder_divider: int = Field(default=1, ge=1, le=65_535, description="Encoder steps for one row.")
    strobe_line: str | None = Field(default=None, description="The output that fires the lamp.")
    features: tuple[tuple[str, str], ...] = Field(
        default=(),
        max_length=100,
        description="GenICam features, set last and in order: a list of `Name: value`.",
    )

    @field_validator("pixel_format")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in WIRE_FORMATS:
            raise ValueError(
                "Use Mono or Bayer at 8, 10 or 12 bits, such as BayerRG8 or Mono12p; RGB8; or BGR8"
            )
        return name

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.thin_window and self.scan is not Scan.LINE:
            raise ValueError("camera.thin_window is for `scan: line`. Remove it")
        if "max_delay_ms" in self.model_fields_set and self.min_delay_ms > self.max_delay_ms:
            raise ValueError("camera.min_delay_ms is over camera.max_delay_ms. Correct one of them")
        if self.kind is CameraKind.GENTL and self.path:
            raise ValueError("camera.path is not for a `gentl` camera. Remove it, or set camera.kind")
        return self

    def _needed_keys(self) -> list[str]:
        is_gentl, is_live = self.kind is CameraKind.GENTL, self.kind is not CameraKind.FILES
        has_triggered_rows = self.encoder_a or (self.is_line_sensor and not self.line_rate_hz)
        needs = {
            "path": not is_gentl,
            "mm_per_px": True,
            # No default can be safe: a full frame takes ten times as long to arrive as a thin one.
            "max_delay_ms": is_live,
            "height": is_gentl and self.scan is Scan.LINE,
            "frame_rate_hz": is_live and self.overlaps,
            "trigger_source": is_gentl and (self.scan is Scan.TRIGGERED or has_triggered_rows),
            "encoder_a": is_gentl and (self.encoder_b or self.encoder_divider > 1),
        }
        return [key for key, is_needed in needs.items() if is_needed]

    @property
    def unapplied_keys(self) -> list[str]:
        """Those that are set, but that a shared-memory source cannot be told."""
        changed = self.model_dump(exclude_defaults=True).keys()
        return [
            f"camera.{key}" for key in _GENTL_ONLY if key in changed and self.kind is CameraKind.SHARED_MEMORY
        ]

    @property
    def is_line_sensor(self) -> bool:
        return self.scan is Scan.LINE and not self.thin_window

    @property
    def overlaps(self) -> bool:
        """Frames show the same belt more than once, so following it takes the belt's travel."""
        return self.scan is Scan.AREA or self.thin_window

    @property
    def controls(self) -> Controls:
        balance = self.balance_red, self.balance_green, self.balance_blue
        return Controls(self.exposure_us, self.gain_db, balance, self.features)

    def view_mm(self, height: int) -> float:
        """From the row by which positions are reckoned, to where the belt leaves the view."""
        share = 0.5 if self.scan is Scan.AREA else self.thin_window
        return share * height * self.mm_per_px
