"""Finds each tablet that the rig fed in the records, and each row of the records on the belt.

Rows are paired with tablets by lane and place alone. Only then are their verdicts compared with the bins.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from benchmarks.campaign.places import BeltMap, StoredRow
from pillgate.core.position import Span
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Code
from pillgate.records.entries import Event
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import CLEAN
from pillgate.rig.layout import VIEW_MM
from pillgate.rig.referee import Fate

UNPAIRED = 1e12  # the cost of a row without a tablet: more than all the squared distances together


class Breach(StrEnum):
    UNPROVEN = "unproven"
    UNCOUNTED = "uncounted"
    ROWLESS = "rowless"
    MISJUDGED = "misjudged"
    TWICE = "twice"
    INVENTED = "invented"


@dataclass
class Account:
    """Each tablet is in one of the first three counts, or is named as `uncounted`."""

    own_row: int = 0
    shared_row: int = 0  # it touched a tablet that has a reject's row
    unseen: int = 0
    other_rows: int = 0  # rejects of powder, and of a tablet that slid, at its second place
    breaches: list[tuple[Breach, str]] = field(default_factory=list)

    @property
    def kinds(self) -> Counter[Breach]:
        return Counter(kind for kind, _ in self.breaches)


class _Tablets:
    """The tablets of a feed, each where the first camera saw it and where the last did."""

    def __init__(self, fates: Sequence[Fate], belt: BeltMap) -> None:
        self.fates, self._belt = fates, belt
        cameras = belt.view.cameras[0], belt.view.cameras[-1]
        spans = [[fate.placement.as_seen(camera).span for fate in fates] for camera in cameras]
        self._starts = np.array([[span.start for span in seen] for seen in spans])
        self._ends = np.array([[span.end for span in seen] for seen in spans])
        self._lanes = np.array([fate.placement.lane for fate in fates])

    def fitting(self, row: StoredRow) -> dict[int, float]:
        """Those that the row could be of, each with its distance from where the row puts it."""
        place, middles = self._belt.place_of(row), (self._starts + self._ends) / 2
        # A reject may be of a piece of a tablet, or of a pair. Any other row is of one whole tablet.
        starts, ends = (middles, middles) if row.allows_good_bin else (self._starts, self._ends)
        # A row names the first lane that its object touches, and a shadow or a grain may reach over the edge.
        may_reach_over = self._belt.view.line.belt != CLEAN or row.reason == Reason.ACROSS_LANES
        last_lane = row.lane + (may_reach_over and not row.allows_good_bin)
        in_lane = (row.lane <= self._lanes) & (self._lanes <= last_lane)
        fits = np.flatnonzero(in_lane & _overlap(starts, ends, place))
        along_mm = np.abs(middles[:, fits] - place.middle).min(axis=0)
        across_mm = (self._lanes[fits] - row.lane) * VIEW_MM / self._belt.view.line.lanes
        return dict(zip(fits.tolist(), np.hypot(along_mm, across_mm).tolist(), strict=True))

    def touching(self, index: int) -> list[int]:
        """Under either camera."""
        starts, ends = self._starts, self._ends
        meets = ((starts <= ends[:, [index]]) & (starts[:, [index]] <= ends)).any(axis=0)
        near = meets & (self._lanes == self._lanes[index])
        return [int(other) for other in np.flatnonzero(near) if other != index]

    def lying_on(self, spans: Sequence[Span]) -> set[int]:
        return {int(at) for span in spans for at in np.flatnonzero(_overlap(self._starts, self._ends, span))}

    def name(self, index: int) -> str:
        fate = self.fates[index]
        place = f"lane {fate.placement.lane}, {fate.placement.span.middle:.1f} mm"
        return f"tablet {index} ({fate.truth}, {place})"


def _overlap(starts: np.ndarray, ends: np.ndarray, span: Span) -> np.ndarray:
    return ((starts <= span.end) & (span.start <= ends)).any(axis=0)


def _paired(rows: Sequence[StoredRow], tablets: _Tablets, taken: set[int]) -> dict[int, StoredRow]:
    """By their tablets: as many rows as can have one each, and of those pairings the closest."""
    count = len(tablets.fates)
    edges = [(at, count + at, UNPAIRED) for at in range(len(rows))]
    for at, row in enumerate(rows):
        fitting = tablets.fitting(row).items()
        # Whole numbers, with which the solver is sure to end; and never 0, which is no edge.
        edges += [(at, index, 1 + round(10 * mm**2)) for index, mm in fitting if index not in taken]
    if not edges:
        return {}
    of_rows, of_tablets, costs = zip(*edges, strict=True)
    graph = csr_array(
        (costs, (np.int32(of_rows), np.int32(of_tablets))), shape=(len(rows), count + len(rows))
    )
    pairs = zip(*min_weight_full_bipartite_matching(graph), strict=True)
    return {int(index): rows[at] for at, index in pairs if index < count}


def account_for(
    fates: Sequence[Fate], rows: Sequence[StoredRow], events: Sequence[Event], belt: BeltMap
) -> Account:
    tablets, account = _Tablets(fates, belt), Account()
    # A row that has only its time is placed roughly, so it must take no tablet from one with a position.
    own = _paired([row for row in rows if row.is_by_counter], tablets, set())
    own |= _paired([row for row in rows if not row.is_by_counter], tablets, set(own))
    unseen = tablets.lying_on([span for span in map(belt.unseen, events) if span])
    for index, fate in enumerate(fates):
        row = own.get(index)
        found = list(_verdict_breaches(fate, row))
        if row:
            account.own_row += 1
        elif any(other in own and not own[other].allows_good_bin for other in tablets.touching(index)):
            account.shared_row += 1
        elif index in unseen:
            account.unseen += 1
        else:
            found.append((Breach.UNCOUNTED, "has no row, and lay on no belt that is recorded as unseen"))
        account.breaches += [(kind, f"{tablets.name(index)} {text}") for kind, text in found]
    _explain_spare_rows(sorted(set(rows) - set(own.values())), own, tablets, belt, account)
    return account


def _verdict_breaches(fate: Fate, row: StoredRow | None) -> Iterator[tuple[Breach, str]]:
    if fate.unproven:
        yield Breach.UNPROVEN, f"may be in the good bin without proof, and has {row or 'no row'}"
    if fate.may_have_passed and not (row and row.allows_good_bin and row.is_by_counter):
        yield Breach.ROWLESS, f"may be in the good bin, but has {row or 'no row'}"
    was_condemned = fate.truth is Truth.CANARY or (fate.judged and fate.judged.code is Code.DEFECT)
    if was_condemned and row and row.verdict != "reject":
        yield Breach.MISJUDGED, f"is a canary, or was ejected as defective, but has {row}"


def _explain_spare_rows(
    spare: Sequence[StoredRow], own: dict[int, StoredRow], tablets: _Tablets, belt: BeltMap, account: Account
) -> None:
    # To the station, a tablet that slid between its cameras is two objects, each of which lacks a view.
    slid = {index for index, row in own.items() if tablets.fates[index].placement.slid_mm}
    for row in spare:
        fitting = tablets.fitting(row)
        second_places = [index for index in fitting if index in slid and not own[index].allows_good_bin]
        may_be_powder = belt.view.line.belt.powder_per_cm2 > 0 and row.score is None
        if not row.allows_good_bin and (second_places or may_be_powder):
            slid -= set(second_places[:1])
            account.other_rows += 1
        elif counted := [index for index in fitting if index in own]:
            index = min(counted, key=fitting.__getitem__)
            account.breaches.append((Breach.TWICE, f"{tablets.name(index)} has {own[index]} and {row}"))
        else:
            place = f"lane {row.lane}, {belt.place_of(row).middle:.1f} mm"
            account.breaches.append((Breach.INVENTED, f"{row} is of no tablet that was fed ({place})"))
