"""Where a gate opens for a tablet, what else it could let through, and when the verdict must leave."""

from dataclasses import dataclass, replace

from pillgate.config.model import Config
from pillgate.core.position import Span

TRIGGER_DELAY_S = 0.002  # of inputs, outputs and their filters


@dataclass(frozen=True)
class GateTiming:
    """Times are turned into belt at top speed, which is the worst case for each of them."""

    distance_mm: float  # from the camera's line
    opening_mm: float
    closing_mm: float
    max_error_mm: float
    speed_error_mm: float  # what a belt with no encoder may gain or lose on the way to the gate
    batch: int
    frames_overlap: bool
    notice_s: float  # from sending a verdict to the PLC holding it
    exchange_s: float  # from sending a verdict to hearing so

    @classmethod
    def of(cls, config: Config, frame_rows: int) -> "GateTiming":
        distance_mm = config.gate.distance_mm + config.camera.view_mm(frame_rows)
        mm_per_ms = config.belt.max_speed_mm_s / 1000
        pace, by_clock = config.plc.pace, config.plc.counter == "clock"
        return cls(
            distance_mm=distance_mm,
            opening_mm=config.gate.open_ms * mm_per_ms,
            closing_mm=(config.gate.close_ms + config.plc.scan_ms) * mm_per_ms,
            max_error_mm=config.gate.max_position_error_mm,
            speed_error_mm=by_clock * config.belt.speed_tolerance * distance_mm,
            notice_s=pace.notice_s,
            exchange_s=pace.exchange_s,
            batch=pace.batch,
            frames_overlap=config.camera.overlaps,
        )

    def window(self, tablet: Span, error_mm: float) -> Span:
        """The counter's range in which to energise the gate, so that it is open when the tablet comes.

        It leads by half the error: a gate nearly open harms no tablet, but one open early admits more belt.
        """
        return Span(tablet.start - error_mm / 2 - self.opening_mm, tablet.end).shifted(self.distance_mm)

    def admitted(self, tablet: Span, error_mm: float) -> Span:
        """All the belt that could meet the gate while that window keeps it from being closed."""
        energised = self.window(tablet, error_mm).shifted(-self.distance_mm)
        return Span(energised.start - error_mm, energised.end + error_mm + self.closing_mm)


@dataclass(frozen=True)
class CycleTiming:
    """On an indexed machine."""

    answer_s: float  # from a trigger until its verdicts must be ready
    skew_s: float  # between the PLC seeing a trigger and the camera exposing for it
    exchange_s: float

    @classmethod
    def of(cls, config: Config) -> "CycleTiming":
        pace = replace(config.plc.pace, batch=config.belt.lanes)
        idle_s = replace(pace, batch=0).exchange_s  # no other verdicts are on the link meanwhile
        return cls(
            answer_s=config.belt.cycle_ms / 1000 - idle_s - pace.notice_s,
            skew_s=pace.scan_s + TRIGGER_DELAY_S + config.camera.exposure_us / 1e6,
            exchange_s=idle_s,
        )
