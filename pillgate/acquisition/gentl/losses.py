"""Numbers a stream's frames so that every loss leaves a gap. No one sign of it works on all producers."""

from collections import Counter, deque
from statistics import median

GIGE_LAST_ID = 0xFFFF  # the next is 1
LATE_STEP = 1.5  # usual steps
STEPS_KEPT = 15


class Numbering:
    def __init__(self, *, is_steady: bool) -> None:
        """`is_steady` says that frames are taken at a fixed rate."""
        self.losses: Counter[str] = Counter()
        self._is_steady = is_steady
        self._number = self._known = 0
        self._id: int | None = None
        self._ticks: int | None = None
        self._steps: deque[int] = deque(maxlen=STEPS_KEPT)

    def lose(self, cause: str, count: int = 1) -> None:
        self.losses[cause] += count
        self._known += count

    def next(self, frame_id: int | None, ticks: int | None) -> int:
        for cause, missing in (
            ("skipped", self._missing_by_id(frame_id)),
            ("unannounced", self._missing_by_time(ticks)),
        ):
            if missing > self._known:
                self.lose(cause, missing - self._known)
        self._number, self._known = self._number + self._known + 1, 0
        return self._number

    def _missing_by_id(self, frame_id: int | None) -> int:
        last, self._id = self._id, frame_id
        if last is None or frame_id in (None, last) or (last, frame_id) == (GIGE_LAST_ID, 1):
            return 0
        assert frame_id is not None
        return frame_id - last - 1 if frame_id > last else 1

    def _missing_by_time(self, ticks: int | None) -> int:
        last, self._ticks = self._ticks, ticks
        if not self._is_steady or last is None or ticks is None or ticks <= last:
            return 0
        self._steps.append(ticks - last)
        steps = self._steps[-1] / median(self._steps)
        return round(steps) - 1 if steps > LATE_STEP else 0
