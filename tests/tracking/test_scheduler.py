"""A part's states and views, and the order in which parts are inspected."""

import math
from itertools import product

import pytest

from pillgate.core.time import LONG_AGO, Moment
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Code, GateCommand
from pillgate.tracking.part import Moved, Part, PartState, Result, View
from pillgate.tracking.scheduler import Scheduler
from pillgate.tracking.windows import SentWindow
from tests.tracking.kit import BAD, BAND, DOUBTFUL, GOOD, lying

LEGAL = {
    "INSPECTING": "GOOD REJECTED",
    "GOOD": "SENT REJECTED",
    "SENT": "PASSED UNCONFIRMED REJECTED",
}


class Bench(Scheduler):
    """A scheduler with no machine. A verdict takes one second to reach the PLC."""

    def __init__(self, *deadlines, band=BAND):
        super().__init__([band] * 2, exchange_s=2)
        self.announced = []
        self.parts = [self.add(deadline) for deadline in deadlines]

    def add(self, deadline=100, views=1, **detection):
        part = self._admit(self._new_part(lying(0, **detection), Moment(1, 2)))
        part.deadline, part.cameras = deadline, views
        part.views += [View(8, camera=camera) for camera in range(1, views)]
        return part

    def answer(self, stage, score, **result):
        self.take_result(self.waiting_for(stage)[0], Result(score, **result))

    def send(self, part):
        self._send(part, 5)

    def hear(self, parts, taken):
        self.confirm(
            [SentWindow(GateCommand(0, Code.PASS, part.place.span), part) for part in parts], taken=taken
        )

    def miss(self, part):
        self._reject(part, part.obstacle, out_of_time=True)

    def chosen(self, time, seconds_each=2, most=9, stage=1):
        return [job.part.deadline for job in self.next_jobs(stage, time, seconds_each, most)]

    def _announce(self, part, code):
        self.announced.append(code)


def test_a_part_changes_state_only_as_the_table_allows():
    for old, new in product(PartState, PartState):
        part = Part(lying(0).place, [View(1)], 0, state=old)
        if new.name in LEGAL.get(old.name, "").split():
            part.move_to(new)
            assert part.state is new
        else:
            with pytest.raises(ValueError, match=f"from {old.name} to {new.name}"):
                part.move_to(new)
            assert part.state is old


def test_a_new_part_has_no_proof_of_anything():
    part = Part(lying(0, lane=2, lanes=2).place, [View(1)], 0)
    assert (part.state, part.deadline, part.lane) == (PartState.INSPECTING, LONG_AGO, 2)
    assert part.score is part.position_mm is part.cycle is part.sent is None


def test_a_result_carries_no_measure_of_the_focus_unless_one_was_taken():
    assert Result(GOOD).edge_width_px is None


def test_parts_and_views_that_look_alike_are_still_two():
    views = [View(1)]
    assert View(1) != View(1)
    assert Part(lying(0).place, views, 0) != Part(lying(0).place, views, 0)


def test_each_step_of_a_good_part_is_given_for_the_records_once():
    bench = Bench()
    part = bench.add()
    bench.answer(1, GOOD)
    bench.send(part)
    bench.hear([part], taken=True)
    steps = PartState.INSPECTING, PartState.GOOD, PartState.SENT, PartState.PASSED
    assert bench.take_outcomes() == [Moved(part, state) for state in steps]
    assert (part.reason, part.exposed, part.sent, part.views[0].image_id) == (Reason.GOOD, 2, 5, 7)
    assert bench.take_outcomes() == bench.announced == []


@pytest.mark.parametrize(
    ("taken", "state", "reason"),
    [(False, PartState.REJECTED, Reason.PLC_REFUSED), (None, PartState.UNCONFIRMED, Reason.GOOD)],
)
def test_a_pass_that_the_plc_did_not_take_is_not_counted_as_one(taken, state, reason):
    bench = Bench(100, 100)
    for part in bench.parts:
        bench.answer(1, GOOD)
        bench.send(part)
    bench.hear(bench.parts, taken=taken)
    assert [(part.state, part.reason) for part in bench.parts] == [(state, reason)] * 2


