"""Focus, scale, direction, lanes and the gate."""

import math
from dataclasses import replace

import cv2
import pytest

from pillgate.acquisition.blobs import Box, Lanes
from pillgate.calibration.guide import Arrangement, Findings, Step
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.steps.focus import judge_focus
from pillgate.core.scanning import Direction, Scan
from pillgate.daemon.station import fitted
from pillgate.imaging.pixels import PixelFormat
from pillgate.rig.faults import Prop
from pillgate.rig.layout import CameraView
from tests.calibration.workbench import LINE_RATE_HZ, Workbench, checks, failures

DOWN = Direction.DOWN


def focus(bench):
    return bench.calibrate(Step.FOCUS, saves=False)


def test_the_focus_meter_gives_the_width_of_an_edge():
    sharp, soft = (focus(Workbench(defocus_px=blur, colour=(1.1, 1, 0.7))) for blur in (0, 2))
    assert sharp.passed
    assert list(failures(soft)) == ["Focus, left edge", "Focus, centre", "Focus, right edge"]
    added = math.sqrt(checks(soft)["Focus, centre"].value ** 2 - checks(sharp)["Focus, centre"].value ** 2)
    assert added == pytest.approx(2.563 * 2, rel=0.1)  # a Gaussian's rise from 10 to 90%


def test_the_focus_meter_holds_its_peak():
    def turn_through_focus(views):
        for blur in (3, 0, 2):
            bench.change(defocus_px=blur)
            meters.append(next(views).meters[1])

    bench, meters = Workbench(), []
    bench.watch = turn_through_focus
    focus(bench)
    assert meters[0].fill < meters[2].fill < meters[1].fill == meters[2].peak
    assert [meter.is_good for meter in meters] == [False, True, False]


def test_one_soft_edge_is_a_leaning_camera():
    bench, findings = Workbench(), Findings("focus")
    bench.ask(Arrangement.BARS)
    raw = bench.read(1).pixels
    raw[:, :600] = cv2.blur(raw[:, :600], (7, 1))
    judge_focus(CalibrationSession(bench.site, bench, {}), findings, raw)
    [failure] = [check for check in findings.checks if not check.passed]
    assert "left edge is soft, so the camera leans" in failure.advice


def test_focus_needs_the_target():
    bench = Workbench()
    bench.blunders = {Arrangement.BARS: {"prop": Prop.CARD}}
    assert "bars do not show" in failures(focus(bench))["Refused"]


@pytest.mark.parametrize(
    "view",
    [
        CameraView(),
        CameraView(belt_runs=DOWN),
        CameraView(thin_window=True),
        CameraView(Scan.AREA, belt_runs=DOWN),
    ],
    ids=["line", "line down", "thin", "area down"],
)
def test_scale_and_direction_are_found(view):
    bench = Workbench(view, target_mm_per_px=(0.0655, 0.0655))
    found = checks(run := bench.calibrate(Step.GEOMETRY, saves=False))
    assert run.passed
    assert (found["Pixel across"].value, found["Pixel along"].value) == pytest.approx(
        (0.0655,) * 2, rel=0.005
    )
    assert (found["Belt runs"].value, found["Belt runs"].advice) == (view.belt_runs, "")
    assert 0.25 < found["Smallest defect"].value < 0.45


def test_pixels_that_are_not_square_fail_where_the_rate_cannot_be_set():
    run = Workbench(target_mm_per_px=(0.06, 0.0624)).calibrate(Step.GEOMETRY)
    assert checks(run)["Aspect"].value == pytest.approx(0.04, abs=0.005)
    assert "4.0% faster" in failures(run)["Aspect"]
    assert run.calibration is None


def test_a_line_cameras_rate_is_set_to_make_pixels_square():
    bench = Workbench(target_mm_per_px=(0.058, 0.07))
    bench.station["camera"] = {
        "mm_per_px": 0.06,
        "height": 128,
        "max_delay_ms": 2,
        "line_rate_hz": LINE_RATE_HZ,
    }
    camera = fitted(bench.config, bench.calibrate(Step.GEOMETRY).calibration).camera
    assert (camera.line_rate_hz, camera.mm_per_px) == pytest.approx(
        (LINE_RATE_HZ * 70 / 58, 0.058), rel=0.005
    )


def test_an_encoders_divider_is_set_and_a_standing_card_is_seen_without_it():
    def open_divided(settings):
        bench.change(target_mm_per_px=(0.06, 0.015 * settings.encoder_divider))
        return Workbench.open(bench, settings.model_copy(update={"line_rate_hz": None}))

    bench = Workbench()
    encoder = {"trigger_source": "Encoder0", "encoder_a": "Line0", "encoder_divider": 6}
    bench.station["camera"] = {"mm_per_px": 0.06, "height": 128, "max_delay_ms": 2, **encoder}
    bench.open = open_divided
    run = bench.calibrate(Step.FOCUS, Step.GEOMETRY)
    assert not failures(run)
    assert fitted(bench.config, run.calibration).camera.encoder_divider == 4
    assert [one.trigger_source for one in bench.opened_with[:3]] == ["Encoder0", None, "Encoder0"]


def test_a_target_of_another_pitch_is_refused():
    run = Workbench(target_mm_per_px=(0.085, 0.085)).calibrate(Step.GEOMETRY, saves=False)
    assert "limits.target_pitch_mm" in failures(run)["Refused"]


def test_check_finds_a_camera_that_has_moved():
    bench = Workbench()
    calibration = bench.calibrate(Step.GEOMETRY).calibration
    assert bench.check(calibration, Step.GEOMETRY).passed
    bench.change(target_mm_per_px=(0.0615, 0.0615))
    assert list(failures(bench.check(calibration, Step.GEOMETRY))) == ["Change of scale"]


def test_lanes_are_found_where_the_tablets_run():
    bench = Workbench()
    assert bench.calibrate(Step.LANES).calibration.settings == {}
    bench = Workbench()
    bench.lanes_share = 0.93
    belt = fitted(bench.config, bench.calibrate(Step.LANES).calibration).belt
    assert (belt.lanes_from_px, belt.lanes_to_px) == pytest.approx((0, 0.93 * 2448), abs=15)
    bench = Workbench()
    bench.station["belt"]["lanes"] = 5
    assert "Correct belt.lanes" in failures(bench.calibrate(Step.LANES))["Refused"]


def test_an_object_beside_the_lanes_blocks_the_nearest():
    lanes = Lanes(4, 100, 500)
    boxes = [Box(0, 8, left, left + 40) for left in (10, 110, 180, 480, 560)]
    assert [list(lanes.under(box)) for box in boxes] == [[0], [0], [0, 1], [3], [3]]
    mirrored = Lanes(4, 100, 500, is_reversed=True)
    assert [list(mirrored.under(box)) for box in boxes] == [[3], [3], [2, 3], [0], [0]]


@pytest.mark.parametrize("belt_runs", list(Direction))
def test_a_mirror_is_not_taken_for_a_belt_that_runs_the_other_way(belt_runs):
    def read_in_a_mirror(timeout_s):
        frame = Workbench.read(bench, timeout_s)
        return replace(frame, pixels=cv2.flip(frame.pixels, 1))

    bench = Workbench(CameraView(belt_runs=belt_runs), pixel_format=PixelFormat.MONO8)
    bench.station["camera"]["mirrored"], bench.read = True, read_in_a_mirror
    assert checks(bench.calibrate(Step.GEOMETRY, saves=False))["Belt runs"].value == belt_runs
