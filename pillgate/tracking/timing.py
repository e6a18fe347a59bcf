"""Where a gate opens for a tablet, what else it could let through, and when the verdict must leave."""

from dataclasses import dataclass

from pillgate.core.position import Span

CLEARANCE_MM = 0.01


@dataclass(frozen=True)
class GateTiming:
    """Times are turned into belt at top speed, which is the worst case for each of them."""

    distance_mm: float  # from the camera's line
    max_speed_mm_s: float
    mm_per_count: float
    opening_mm: float
    closing_mm: float
    max_error_mm: float
    speed_error_mm: float  # what a belt with no encoder may gain or lose on the way to the gate
    batch: int
    frames_overlap: bool
    notice_s: float  # from sending a verdict to the PLC holding it
    exchange_s: float  # from sending a verdict to hearing so
    jet_lanes: int = 0  # with jets, the number of lanes

    @property
    def linger_mm(self) -> float:
        """The most for which a PLC keeps a window after its end."""
        return self.closing_mm + 2 * self.max_error_mm

    @property
    def on_the_link_mm(self) -> float:
        """The belt that goes by while a window waits for the link, reaches the PLC and is answered."""
        return (self.notice_s + 2 * self.exchange_s) * self.max_speed_mm_s

    def window(self, tablet: Span, error_mm: float) -> Span:
        """The counter's range in which to energise the gate, so that it is open when the tablet comes.

        It leads by half the error: a gate nearly open harms no tablet, but one open early admits more belt.
        """
        return Span(tablet.start - error_mm / 2 - self.opening_mm, tablet.end).shifted(self.distance_mm)

    def admitted(self, tablet: Span, error_mm: float) -> Span:
        """All the belt that could meet the gate while that window keeps it from being closed."""
        return self.admitted_by(self.window(tablet, error_mm), error_mm)

    def admitted_by(self, window: Span, error_mm: float) -> Span:
        energised = window.shifted(-self.distance_mm)
        return Span(energised.start - error_mm, energised.end + error_mm + self.closing_mm)

    def reach(self, error_mm: float) -> tuple[float, float]:
        """How far a window admits belt ahead of its tablet, and behind it."""
        admitted = self.admitted(Span(0, 0), error_mm)
        return -admitted.start, admitted.end

    def admitting_only(self, belt: Span, error_mm: float) -> Span:
        """The longest piece whose window admits nothing outside this belt. It may be less than nothing."""
        ahead_mm, behind_mm = self.reach(error_mm)
        return Span(belt.start + ahead_mm + CLEARANCE_MM, belt.end - behind_mm - CLEARANCE_MM)


@dataclass(frozen=True)
class CycleTiming:
    """On an indexed machine."""

    cycle_s: float
    answer_s: float  # from a trigger until its verdicts must be ready
    skew_s: float  # between the PLC seeing a trigger and the camera exposing for it
    exchange_s: float
