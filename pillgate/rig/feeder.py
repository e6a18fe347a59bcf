"""Plans what lies where on the belt."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.position import Span
from pillgate.core.scanning import Sees
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.description import MM_PER_PX, STANDARD_LINE, LineDescription
from pillgate.rig.layout import LANE_CLEARANCE_MM, VIEW_MM, CameraView

CANARY_SHARE = 0.01
MOST_SWAY_MM = 1.5
FALL_MM = 3.0
SLIDE_MM = (3.0, 25.0)  # the least and the most, where there is room
SLIDING_SHARE = 1 / 3
PRESS_MM = 0.1  # tablets that touch overlap by this much, as seen from above
ANGLES = 61  # few enough to draw beforehand; being prime, no two are a quarter or half turn apart


class Face(NamedTuple):
    side: Sees
    cutout: int
    angle_deg: float


@dataclass(frozen=True)
class Placement:
    """An object, where it lies when it meets the gate."""

    cutout: int
    lane: int
    angle_deg: float
    centre_mm: tuple[float, float]  # across the belt, and along it
    span: Span
    good_faces: tuple[Face, ...] = ()  # on any other side, it shows `cutout`
    slid_mm: float = 0.0  # backwards, on its way to the camera `slid_before`
    slid_before: int = 0

    def shifted(self, distance: float) -> "Placement":
        centre = self.centre_mm[0], self.centre_mm[1] + distance
        return replace(self, centre_mm=centre, span=self.span.shifted(distance))

    def shows_itself_to(self, view: CameraView) -> bool:
        """Whether this camera sees the side that has the defect, if there is one."""
        return all(face.side is not view.sees for face in self.good_faces)

    def as_seen(self, view: CameraView) -> "Placement":
        """The side that it shows to this camera, and where it lay then."""
        seen = self.shifted(-self.slid_mm) if view.number < self.slid_before else self
        for side, cutout, angle_deg in self.good_faces:
            if side is view.sees:
                return replace(seen, cutout=cutout, angle_deg=angle_deg)
        return seen


def mixture(
    cutouts: Sequence[Cutout], count: int, defect_share: float, rng: np.random.Generator
) -> list[int]:
    """Which cutouts to feed, in order. Each is fed once before any of the same truth is fed again."""
    turns = {}
    for truth in Truth:
        indices = [index for index, cutout in enumerate(cutouts) if cutout.truth is truth]
        turns[truth] = cycle(rng.permutation(indices))
    canaries = math.ceil(count * CANARY_SHARE)
    defective = min(round(count * defect_share), count - canaries)
    good = count - canaries - defective
    truths = [Truth.CANARY] * canaries + [Truth.DEFECTIVE] * defective + [Truth.GOOD] * good
    return [int(next(turns[truths[index]])) for index in rng.permutation(count)]


def spread(
    cutouts: Sequence[Cutout],
    order: Sequence[int],
    length_mm: float,
    rng: np.random.Generator,
    line: LineDescription = STANDARD_LINE,
) -> list[Placement]:
    """Deals the cutouts over the lanes of this much belt, at random angles and gaps. Foremost first."""
    rims = [cutout.rim() * MM_PER_PX for cutout in cutouts]
    placements, clear_mm = [], line.least_gap_mm
    for lane in range(line.lanes):
        lying = [_lay(index, rims[index], lane, line, rng) for index in order[lane :: line.lanes]]
        free_mm = length_mm - sum(one.span.length + clear_mm for one in lying) + clear_mm
        if free_mm < 0:
            raise _too_many(line)
        front = 0.0
        for one, gap in zip(lying, free_mm * rng.dirichlet(np.ones(len(lying) + 1)), strict=False):
            placements.append(one.shifted(front + gap - one.span.start))
            front = placements[-1].span.end + clear_mm
    return _foremost_first(placements)


class Stream:
    """Fills every lane without end, with the line's own gaps or else with those that give this rate."""

    def __init__(
        self, cutouts: Sequence[Cutout], line: LineDescription, rate_per_s: float, rng: np.random.Generator
    ) -> None:
        self._line, self._rng = line, rng
        self._rims = [cutout.rim() * MM_PER_PX for cutout in cutouts]
        # Over all angles, a convex shape's mean width is its perimeter over pi.
        good = (rim for rim, one in zip(self._rims, cutouts, strict=True) if one.truth is Truth.GOOD)
        tablet_mm = float(np.mean([cv2.arcLength(rim.astype(np.float32), True) for rim in good])) / math.pi
        if line.gap_mm:
            self._gap_mm = line.gap_mm
        else:
            mean_gap_mm = line.lanes * line.speed_mm_s / rate_per_s - tablet_mm
            if mean_gap_mm < line.least_gap_mm:
                raise _too_many(line)
            self._gap_mm = line.least_gap_mm, 2 * mean_gap_mm - line.least_gap_mm
        self.rate_per_s = line.lanes * line.speed_mm_s / (tablet_mm + sum(self._gap_mm) / 2)
        self._fronts = [-math.inf] * line.lanes  # where the next tablet of each lane begins

    def fill(self, order: Iterator[int], belt: Span) -> list[Placement]:
        """Those that begin on this belt, or as many as there are. Foremost first."""
        self._fronts = [
            front if front >= belt.start else belt.start + self._rng.uniform(0, self._gap_mm[1])
            for front in self._fronts
        ]
        placements = []
        while (front := min(self._fronts)) < belt.end and (index := next(order, None)) is not None:
            lane = self._fronts.index(front)
            lying = _lay(index, self._rims[index], lane, self._line, self._rng)
            placements.append(lying.shifted(front - lying.span.start))
            self._fronts[lane] = placements[-1].span.end + self._rng.uniform(*self._gap_mm)
        return placements


