"""The line that the rig models, as a rig file describes it."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from pillgate.config.base import Section
from pillgate.config.gate import GateDistance, GateKind
from pillgate.core.scanning import Direction, Scan, Sees
from pillgate.plc.protocol import MOST_LANES, MOST_VERDICTS

MM_PER_PX = 0.06
RIPPLE = 0.02  # of the belt's speed
SPEED_MARGIN = 0.01  # that a station allows beyond that
STEP_MARGIN = 0.15  # that a PLC allows on the belt's travel in one scan
CLEAR_MM = 26.0  # between tablets, unless the line gives its own gaps
STANDARD_RATE_PER_S = 150  # the most that the standard line carries
TOP_SPEED_MM_S = 3000
GATE_MM = 150  # past the last camera, unless the line says otherwise


class Shadow(Section):
    mm: float = Field(default=0, ge=0, le=10, description="How far it reaches beyond the tablet.")
    depth: float = Field(default=0.3, ge=0, le=1, description="The share of the light that it takes.")
    towards_deg: float = Field(
        default=55, ge=-360, le=360, description="Where it falls in the picture: 0 is right, and 90 is down."
    )


class Surface(Section):
    """Texture and shadows are always there. Powder and film come after calibrating and teaching."""

    texture_levels: float = Field(default=0, ge=0, le=30, description="The belt's standard deviation.")
    shadow: Shadow = Shadow()
    powder_per_cm2: float = Field(default=0, ge=0, le=200, description="Pale grains of 0.1 to 0.3 mm.")
    film_levels: float = Field(default=0, ge=0, le=100, description="How much paler the belt has become.")


CLEAN = Surface()


class RigGate(Section):
    kind: GateKind = Field(default=GateKind.DIVERTER, description="A diverter, or an air jet.")
    distance_mm: GateDistance = GATE_MM
    valve_ms: float = Field(default=15, ge=1, le=200, description="To open, and to close.")
    blows_unpowered: bool = Field(default=True, description="A jet's valve opens when the PLC is off.")


class RigPlc(Section):
    scan_ms: float = Field(default=5, ge=1, le=50, description="The PLC's scan.")
    baud: Literal[115_200, 230_400, 460_800, 921_600] = Field(
        default=115_200, description="Of a serial link."
    )
    batch: int = Field(default=8, ge=1, le=MOST_VERDICTS, description="The most verdicts in one request.")


class RigCamera(Section):
    """Where it names no way of scanning, it has the command line's."""

    at_mm: float = Field(default=0, ge=0, le=2000, description="From the end of the first camera's view.")
    sees: Sees = Field(default=Sees.TOP, description="Which side of a tablet.")
    mirrored: bool | None = Field(default=None, description="Otherwise only an underside camera is.")
    scan: Scan | None = Field(default=None, description="`line` or `area`.")
    thin_window: bool | None = Field(default=None, description="It scans lines with an area sensor.")
    belt_runs: Direction | None = Field(default=None, description="Which way, in its picture.")

    @field_validator("scan")
    @classmethod
    def _is_not_triggered_alone(cls, scan: Scan | None) -> Scan | None:
        if scan is Scan.TRIGGERED:
            raise ValueError("Write line or area. To trigger all the cameras together, use --scan triggered")
        return scan

    @field_validator("thin_window")
    @classmethod
    def _a_thin_window_scans_lines(cls, is_thin: bool | None, info: ValidationInfo) -> bool | None:
        if is_thin and info.data.get("scan") is Scan.AREA:
            raise ValueError("That is for `scan: line`. Remove one of them")
        return is_thin

    @property
    def is_mirrored(self) -> bool:
        return self.sees is Sees.UNDERSIDE if self.mirrored is None else self.mirrored


Gap = Annotated[float, Field(ge=0, le=1000)]


