"""Several cameras, and one verdict. An image's id is its tablet's number, so a wrong pairing shows."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillgate.core.alarms import Alarm
from pillgate.core.position import Span
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Answer, Code
from pillgate.tracking.belt import BeltTracker
from pillgate.tracking.part import Detection, Place, Result, UnseenBelt, UnseenCycles
from pillgate.tracking.sorting import Goal, Side
from pillgate.tracking.stretch import BeltSeen
from tests.tracking.kit import (
    BAD,
    BAND,
    DOUBTFUL,
    FRAME_MM,
    GOOD,
    TIMING,
    TODAYS_PLC,
    TOP_SPEED,
    Driver,
    Machine,
    at,
    held,
)

GATE_MM, BETWEEN_MM, ZERO_MM, TABLET_MM = 320, 96, 1000, 6


@dataclass
class Camera:
    """`sees` has the belt that each object takes, by its number, as it comes to this camera."""

    at_mm: float
    sees: dict
    lost: set = field(default_factory=set)  # frames, by number
    off_mm: float = 0  # by which its timestamps mislead, within their bounds
    doubt_mm: float = 0
    across_mm: float = 0  # of each object
    stretch: int = 0
    first_mm: float = 0

    def frame(self, travel_mm, time):
        line_mm = travel_mm - self.at_mm
        if travel_mm // FRAME_MM in self.lost or travel_mm == 0:
            self.stretch, self.first_mm = self.stretch + 1, line_mm
            self.sees = {number: one for number, one in self.sees.items() if one.span.end > line_mm}
            return None
        whole, unfinished = [], []
        for number, place in list(self.sees.items()):
            span = place.span.shifted(-self.first_mm)
            own = Place(Span(max(0, span.start), span.end), place.lanes)
            if place.span.end <= line_mm:
                fault = Reason.CUT_OFF if span.start < 0 else None
                whole.append(Detection(own, number, fault, across_mm=self.across_mm))
                del self.sees[number]
            elif place.span.start < line_mm:
                unfinished.append(own)
        exposed = at(time + self.off_mm / TOP_SPEED).moved(
            -self.doubt_mm / TOP_SPEED, self.doubt_mm / TOP_SPEED
        )
        length_mm = line_mm - self.first_mm
        return BeltSeen(
            self.stretch, length_mm, exposed, length_mm, whole, unfinished, ((FRAME_MM, FRAME_MM),)
        )


class Line(Driver):
    """`results` has a worker's answer by tablet and camera. Any other view is good."""

    def __init__(self, *cameras, results=None, band=None, **timing):
        timings = [replace(TIMING, distance_mm=GATE_MM - one.at_mm, **timing) for one in cameras]
        super().__init__(BeltTracker(timings, [band] * len(cameras), TABLET_MM))
        self.tracker.learn_plc(Answer(0, *TODAYS_PLC, position_mm=0, restarted=False))
        self.cameras, self.results, self.commands, self.travel = cameras, results or {}, [], 0
        self.tracker.follow_counter(at(-2 * GATE_MM / TOP_SPEED), ZERO_MM - 2 * GATE_MM, restarted=False)

    def run_to(self, travel_mm, *, restarted=False):
        tracker = self.tracker
        while self.travel <= travel_mm:
            self.time = self.travel / TOP_SPEED
            tracker.follow_counter(at(self.time), ZERO_MM + self.travel, restarted=restarted)
            for number, camera in enumerate(self.cameras):
                if seen := camera.frame(self.travel, self.time):
                    tracker.see(seen, number)
            for job in tracker.waiting_for(1):
                tracker.take_result(job, self.results.get((job.view.image_id, job.view.camera), Result(GOOD)))
            self.commands += self.send()
            tracker.confirm(self.sent, taken=True)
            self.travel, restarted = self.travel + FRAME_MM, False
        return self

    def is_open_for(self, span, lane=0):
        windows = [
            one.window for one in self.commands if one.lane == lane and one.code in (Code.PASS, Code.EMPTY)
        ]
        return any(window.overlaps(span.shifted(ZERO_MM + GATE_MM)) for window in windows)


def objects(*starts_mm, length_mm=16, lane=0, first=0):
    """None stands for one that this camera does not see."""
    return {
        number: Place(Span(start, start + length_mm), range(lane, lane + 1))
        for number, start in enumerate(starts_mm, first)
        if start is not None
    }


def two(top, bottom=None, between_mm=BETWEEN_MM, lost=((), ()), **line):
    bottom = dict(top) if bottom is None else bottom
    return Line(Camera(0, top, set(lost[0])), Camera(between_mm, bottom, set(lost[1])), **line)


