"""The line's alarms and warnings. Each change is put on record, and what must outlast a restart is stored."""

from collections import Counter, deque
from collections.abc import Mapping
from itertools import islice

from pillgate.core.alarms import Alarm, advice
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.ledger import Ledger
from pillgate.daemon.logs import log
from pillgate.tracking.holds import DefectRun, Interlocks

START_UP_S = 10.0
_UNHEARD = {Alarm.CAMERA_LOST, Alarm.INFERENCE_DOWN, Alarm.PLC_LOST}
_WHILE_STARTING = _UNHEARD | {Alarm.FRAMES_OVERDUE, Alarm.RECORDS_DOWN}

WINDOW = 100  # tablets
NONE_OF = 20  # so many in a row that did not pass are no yield
FEWEST = 40  # for a share to mean something
LOW, RECOVERED = 0.5, 0.6
UNSEEN_COUNTS_S = 10.0  # the rare lost frames of an idle belt must not add up
UNCONFIRMED = "unconfirmed"


_CURES: dict[str, str] = {
    Reason.DEFECT: "Look at the rejects, and at the recipe in use.",
    Reason.WRONG_COLOUR: "Compare the tablets with the taught lot, and check the lamp's colour.",
    Reason.LATE: "Feed fewer, or see what else runs on this PC; `pillgate bench` gives its rate.",
    Reason.UNVERIFIED: "Stage 2 has too little time. Feed fewer, or move the gate back.",
    Reason.NEIGHBOUR: "Clean the belt, or feed the tablets further apart.",
    Reason.TOUCHING: "Clean the belt, or feed the tablets further apart.",
    Reason.UNSEEN_BELT: "Clean the belt, and see the lost frames in `pillgate status`.",
    **dict.fromkeys(
        (Reason.MISSING_VIEW, Reason.EXTRA_VIEW, Reason.AMBIGUOUS_VIEW),
        "See that tablets do not slide between the cameras, and run `pillgate calibrate place`.",
    ),
    Reason.POSITION_UNSURE: "Check the encoder and the link, with `pillgate check`.",
    Reason.ACROSS_LANES: "Check the guides, or run `pillgate calibrate lanes`.",
    Reason.PLC_REFUSED: "Check the link, with `pillgate plc test`.",
    UNCONFIRMED: "Check the link, with `pillgate plc test`.",
}


class Health:
    """The heartbeat advances, and tablets may pass, only while no alarm stands."""

    def __init__(self, ledger: Ledger, stored: Mapping[Alarm, str]) -> None:
        self._ledger, self._stored = ledger, dict(stored)
        self.interlocks, self.defect_run, self.yield_watch = Interlocks(stored), DefectRun(), YieldWatch()
        self.warnings: Mapping[Alarm, str] = {}
        self.has_started = False
        self._announced: set[Alarm] = set()
        self._quiet_until = LONG_AGO

    @property
    def alarms(self) -> Mapping[Alarm, str]:
        return self.interlocks.alarms

    def start_over(self, time: HostTime) -> None:
        self.interlocks.follow(self.interlocks.stored | dict.fromkeys(_UNHEARD, ""))
        self.has_started, self._quiet_until = False, HostTime(time + START_UP_S)

    def rest(self) -> None:
        """The devices are lent, so their silence is no fault."""
        self.interlocks.follow(self.interlocks.stored)

    def assess(self, found: Mapping[Alarm, str], time: HostTime) -> None:
        self.interlocks.follow(found)
        if not self.has_started and not _WHILE_STARTING & self.alarms.keys():
            self.has_started = True
            log.info("ready")
        news = set(self.alarms)
        if not self.has_started and time <= self._quiet_until:
            news -= _WHILE_STARTING - self._announced  # parts that are still starting are no news
        for one in sorted(news - self._announced):
            self._ledger.note("error", "alarm_raised", alarm=one.value, **_particulars(one, self.alarms[one]))
        for one in sorted(self._announced - news):
            self._ledger.note("info", "alarm_cleared", alarm=one.value)
        self._announced = news

    def warn(self, warnings: Mapping[Alarm, str]) -> None:
        for one in sorted(warnings.keys() - self.warnings.keys()):
            self._ledger.note(
                "warning", "warning_raised", warning=one.value, **_particulars(one, warnings[one])
            )
        for one in sorted(self.warnings.keys() - warnings.keys()):
            self._ledger.note("info", "warning_cleared", warning=one.value)
        self.warnings = warnings

    def store(self) -> None:
        stored = self.interlocks.stored
        if stored != self._stored:
            self._ledger.remember({f"latch.{alarm}": stored.get(alarm) for alarm in stored | self._stored})
            self._stored = stored


def _particulars(alarm: Alarm, detail: str) -> dict[str, str]:
    return {"advice": advice(alarm), **({"cause": detail} if detail else {})}


class YieldWatch:
    """Notices a line that has no alarm, yet passes little. Tell it nothing while the line is stopped."""

    def __init__(self) -> None:
        self._outcomes: deque[tuple[str, float | None]] = deque(maxlen=WINDOW)  # with when each lapses
        self._is_low = False

    def note_tablet(self, outcome: str) -> None:
        """Its reason, or UNCONFIRMED. A crumb is no tablet, and costs yield only through its neighbours."""
        if outcome != Reason.NO_TABLET:
            self._outcomes.append((outcome, None))

    def note_unseen(self, time: float) -> None:
        """Such belt may hold tablets, which get no verdict of their own."""
        self._outcomes.append((Reason.UNSEEN_BELT, time + UNSEEN_COUNTS_S))

    def warnings(self, time: float) -> dict[Alarm, str]:
        outcomes = [outcome for outcome, lapses in self._outcomes if lapses is None or time < lapses]
        share = outcomes.count(Reason.GOOD) / len(outcomes) if len(outcomes) >= FEWEST else 1
        self._is_low = share < (RECOVERED if self._is_low else LOW)
        latest = list(islice(reversed(outcomes), NONE_OF))
        if len(latest) == NONE_OF and Reason.GOOD not in latest:
            return {Alarm.NO_YIELD: _commonest(latest)}
        return {Alarm.LOW_YIELD: _commonest(outcomes)} if self._is_low else {}


def _commonest(outcomes: list[str]) -> str:
    [(cause, _)] = Counter(outcome for outcome in outcomes if outcome != Reason.GOOD).most_common(1)
    return f"The commonest cause is `{cause}`. {_CURES.get(cause, 'Look at the latest rejects.')}"
