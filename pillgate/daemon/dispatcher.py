"""What deciding verdicts takes on any machine. A tracker has no clock and no I/O: time is an argument."""

from abc import abstractmethod
from typing import Any, Generic, TypeVar

from pillgate.acquisition.blobs import Box
from pillgate.core.alarms import Alarm
from pillgate.core.clock import HostTime, Moment
from pillgate.daemon.docket import Scheduler
from pillgate.daemon.ledger import Part
from pillgate.daemon.sorting import SortingRound
from pillgate.plc.session import GateCommand

Seen = TypeVar("Seen")


class Tracker(Scheduler, Generic[Seen]):
    """A scheduler that also proves where its tablets are."""

    needs_flush = False  # the camera may hold old frames, and must be emptied
    speed_mm_s = 0.0
    sorting: SortingRound | None = None

    def gain_sight(self, time: HostTime) -> None:
        """The camera was opened then, empty of frames."""

    @abstractmethod
    def see(self, seen: Seen) -> None: ...

    @abstractmethod
    def lose_sight(self) -> None: ...

    @abstractmethod
    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> bool:
        """Takes a reading. False if the counter ran backwards or too fast."""

    @abstractmethod
    def distrust_passes(self) -> None:
        """The PLC may have dropped the passes that it took."""

    @abstractmethod
    def next_message(self, time: HostTime, *, healthy: bool) -> tuple[list[GateCommand], list[Part]]:
        """The verdicts to send now, and the tablets that the passes among them are for."""

    @abstractmethod
    def alarms(self, time: HostTime) -> set[Alarm]: ...

    @abstractmethod
    def close(self) -> None:
        """Records what has gone by unseen so far."""


AnyTracker = Tracker[Any]


def lanes_of(box: Box, px_per_lane: float) -> range:
    return range(int(box.left / px_per_lane), int((box.right - 1) / px_per_lane) + 1)
