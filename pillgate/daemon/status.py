"""Turns what is known of the line's parts into alarms, and tells the log and the records of each change."""

from collections.abc import Mapping
from dataclasses import dataclass

from pillgate.core.alarms import Alarm, advice
from pillgate.core.time import HostTime
from pillgate.daemon.ledger import Ledger
from pillgate.daemon.logs import log
from pillgate.plc.protocol import LATCHED, State
from pillgate.tracking.holds import Interlocks

CAMERA_SILENCE_S = 0.25
INFERENCE_SILENCE_S = 1.0
PLC_SILENCE_S = 0.25
BELT_DOUBT_S = 1.0
START_UP_S = 10.0
PLC_LATCHES = {Alarm[str(flag.name)]: flag for flag in LATCHED}
_WHILE_STARTING = {
    Alarm.CAMERA_LOST,
    Alarm.FRAMES_OVERDUE,
    Alarm.INFERENCE_DOWN,
    Alarm.PLC_LOST,
    Alarm.RECORDS_DOWN,
}


@dataclass(frozen=True)
class Vitals:
    camera_answered: HostTime
    inference_answered: HostTime
    plc_answered: HostTime
    belt_misbehaved: HostTime
    others: Mapping[Alarm, str]  # each with any detail
    plc_state: State


class Health:
    """The heartbeat advances, and tablets may pass, only while no alarm stands."""

    def __init__(self, ledger: Ledger, interlocks: Interlocks, started: HostTime) -> None:
        self._ledger, self.interlocks = ledger, interlocks
        self._announced: set[Alarm] = set()
        self.warnings: Mapping[Alarm, str] = {}
        self.start_over(started)

    @property
    def alarms(self) -> Mapping[Alarm, str]:
        return self.interlocks.alarms

    def start_over(self, time: HostTime) -> None:
        unheard = dict.fromkeys([Alarm.CAMERA_LOST, Alarm.INFERENCE_DOWN, Alarm.PLC_LOST], "")
        self.interlocks.follow(self.interlocks.stored | unheard)
        self._quiet_until = time + START_UP_S
        self.has_started = False

    def rest(self) -> None:
        """The devices are lent, so their silence is no fault."""
        self.interlocks.follow(self.interlocks.stored)

    def warn(self, warnings: Mapping[Alarm, str]) -> None:
        for one in sorted(warnings.keys() - self.warnings.keys()):
            particulars = _particulars(one, warnings[one])
            self._ledger.note("warning", "warning_raised", warning=one.value, **particulars)
        for one in sorted(self.warnings.keys() - warnings.keys()):
            self._ledger.note("info", "warning_cleared", warning=one.value)
        self.warnings = warnings

    def assess(self, vitals: Vitals, time: HostTime) -> None:
        causes = {
            Alarm.CAMERA_LOST: time - vitals.camera_answered > CAMERA_SILENCE_S,
            Alarm.INFERENCE_DOWN: time - vitals.inference_answered > INFERENCE_SILENCE_S,
            Alarm.PLC_LOST: time - vitals.plc_answered > PLC_SILENCE_S,
            Alarm.BELT_MOTION: time - vitals.belt_misbehaved < BELT_DOUBT_S,
            Alarm.BELT_OFF_SPEED: State.AT_SPEED not in vitals.plc_state,
            **{alarm: flag in vitals.plc_state for alarm, flag in PLC_LATCHES.items()},
        }
        self.interlocks.follow({**{alarm: "" for alarm, stands in causes.items() if stands}, **vitals.others})
        if not self.has_started and not _WHILE_STARTING & self.alarms.keys():
            self.has_started = True
            log.info("ready")
        # Parts that are still starting stop the heartbeat like any fault, but are no news.
        is_quiet = not self.has_started and time <= self._quiet_until
        self._announce(self.alarms.keys() - (_WHILE_STARTING - self._announced if is_quiet else set()))

    def _announce(self, alarms: set[Alarm]) -> None:
        for one in sorted(alarms - self._announced):
            self._ledger.note("error", "alarm_raised", alarm=one.value, **_particulars(one, self.alarms[one]))
        for one in sorted(self._announced - alarms):
            self._ledger.note("info", "alarm_cleared", alarm=one.value)
        self._announced = alarms


def _particulars(alarm: Alarm, detail: str) -> dict[str, str]:
    return {"advice": advice(alarm), **({"cause": detail} if detail else {})}
