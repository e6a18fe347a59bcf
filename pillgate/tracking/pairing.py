"""Joins each camera's view of an object to the others, by lane and belt position, and never by order.

A view is a part's own only if it fits that part and no other. A stream that slips by one whole pitch fits
too, but leaves a tablet at its head that only one camera saw. So such a tablet puts in doubt all that were
between the cameras with it.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from pillgate.core.position import Span
from pillgate.tracking.part import Part

OUTLINE_MM = 1.5  # by which two cameras may differ on an object's end, for its shadow and their grids


class Located(NamedTuple):
    """Where a camera has found an object."""

    at_gate: Span  # the counter's readings while it goes through the gate
    error_mm: float
    lanes: range
    across_mm: float

    def distance_to(self, other: "Located") -> float:
        return abs(self.at_gate.middle - other.at_gate.middle)

    def fits(self, other: "Located") -> bool:
        slack_mm = self.error_mm + other.error_mm + OUTLINE_MM
        own, theirs = self.at_gate, other.at_gate
        return abs(own.start - theirs.start) <= slack_mm and abs(own.end - theirs.end) <= slack_mm


@dataclass(eq=False)
class Group:
    """A part, and where each camera has found it."""

    part: Part
    found: dict[int, Located] = field(default_factory=dict)  # by camera
    is_ambiguous: bool = False  # its views may not all be its own

    @property
    def first(self) -> Located:
        return next(iter(self.found.values()))

    def by_others(self, camera: int) -> list[Located]:
        return [located for other, located in self.found.items() if other != camera]


class Pairing:
    def __init__(self, cameras: int, between_mm: float, tablet_mm: float) -> None:
        """`between_mm` parts the furthest cameras. What is smaller than `tablet_mm` is no tablet."""
        self._cameras, self._between_mm, self._tablet_mm = cameras, between_mm, tablet_mm
        self._by_lane: defaultdict[int, list[Group]] = defaultdict(list)
        self.incomplete: list[Group] = []  # some camera has yet to give a view, or to go by without one

    def is_tablet(self, located: Located) -> bool:
        return max(located.at_gate.length, located.across_mm) >= self._tablet_mm

    def doubt_mm(self, located: Located) -> float:
        """How far ahead of it a slip could have left its trace."""
        return self._between_mm + 2 * (located.at_gate.length + located.error_mm)

    def find(self, camera: int, located: Located) -> tuple[Group | None, list[Group]]:
        """The group that this view joins, if any, and those that it makes ambiguous."""
        near = dict.fromkeys(group for lane in located.lanes for group in self._by_lane[lane])
        fitting = [group for group in near if any(map(located.fits, group.by_others(camera)))]
        if len(fitting) == 1 and self._is_plain(fitting[0], camera, located):
            return fitting[0], []
        # A view that is out of place still joins, so that its tablet is counted once.
        free = [
            group
            for group in near
            if camera not in group.found and (group in fitting or self._is_like(group.first, located))
        ]
        group = min(free, key=lambda one: located.distance_to(one.first), default=None)
        return group, [*fitting, group] if group and group not in fitting else fitting

    def _is_plain(self, group: Group, camera: int, located: Located) -> bool:
        return camera not in group.found and all(map(located.fits, group.found.values()))

    def _is_like(self, one: Located, other: Located) -> bool:
        reach_mm = max(one.at_gate.length, other.at_gate.length) / 2
        return one.distance_to(other) <= reach_mm and self.is_tablet(one) == self.is_tablet(other)

    def add(self, group: Group, camera: int, located: Located) -> None:
        if not group.found:
            self.incomplete.append(group)
        group.found[camera] = located
        for lane in located.lanes:
            if group not in self._by_lane[lane]:
                self._by_lane[lane].append(group)
        if len(group.found) == self._cameras and group in self.incomplete:
            self.incomplete.remove(group)

    def follows_a_stray(self, group: Group) -> bool:
        """Whether a tablet ahead in its lane was not plainly seen by all the cameras that saw this one."""
        own = group.first
        ahead = Span(own.at_gate.start - self.doubt_mm(own), own.at_gate.start)
        return any(
            other is not group
            and self.is_tablet(other.first)
            and other.first.at_gate.overlaps(ahead)
            and (other.is_ambiguous or 0 < len(other.found.keys() & group.found.keys()) < len(group.found))
            for lane in own.lanes
            for other in self._by_lane[lane]
        )

    def has(self, part: Part) -> bool:
        return any(group.part is part for group in self._by_lane[part.lane])

    def forget_before(self, position_mm: float) -> None:
        for groups in (*self._by_lane.values(), self.incomplete):
            while groups and groups[0].first.at_gate.end < position_mm:
                del groups[0]

    def clear(self) -> None:
        self._by_lane.clear()
        self.incomplete.clear()