def _too_many(line: LineDescription) -> BadInput:
    cure = "Lower --rate, or give gap_mm in a rig file"
    return BadInput(f"So many tablets do not fit on the belt {line.least_gap_mm:g} mm apart. {cure}.")


def lay_out(
    cutouts: Sequence[Cutout],
    order: Sequence[int],
    length_mm: float,
    view: CameraView,
    rng: np.random.Generator,
) -> list[Placement]:
    """Spreads the cutouts over a belt, or puts each in a random pocket of an indexed machine."""
    if not view.is_indexed:
        return spread(cutouts, order, length_mm, rng, view.line)
    pockets = view.line.lanes * math.ceil(length_mm / view.pitch_mm)
    chosen = sorted(rng.choice(pockets, len(order), replace=False).tolist())
    placements = []
    for index, pocket in zip(order, chosen, strict=True):
        row, lane = divmod(pocket, view.line.lanes)
        lying = _lay(index, cutouts[index].rim() * MM_PER_PX, lane, view.line, rng)
        placements.append(lying.shifted(row * view.pitch_mm + view.length_mm / 2 - lying.span.middle))
    return _foremost_first(placements)


def one_at_a_time(
    cutouts: Sequence[Cutout],
    order: Sequence[int],
    lanes: Sequence[int],
    view: CameraView,
    rng: np.random.Generator,
) -> list[Placement]:
    """Each in the lane that is named for it, with nothing abreast of it."""
    pitch_mm = view.machine.by_hand_mm(len(set(lanes)) or 1)
    placements = []
    for number, (index, lane) in enumerate(zip(order, lanes, strict=True)):
        lying = _lay(index, cutouts[index].rim() * MM_PER_PX, lane, view.line, rng)
        placements.append(lying.shifted(number * pitch_mm + view.length_mm / 2 - lying.span.middle))
    return placements


def crowd(
    cutouts: Sequence[Cutout], placements: Sequence[Placement], where: Span, view: CameraView
) -> list[Placement]:
    """Makes the tablets within `where` touch in pairs."""
    if view.is_indexed:
        return _double_up(placements, where, VIEW_MM / view.line.lanes)
    return _bunch(cutouts, placements, where)


