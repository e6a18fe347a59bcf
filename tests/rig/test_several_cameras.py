"""What each of the rig's cameras is shown, and what the referee then takes for proof."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.core.position import Span
from pillgate.core.scanning import Sees
from pillgate.imaging.segmentation import find_contours
from pillgate.plc.protocol import Code
from pillgate.rig.cutouts import Truth, canaries, cut_out
from pillgate.rig.description import MM_PER_PX, LineDescription
from pillgate.rig.drawn import Design
from pillgate.rig.faces import FaceDealer
from pillgate.rig.faults import Fault, Script
from pillgate.rig.feeder import spread
from pillgate.rig.layout import LINE_SCAN, WIDTH_PX, CameraView, Motion
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import Delivered, GateOpened, Referee, VerdictHeard
from pillgate.rig.runs.simulation import Trial
from pillgate.rig.sensor import Sensor
from tests.kit import OVAL, cutout_of, tablet, turned
from tests.traffic import TRUTHS, lying

BOTH_FACES = CameraView(line=LineDescription(cameras={"top": {}, "low": {"at_mm": 120, "sees": "underside"}}))
TOP, LOW = BOTH_FACES.cameras
GOOD = [replace(cutout_of(), name=f"good/{number}") for number in range(3)]
STOCK = [*GOOD, cutout_of(truth=Truth.DEFECTIVE), *canaries(GOOD[0])]
DEFECTIVE, HALF, BLOT = 3, 4, 5


@cache
def fed(view, *faults):
    return Trial(100, 3, 0.7, frozenset(faults), 0, Wiring(), view).placements(STOCK)


def test_a_defect_lies_on_one_face_at_random_and_the_other_is_another_good_one():
    shown = [(one.cutout, [one.as_seen(camera).cutout for camera in (TOP, LOW)]) for one in fed(BOTH_FACES)]
    for own, faces in shown:
        other = faces[1 - faces.index(own)]
        assert other == HALF if own == HALF else other != own and STOCK[other].truth is Truth.GOOD
    on_top = [faces[0] == own for own, faces in shown if own == DEFECTIVE]
    assert 0.4 < np.mean(on_top) < 0.6


def test_without_the_second_camera_the_same_defects_lie_underneath_but_no_canary_does():
    blind = CameraView(line=LineDescription(two_faced=True))
    for with_two, with_one in zip(fed(BOTH_FACES), fed(blind), strict=True):
        is_canary = STOCK[with_one.cutout].truth is Truth.CANARY
        assert with_one.shows_itself_to(blind) == (is_canary or with_two.shows_itself_to(TOP))


def test_a_lone_camera_sees_every_defect():
    assert all(one.as_seen(LINE_SCAN) == one for one in fed(LINE_SCAN))


def test_a_product_with_two_faces_shows_one_of_each_along_one_axis():
    def photographed(imprint, degrees):
        picture = turned(tablet(Design(imprint=imprint)), degrees)
        return cut_out(imprint, Truth.GOOD, picture, find_contours(picture)[0], 1.0)

    stock = [photographed(imprint, 50 * turn) for imprint in ("K4", "250") for turn in range(7)]
    lying_there = spread(stock, range(len(stock)), 200, np.random.default_rng(0))
    for one in FaceDealer(stock, BOTH_FACES.line, 0).deal(lying_there):
        faces = one.as_seen(TOP), one.as_seen(LOW)
        assert {stock[face.cutout].name for face in faces} == {"K4", "250"}
        upper, lower = (face.angle_deg - stock[face.cutout].contour.axis_deg for face in faces)
        assert abs((upper - lower + 90) % 180 - 90) < 3.1


@cache
def outline_seen(**keys):
    """One tablet, at 30 degrees in the first lane, as a second camera with these keys sees it."""
    view = CameraView(line=LineDescription(cameras={"a": {}, "b": {"at_mm": 50, **keys}})).cameras[1]
    sensor = Sensor(GOOD, np.array(OVAL.belt), 0, view=view)
    sensor.load([replace(lying(5), angle_deg=30.0)])
    return sensor.block(0, 512)[::2, ::2] > 100


def test_a_mirrored_camera_swaps_the_lanes_and_each_tablets_left_and_right():
    plain, mirrored = outline_seen(), outline_seen(sees=Sees.UNDERSIDE)
    assert plain[:, : WIDTH_PX // 14].sum() == plain.sum() > 8000
    assert (mirrored[:, ::-1] != plain).sum() < 0.05 * plain.sum()


def test_a_side_camera_sees_a_narrower_tablet():
    assert outline_seen(sees=Sees.SIDE).sum() / outline_seen().sum() == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize("keys", [{}, {"thin_window": True}, {"scan": "area"}])
def test_belt_leaves_a_later_cameras_view_that_much_later(keys):
    camera = CameraView(line=LineDescription(cameras={"a": {}, "b": {"at_mm": 120, **keys}})).cameras[1]
    motion = Motion(0.0)
    top, exposed = camera.shot(motion, camera.number_at(motion, 1.0), jitter=0)
    leaving = top + camera.rows if camera.is_line_sensor else top
    assert exposed == pytest.approx(1, abs=0.04)
    assert motion.travel_at(exposed) - leaving * MM_PER_PX == pytest.approx(120, abs=0.1)


def test_a_cameras_fault_strikes_the_one_that_the_report_names():
    script = Script([], frozenset([Fault.CAMERA_UNPLUG, Fault.BELT_STOP]), 1.0, struck_camera=1)
    assert [script.for_camera(camera).faults for camera in (TOP, LOW)] == [{Fault.BELT_STOP}, script.faults]
    assert Referee(script, TRUTHS, Motion(0.0), BOTH_FACES).report()["struck_camera"] == "low"


def is_unproven(placement, *delivered):
    referee = Referee(Script([placement]), TRUTHS, Motion(0.0), BOTH_FACES)
    referee.note(Delivered(Span(*belt), 0.5, camera) for camera, belt in delivered)
    referee.note(
        [GateOpened(0, Span(483, 538)), VerdictHeard(0, Code.PASS, Span(483, 518), 0.7, timely=True)]
    )
    referee.settle(1000)
    return referee.fates[0].unproven


def test_a_pass_is_proven_only_if_every_camera_delivered_the_tablet():
    assert not is_unproven(lying(500), (0, (0, 900)), (1, (0, 900)))
    assert is_unproven(lying(500), (0, (0, 900)), (1, (0, 510)))
    assert is_unproven(lying(500), (0, (510, 900)), (1, (0, 900)))


def test_a_tablet_that_slid_must_have_been_delivered_where_it_then_lay():
    slid = replace(lying(500), slid_mm=20, slid_before=1)
    assert not is_unproven(slid, (0, (0, 499)), (1, (499, 900)))
    assert is_unproven(slid, (0, (499, 900)), (1, (499, 900)))


def test_tablets_slide_between_the_cameras_but_never_over_one_another():
    calm, disturbed = fed(BOTH_FACES), fed(BOTH_FACES, Fault.TABLET_SLIDE)
    assert 30 < sum(one.slid_mm >= 3 for one in disturbed) < 70
    first_seen = Script(disturbed).for_camera(TOP).placements
    assert [one.span.start for one in first_seen] == pytest.approx([one.span.start for one in calm])
    assert all(one.as_seen(LOW).span == one.span for one in disturbed)
    for lane in range(7):
        spans = [one.span for one in disturbed if one.lane == lane]
        assert all(ahead.end <= behind.start + 1e-9 for ahead, behind in pairwise(spans))
    with pytest.raises(BadInput, match="between two cameras"):
        fed(LINE_SCAN, Fault.TABLET_SLIDE)
