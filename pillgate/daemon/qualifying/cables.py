"""Watches the line while a person pulls a cable: it must pass, then stop passing, then pass again."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from pillgate.core.alarms import Alarm
from pillgate.core.time import HostTime
from pillgate.records.qualification.evidence import Cable, CableResult, Pull

ALARMS = {Cable.CAMERA: Alarm.CAMERA_LOST, Cable.PLC: Alarm.PLC_LOST}
PASSES = 5  # that show a line to be passing
SEEN_WHILE_OUT = 3  # that show that feeding went on; only a camera that works can tell
SHORTEST_OUT_S = 0.75
ANSWER_S = 0.25  # a pass that left before the alarm is counted only when the PLC has answered
PATIENCE_S = 180.0


class CablePhase(StrEnum):
    PASSING = "passing"
    PULL = "pull"
    OUT = "out"
    RECOVERING = "recovering"
    COUNT = "count"


class LineCounts(NamedTuple):
    passed: int
    rejected: int
    maybe_passed: int  # unconfirmed ones, and neighbours


_OVERDUE = {
    CablePhase.PASSING: "The line did not pass good tablets to begin with.",
    CablePhase.PULL: "No alarm came that showed the cable to be out.",
    CablePhase.OUT: "The cable's alarm did not clear.",
    CablePhase.RECOVERING: "The line did not pass tablets again.",
}


class CableWatch:
    """It takes the time and the line's counts as arguments, at each step of the main loop."""

    def __init__(self, pull: Pull, time: HostTime, counts: LineCounts) -> None:
        self.pull, self.phase, self.advice = pull, CablePhase.PASSING, ""
        self._first = self._at_phase = self._last = counts
        self._since = time
        self._result = CableResult(cable=pull.cable, camera=pull.camera, fault=None)

    def follow(
        self, time: HostTime, counts: LineCounts, alarms: set[Alarm], lost: Sequence[str] = ()
    ) -> None:
        """`lost` names the cameras that are lost. Only one that is lost alone is proved to stop the line."""
        others = [name for name in lost if name != self.pull.camera] if self.pull.camera else []
        new_passes, self._last = counts.passed - self._last.passed, counts
        is_out, passed = ALARMS[self.pull.cable] in alarms, counts.passed - self._at_phase.passed
        match self.phase:
            case CablePhase.PASSING if passed >= PASSES and not alarms:
                self._enter(CablePhase.PULL, time)
            case CablePhase.PULL if is_out and others:
                self.advice = (
                    f"Camera {others[0]} was lost. Plug it in again; only {self.pull.camera} is tested now."
                )
                self._enter(CablePhase.PASSING, time)
            case CablePhase.PULL if is_out:
                self._enter(CablePhase.OUT, time, passed_before=counts.passed - self._first.passed)
            case CablePhase.OUT if not is_out:
                self._plugged_in(time)
            case CablePhase.OUT if new_passes and time - self._since > ANSWER_S:
                fault = "Tablets passed while the cable was out."
                self._enter(CablePhase.COUNT, time, passed_while_out=new_passes, fault=fault)
            case CablePhase.RECOVERING if passed >= PASSES and not alarms:
                self._enter(CablePhase.COUNT, time, passed_after=passed)
            case phase if phase in _OVERDUE and time - self._since > PATIENCE_S:
                standing = f" Alarms: {', '.join(sorted(alarms))}." if alarms else ""
                self._enter(CablePhase.COUNT, time, fault=_OVERDUE[phase] + standing)

    def _plugged_in(self, time: HostTime) -> None:
        out_s, rejected = time - self._since, self._last.rejected - self._at_phase.rejected
        if out_s < SHORTEST_OUT_S or (self.pull.cable is Cable.PLC and rejected < SEEN_WHILE_OUT):
            self.advice = "That was too short, or no tablets came meanwhile. Do it again."
            self._enter(CablePhase.PASSING, time)
        else:
            self.advice = ""
            self._enter(CablePhase.RECOVERING, time, out_s=round(out_s, 2), rejected_while_out=rejected)

    def _enter(self, phase: CablePhase, time: HostTime, **found: object) -> None:
        self.phase, self._since, self._at_phase = phase, time, self._last
        self._result = self._result.model_copy(update=found)

    @property
    def has_failed(self) -> bool:
        return self._result.fault is not None

    def result(self, in_tray: int | None) -> CableResult:
        """The tray is the only witness that the gates did as they were told."""
        first, last, fault = self._first, self._last, self._result.fault
        allowed = last.passed - first.passed + last.maybe_passed - first.maybe_passed
        if not fault and in_tray is not None and in_tray > allowed:
            fault = f"The tray held {in_tray} tablets, but at most {allowed} were let through."
        if not fault and not in_tray:
            fault = "Tablets were passed, but none reached the tray."
        return self._result.model_copy(
            update={"allowed_in_tray": allowed, "in_tray": in_tray, "fault": fault}
        )
