"""The rig's frozen camera: old pictures under fresh numbers, chosen to fool a line that believes them."""

from collections import deque
from collections.abc import Sequence

from pillgate.core.position import Span
from pillgate.imaging.pixels import Raw
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import SPEED_MM_S
from pillgate.rig.views import CameraView

LOOP_S = 0.4


class Replay:
    """An indexed machine gets its last picture of a good tablet again and again.

    On a belt, one picture would show tablets that stand still. So the last frames are played in a loop,
    as from a driver's ring of buffers, and the same tablets go by as if they were real.
    """

    def __init__(self, view: CameraView, cutouts: Sequence[Cutout]) -> None:
        self._view, self._cutouts = view, cutouts
        frames_per_s = view.frame_rate_hz or SPEED_MM_S / view.length_mm
        self._kept: deque[Raw] = deque(maxlen=1 if view.is_indexed else round(LOOP_S * frames_per_s))

    def in_place_of(self, frame: Raw, shown: Span, script: Script, exposed: float) -> Raw:
        """What the camera sends: this very frame, unless it is frozen."""
        if Fault.CAMERA_FROZEN not in script.faults or exposed >= script.faults_end:
            self._kept.clear()
        elif exposed >= script.faults_begin and self._kept:
            self._kept.rotate(-1)
            return self._kept[-1]
        elif not (self._kept and self._view.is_indexed) or self._holds_good_tablet(shown, script):
            self._kept.append(frame)
        return frame

    def _holds_good_tablet(self, shown: Span, script: Script) -> bool:
        return any(
            one.span.overlaps(shown) and self._cutouts[one.cutout].truth is Truth.GOOD
            for one in script.placements
        )