@pytest.mark.parametrize(
    ("result", "reason", "code"),
    [
        (Result(1.001), Reason.DEFECT, Code.DEFECT),
        (Result(1.001, is_marred_by_cut=True), Reason.TOUCHING, Code.UNPROVEN),
        (Result(math.nan), Reason.BAD_SCORE, Code.UNPROVEN),
        (Result(0.0), Reason.BAD_SCORE, Code.UNPROVEN),
        (Result(), Reason.INFERENCE_LOST, Code.UNPROVEN),
        (Result(fault=Reason.TOO_SMALL), Reason.TOO_SMALL, Code.DEFECT),
    ],
)
def test_any_result_but_a_good_score_is_a_reject_and_the_plc_is_told_which_kind(result, reason, code):
    bench = Bench(100, band=None)
    bench.take_result(bench.waiting_for(1)[0], result)
    (part,) = bench.parts
    assert (part.state, part.reason, bench.announced) == (PartState.REJECTED, reason, [code])
    assert part.score == (result.score if reason in (Reason.DEFECT, Reason.TOUCHING) else None)


@pytest.mark.parametrize("detection", [{"lanes": 2}, {"is_within_lanes": False}])
@pytest.mark.parametrize(("score", "reason"), [(GOOD, Reason.ACROSS_LANES), (None, Reason.NO_TABLET)])
def test_an_object_out_of_its_lane_is_looked_at_only_to_tell_a_tablet_from_a_crumb(detection, score, reason):
    bench = Bench()
    part = bench.add(**detection)
    bench.answer(1, score, fault=Reason.NO_TABLET)
    assert (part.state, part.reason) == (PartState.REJECTED, reason)


@pytest.mark.parametrize(
    ("second", "reason"),
    [(GOOD, Reason.GOOD), (BAD, Reason.DEFECT), (math.nan, Reason.BAD_SCORE), (None, Reason.INFERENCE_LOST)],
)
def test_a_doubtful_part_has_no_score_until_stage_2_decides_it(second, reason):
    bench = Bench()
    part = bench.add()
    assert bench.waiting_for(2) == []
    bench.take_result(*bench.next_jobs(1, 0, 1, 1), Result(DOUBTFUL))
    assert (part.state, part.score, part.obstacle) == (PartState.INSPECTING, None, Reason.UNVERIFIED)
    assert bench.waiting_for(1) == []
    bench.answer(2, second)
    assert (part.reason, part.state is PartState.GOOD) == (reason, reason is Reason.GOOD)
    assert part.views[0].scores.stage1 == DOUBTFUL
    assert bench.waiting_for(2) == []


def test_a_part_that_stage_2_has_cleared_is_no_longer_unverified():
    bench = Bench(100)
    bench.answer(1, DOUBTFUL)
    bench.answer(2, GOOD)
    bench.miss(bench.parts[0])
    assert (bench.parts[0].reason, bench.announced) == (Reason.LATE, [Code.LATE])


@pytest.mark.parametrize("scores", [(0.25, 0.5), (0.5, 0.25)])
def test_a_part_with_two_views_is_good_only_once_both_are_and_scores_as_its_worst(scores):
    bench = Bench()
    part = bench.add(views=2)
    bench.answer(1, scores[0])
    assert (part.state, part.score) == (PartState.INSPECTING, None)
    bench.answer(1, scores[1])
    assert (part.state, part.score) == (PartState.GOOD, 0.5)


@pytest.mark.parametrize("scores", [(GOOD, BAD), (BAD, GOOD), (DOUBTFUL, BAD)])
def test_one_bad_view_rejects_the_part_whichever_answers_first(scores):
    bench = Bench()
    part = bench.add(views=2)
    for job, score in zip(bench.next_jobs(1, 0, 1, 2), scores, strict=True):
        bench.take_result(job, Result(score))
    assert (part.state, part.reason, bench.announced) == (PartState.REJECTED, Reason.DEFECT, [Code.DEFECT])