class LineDescription(Section):
    lanes: int = Field(default=7, ge=1, le=MOST_LANES, description="They share the camera's view equally.")
    speed_mm_s: float = Field(default=1000, ge=50, le=TOP_SPEED_MM_S, description="The belt's mean speed.")
    tablet_mm: float = Field(default=18, ge=4, le=40, description="A good tablet's length.")
    gap_mm: tuple[Gap, Gap] | None = Field(
        default=None, description="The least and the most clear belt between tablets. It sets the rate."
    )
    least_gap_mm: Gap = Field(default=CLEAR_MM, description="Where the rate sets the gaps, none is shorter.")
    cameras: dict[str, RigCamera] = Field(
        default={"": RigCamera()},
        description="By name, in the order in which the belt meets them.",
    )
    two_faced: bool = Field(default=False, description="A defect may lie underneath, seen or not.")
    gate: RigGate = Field(default=RigGate(), validate_default=True)
    plc: RigPlc = RigPlc()
    belt: Surface = CLEAN

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @field_validator("gate")
    @classmethod
    def _the_gate_follows_the_cameras(cls, gate: RigGate, info: ValidationInfo) -> RigGate:
        if "distance_mm" in gate.model_fields_set:
            return gate
        last_mm = max((camera.at_mm for camera in info.data.get("cameras", {}).values()), default=0)
        return gate.model_copy(update={"distance_mm": last_mm + GATE_MM})

    @field_validator("gap_mm", mode="before")
    @classmethod
    def _one_gap_or_two(cls, given: Any) -> Any:
        if given is None:
            return None
        gaps = list(given) if isinstance(given, list | tuple) else [given]
        if len(gaps) not in (1, 2):
            raise ValueError("Write one gap, or the least and the most as [3, 5], with a point for decimals")
        return gaps[0], gaps[-1]

    @field_validator("gap_mm")
    @classmethod
    def _least_gap_first(cls, gaps: tuple[float, float] | None) -> tuple[float, float] | None:
        if gaps and gaps[0] > gaps[1]:
            raise ValueError("Write the least gap first")
        return gaps

    @property
    def seen_sides(self) -> list[Sees]:
        return [side for side in Sees if any(camera.sees is side for camera in self.cameras.values())]

    @property
    def sides(self) -> list[Sees]:
        """Those on which a tablet's defect may lie."""
        seen = self.seen_sides
        faces = (Sees.TOP, Sees.UNDERSIDE) if self.two_faced or Sees.UNDERSIDE in seen else ()
        return [side for side in Sees if side in seen or side in faces]

    @property
    def has_jets(self) -> bool:
        return self.gate.kind is GateKind.JET

    @property
    def valve_s(self) -> float:
        return self.gate.valve_ms / 1000

    @property
    def scan_s(self) -> float:
        return self.plc.scan_ms / 1000

    @property
    def top_speed_mm_s(self) -> float:
        """As its station states it."""
        return round(self.speed_mm_s * (1 + RIPPLE + SPEED_MARGIN), 1)

    @property
    def most_step_mm(self) -> float:
        """The most that its PLC lets the belt move in one scan."""
        return round(self.top_speed_mm_s * self.scan_s * (1 + STEP_MARGIN) + 0.1, 1)

    @property
    def look(self) -> str:
        """All that a recipe and a calibration depend on. It is empty for the standard line."""
        shadow = self.belt.shadow
        cameras = [f"{name} {one.sees}{' mirrored' * one.is_mirrored}" for name, one in self.cameras.items()]
        facts = {
            f"cameras {' + '.join(cameras)}": self.cameras.keys() != {""},
            f"tablets of {self.tablet_mm:g} mm": self.tablet_mm != STANDARD_LINE.tablet_mm,
            f"texture {self.belt.texture_levels:g}": self.belt.texture_levels,
            f"shadow {shadow.mm:g} mm {shadow.depth:g} {shadow.towards_deg:g}": shadow.mm and shadow.depth,
        }
        return "".join(f"{fact}, " for fact, holds in facts.items() if holds)


STANDARD_LINE = LineDescription()


def line_for(rate_per_s: float) -> LineDescription:
    """The standard line, or one that is as much faster as this rate needs, and leaves a verdict no longer.

    Its valves and its PLC are quicker, or each reject would cost its neighbours. At top speed the gaps close.
    """
    if rate_per_s <= STANDARD_RATE_PER_S:
        return STANDARD_LINE
    standard = STANDARD_LINE
    pitch_mm = standard.lanes * standard.speed_mm_s / STANDARD_RATE_PER_S
    speed_mm_s = min(100 * math.ceil(pitch_mm * rate_per_s / standard.lanes / 100 - 1e-9), TOP_SPEED_MM_S)
    faster = speed_mm_s / standard.speed_mm_s
    wire = 2 if faster <= 2 else 4
    missing_mm = max(0, pitch_mm - standard.lanes * speed_mm_s / rate_per_s)
    return LineDescription(
        speed_mm_s=speed_mm_s,
        least_gap_mm=max(2, round(CLEAR_MM - missing_mm, 1)),
        # 40 mm go to the tablet's length and the gate's reach, at any speed.
        gate=RigGate(distance_mm=round(40 + 100 * faster), valve_ms=int(13 / faster)),
        plc=RigPlc.model_validate(
            {
                "scan_ms": round(standard.plc.scan_ms / faster),
                "baud": wire * standard.plc.baud,
                "batch": wire * standard.plc.batch,
            }
        ),
    )


def load_description(path: Path | None) -> LineDescription:
    from pillgate.config.loader import load_settings  # it loads OpenCV, which `--help` must not wait for

    return load_settings(path, LineDescription) if path else STANDARD_LINE
