"""The `camera` section of the configuration: a class for each driver."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import Field, Tag, ValidationInfo, field_validator, model_validator

from pillgate.config.base import Location, Section, by_kind, missing
from pillgate.core.scanning import Direction, Scan, Sees
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import WIRE_FORMATS

LARGEST_SIDE_PX = 16_384
LEAST_BALANCE, MOST_BALANCE = 0.1, 16
LONGEST_DELAY_MS = 200
_GENTL_ONLY = (
    "serial", "producer", "width", "height", "offset_x", "offset_y", "pixel_format", "line_rate_hz",
    "trigger_source", "trigger_edge", "encoder_a", "encoder_b", "encoder_divider", "strobe_line", "features",
    "packet_size", "packet_delay", "first_features",
)  # fmt: skip
# These say how a frame's bytes travel, and change no pixel.
_TRANSPORT = re.compile(
    r"Gev(SCP\w*|SCFTD|SCBWRA?|StreamChannelSelector|HeartbeatTimeout|PAUSEFrame\w+|GVSPExtendedIDMode)"
    r"|Device(StreamChannel(Selector|PacketSize)|Link(Selector|ThroughputLimit\w*|Heartbeat\w+))"
    r"|StreamBytesPerSecond|StreamFrameRateConstrain|Bandwidth(Control|Reserve)Mode"
)
Features = tuple[tuple[str, str], ...]

BalanceFactor = Annotated[float, Field(ge=LEAST_BALANCE, le=MOST_BALANCE)]
MaxDelay = Annotated[
    float, Field(ge=0.5, le=LONGEST_DELAY_MS, description="The most; `camera grab` measures it.")
]


def is_transport(feature: str) -> bool:
    return bool(_TRANSPORT.fullmatch(feature))


def without_transport(features: Iterable[Sequence[str]]) -> Features:
    return tuple((name, value) for name, value in features if not is_transport(name))


@dataclass(frozen=True, eq=False)
class Controls:
    """All that changes what the same scene looks like.

    Transport features are stored with the others, but two sets that differ only in those are equal.
    """

    exposure_us: float
    gain_db: float
    balance: tuple[float, float, float] = (1, 1, 1)
    features: Features = ()

    @property
    def _effect(self) -> tuple[object, ...]:
        return self.exposure_us, self.gain_db, self.balance, without_transport(self.features)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Controls) and self._effect == other._effect

    def __hash__(self) -> int:
        return hash(self._effect)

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
    """Every driver accepts every key, and its own class below says which it cannot do without."""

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

    at_mm: float | None = Field(
        default=None,
        ge=-100,
        le=2000,
        description="From where the belt leaves the first camera's view to where it leaves this one's.",
    )
    sees: Sees = Field(default=Sees.TOP, description="What it sees of each tablet.")
    mirrored: bool = Field(default=False, description="Left and right are swapped, and must be flipped back.")
    scan: Scan = Field(default=Scan.LINE, description="How the camera looks at the belt.")
    thin_window: bool = Field(
        default=False, description="With `scan: line`: it is an area sensor, whose frames overlap."
    )
    belt_runs: Direction = Field(default=Direction.UP, description="Which way tablets move in the picture.")
    mm_per_px: float = Field(ge=0.005, le=1, description="The size of a pixel on the belt, along and across.")
    min_delay_ms: float = Field(
        default=0, ge=0, le=200, description="The least time from a frame's exposure to its prompt arrival."
    )
    max_delay_ms: MaxDelay = 2

    width: int | None = Field(
        default=None, ge=8, le=LARGEST_SIDE_PX, multiple_of=CELL_PX, description="Columns; otherwise all."
    )
    height: int | None = Field(
        default=None,
        ge=8,
        le=LARGEST_SIDE_PX,
        multiple_of=CELL_PX,
        validate_default=True,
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
    balance_red: BalanceFactor = Field(default=1, description="White balance, as a factor.")
    balance_green: BalanceFactor = Field(default=1, description="The same for green.")
    balance_blue: BalanceFactor = Field(default=1, description="The same for blue.")
    frame_rate_hz: float | None = Field(
        default=None,
        ge=0.5,
        le=20_000,
        validate_default=True,
        description="Frames a second; `area` and `thin_window` need it.",
    )
    line_rate_hz: float | None = Field(
        default=None, ge=1, le=1_000_000, description="Rows a second, for a line camera with no trigger."
    )
    encoder_a: str | None = Field(default=None, description="The camera's input for the encoder's phase A.")
    encoder_b: str | None = Field(default=None, description="The same for phase B.")
    encoder_divider: int = Field(default=1, ge=1, le=65_535, description="Encoder steps for one row.")
    trigger_source: str | None = Field(
        default=None,
        validate_default=True,
        description="What starts each row of a line camera, or each `triggered` frame.",
    )
    trigger_edge: Literal["rising", "falling"] = Field(default="rising", description="Which edge of it.")
    strobe_line: str | None = Field(default=None, description="The output that fires the lamp.")
    packet_size: int | None = Field(
        default=None, ge=576, le=16_384, description="GigE: bytes in a packet, at most the network's MTU."
    )
    packet_delay: int | None = Field(
        default=None, ge=0, le=10_000_000, description="GigE: the gap between packets, in the camera's ticks."
    )
    first_features: Features = Field(
        default=(), max_length=100, description="As `features`, but set before all else."
    )
    features: Features = Field(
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
        return self

    @property
    def unapplied_keys(self) -> list[str]:
        """Those that are set, but that this live camera cannot be told."""
        return []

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
        return Controls(self.exposure_us, self.gain_db, balance, self.first_features + self.features)

    def view_mm(self, height: int) -> float:
        """From the row by which positions are reckoned, to where the belt leaves the view."""
        if self.scan is Scan.AREA:
            return height / 2 * self.mm_per_px
        return height * self.mm_per_px if self.thin_window else 0.0


class LiveCameraSettings(CameraSettings):
    # No default can be safe: a full frame takes ten times as long to arrive as a thin one.
    max_delay_ms: MaxDelay

    @field_validator("frame_rate_hz")
    @classmethod
    def _overlapping_frames_need_a_rate(cls, rate: float | None, info: ValidationInfo) -> float | None:
        if rate is None and (info.data.get("scan") is Scan.AREA or info.data.get("thin_window")):
            raise missing("frame_rate_hz")
        return rate


class GenTLSettings(LiveCameraSettings):
    kind: Literal[CameraKind.GENTL] = CameraKind.GENTL

    @model_validator(mode="before")
    @classmethod
    def _has_no_path(cls, given: Any) -> Any:
        """Checked first: with `kind` forgotten, the keys that this driver needs are beside the point."""
        if isinstance(given, dict) and given.get("path"):
            raise ValueError("camera.path is not for a `gentl` camera. Remove it, or set camera.kind")
        return given

    @field_validator("height")
    @classmethod
    def _line_scan_needs_a_height(cls, height: int | None, info: ValidationInfo) -> int | None:
        if height is None and info.data.get("scan") is Scan.LINE:
            raise missing("height")
        return height

    @field_validator("encoder_b", "encoder_divider")
    @classmethod
    def _an_encoder_needs_phase_a(cls, value: str | int | None, info: ValidationInfo) -> str | int | None:
        if value not in (None, 1) and not info.data.get("encoder_a"):
            raise missing("encoder_a")
        return value

    @field_validator("trigger_source")
    @classmethod
    def _a_trigger_needs_a_source(cls, source: str | None, info: ValidationInfo) -> str | None:
        scan = info.data.get("scan")
        is_line_sensor = scan is Scan.LINE and not info.data.get("thin_window")
        has_triggered_rows = info.data.get("encoder_a") or (
            is_line_sensor and not info.data.get("line_rate_hz")
        )
        if source is None and (scan is Scan.TRIGGERED or has_triggered_rows):
            raise missing("trigger_source")
        return source


class SharedMemorySettings(LiveCameraSettings):
    kind: Literal[CameraKind.SHARED_MEMORY] = CameraKind.SHARED_MEMORY
    path: Location

    @property
    def unapplied_keys(self) -> list[str]:
        changed = self.model_dump(exclude_defaults=True)
        return [f"camera.{key}" for key in _GENTL_ONLY if key in changed]


class PlaybackSettings(CameraSettings):
    kind: Literal[CameraKind.FILES] = CameraKind.FILES
    path: Location


# A new driver gets a kind, a class above, a line here, and a case in `daemon.devices.open_camera`.
AnyCameraSettings = Annotated[
    Annotated[GenTLSettings, Tag("gentl")]
    | Annotated[SharedMemorySettings, Tag("shared-memory")]
    | Annotated[PlaybackSettings, Tag("files")],
    by_kind("kind", CameraKind.GENTL),
]