def test_a_tablet_passes_only_once_the_last_camera_has_seen_it_and_the_belt_behind_it():
    line = two(objects(200)).run_to(216 + BETWEEN_MM)
    assert (line.fates, line.commands) == (["good"], [])
    assert line.run_to(240 + BETWEEN_MM).fates == ["passed"]
    assert [view.camera for view in line.parts[0].views] == [0, 1]
    alone = Line(Camera(0, objects(200))).run_to(400)
    assert (line.commands, line.parts[0].position_mm) == (alone.commands, alone.parts[0].position_mm)


@pytest.mark.parametrize("slid_mm", [-3, 3])
def test_the_window_is_where_the_camera_nearest_to_the_gate_saw_the_tablet(slid_mm):
    line = two(objects(200), objects(200 + slid_mm)).run_to(800)
    assert line.commands == Line(Camera(0, objects(200 + slid_mm))).run_to(800).commands != []


@pytest.mark.parametrize("camera", [0, 1])
def test_one_bad_view_rejects_the_tablet_which_is_counted_once(camera):
    line = two(objects(200, 260), results={(0, camera): Result(BAD)}).run_to(800)
    assert (line.fates, line.parts[0].score) == (["defect", "passed"], BAD)


@pytest.mark.parametrize("camera", [0, 1])
def test_a_doubtful_view_is_not_outvoted_by_a_good_one(camera):
    line = two(objects(200), results={(0, camera): Result(DOUBTFUL)}, band=BAND)
    assert line.run_to(800).fates == ["unverified"]


@pytest.mark.parametrize(
    ("faces", "fate"),
    [((0, 0), "passed"), ((1, 1), "passed"), ((0, 1), "wrong_faces"), ((1, None), "passed")],
)
def test_the_views_must_agree_on_the_face_that_is_up(faces, fate):
    results = {(0, camera): Result(GOOD, face_up=face) for camera, face in enumerate(faces)}
    assert two(objects(200), results=results).run_to(800).fates == [fate]


@pytest.mark.parametrize(
    ("top", "bottom", "fates"),
    [
        (objects(200), {}, ["missing_view"]),
        ({}, objects(200), ["extra_view"]),
        (objects(200), objects(200, lane=1), ["missing_view", "extra_view"]),
        (objects(200), objects(203), ["passed"]),
        (objects(200), objects(207), ["ambiguous_view"]),
        (objects(200), objects(200, length_mm=24), ["ambiguous_view"]),
        (objects(200, 201, length_mm=2), objects(200, 201, length_mm=2), ["ambiguous_view"] * 2),
    ],
)
def test_a_view_that_is_missing_extra_or_out_of_place_has_its_own_reason(top, bottom, fates):
    assert two(top, bottom).run_to(800).fates == fates


@pytest.mark.parametrize("camera", [0, 1])
def test_a_crumb_that_one_camera_sees_costs_only_the_tablet_within_its_reach(camera):
    sees = [objects(200, 260), objects(200, 260)]
    sees[camera] |= objects(222, length_mm=2, first=2)
    crumb = ["missing_view", "extra_view"][camera]
    assert sorted(two(*sees).run_to(800).fates) == sorted(["neighbour", crumb, "passed"])


@pytest.mark.parametrize("slip_mm", [-22, 22])
def test_a_stream_that_slips_by_one_pitch_between_the_cameras_passes_none_that_slipped(slip_mm):
    starts = [200 + 22 * number for number in range(4)]
    line = two(objects(*starts, 500), objects(*(start + slip_mm for start in starts), 500)).run_to(1000)
    assert [part.views[0].image_id for part in line.parts if part.is_proven] == [4]


@pytest.mark.parametrize("camera", [0, 1])
def test_a_lost_frame_rejects_what_was_between_the_cameras_and_no_tablet_is_counted_twice(camera):
    lost = [(), ()]
    lost[camera] = [35]  # at 280 mm of travel
    line = two(objects(200, 240, 320, 600), lost=lost).run_to(1100)
    assert line.fates == ["unseen_belt"] * 2 + [["unseen_belt", "passed"][camera], "passed"]
    assert len(line.outcomes(UnseenBelt)) == 2 - camera  # the first is the belt before the start


