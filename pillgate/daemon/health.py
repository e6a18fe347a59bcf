"""Which alarms stand. The heartbeat advances, and tablets may pass, only while none does."""

from dataclasses import dataclass

from pillgate.core.alarms import Alarm
from pillgate.core.clock import HostTime
from pillgate.daemon.ledger import Ledger
from pillgate.daemon.logs import log
from pillgate.plc.messages import LATCHED, State

CAMERA_SILENCE_S = 0.25
INFERENCE_SILENCE_S = 1.0
PLC_SILENCE_S = 0.25
BELT_DOUBT_S = 1.0
START_UP_S = 10.0
LATCHES = {Alarm[str(flag.name)]: flag for flag in LATCHED}


@dataclass(frozen=True)
class Vitals:
    camera_answered: HostTime
    inference_answered: HostTime
    plc_answered: HostTime
    belt_misbehaved: HostTime
    others: set[Alarm]  # those of the dispatcher and the records
    plc_state: State


class Health:
    def __init__(self, ledger: Ledger, started: HostTime) -> None:
        self._ledger = ledger
        self._announced: frozenset[Alarm] = frozenset()
        self.warnings: frozenset[Alarm] = frozenset()
        self.start_over(started)

    def start_over(self, time: HostTime) -> None:
        self.alarms = frozenset([Alarm.CAMERA_LOST, Alarm.INFERENCE_DOWN, Alarm.PLC_LOST])
        self._quiet_until = time + START_UP_S
        self.has_been_ready = False

    def rest(self) -> None:
        """The devices are lent, so their silence is no fault."""
        self.alarms = self.alarms.intersection(LATCHES)
        self.warn(set())

    def warn(self, warnings: set[Alarm]) -> None:
        for warning in sorted(warnings - self.warnings):
            self._ledger.note("warning", "warning_raised", warning=warning.value, advice=warning.advice)
        for warning in sorted(self.warnings - warnings):
            self._ledger.note("info", "warning_cleared", warning=warning.value)
        self.warnings = frozenset(warnings)

    def assess(self, vitals: Vitals, time: HostTime) -> None:
        causes = {
            Alarm.CAMERA_LOST: time - vitals.camera_answered > CAMERA_SILENCE_S,
            Alarm.INFERENCE_DOWN: time - vitals.inference_answered > INFERENCE_SILENCE_S,
            Alarm.PLC_LOST: time - vitals.plc_answered > PLC_SILENCE_S,
            Alarm.BELT_MOTION: time - vitals.belt_misbehaved < BELT_DOUBT_S,
            Alarm.BELT_OFF_SPEED: State.AT_SPEED not in vitals.plc_state,
            **{alarm: flag in vitals.plc_state for alarm, flag in LATCHES.items()},
        }
        self.alarms = frozenset(alarm for alarm, stands in causes.items() if stands) | vitals.others
        # Parts that are still starting stop the heartbeat like any fault, but are no news.
        if self.has_been_ready or not self.alarms or time > self._quiet_until:
            self._announce()

    def _announce(self) -> None:
        for alarm in sorted(self.alarms - self._announced):
            self._ledger.note("error", "alarm_raised", alarm=alarm.value, advice=alarm.advice)
        for alarm in sorted(self._announced - self.alarms):
            self._ledger.note("info", "alarm_cleared", alarm=alarm.value)
        self._announced = self.alarms
        if not self.alarms and not self.has_been_ready:
            self.has_been_ready = True
            log.info("ready")
