"""Notices a line that has no alarm and yet passes little or nothing, and names the commonest cause."""

from collections import Counter, deque
from itertools import islice

from pillgate.core.alarms import Alarm
from pillgate.core.verdicts import Reason

WINDOW = 100  # tablets
NONE_OF = 20  # so many in a row that did not pass are no yield
FEWEST = 40  # for a share to mean something
LOW, RECOVERED = 0.5, 0.6
UNSEEN_COUNTS_S = 10.0  # the rare lost frames of an idle belt must not add up
UNCONFIRMED = "unconfirmed"


_CURES: dict[str, str] = {
    Reason.DEFECT: "Look at the rejects, and at the recipe in use.",
    Reason.LATE: "Feed fewer, or see what else runs on this PC; `pillgate bench` gives its rate.",
    Reason.UNVERIFIED: "Stage 2 has too little time. Feed fewer, or move the gate back.",
    Reason.NEIGHBOUR: "Clean the belt, or feed the tablets further apart.",
    Reason.TOUCHING: "Clean the belt, or feed the tablets further apart.",
    Reason.UNSEEN_BELT: "Clean the belt, and see the lost frames in `pillgate status`.",
    Reason.POSITION_UNSURE: "Check the encoder and the link, with `pillgate check`.",
    Reason.ACROSS_LANES: "Check the guides, or run `pillgate calibrate lanes`.",
    Reason.PLC_REFUSED: "Check the link, with `pillgate plc test`.",
    UNCONFIRMED: "Check the link, with `pillgate plc test`.",
}


class YieldWatch:
    """Tell it only of what comes while the line means to pass. It has no clock."""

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