def slide(
    placements: Sequence[Placement], where: Span, view: CameraView, rng: np.random.Generator
) -> list[Placement]:
    """Some tablets within `where` slide back between two cameras, at most up to the next in their lane."""
    slid = list(placements)
    for lane in range(view.line.lanes):
        in_lane = [index for index, one in enumerate(placements) if one.lane == lane]
        for index, following in pairwise(in_lane):
            one = placements[index]
            room_mm = placements[following].span.start - one.span.end
            if where.overlaps(one.span) and room_mm > 0 and rng.random() < SLIDING_SHARE:
                slid_mm, before = min(rng.uniform(*SLIDE_MM), room_mm), rng.integers(1, len(view.cameras))
                slid[index] = replace(one.shifted(slid_mm), slid_mm=slid_mm, slid_before=int(before))
    return _foremost_first(slid)


def _double_up(placements: Sequence[Placement], where: Span, lane_mm: float) -> list[Placement]:
    """Within `where`, the tablet of every second pocket falls on the one beside it."""
    doubled = []
    for one in placements:
        if where.overlaps(one.span) and one.lane % 2:
            centre = one.centre_mm[0] - lane_mm, one.centre_mm[1]
            one = replace(one, lane=one.lane - 1, centre_mm=centre).shifted(FALL_MM)
        doubled.append(one)
    return _foremost_first(doubled)


def _bunch(cutouts: Sequence[Cutout], placements: Sequence[Placement], where: Span) -> list[Placement]:
    """Within `where`, every second tablet of a lane slides up against the one before it."""
    leaders: dict[int, Placement] = {}
    bunched = []
    for placement in placements:
        if not where.overlaps(placement.span):
            bunched.append(placement)
        elif leader := leaders.pop(placement.lane, None):
            bunched.append(placement.shifted(-_clearance_mm(cutouts, leader, placement) - PRESS_MM))
        else:
            bunched.append(placement)
            leaders[placement.lane] = placement
    return _foremost_first(bunched)


def _clearance_mm(cutouts: Sequence[Cutout], leader: Placement, follower: Placement) -> float:
    """How far the follower can slide along the belt before the two outlines meet."""
    ahead, behind = (
        _turned(cutouts[one.cutout].rim() * MM_PER_PX, math.radians(one.angle_deg)) + one.centre_mm
        for one in (leader, follower)
    )
    # They meet where the hull of all the differences between their points crosses the belt's direction.
    hull = cv2.convexHull((behind[:, None] - ahead).reshape(-1, 2).astype(np.float32)).reshape(-1, 2)
    crossings = [
        along + (next_along - along) * across / (across - next_across)
        for (across, along), (next_across, next_along) in zip(hull, np.roll(hull, 1, axis=0), strict=True)
        if (across <= 0) != (next_across <= 0)
    ]
    return float(min(crossings, default=follower.span.start - leader.span.end))


def drawn_angle_deg(step: int) -> float:
    return step % ANGLES * 360 / ANGLES


def _turned(rim: np.ndarray, angle: float) -> np.ndarray:
    """Across the belt, and along it."""
    turned: np.ndarray = rim @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return turned


def _foremost_first(placements: list[Placement]) -> list[Placement]:
    return sorted(placements, key=lambda placement: placement.span.start)


def _lay(
    index: int, rim: np.ndarray, lane: int, line: LineDescription, rng: np.random.Generator
) -> Placement:
    angle_deg = drawn_angle_deg(int(rng.uniform(0, ANGLES)))
    across, along = _turned(rim, math.radians(angle_deg)).T
    lane_mm = VIEW_MM / line.lanes
    sway = np.clip((lane_mm - np.ptp(across)) / 2 - LANE_CLEARANCE_MM, 0, MOST_SWAY_MM)
    middle = (lane + 0.5) * lane_mm - (across.min() + across.max()) / 2 + rng.uniform(-sway, sway)
    span = Span(float(along.min()), float(along.max()))
    return Placement(index, lane, angle_deg, (float(middle), 0.0), span)