def test_a_good_view_does_not_answer_for_a_doubtful_one():
    bench = Bench()
    part = bench.add(views=2)
    bench.answer(1, DOUBTFUL)
    bench.answer(1, GOOD)
    assert (part.state, bench.waiting_for(2)) == (PartState.INSPECTING, [(part, part.views[0])])
    bench.answer(2, GOOD)
    assert part.state is PartState.GOOD


def test_a_failed_engine_takes_back_every_score_that_has_not_been_sent():
    bench = Bench(100, 100, 100)
    bench.answer(1, GOOD)
    bench.answer(1, GOOD)
    bench.send(bench.parts[0])
    for part in bench.parts:
        bench.withdraw(part)
    assert [part.reason for part in bench.parts] == [Reason.GOOD, *[Reason.INFERENCE_LOST] * 2]


def test_a_score_that_comes_after_the_verdict_changes_nothing():
    bench = Bench(100, 100)
    jobs = bench.next_jobs(1, 0, 1, 2)
    bench.reject_all(Reason.STOPPED)
    for job in jobs:
        bench.take_result(job, Result(GOOD))
    assert [(part.reason, part.score) for part in bench.parts] == [(Reason.STOPPED, None)] * 2


def test_the_most_urgent_go_first_and_none_goes_to_two_workers():
    bench = Bench(50, 30, 40)
    assert [bench.chosen(10, most=2) for _ in range(3)] == [[30, 40], [50], []]


def test_no_work_is_spent_on_a_part_whose_verdict_could_not_arrive_in_time():
    assert Bench(13.9, 14).chosen(10, seconds_each=3) == [14]


@pytest.mark.parametrize(("first", "size"), [(16.9, 1), (17, 2), (19.9, 2), (20, 3), (22.9, 3), (23, 4)])
def test_a_batch_grows_only_while_its_most_urgent_part_still_makes_it(first, size):
    assert len(Bench(first, 50, 60, 70).chosen(10, seconds_each=3)) == size


def overloaded(*deadlines):
    bench = Bench(*deadlines)
    bench.miss(bench.add(10))
    return bench


@pytest.mark.parametrize(("time", "first"), [(10, 40), (10.49, 40), (10.5, 30), (11, 30), (20.25, 30)])
def test_the_newest_go_first_for_half_a_second_after_a_part_went_unscored(time, first):
    assert overloaded(30, 40).chosen(time, most=1) == [first]


@pytest.mark.parametrize(("deadlines", "chosen"), [([14], [14]), ([22.9, 40], [40]), ([23, 40], [40, 23])])
def test_under_overload_a_part_joins_a_batch_only_with_twice_the_time(deadlines, chosen):
    assert overloaded(*deadlines).chosen(10, seconds_each=3) == chosen


def test_under_overload_whole_lanes_are_served_before_others():
    bench = overloaded(29, 31, 40)
    bench.add(50, lane=1)
    assert bench.chosen(10) == [40, 31, 50, 29]


def test_stage_2_has_an_overload_of_its_own():
    bench = Bench(10, 30, 40, 50, 60)
    for _ in range(3):
        bench.answer(1, DOUBTFUL)
    bench.miss(bench.parts[0])
    assert (bench.chosen(10, stage=2), bench.chosen(10)) == ([40, 30], [50, 60])


def test_an_older_miss_does_not_end_an_overload():
    bench = overloaded(30, 40)
    bench.miss(bench.add(1))
    assert bench.chosen(10, most=1) == [40]


def test_stage_2_keeps_its_order_while_stage_1_is_overloaded():
    bench = overloaded(30, 40)
    bench.answer(1, DOUBTFUL)
    bench.answer(1, DOUBTFUL)
    assert bench.chosen(10, stage=2) == [30, 40]


@pytest.mark.parametrize("score", [GOOD, DOUBTFUL, None])
def test_a_part_that_stage_1_has_answered_for_is_no_sign_of_overload(score):
    bench = Bench(10, 30, 40)
    bench.answer(1, score)
    if score:
        bench.miss(bench.parts[0])
    assert bench.chosen(10) == [30, 40]


def test_an_object_out_of_its_lane_is_rejected_for_that_even_if_no_worker_reaches_it():
    bench = Bench()
    part = bench.add(lanes=2)
    bench.miss(part)
    assert part.reason is Reason.ACROSS_LANES
