"""The second look, on the virtual line."""

import math

import pytest

from pillgate.core.band import Band
from pillgate.rig.cutouts import Truth
from tests.traffic import lying, traffic
from tests.virtual_line import VirtualLine

BAND = Band(low=0.8, high=1.3, verifier_weight=0.5, limit=1)


@pytest.mark.parametrize("stage1_score", [0.9, 1.2])
def test_stage_2_decides_a_doubtful_tablet_either_way(stage1_score):
    line = VirtualLine(
        [lying(500), lying(700, Truth.DEFECTIVE)], band=BAND, bend_score=lambda _: stage1_score
    ).run()
    assert line.passed == [True, False]
    assert (line.totals["doubtful"], line.totals["rejected"]) == (2, {"defect": 1})


def test_stage_2_never_sees_a_clear_tablet():
    line = VirtualLine(
        [lying(500), lying(700, Truth.DEFECTIVE)], band=BAND, second_opinion=lambda _: 0.01
    ).run()
    assert (line.passed, line.totals["doubtful"]) == ([True, False], 0)


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ({"seconds_per_look": 0.2}, "unverified"),
        ({"second_opinion": lambda _: None}, "inference_lost"),
        ({"second_opinion": lambda _: math.nan}, "bad_score"),
        ({"second_opinion": lambda _: 0.0}, "bad_score"),
    ],
)
def test_a_doubtful_tablet_with_no_sound_second_look_is_rejected_and_blocks_its_neighbour(trouble, reason):
    scores = iter([0.9, 0.5])
    line = VirtualLine(
        [lying(500), lying(525)], band=BAND, bend_score=lambda _: next(scores), **trouble
    ).run()
    assert line.totals["rejected"] == {reason: 1, "neighbour": 1}


def test_a_swamped_stage_2_does_not_hold_stage_1_up():
    placements = traffic(3, gaps_mm=(40, 100))
    line = VirtualLine(
        placements, band=BAND, bend_score=lambda score: min(score, 1.1), seconds_per_look=0.05
    ).run()
    assert line.passed == [fate.truth is Truth.GOOD for fate in line.referee.fates]
    assert set(line.totals["rejected"]) == {"defect", "unverified"}
