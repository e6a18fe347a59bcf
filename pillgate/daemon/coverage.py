"""Which belt went by unseen, and whether the camera and the counter agree on how much went by."""

from collections import deque

from pillgate.core.clock import Moment
from pillgate.core.position import EncoderHistory, Span
from pillgate.daemon.ledger import Ledger

DRIFT_SMOOTHING = 0.1
LEAST_STEP_MM = 0.5


class Coverage:
    """Every millimetre that the counter shows is either seen or in a recorded span."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._is_blind = True
        self._belt_mm: float | None = None
        self._seen_to_mm = self._judged_to_mm = self._recorded_to_mm = 0.0

    @property
    def behind_mm(self) -> float:
        """Belt travel since the last usable frame."""
        return 0.0 if self._belt_mm is None else self._belt_mm - self._seen_to_mm

    def belt_at(self, position_mm: float) -> None:
        if self._belt_mm is None:
            self._seen_to_mm = self._judged_to_mm = self._recorded_to_mm = position_mm
        self._belt_mm = position_mm

    def saw(self, origin: Span, judged_mm: float, seen_mm: float) -> None:
        """Distances are from the stretch's origin. Objects past `judged_mm` are not whole yet."""
        self._record_to(origin.end)
        self._is_blind = False
        self._judged_to_mm = origin.start + judged_mm
        self._seen_to_mm = origin.end + seen_mm

    def lose_sight(self) -> None:
        self._is_blind = True

    def lose_counter(self) -> None:
        """Belt not judged by the last reading is a span. The next reading may open another."""
        self._is_blind = True
        if self._belt_mm is not None:
            self._record_to(self._belt_mm)
        self._belt_mm = None

    def _record_to(self, position_mm: float) -> None:
        # While the PLC is silent the bounds on each stretch widen, and would overlap.
        if self._is_blind and position_mm > (start := max(self._judged_to_mm, self._recorded_to_mm)):
            self._ledger.unseen(Span(start, position_mm))
            self._recorded_to_mm = position_mm


class ScaleWatch:
    """A worn encoder wheel or a mistyped scale moves every window, the more the further the gate is.

    Rows and counts both measure the belt, so their difference over the gate's distance is that error.
    """

    def __init__(self, track: EncoderHistory, distance_mm: float, max_error_mm: float) -> None:
        self.drift_mm: float | None = None  # None until that much belt has been seen in one piece
        self._track, self._distance_mm, self._max_error_mm = track, distance_mm, max_error_mm
        self._waiting: tuple[float, Moment] | None = None
        self._origins: deque[tuple[float, float]] = deque()

    def start_over(self) -> None:
        self._waiting = None
        self._origins.clear()

    def saw(self, rows_mm: float, exposed: Moment) -> None:
        if self._waiting and self._track.has_reading_after(self._waiting[1]):
            self._compare(*self._waiting)
            self._waiting = None
        self._waiting = self._waiting or (rows_mm, exposed)

    def _compare(self, rows_mm: float, exposed: Moment) -> None:
        counter = self._track.at(exposed)
        is_standing = self._origins and rows_mm - self._origins[-1][0] < LEAST_STEP_MM
        if is_standing or counter is None or counter.length / 2 > self._max_error_mm:
            return
        self._origins.append((rows_mm, counter.middle - rows_mm))
        while rows_mm - self._origins[0][0] >= self._distance_mm:
            earlier_mm, earlier_origin = self._origins.popleft()
            drift = (self._origins[-1][1] - earlier_origin) * self._distance_mm / (rows_mm - earlier_mm)
            known = drift if self.drift_mm is None else self.drift_mm
            self.drift_mm = known + DRIFT_SMOOTHING * (drift - known)
