"""Times on the host's clock. Reading that clock is `core.clock`."""

from dataclasses import dataclass
from typing import NewType

HostTime = NewType("HostTime", float)  # seconds; the same in every process, and deaf to the wall clock
LONG_AGO = HostTime(float("-inf"))


@dataclass(frozen=True)
class Moment:
    """Something happened between these two times."""

    earliest: HostTime
    latest: HostTime

    @property
    def length(self) -> float:
        return self.latest - self.earliest

    @property
    def middle(self) -> HostTime:
        return HostTime((self.earliest + self.latest) / 2)

    def moved(self, earliest_by: float, latest_by: float) -> "Moment":
        return Moment(HostTime(self.earliest + earliest_by), HostTime(self.latest + latest_by))

    def overlaps(self, other: "Moment") -> bool:
        return self.earliest <= other.latest and other.earliest <= self.latest
