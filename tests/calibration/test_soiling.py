"""A film on the belt, a change of the lamp, guide rails, and a belt that is too rough."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from pillgate.acquisition.finding.marker import BeltState
from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.calibration.drift import BeltReading, LightGuard
from pillgate.calibration.guide import Step
from pillgate.calibration.soiling import SoilWatch
from pillgate.config.limits import Limits
from pillgate.core.alarms import Alarm
from pillgate.core.position import Odometer
from pillgate.daemon.devices import scene_of
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat
from pillgate.rig.layout import WIDTH_PX
from tests.acquisition.scenery import scene_on
from tests.calibration.workbench import Workbench, checks, failures

SMOOTH = BeltState(4, 7, 0)
LANES = 200, 2240


def reading(rise):
    """Of a belt that was at level 40."""
    return BeltReading(np.full((3, 3), float(rise)), np.full((3, 3), 40.0))


def lamp_after(watch, rise, gain, tablets=30):
    watch.note_tablets([gain] * tablets)
    return watch.note(reading(rise), SMOOTH).brightness


@pytest.mark.parametrize(
    ("rise", "gain", "tablets", "lamp", "is_dirty"),
    [
        (5, 0, 30, 0, True),
        (2, 0, 30, 0, False),
        (5, 0.125, 30, 0.125, False),
        (9, 0.125, 30, 0.125, True),
        (5, math.nan, 30, 0.125, False),
        (5, 0, 4, 0.125, False),
        (-5, 0, 30, -0.125, False),
        (20, 0, 30, 0.2, True),
    ],
    ids=["film", "thin film", "lamp", "both", "wrong shades", "few tablets", "darker", "too thick"],
)
def test_only_tablets_that_are_as_bright_as_ever_excuse_a_brighter_belt(rise, gain, tablets, lamp, is_dirty):
    watch = SoilWatch(Limits(), min_contrast=16)
    assert lamp_after(watch, rise, gain, tablets) == pytest.approx(lamp)
    assert (Alarm.BELT_DIRTY in watch.warnings) == is_dirty


def test_earlier_tablets_excuse_no_sudden_change_and_cleaning_ends_the_warning():
    watch = SoilWatch(Limits(), min_contrast=16)
    lamp_after(watch, 4, 0)
    assert watch.status()["film_levels"] == 4
    assert lamp_after(watch, 9, 0, tablets=3) == pytest.approx(0.125)
    assert (lamp_after(watch, 0, 0, tablets=0), watch.warnings) == (0, set())


@pytest.mark.parametrize(
    ("rise", "gain", "lamp"),
    [(4, -0.1, -0.1), (0, -0.2, -0.2), (0, 0, 0)],
    ids=["fading", "faded", "cleaned"],
)
def test_a_film_hides_no_fading_lamp(rise, gain, lamp):
    watch = SoilWatch(Limits(), min_contrast=16)
    lamp_after(watch, 8, 0)
    assert lamp_after(watch, rise, gain, tablets=60) == pytest.approx(lamp)


@pytest.mark.parametrize(
    ("state", "warning"),
    [
        (replace(SMOOTH, grains_per_cm2=30), Alarm.BELT_DIRTY),
        (replace(SMOOTH, faintest=6.5), Alarm.BELT_ROUGH),
        (replace(SMOOTH, faintest_edge=11), Alarm.BELT_ROUGH),
    ],
)
def test_powder_and_roughness_warn(state, warning):
    watch = SoilWatch(Limits(), min_contrast=16)
    watch.note(reading(0), state)
    assert (watch.warnings, watch.faults) == ({warning}, set())


@pytest.mark.parametrize("rough", [replace(SMOOTH, faintest=9.1), replace(SMOOTH, faintest_edge=21)])
def test_a_belt_that_would_hide_strangers_is_a_fault_until_it_is_measured_smooth(rough):
    def faults_after(watch, state, *, is_settled):
        watch.note(reading(0), replace(state, is_settled=is_settled))
        return watch.faults

    watch = SoilWatch(Limits(), min_contrast=16)
    assert not faults_after(watch, rough, is_settled=False)
    assert faults_after(watch, rough, is_settled=True) == {Alarm.BELT_ROUGH}
    restarted = SoilWatch(Limits(), min_contrast=16, standing=watch.faults)
    assert faults_after(restarted, SMOOTH, is_settled=False) == {Alarm.BELT_ROUGH}
    assert not faults_after(restarted, SMOOTH, is_settled=True)


@pytest.mark.parametrize(
    ("level", "admitted"), [(46, [False, False, True]), (34, [False] * 3), (70, [False] * 3)]
)
def test_frames_of_a_brighter_belt_are_admitted_only_once_the_alarm_has_been_told(level, admitted):
    guard = LightGuard(scene_on(FlatField(np.full((2, 256), 40), PixelFormat.MONO8), 16), fault=0.1)
    for expected in admitted:
        assert guard.admits(np.full((128, 256), level, np.uint8)) == expected
        assert guard.mean().rise == pytest.approx(level - 40)


def bench_with(paint, lanes=LANES):
    bench = Workbench()
    if lanes:
        bench.station["belt"] |= {"lanes_from_px": lanes[0], "lanes_to_px": lanes[1]}
    read = bench.read

    def painted(timeout_s):
        if frame := read(timeout_s):
            paint(frame.pixels)
        return frame

    bench.read = painted
    return bench


def rails(kind):
    rng = np.random.default_rng(0)

    def paint(pixels):
        for rail in pixels[:, :150], pixels[:, 2290:]:
            if kind == "glinting":
                top = rng.integers(0, len(rail))
                rail[top : top + 12] = 255 if rng.random() < 0.3 else rail[top : top + 12]
            else:
                rail[:] = {"bright": 255, "dark": 3}[kind]

    return paint


@pytest.mark.parametrize("kind", ["bright", "dark", "glinting"])
def test_rails_beside_the_lanes_are_ignored_but_nothing_on_the_belt_is(kind):
    bench = bench_with(rails(kind))
    calibration = bench.calibrate(Step.BELT).calibration
    assert bench.check(calibration).passed
    scene = scene_of(bench.config, calibration)
    processor, guard = FrameProcessor(bench.config.camera, scene, 1030, Odometer()), LightGuard(scene, 0.05)
    blobs = []
    for number in range(24):
        frame = bench.read(1)
        if number == 16:  # from the rail into a lane, and between the lanes and the other rail
            cv2.circle(frame.pixels, (150, 64), 60, 90, -1)
            cv2.circle(frame.pixels, (2256, 64), 10, 90, -1)
        assert guard.admits(frame.pixels)
        blobs += processor.see(frame)[0].blobs
    reaching, beside = sorted(blobs, key=lambda blob: blob.box.left)
    assert (reaching.patch, reaching.box.right > LANES[0], beside.box.left >= LANES[1]) == (None, True, True)


def test_light_that_falls_off_beside_the_lanes_is_no_rail():
    levels = np.tile(np.linspace(70, 100, 1024), (2, 1))
    scene = scene_on(FlatField(levels, PixelFormat.MONO8), lanes_px=(512, None))
    assert scene.watched == slice(0, 1024)


def test_a_rail_within_the_lanes_is_refused_with_the_cure():
    assert "belt.lanes_from_px" in failures(bench_with(rails("bright"), None).calibrate(Step.BELT))["Refused"]


def test_a_dimpled_belt_is_calibrated_and_its_limits_are_stated():
    rng = np.random.default_rng(0)
    rows, columns = np.ogrid[:256, :WIDTH_PX]
    dimples = 32 * (np.hypot(rows % 19 - 9, (columns + rows // 19 * 8) % 17 - 8) < 5).astype(np.uint8)

    def paint(pixels):
        pixels -= np.roll(dimples, rng.integers(0, 99, 2), (0, 1))[: len(pixels)]

    smooth, rough = (checks(bench_with(one, None).calibrate(Step.BELT)) for one in (len, paint))
    assert not smooth["Faintest outline"].advice
    assert rough["Faintest object"].value > 25
    assert "too rough" in rough["Faintest outline"].advice
