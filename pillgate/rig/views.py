"""How the rig's camera looks at the belt, and so when it takes a frame and what that shows."""

from dataclasses import dataclass, replace

from pillgate.core.clock import HostTime
from pillgate.core.position import Span
from pillgate.core.scanning import Direction, Scan
from pillgate.rig.layout import BLOCK_ROWS, GATE_MM, LANES, MM_PER_PX, SPEED_MM_S, Motion

JITTER = 0.08  # of a free-running camera's period
LONGEST_PITCH_MM = 250.0
FULL_POCKETS = LANES - 1
CYCLE_SHARE = 0.9  # of the time between triggers


@dataclass(frozen=True)
class CameraView:
    """An indexed machine is a belt with a row of pockets every `pitch_mm`, and a trigger for each row."""

    scan: Scan = Scan.LINE
    thin_window: bool = False
    belt_runs: Direction = Direction.UP
    pitch_mm: float = 200.0
    area_hz: float = 30.0

    def paced(self, rate_per_s: float) -> "CameraView":
        return replace(self, pitch_mm=min(LONGEST_PITCH_MM, FULL_POCKETS * SPEED_MM_S / rate_per_s))

    @property
    def name(self) -> str:
        return "thin-window" if self.thin_window else self.scan.value

    @property
    def is_indexed(self) -> bool:
        return self.scan is Scan.TRIGGERED

    @property
    def is_line_sensor(self) -> bool:
        return self.scan is Scan.LINE and not self.thin_window

    @property
    def rows(self) -> int:
        return (
            256
            if self.thin_window
            else {Scan.LINE: BLOCK_ROWS, Scan.AREA: 2048, Scan.TRIGGERED: 512}[self.scan]
        )

    @property
    def length_mm(self) -> float:
        return self.rows * MM_PER_PX

    @property
    def frame_rate_hz(self) -> float | None:
        return 150 if self.thin_window else self.area_hz if self.scan is Scan.AREA else None

    @property
    def cycle_s(self) -> float:
        return CYCLE_SHARE * self.pitch_mm / SPEED_MM_S

    @property
    def gate_mm(self) -> float:
        return self.pitch_mm if self.is_indexed else GATE_MM

    def number_at(self, motion: Motion, time: float) -> int:
        """The frame that is due at about this time."""
        if self.frame_rate_hz:
            return int((time - motion.started) * self.frame_rate_hz)
        return int(motion.travel_at(time) / (self.pitch_mm if self.is_indexed else self.length_mm))

    def shot(self, motion: Motion, number: int, jitter: float) -> tuple[int, HostTime]:
        """A frame's first row on the belt, and when it is exposed. `jitter` is from -1 to 1."""
        if self.frame_rate_hz:
            exposed = HostTime(motion.started + (number + JITTER * jitter) / self.frame_rate_hz)
            return round(motion.encoder_at(exposed) / MM_PER_PX), exposed
        if self.is_indexed:
            return round(number * self.pitch_mm / MM_PER_PX), motion.time_at(number * self.pitch_mm)
        return number * self.rows, motion.time_at((number + 1) * self.length_mm)

    def shown_at_mm(self, span: Span) -> float:
        """The travel at which all of an object has been exposed."""
        if self.is_indexed:
            return span.start // self.pitch_mm * self.pitch_mm
        return span.end if self.is_line_sensor else span.end - self.length_mm


LINE_SCAN = CameraView()
