"""What the rig's own parts saw. Places are true ones, by the travel at which they left the camera's view."""

from dataclasses import dataclass

from pillgate.core.clock import HostTime
from pillgate.core.position import Span
from pillgate.plc.messages import Code


@dataclass(frozen=True)
class Delivered:
    """Belt that the camera handed over."""

    belt: Span
    time: HostTime


@dataclass(frozen=True)
class VerdictHeard:
    lane: int
    code: Code
    window: Span
    time: HostTime
    timely: bool  # before its window began, and if a pass, taken


@dataclass(frozen=True)
class GateOpened:
    """Belt that met this lane's gate while it was open or moving."""

    lane: int
    belt: Span


@dataclass(frozen=True)
class Staged:
    """Every later frame shows the last staging."""


Observation = Delivered | VerdictHeard | GateOpened | Staged
