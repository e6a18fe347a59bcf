"""The station, as its one YAML file describes it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from pillgate.acquisition.camera import Controls
from pillgate.plc.messages import MOST_LANES


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    try:
        return Path(info.context or ".") / path.expanduser()
    except RuntimeError:
        raise ValueError("There is no such home folder") from None


Location = Annotated[Path, AfterValidator(_beside_the_file)]
DEFAULT_SOCKET = Path("/run/pillgate/control.sock")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class CameraConfig(Section):
    kind: Literal["shared-memory"] = Field(default="shared-memory", description="The driver.")
    path: Location = Field(description="The shared-memory camera's file.")
    scan: Literal["line"] = Field(default="line", description="How the camera looks at the belt.")
    mm_per_px: float = Field(ge=0.005, le=1, description="The size of a pixel on the belt, along and across.")
    exposure_us: float = Field(default=40, ge=1, le=100_000, description="Exposure of one row.")
    gain_db: float = Field(default=0, ge=0, le=48, description="Sensor gain.")
    max_delay_ms: float = Field(
        default=2,
        ge=0.5,
        le=100,
        description="Upper bound on the time from a block's last row to its prompt arrival.",
    )

    @property
    def controls(self) -> Controls:
        return Controls(self.exposure_us, self.gain_db)


class BeltConfig(Section):
    lanes: int = Field(
        default=1, ge=1, le=MOST_LANES, description="Equal lanes across the view; lane 0 is at column 0."
    )
    max_speed_mm_s: float = Field(ge=10, le=10_000, description="The belt's top speed, ripple included.")
    min_contrast: float = Field(
        default=25, ge=8, le=60, description="Grey levels from the belt that make an object."
    )
    dust_mm: float = Field(
        default=0.6, ge=0.1, le=2, description="Specks smaller than a square this wide are ignored."
    )
    shadow_mm: float = Field(default=1, ge=0.3, le=3, description="How far a tablet's shadow may reach.")


class GateConfig(Section):
    distance_mm: float = Field(ge=10, le=2000, description="From the camera's line to the gates.")
    open_ms: float = Field(default=15, ge=1, le=500, description="From energising a gate to fully open.")
    close_ms: float = Field(default=15, ge=1, le=500, description="From releasing a gate to fully closed.")
    max_position_error_mm: float = Field(
        default=5, ge=0.1, le=20, description="A tablet whose position is less sure than this is rejected."
    )


class PlcConfig(Section):
    link: Literal["serial"] = Field(default="serial", description="The protocol.")
    port: Location = Field(description="The serial port; /dev/serial/by-id/... survives replugging.")
    baud: int = Field(default=115_200, ge=9600, le=4_000_000, description="The port's speed, at 8N1.")
    scan_ms: float = Field(default=5, ge=0.1, le=50, description="The PLC's longest scan.")
    mm_per_count: float = Field(ge=0.002, le=2, description="Belt travel for one count of the PLC's counter.")


class InferenceConfig(Section):
    threads: int = Field(
        default=1, ge=1, le=64, description="Cores for the detector; leave one for the rest."
    )
    max_batch: int = Field(
        default=4, ge=1, le=64, description="The most tablets handed to the detector at once."
    )


class Config(Section):
    recipe: Location | None = Field(
        default=None, description="The recipe's folder; `run` and `check` need it."
    )
    calibration: Location = Field(description="The file that `calibrate flat` writes.")
    control_socket: Location = Field(default=DEFAULT_SOCKET, description="Where `status` finds the daemon.")
    log_level: Literal["debug", "info", "warning"] = Field(
        default="info", description="`debug` logs passes too."
    )
    camera: CameraConfig
    belt: BeltConfig
    gate: GateConfig
    plc: PlcConfig
    inference: InferenceConfig = InferenceConfig()

    @property
    def dust_px(self) -> float:
        return self.belt.dust_mm / self.camera.mm_per_px
