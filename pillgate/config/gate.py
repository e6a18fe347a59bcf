"""The `gate` section of the configuration: a class for each kind of gate."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, Tag, model_validator

from pillgate.config.base import UNSTATED, Section, by_kind


class GateKind(StrEnum):
    DIVERTER = "diverter"
    JET = "jet"


NEAREST_GATE_MM = 10
GateDistance = Annotated[
    float,
    Field(
        ge=NEAREST_GATE_MM,
        le=2000,
        description="From where the belt leaves the (first) camera's view to the gates.",
    ),
]
ClosingTime = Annotated[
    float, Field(ge=1, le=500, description="The longest from releasing a diverter to fully closed.")
]
ValveTime = Annotated[
    float, Field(ge=0.2, le=500, description="The longest that a jet's air takes to start, or to stop.")
]


class GateConfig(Section):
    """Every kind accepts every key, and its own class below says which it cannot do without."""

    kind: GateKind = Field(
        default=GateKind.DIVERTER, description="A diverter opens for a pass. A jet blows on all else."
    )
    distance_mm: GateDistance
    open_ms: float = Field(default=15, ge=1, le=500, description="From energising a diverter to fully open.")
    close_ms: ClosingTime = UNSTATED
    valve_ms: ValveTime = UNSTATED
    air_switch: bool = Field(
        default=False, description="A pressure switch is wired to the PLC. A jet needs one."
    )
    ready_stops_feeder: bool = Field(
        default=False, description="The feeder runs only while the PLC is Ready. A jet needs that."
    )
    max_position_error_mm: float = Field(
        default=5, ge=0.1, le=20, description="A tablet whose position is less sure than this is rejected."
    )

    @property
    def to_pass_ms(self) -> float:
        """From the start of a window until a tablet goes through unharmed."""
        return self.valve_ms if self.kind is GateKind.JET else self.open_ms

    @property
    def to_reject_ms(self) -> float:
        """From the end of a window until the gate is sure to eject."""
        return self.valve_ms if self.kind is GateKind.JET else self.close_ms


class DiverterConfig(GateConfig):
    kind: Literal[GateKind.DIVERTER] = GateKind.DIVERTER
    close_ms: ClosingTime


class JetConfig(GateConfig):
    kind: Literal[GateKind.JET] = GateKind.JET
    valve_ms: ValveTime

    @model_validator(mode="after")
    def _cannot_fail_open_unnoticed(self) -> Self:
        if not (self.air_switch and self.ready_stops_feeder):
            raise ValueError(
                "A jet with no air or no power lets every tablet through. Wire a pressure switch to the PLC, "
                "and wire its Ready to stop the feeder. Then set gate.air_switch and "
                "gate.ready_stops_feeder to true"
            )
        return self


class IndexedGateConfig(GateConfig):
    """The machine acts on each result in its own way."""

    distance_mm: GateDistance = UNSTATED


AnyGateConfig = Annotated[
    Annotated[DiverterConfig, Tag("diverter")] | Annotated[JetConfig, Tag("jet")],
    by_kind("kind", GateKind.DIVERTER),
]
