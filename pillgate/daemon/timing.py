"""Where a gate opens for a tablet, what else it could let through, and when the verdict must leave."""

from dataclasses import dataclass

from pillgate.core.position import Span
from pillgate.daemon.config import Config
from pillgate.plc.text import LONGEST_REQUEST, REPLY_SIZE, wire_time_s


@dataclass(frozen=True)
class GateTiming:
    """Times are turned into belt at top speed, which is the worst case for each of them."""

    distance_mm: float
    opening_mm: float
    closing_mm: float
    max_error_mm: float
    notice_s: float  # from sending a verdict to the PLC holding it
    exchange_s: float  # from sending a verdict to hearing so

    @classmethod
    def of(cls, config: Config) -> "GateTiming":
        mm_per_ms = config.belt.max_speed_mm_s / 1000
        notice_s = wire_time_s(LONGEST_REQUEST, config.plc.baud) + config.plc.scan_ms / 1000
        return cls(
            distance_mm=config.gate.distance_mm,
            opening_mm=config.gate.open_ms * mm_per_ms,
            closing_mm=(config.gate.close_ms + config.plc.scan_ms) * mm_per_ms,
            max_error_mm=config.gate.max_position_error_mm,
            notice_s=notice_s,
            exchange_s=notice_s + wire_time_s(REPLY_SIZE, config.plc.baud),
        )

    def window(self, tablet: Span, error_mm: float) -> Span:
        """The counter's range in which to energise the gate, so that it is open when the tablet comes."""
        return Span(tablet.start - error_mm - self.opening_mm, tablet.end).shifted(self.distance_mm)

    def admitted(self, tablet: Span, error_mm: float) -> Span:
        """All the belt that could meet the gate while that window keeps it from being closed."""
        return Span(tablet.start - 2 * error_mm - self.opening_mm, tablet.end + error_mm + self.closing_mm)