@pytest.mark.parametrize("first_mm", [202, 199])
def test_the_scrap_that_a_lost_frame_leaves_of_a_tablet_is_no_second_tablet_and_has_not_slid(first_mm):
    line = two(objects(first_mm), objects(202), lost=((), [(216 + BETWEEN_MM) // FRAME_MM]), **JETS).run_to(
        800
    )
    assert (line.fates, line.tracker.needs_recall) == (["unseen_belt"], False)


def test_an_object_that_the_first_camera_finds_after_all_is_still_counted_once():
    line = two({}, objects(200), between_mm=0).run_to(264)
    line.cameras[0].sees = objects(200)
    assert line.run_to(800).fates == ["extra_view"]


def test_parts_that_only_wait_for_a_later_camera_are_no_overload(monkeypatch):
    monkeypatch.setattr("pillgate.tracking.belt.MOST_INSPECTING", 2)
    assert two(objects(200, 222, 244, 266, 288)).run_to(800).fates == ["passed"] * 5


@pytest.mark.parametrize("off_mm", [-2, 2])
def test_the_sorting_test_gets_its_decoys_though_the_cameras_differ_a_little(off_mm):
    line = two(objects(300), objects(300 + off_mm))
    line.begin_round(Goal.EJECT, lanes=1, sides={Side.AHEAD, Side.BEHIND})
    decoys = [one.window for one in line.run_to(800).commands if one.code is Code.PASS]
    tablet = Span(300, 316).shifted(ZERO_MM + GATE_MM)
    ahead, behind = sorted(decoys, key=lambda window: window.start)
    assert 12 < tablet.start - ahead.end < 18 and 0 < behind.start - tablet.end < 6


def test_a_tablet_that_both_cameras_saw_while_the_counter_was_silent_is_counted_once():
    line = two(objects(200, length_mm=8))
    hear = line.tracker.follow_counter

    def hear_at_times(read, position, *, restarted):
        if not (152 < line.travel < 224 or 272 < line.travel < 312):
            hear(read, position, restarted=restarted)

    line.tracker.follow_counter = hear_at_times
    assert line.run_to(800).fates == ["late"]


def test_a_restarted_counter_counts_no_tablet_twice():
    line = two(objects(200, 600)).run_to(256).run_to(1100, restarted=True)
    assert line.fates == ["position_unsure", "passed"]


def test_a_camera_that_gives_no_frames_raises_its_own_alarm_and_nothing_passes():
    line = two(objects(200), lost=((), range(10, 1000))).run_to(800)
    assert [line.tracker.alarms(line.time, camera) for camera in (0, 1)] == [set(), {Alarm.FRAMES_OVERDUE}]
    assert Code.PASS not in [command.code for command in line.commands]


@pytest.mark.parametrize("between_mm", [-24, 0])
def test_a_view_may_come_before_the_first_cameras(between_mm):
    line = two(objects(200, 260), objects(200, 260, 400), between_mm, results={(1, 1): Result(BAD)})
    assert line.run_to(900).fates == ["passed", "defect", "extra_view"]


def test_each_of_six_cameras_must_give_a_view():
    starts = [400 + 250 * number for number in range(7)]
    cameras = [Camera(30 * number, objects(*starts)) for number in range(6)]
    for number, camera in enumerate(cameras):
        del camera.sees[number]
    assert Line(*cameras).run_to(2400).fates == ["extra_view"] + ["missing_view"] * 5 + ["passed"]


def test_under_overload_no_work_goes_to_a_part_that_still_lacks_a_view():
    line = two(objects(200, 290))
    line.tracker.waiting_for = lambda stage: []
    line.run_to(320)
    del line.tracker.waiting_for
    line.tracker._missed[1] = line.time
    jobs = line.tracker.next_jobs(1, line.time, seconds_each=0.001, most=8)
    assert [(job.view.image_id, job.view.camera) for job in jobs] == [(0, 0), (0, 1)]


JETS = {"opening_mm": 2, "closing_mm": 4, "jet_lanes": 2}


def test_a_jet_rests_only_over_belt_that_every_camera_has_seen_empty():
    crumb = objects(400, length_mm=2, first=2)
    line = two(objects(200, 600), objects(200, 600) | crumb, **JETS).run_to(1100)
    assert sorted(line.fates) == ["extra_view", "passed", "passed"]
    blown = [mm for mm in range(160, 800, 4) if not line.is_open_for(Span(mm, mm))]
    assert blown and min(blown) > 385 and max(blown) < 415 and 400 in blown


@pytest.mark.parametrize("bottom", [{}, objects(207)])
def test_a_tablet_that_slides_between_the_cameras_makes_the_plc_drop_its_windows_if_it_has_jets(bottom):
    assert (
        two(objects(200), dict(bottom), results={(0, 0): Result(BAD)}, **JETS)
        .run_to(400)
        .tracker.needs_recall
    )
    assert not two(objects(200), dict(bottom)).run_to(400).tracker.needs_recall


def shaken(seed, cameras, gaps_mm, slips, losses):
    """Two lanes of tablets that are all alike. Each slip moves all, or one, while they are under way."""
    rng = np.random.default_rng(seed)
    length_mm = rng.uniform(8, 16)
    places = {}
    for lane in range(2):
        starts = 150 + np.cumsum(length_mm + rng.uniform(*gaps_mm, 60))
        places |= objects(*starts[starts < 700], length_mm=length_mm, lane=lane, first=len(places))
    line = [
        Camera(
            at_mm,
            dict(places),
            set(rng.integers(20, 100, losses)),
            rng.uniform(-1, 1),
            doubt_mm=1,
            across_mm=7,
        )
        for at_mm in (0, *np.sort(rng.uniform(0, 130, cameras - 1)))
    ]
    for kind in slips:
        when_mm, one = rng.uniform(250, 650), rng.choice(list(places))
        slip_mm = rng.choice([-1, 1]) * rng.choice([length_mm + np.mean(gaps_mm), rng.uniform(0, 40)])
        over_mm = rng.choice([abs(slip_mm) / 2, rng.uniform(20, 100)])
        for number, camera in enumerate(line):
            if kind == "belt":
                _slip_all(camera, when_mm - camera.at_mm, slip_mm, over_mm)
            elif number and kind == "falls":
                camera.sees.pop(one, None)
            elif number and one in camera.sees:  # it cannot go through its neighbour
                moved = camera.sees[one].span.shifted(np.clip(slip_mm, -gaps_mm[0], gaps_mm[0]) * 0.99)
                camera.sees[one] = replace(camera.sees[one], span=moved)
    return Line(*line, batch=8).run_to(1150), places


def _slip_all(camera, line_mm, slip_mm, over_mm):
    """Once `line_mm` is at the camera, the belt gains or loses on the counter. What goes by is distorted."""
    belt, seen = [line_mm, line_mm + over_mm - min(slip_mm, 0)], [0, slip_mm]
    for number, place in camera.sees.items():
        ends = np.array([place.span.start, place.span.end])
        camera.sees[number] = replace(place, span=Span(*ends + np.interp(ends, belt, seen)))


GAPS = st.sampled_from([(1, 1), (3, 3), (3, 5), (2, 30), (26, 60)])


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    cameras=st.integers(2, 4),
    gaps_mm=GAPS,
    slips=st.lists(st.sampled_from(["belt", "belt", "slides", "falls"]), max_size=2),
    losses=st.integers(0, 1),
)
def test_every_view_is_paired_with_its_own_tablet_or_rejected(seed, cameras, gaps_mm, slips, losses):
    line, places = shaken(seed, cameras, gaps_mm, slips, losses)
    passed = [part for part in line.parts if part.sent is not None or part.is_admitted]
    assert all(
        [view.image_id for view in part.views] == [part.views[0].image_id] * cameras for part in passed
    )
    assert not any(part.is_undecided for part in line.parts)
    if not slips:
        numbers = [part.views[0].image_id for part in line.parts if part.fault is not Reason.CUT_OFF]
        assert len(numbers) == len(set(numbers))
    if not slips and not losses:
        assert line.fates == ["passed"] * len(places)


def cycle_of_two(top, bottom):
    machine = Machine(cameras=2).trigger(1)
    for camera, detections in enumerate((top, bottom)):
        if detections is not None:
            machine.frame(1, *detections, camera=camera)
    for job in machine.tracker.waiting_for(1):
        machine.tracker.take_result(job, Result(GOOD))
    return machine.read(1.6, 101)


@pytest.mark.parametrize(
    ("top", "bottom", "fates", "answer"),
    [
        ([held(0), held(2)], [held(2), held(0)], ["sent", "sent"], "PUP"),
        ([held(0), held(2)], [held(1), held(2)], ["missing_view", "sent", "extra_view"], "UUP"),
        ([held(0)], [held(0), held(0)], ["neighbour", "extra_view"], "UUU"),
        ([held(0)], [held(0, fault=Reason.CUT_OFF)], ["cut_off"], "UUU"),
        ([held(0)], [held(0), held(0, 2)], ["neighbour", "extra_view"], "UUU"),
        ([held(0), held(1)], [held(0, 2), held(1)], ["across_lanes", "neighbour"], "UUU"),
        ([held(0)], None, ["unseen_belt"], "ULL"),
        (None, [held(0)], [], "LLL"),
    ],
)
def test_on_an_indexed_machine_each_camera_must_show_one_tablet_in_the_pocket(top, bottom, fates, answer):
    machine = cycle_of_two(top, bottom)
    assert (machine.answer(), machine.fates) == (answer, fates)
    assert machine.outcomes(UnseenCycles) == [UnseenCycles(101, 101)] * (top is None)
    overdue = [bool(machine.tracker.alarms(machine.time, camera)) for camera in (0, 1)]
    assert overdue == [top is None, bottom is None]


def test_a_later_camera_that_runs_a_frame_behind_is_flushed_and_its_view_does_not_count():
    machine = cycle_of_two([held(0)], [held(0)])
    machine.trigger(2).frame(2, held(0)).frame(1, held(0), exposed=at(2), camera=1).read(2.6, 102)
    assert [machine.tracker.needs_flush(camera) for camera in (0, 1)] == [False, True]
    assert "P" not in machine.answer()
