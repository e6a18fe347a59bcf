"""The station, as its one YAML file describes it."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, IPvAnyAddress, model_validator

from pillgate.config.base import Location, Section
from pillgate.config.camera import LARGEST_SIDE_PX, CameraSettings
from pillgate.config.limits import Limits
from pillgate.core.control import DEFAULT_SOCKET
from pillgate.core.scanning import Scan
from pillgate.imaging.fragments import DUST_MM
from pillgate.plc.links.base import LinkKind, LinkTiming
from pillgate.plc.links.registers import MAP_WORDS
from pillgate.plc.protocol import LONGEST_WINDOW, MOST_LANES, MOST_VERDICTS

# A pass's place rests on these, and nothing checks them while the line runs. So they have no default.
MEASURED_ON_SITE = "camera.max_delay_ms", "gate.distance_mm", "gate.close_ms", "plc.scan_ms"


class BeltConfig(Section):
    lanes: int = Field(
        default=1,
        ge=1,
        le=MOST_LANES,
        description="Equal lanes, or pockets, across the view.",
    )
    lane_order: Literal["left-to-right", "right-to-left"] = Field(
        default="left-to-right", description="How the PLC's gates 0, 1, 2... lie in the picture."
    )
    lanes_from_px: int = Field(
        default=0, ge=-LARGEST_SIDE_PX, le=LARGEST_SIDE_PX, description="The column where the lanes begin."
    )
    lanes_to_px: int | None = Field(
        default=None,
        ge=8,
        le=2 * LARGEST_SIDE_PX,
        description="Where they end; otherwise with the view.",
    )
    max_speed_mm_s: float = Field(
        default=0, ge=10, le=10_000, description="The belt's top speed, ripple included."
    )
    cycle_ms: float = Field(
        default=0, ge=10, le=60_000, description="With `scan: triggered`: the PLC's `CycleMs`."
    )
    speed_tolerance: float = Field(
        default=0.01,
        ge=0.001,
        le=0.1,
        description="With `plc.counter: clock`: its at-speed band, as a share.",
    )
    max_rate_per_s: float | None = Field(
        default=None, ge=0.1, le=10_000, description="The top feed rate, for `check` to test."
    )
    max_defects_in_a_row: int = Field(default=20, ge=2, le=1000, description="This many latch an alarm.")
    min_contrast: float | None = Field(
        default=None, ge=8, le=60, description="Grey levels that make an object; otherwise the calibration's."
    )
    dust_mm: float = Field(
        default=DUST_MM,
        ge=0.1,
        le=2,
        description="Specks under a square this wide are ignored; by a tablet, under a disc of 0.7 times it.",
    )
    shadow_mm: float = Field(default=1, ge=0.3, le=3, description="How far a tablet's shadow may reach.")


class GateConfig(Section):
    distance_mm: float = Field(
        default=0, ge=10, le=2000, description="From where the belt leaves the camera's view to the gates."
    )
    open_ms: float = Field(default=15, ge=1, le=500, description="From energising a gate to fully open.")
    close_ms: float = Field(
        default=0, ge=1, le=500, description="The longest from releasing a gate to fully closed."
    )
    max_position_error_mm: float = Field(
        default=5, ge=0.1, le=20, description="A tablet whose position is less sure than this is rejected."
    )


class PlcConfig(Section):
    link: LinkKind = Field(default=LinkKind.SERIAL, description="The protocol.")
    counter: Literal["encoder", "clock"] = Field(default="encoder", description="What the PLC counts.")
    mm_per_count: float = Field(
        default=1, ge=0.002, le=2, description="Belt travel for one count of the PLC's counter."
    )
    scan_ms: float = Field(default=0, ge=0.1, le=50, description="The PLC's longest scan.")
    batch: int = Field(default=8, ge=1, le=MOST_VERDICTS, description="The most verdicts in one request.")

    port: Location | None = Field(default=None, description="The serial port, unless on `modbus-tcp`.")
    baud: int = Field(
        default=115_200, ge=9600, le=4_000_000, description="Its speed; 8 data bits, 1 stop bit."
    )
    parity: Literal["none", "even", "odd"] = Field(default="none", description="Its parity.")
    rs485_rts: bool = Field(default=False, description="Have the kernel switch an RS-485 driver by RTS.")
    address: IPvAnyAddress | None = Field(default=None, description="The PLC's IP address, on `modbus-tcp`.")
    tcp_port: int = Field(default=502, ge=1, le=65535, description="Its TCP port.")

    device_id: int = Field(default=1, ge=1, le=255, description="Modbus: the PLC's unit number.")
    register_base: int = Field(
        default=0, ge=0, le=65536 - MAP_WORDS, description="Modbus: the map's first address, from 0."
    )
    word_order: Literal["high-first", "low-first"] = Field(
        default="high-first", description="Modbus: of 32-bit values."
    )
    function_23: bool = Field(default=True, description="Modbus: false uses functions 16 and 3.")
    turnaround_ms: float = Field(
        default=2, ge=0, le=50, description="Modbus: the PLC's longest time to reply."
    )

    def _needed_keys(self) -> list[str]:
        return ["scan_ms", "address" if self.link is LinkKind.MODBUS_TCP else "port"]

    @property
    def pace(self) -> LinkTiming:
        turnaround_s = 0 if self.link is LinkKind.SERIAL else self.turnaround_ms / 1000
        return LinkTiming(
            self.link,
            self.baud,
            self.scan_ms / 1000,
            self.batch,
            turnaround_s,
            self.function_23,
            self.parity != "none",
        )


class InferenceConfig(Section):
    engine: Literal["auto", "tensorrt", "torch-cuda", "openvino", "torch-cpu"] = Field(
        default="auto", description="What runs the models; `auto` takes the first of these that works here."
    )
    verifier: bool = Field(
        default=True, description="Use the recipe's stage 2; otherwise stage 1 judges alone."
    )
    threads: int = Field(default=1, ge=1, le=64, description="Cores for each stage; leave one for the rest.")
    max_batch: int = Field(
        default=4, ge=1, le=64, description="The most tablets handed to the detector at once."
    )


class RecordsConfig(Section):
    path: Location = Field(
        default=Path("records"),
        validate_default=True,
        description="The folder for the database and pictures.",
    )
    require_batch: bool = Field(default=False, description="Pass nothing outside a batch.")
    picture_quota_mb: float = Field(
        default=5000, ge=0, le=10_000_000, description="Beyond this, the oldest pictures go."
    )
    pass_sample: int = Field(
        default=200, ge=0, le=1_000_000, description="Keep the pictures of one pass in so many; 0 for none."
    )


class PageConfig(Section):
    enabled: bool = Field(default=True, description="Serve the operator's page, metrics and health.")
    address: IPvAnyAddress = Field(
        default=IPv4Address("127.0.0.1"), description="Where. It has no password, so mind who can reach it."
    )
    port: int = Field(
        default=8460, ge=0, le=65535, description="Each station of a PC needs its own; 0 takes any."
    )


class Config(Section):
    recipe: Location | None = Field(
        default=None, description="The recipe's folder; `run` and `check` need it."
    )
    recipes: Location | None = Field(
        default=None, description="Where `recipe use` looks; otherwise beside `recipe`."
    )
    calibration: Location = Field(
        default=Path(), description="The active calibration, which `calibrate` writes."
    )
    control_socket: Location = Field(default=DEFAULT_SOCKET, description="Where `status` finds the daemon.")
    technicians: str = Field(
        default="pillgate-technicians", description="The group that may change recipes and settings."
    )
    log_level: Literal["debug", "info", "warning"] = Field(
        default="info", description="`debug` logs passes too."
    )
    camera: CameraSettings = CameraSettings()
    belt: BeltConfig = BeltConfig()
    gate: GateConfig = GateConfig()
    plc: PlcConfig = PlcConfig()
    inference: InferenceConfig = InferenceConfig()
    records: RecordsConfig = Field(default={}, validate_default=True)
    page: PageConfig = PageConfig()
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _fits_its_machine(self) -> Self:
        if self.is_indexed:
            self._check_indexed()
        else:
            self._check_belt()
        return self

    def _check_indexed(self) -> None:
        if "mm_per_count" in self.plc.model_fields_set:
            raise ValueError("With `scan: triggered` the PLC counts parts. Remove plc.mm_per_count")
        if self.plc.batch < self.belt.lanes:
            raise ValueError("A part's verdicts go in one request. Raise plc.batch to belt.lanes")

    def _check_belt(self) -> None:
        if self.gate.distance_mm / self.plc.mm_per_count > LONGEST_WINDOW:
            raise ValueError(
                f"The gate is over {LONGEST_WINDOW} counts away. "
                "Divide the counter in the PLC, and raise plc.mm_per_count"
            )

    def missing_keys(self) -> list[str]:
        """Of every section, as `section.key`."""
        on_a_belt = ["belt.max_speed_mm_s", "gate.distance_mm", "gate.close_ms", "plc.mm_per_count"]
        given = {
            f"{name}.{key}"
            for name, section in self
            if isinstance(section, Section)
            for key in section.model_fields_set
        }
        return [
            *super().missing_keys(),
            *(f"camera.{key}" for key in self.camera.missing_keys()),
            *(key for key in (["belt.cycle_ms"] if self.is_indexed else on_a_belt) if key not in given),
            *(f"plc.{key}" for key in self.plc.missing_keys()),
        ]

    def _needed_keys(self) -> list[str]:
        return ["calibration"]

    @property
    def is_indexed(self) -> bool:
        return self.camera.scan is Scan.TRIGGERED

    @property
    def dust_px(self) -> float:
        return self.belt.dust_mm / self.camera.mm_per_px
