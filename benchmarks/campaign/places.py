"""Where on the rig's belt the records put each row, and each stretch that they say went unseen.

The records speak in the PLC's counter and the wall clock. The rig knows where each of those was zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pillgate.acquisition.finding.marker import lookahead_mm
from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import ahead
from pillgate.records.entries import Event
from pillgate.rig.layout import MM_PER_COUNT, CameraView, Motion
from pillgate.rig.referee import EDGE_MM, PoweredUp


class StoredRow(NamedTuple):
    id: int
    time: float
    lane: int
    position_mm: float | None
    part: int | None
    score: float | None
    verdict: str
    reason: str
    camera: int = 0  # the first that saw it

    @property
    def allows_good_bin(self) -> bool:
        return self.verdict != "reject" or self.reason == Reason.NEIGHBOUR

    @property
    def is_by_counter(self) -> bool:
        return self.position_mm is not None or self.part is not None

    def __str__(self) -> str:
        return f"row {self.id} ({self.verdict}, {self.reason})"


@dataclass(frozen=True)
class BeltMap:
    view: CameraView
    motion: Motion
    power_ups: Sequence[PoweredUp]
    wall_ahead_s: float  # of the monotonic clock

    @property
    def tolerance_mm(self) -> float:
        """The position error that the station is allowed, and what its camera may add to a tablet."""
        return self.view.position_error_mm + EDGE_MM + self.view.line.belt.shadow.mm

    def place_of(self, row: StoredRow) -> Span:
        """The belt that the row's object must touch. By the counter, it is centred on that object."""
        zero_mm = self._zeros_mm(row.time)[0]
        if row.part is not None:
            return self._pockets(row.part, row.part).shifted(zero_mm)
        if row.position_mm is not None:
            middle_mm = self._counted_mm(row.position_mm) + zero_mm
            return self._widened(Span(middle_mm, middle_mm))
        # An object is given once the belt behind it has been seen, and one of a pair waits for the other.
        camera, line = self.view.cameras[row.camera], self.view.line
        waited_mm = lookahead_mm(line.belt.shadow.mm) + line.tablet_mm
        if camera.scan is Scan.LINE:
            waited_mm += camera.length_mm
        in_view = Span(-waited_mm, camera.length_mm).shifted(self._travel_mm(row.time) - camera.at_mm)
        return self._widened(in_view)

    def unseen(self, event: Event) -> Span | None:
        """The belt on which this event says that tablets may have no row."""
        detail, length_mm = event.detail, self.view.in_view_mm
        match event.kind:
            case "unseen_belt":
                counted = Span(self._counted_mm(detail["from_mm"]), self._counted_mm(detail["to_mm"]))
                return self._widened(self._by_its_counter(counted, event.time))
            case "unseen_parts":
                return self._by_its_counter(self._pockets(detail["first"], detail["last"]), event.time)
            case "uncounted_belt":
                from_mm = self._travel_mm(event.time - detail["seconds"])
            case "gap":  # with the rejects that were on their way to the gate when the daemon died
                from_mm = self._travel_mm(detail["since"]) - self.view.gate_mm
            case _:
                return None
        return self._widened(Span(from_mm, self._travel_mm(event.time) + length_mm))

    def _by_its_counter(self, counted: Span, time: float) -> Span:
        """The last span of a counter is recorded only once the next has begun. None begins in the future."""
        latest_mm = self._travel_mm(time) + self.view.in_view_mm + self.tolerance_mm
        zero_mm, *earlier = self._zeros_mm(time)
        is_of_this_counter = -self.tolerance_mm <= counted.start <= latest_mm - zero_mm
        return counted.shifted(zero_mm if is_of_this_counter or not earlier else earlier[0])

    def _zeros_mm(self, time: float) -> list[float]:
        """Of the counters until then, the latest first."""
        first, *later = self.power_ups
        begun = [first, *(one for one in later if one.time <= time - self.wall_ahead_s)]
        return [one.zero_mm for one in reversed(begun)]

    def _counted_mm(self, position_mm: float) -> float:
        """From the counter's zero. The records reckon by the row of the picture at which a scan judges."""
        first = self.view.cameras[0]
        share_of_view = 0.5 if first.scan is Scan.AREA else 1 if first.thin_window else 0
        return ahead(round(position_mm / MM_PER_COUNT), 0) * MM_PER_COUNT + share_of_view * first.length_mm

    def _pockets(self, first: int, last: int) -> Span:
        return Span(first * self.view.pitch_mm, last * self.view.pitch_mm + self.view.length_mm)

    def _travel_mm(self, time: float) -> float:
        return self.motion.travel_at(time - self.wall_ahead_s)

    def _widened(self, span: Span) -> Span:
        return Span(span.start - self.tolerance_mm, span.end + self.tolerance_mm)
