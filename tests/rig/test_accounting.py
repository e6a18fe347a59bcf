"""The campaign's accounting, on made-up fates and rows, each of which is then spoiled in one way."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.campaign.accounting import account_for
from benchmarks.campaign.places import BeltMap, StoredRow
from benchmarks.campaign.plan import LINK_FAULTS, covering_parts, fill
from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.plc.protocol import Code
from pillgate.records.entries import Event
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import LineDescription
from pillgate.rig.faults import Fault
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import CameraView, Motion
from pillgate.rig.referee import Fate, PoweredUp, VerdictHeard

WALL_S = 1.8e9
WRAP_MM = 2**32 * 0.05
# The counter wraps at 1,200 mm, and a restart zeroes it at 3,000 mm. The belt runs at 1 mm a millisecond.
BELT = BeltMap(CameraView(), Motion(0), [PoweredUp(0, 1200), PoweredUp(3, 3000)], WALL_S)
MIDDLES = [*range(1000, 1400, 22), *range(3100, 3400, 22)]  # 4 mm apart
EJECTED = {3, 4, 20}


def fate_at(middle_mm, lane=0, *, passed=True, truth=Truth.GOOD, **placing):
    span = Span(middle_mm - 9, middle_mm + 9)
    return Fate(
        Placement(0, lane, 0, (0, middle_mm), span, **placing),
        truth,
        passed=passed,
        may_have_passed=passed,
        unproven=False,
        late=False,
        latency_s=None,
        judged=VerdictHeard(lane, Code.PASS if passed else Code.DEFECT, span, 0, True),
        loss=None,
        is_near_reject=False,
    )


def counter_at(mm):
    return mm - 3000 if mm > 3000 else mm - 1200 + WRAP_MM


def row_at(middle_mm, lane=0, *, passed=True, number=0):
    verdict, reason = ("pass", "good") if passed else ("reject", "defect")
    time = WALL_S + (middle_mm + 15) / 1000
    return StoredRow(number, time, lane, counter_at(middle_mm + 3), None, 0.5, verdict, reason)


@pytest.fixture
def fates():
    return [fate_at(mm, passed=at not in EJECTED) for at, mm in enumerate(MIDDLES)]


@pytest.fixture
def rows():
    return [row_at(mm, passed=at not in EJECTED, number=at) for at, mm in enumerate(MIDDLES)]


def breaches(fates, rows, events=(), belt=BELT):
    """Each with the tablet or the row that it names first."""
    found = account_for(fates, rows, events, belt).breaches
    return [(kind, " ".join(text.split()[:2])) for kind, text in found]


def test_each_tablet_finds_its_row_across_a_wrap_and_a_restart_in_any_order(fates, rows):
    account = account_for(fates, rows[::-1], [], BELT)
    assert (account.own_row, account.breaches) == (len(MIDDLES), [])


def test_a_dropped_row_names_its_tablet(fates, rows):
    assert breaches(fates, rows[:3] + rows[4:]) == [("uncounted", "tablet 3")]
    assert breaches(fates, rows[:7] + rows[8:]) == [("rowless", "tablet 7"), ("uncounted", "tablet 7")]


@pytest.mark.parametrize("at", [3, 7])
def test_a_doubled_row_is_caught_even_where_another_is_dropped_and_the_counts_agree(fates, rows, at):
    spoiled = [*rows[:20], *rows[21:], rows[at]._replace(id=99)]
    assert breaches(fates, spoiled) == [("uncounted", "tablet 20"), ("twice", f"tablet {at}")]


@pytest.mark.parametrize("change", [{"lane": 1}, {"position_mm": counter_at(MIDDLES[7] + 11)}])
def test_a_moved_pass_is_no_tablets(fates, rows, change):
    rows[7] = rows[7]._replace(**change)
    assert breaches(fates, rows) == [
        ("rowless", "tablet 7"),
        ("uncounted", "tablet 7"),
        ("invented", "row 7"),
    ]


def test_swapped_verdicts_name_both_tablets(fates, rows):
    rows[2], rows[3] = row_at(MIDDLES[2], passed=False, number=2), row_at(MIDDLES[3], number=3)
    assert breaches(fates, rows) == [("rowless", "tablet 2"), ("misjudged", "tablet 3")]


def test_the_good_bin_may_hold_a_neighbour_or_an_unconfirmed_pass_but_nothing_unproven(fates, rows):
    rows[0] = rows[0]._replace(verdict="unconfirmed")
    rows[2] = rows[2]._replace(verdict="reject", reason="neighbour")
    fates[9] = replace(fates[9], unproven=True)
    assert breaches(fates, rows) == [("unproven", "tablet 9")]


def test_a_reject_with_no_position_is_placed_by_its_time_but_a_pass_is_not(fates, rows):
    rows[3], rows[4] = rows[3]._replace(position_mm=None), rows[4]._replace(position_mm=None)
    assert breaches(fates, rows) == []
    rows[4] = rows[4]._replace(time=rows[4].time + 1)
    rows[7] = rows[7]._replace(position_mm=None)
    assert breaches(fates, rows) == [
        ("uncounted", "tablet 4"),
        ("rowless", "tablet 7"),
        ("invented", "row 4"),
    ]


@pytest.mark.parametrize(
    ("seconds", "kind", "detail"),
    [
        (1.1, "unseen_belt", {"from_mm": counter_at(1060), "to_mm": counter_at(1070)}),
        (3.01, "unseen_belt", {"from_mm": counter_at(1060), "to_mm": counter_at(1070)}),  # by the old counter
        (1.06, "uncounted_belt", {"seconds": 0.01}),
        (1.06, "gap", {"since": WALL_S + 1.05}),
    ],
)
def test_unseen_belt_excuses_only_the_rejects_that_lay_on_it(fates, rows, seconds, kind, detail):
    events = [Event(WALL_S + seconds, kind, detail)]
    account = account_for(fates, rows[:3] + rows[4:], events, BELT)
    assert (account.unseen, account.breaches) == (1, [])
    assert breaches(fates, rows[:20] + rows[21:], events) == [("uncounted", "tablet 20")]
    fates[3] = fate_at(MIDDLES[3])
    assert breaches(fates, rows[:3] + rows[4:], events) == [("rowless", "tablet 3")]


def test_one_reject_stands_for_two_tablets_only_if_they_touch():
    row = row_at(1009, passed=False)
    account = account_for([fate_at(1000, passed=False), fate_at(1017.9, passed=False)], [row], [], BELT)
    assert (account.own_row, account.shared_row, account.breaches) == (1, 1, [])
    apart = [fate_at(1000, passed=False), fate_at(1019, passed=False)]
    assert breaches(apart, [row]) == [("uncounted", "tablet 0")]


def test_a_row_of_nothing_is_powder_only_on_a_dusty_belt_and_if_it_was_never_scored(fates, rows):
    dusty = replace(BELT, view=CameraView(line=LineDescription(belt={"powder_per_cm2": 5})))
    scored = row_at(2000, passed=False, number=99)
    speck = scored._replace(score=None, reason="no_tablet")
    assert account_for(fates, [*rows, speck], [], dusty).other_rows == 1
    for row, belt in ((speck, BELT), (scored, dusty)):
        assert breaches(fates, [*rows, row], belt=belt) == [("invented", "row 99")]


def test_only_a_reject_on_a_belt_with_shadows_may_be_named_by_the_lane_before_its_own():
    shaded = replace(BELT, view=CameraView(line=LineDescription(belt={"shadow": {"mm": 1}})))
    ejected, row = [fate_at(1000, lane=1, passed=False)], row_at(1000, passed=False)
    assert breaches(ejected, [row], belt=shaded) == []
    assert ("invented", "row 0") in breaches(ejected, [row])
    assert ("invented", "row 0") in breaches([fate_at(1000, lane=1)], [row_at(1000)], belt=shaded)


def test_a_tablet_that_slid_between_two_cameras_may_be_rejected_once_at_each_place():
    line = LineDescription(cameras={"top": {}, "bottom": {"at_mm": 100}})
    belt, slid = (
        replace(BELT, view=CameraView(line=line)),
        fate_at(1025, passed=False, slid_mm=25, slid_before=1),
    )
    rows = [row_at(mm, passed=False, number=at) for at, mm in enumerate((1000, 1025, 1025))]
    assert breaches([slid], rows[:2], belt=belt) == []
    assert breaches([slid], rows, belt=belt) == [("twice", "tablet 0")]
    touched_before = fate_at(983, passed=False)
    assert account_for([touched_before, slid], [row_at(980, passed=False)], [], belt).shared_row == 1


def test_an_indexed_machine_is_accounted_for_by_pocket_and_part():
    belt = replace(BELT, view=CameraView(Scan.TRIGGERED), power_ups=[PoweredUp(0, 0), PoweredUp(3, 3000)])
    fates = [fate_at(1015), fate_at(1015, lane=1, passed=False), fate_at(3215), fate_at(3415, passed=False)]
    rows = [
        row_at(1000)._replace(position_mm=None, part=5),
        row_at(1000, 1, passed=False, number=1)._replace(position_mm=None, part=5),
        row_at(3200, number=2)._replace(position_mm=None, part=1),
    ]
    assert breaches(fates, rows, belt=belt) == [("uncounted", "tablet 3")]
    unseen = [Event(WALL_S + 3.6, "unseen_parts", {"first": 2, "last": 2})]
    assert breaches(fates, rows, unseen, belt) == []
    rows[2] = rows[2]._replace(part=2)  # a cycle late
    assert breaches(fates, rows, unseen, belt) == [
        ("rowless", "tablet 2"),
        ("uncounted", "tablet 2"),
        ("misjudged", "tablet 3"),
    ]


def test_the_plan_covers_every_fault_on_each_kind_of_line_and_each_link_with_its_own():
    corners_px = np.array([[0, 0], [300, 0], [300, 100], [0, 100]])
    parts, cutouts = covering_parts(), [SimpleNamespace(truth=Truth.GOOD, rim=lambda: corners_px)]
    fill(parts, list(Fault), cutouts, tablets=200_000, mixtures=1, seed=0)
    assert sum(part.tablets(cutouts) for part in parts) >= 200_000
    alone = [(trial, *trial.faults) for part in parts for trial in part.trials if len(trial.faults) == 1]

    def faults_where(holds):
        return {fault for trial, fault in alone if holds(trial)}

    for part in parts:
        part.trials[0].view.check()
    one_camera = set(Fault) - {Fault.TABLET_SLIDE}
    for name in ("line", "area", "thin-window", "triggered"):
        assert faults_where(lambda trial, name=name: trial.view.name == name) >= one_camera
    assert faults_where(lambda trial: trial.view.line.has_jets and trial.view.line.gap_mm) == one_camera
    assert faults_where(lambda trial: trial.view.line.belt.powder_per_cm2) == one_camera
    assert faults_where(lambda trial: trial.struck_camera == 1) >= {Fault.CAMERA_FROZEN, Fault.FRAME_LOSS}
    assert faults_where(lambda trial: len(trial.view.cameras) == 2) == set(Fault)
    linked = {(trial.wiring.link, trial.wiring.handshake, fault) for trial, fault in alone}
    wanted = {(link, shake, fault) for link in LinkKind for shake in Handshake for fault in LINK_FAULTS}
    assert {one[:2] for one in wanted - linked} == {(LinkKind.SERIAL, Handshake.SIMPLE)}
