"""Plans what lies where on the belt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.position import Span
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.layout import CLEAR_MM, LANE_MM, LANES, MM_PER_PX, CameraView

CANARY_SHARE = 0.01
LANE_CLEARANCE_MM = 0.9
MOST_SWAY_MM = 1.5
FALL_MM = 3.0  # more, and the referee would not know a narrow tablet by its pocket
ANGLES = 61  # few enough to draw beforehand; being prime, no two are a quarter or half turn apart


@dataclass(frozen=True)
class Placement:
    cutout: int
    lane: int
    angle_deg: float
    centre_mm: tuple[float, float]  # across the belt, and along it
    span: Span

    def shifted(self, distance: float) -> "Placement":
        centre = self.centre_mm[0], self.centre_mm[1] + distance
        return Placement(self.cutout, self.lane, self.angle_deg, centre, self.span.shifted(distance))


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
    cutouts: Sequence[Cutout], order: Sequence[int], length_mm: float, rng: np.random.Generator
) -> list[Placement]:
    """Deals the cutouts over the lanes of this much belt, at random angles and gaps. Foremost first."""
    rims = [cutout.rim() * MM_PER_PX for cutout in cutouts]
    placements = []
    for lane in range(LANES):
        lying = [_lay(index, rims[index], lane, rng) for index in order[lane::LANES]]
        free_mm = length_mm - sum(one.span.length + CLEAR_MM for one in lying) + CLEAR_MM
        if free_mm < 0:
            raise BadInput(f"So many tablets do not fit on the belt {CLEAR_MM:g} mm apart. Lower --rate.")
        front = 0.0
        for one, gap in zip(lying, free_mm * rng.dirichlet(np.ones(len(lying) + 1)), strict=False):
            placements.append(one.shifted(front + gap - one.span.start))
            front = placements[-1].span.end + CLEAR_MM
    return _foremost_first(placements)


def lay_out(
    cutouts: Sequence[Cutout],
    order: Sequence[int],
    length_mm: float,
    view: CameraView,
    rng: np.random.Generator,
) -> list[Placement]:
    """Spreads the cutouts over a belt, or puts each in a random pocket of an indexed machine."""
    if not view.is_indexed:
        return spread(cutouts, order, length_mm, rng)
    pockets = LANES * math.ceil(length_mm / view.pitch_mm)
    chosen = sorted(rng.choice(pockets, len(order), replace=False).tolist())
    placements = []
    for index, pocket in zip(order, chosen, strict=True):
        row, lane = divmod(pocket, LANES)
        lying = _lay(index, cutouts[index].rim() * MM_PER_PX, lane, rng)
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
    pitch_mm = view.machine.by_hand_mm
    placements = []
    for number, (index, lane) in enumerate(zip(order, lanes, strict=True)):
        lying = _lay(index, cutouts[index].rim() * MM_PER_PX, lane, rng)
        placements.append(lying.shifted(number * pitch_mm + view.length_mm / 2 - lying.span.middle))
    return placements


def double_up(placements: Sequence[Placement], where: Span) -> list[Placement]:
    """Within `where`, the tablet of every second pocket falls on the one beside it."""
    doubled = []
    for one in placements:
        if where.overlaps(one.span) and one.lane % 2:
            centre = one.centre_mm[0] - LANE_MM, one.centre_mm[1]
            one = replace(one, lane=one.lane - 1, centre_mm=centre).shifted(FALL_MM)
        doubled.append(one)
    return _foremost_first(doubled)


def bunch(placements: Sequence[Placement], where: Span) -> list[Placement]:
    """Within `where`, every second tablet of a lane slides up against the one before it."""
    leaders: dict[int, Placement] = {}
    bunched = []
    for placement in placements:
        if not where.overlaps(placement.span):
            bunched.append(placement)
        elif leader := leaders.pop(placement.lane, None):
            bunched.append(placement.shifted(leader.span.end - placement.span.start - 0.5))
        else:
            bunched.append(placement)
            leaders[placement.lane] = placement
    return _foremost_first(bunched)


def _foremost_first(placements: list[Placement]) -> list[Placement]:
    return sorted(placements, key=lambda placement: placement.span.start)


def _lay(index: int, rim: np.ndarray, lane: int, rng: np.random.Generator) -> Placement:
    angle = 2 * np.pi * int(rng.uniform(0, ANGLES)) / ANGLES
    across = rim @ (np.cos(angle), np.sin(angle))
    along = rim @ (-np.sin(angle), np.cos(angle))
    sway = np.clip((LANE_MM - np.ptp(across)) / 2 - LANE_CLEARANCE_MM, 0, MOST_SWAY_MM)
    middle = (lane + 0.5) * LANE_MM - (across.min() + across.max()) / 2 + rng.uniform(-sway, sway)
    span = Span(float(along.min()), float(along.max()))
    return Placement(index, lane, float(np.degrees(angle)), (float(middle), 0.0), span)
