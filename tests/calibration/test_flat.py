from dataclasses import replace

import numpy as np
import pytest

from pillgate.acquisition.scan.line import Strip
from pillgate.calibration.guide import Arrangement, Step
from pillgate.calibration.steps.flat import WHITE
from pillgate.imaging.pixels import PixelFormat
from pillgate.imaging.segmentation import find_contours
from pillgate.rig.cutouts import Truth, cut_out
from pillgate.rig.drawn import PRODUCTS
from pillgate.rig.faults import Prop
from pillgate.rig.feeder import spread
from pillgate.rig.layout import LINE_SCAN, CameraView
from pillgate.rig.sensor import Sensor
from tests.acquisition.scenery import scene_on
from tests.calibration.workbench import Workbench, checks, failures
from tests.kit import tablet

THIN = CameraView(thin_window=True)
VIEWS = pytest.mark.parametrize("view", [LINE_SCAN, THIN], ids=["line", "area"])


def bench_of(view=LINE_SCAN, **optics):
    bench = Workbench(view, **optics)
    bench.station["camera"]["exposure_us"] = 36
    return bench


def fresh(bench, calibration, setup, frames=8):
    flat = calibration.flat_field()
    bench.ask(setup)
    return np.mean([flat.patch(bench.read(1).pixels).developed() for _ in range(frames)], axis=0)


@VIEWS
def test_40_percent_of_vignetting_and_a_colour_cast_are_corrected_within_2_percent(view):
    bench = bench_of(view, vignetting=0.36, colour=(1, 0.9, 0.7), black=9)
    assert list(failures(bench.calibrate(Step.FLAT))) == ["Evenness"]
    bench.station["limits"]["evenness"] = 0.55
    run = bench.calibrate(Step.FLAT)
    assert checks(run)["Evenness"].value == pytest.approx(0.6, abs=0.02)
    card = fresh(bench, run.calibration, Arrangement.CARD)[4:-4, 4:-4]
    for axis in (0, 1):
        assert np.abs(card.mean(axis=axis) / WHITE - 1).max() < 0.02
    belt = fresh(bench, run.calibration, Arrangement.BELT).mean(axis=0)
    assert (
        np.abs(belt[8:208].mean(axis=0) - belt[1100:1300].mean(axis=0)).max() < 1.5
    )  # the dark is taken off


@VIEWS
def test_dust_is_told_from_dirt_and_dead_pixels_are_mended(view):
    bench = bench_of(view, dust=((0.3, 0.06),), dead=((20, 1000, 0), (41, 1801, 255)))
    bench.staging = replace(bench.staging, card_is_dirty=True)
    run = bench.calibrate(Step.FLAT)
    found = checks(run)
    assert found["Dust on the lens"].value == pytest.approx(0.06, abs=0.015)
    assert "44 mm from the left" in found["Dust on the lens"].advice
    assert found["Dust on the lens"].shown.startswith("1,")
    assert (found["Dirt on the card"].value > 0, found["Dead pixels"].value) == (True, 2)
    bench.staging = replace(bench.staging, card_is_dirty=False)
    assert np.abs(fresh(bench, run.calibration, Arrangement.CARD)[4:-4, 4:-4] / WHITE - 1).max() < 0.04


def test_thick_dust_must_be_cleaned_off():
    assert (
        "Clean the lens" in failures(bench_of(dust=((0.6, 0.25),)).calibrate(Step.FLAT))["Dust on the lens"]
    )


@VIEWS
@pytest.mark.parametrize(
    ("setup", "blunder", "cause"),
    [
        (Arrangement.UNCAPPED_CARD, {"prop": Prop.CAP}, "the lens is capped"),
        (
            Arrangement.MOVED_CARD,
            {"tablet_on_card": True},
            "A tablet or other object lies on the card, 54 mm",
        ),
        (Arrangement.CAP, {"prop": Prop.CARD}, "lens is not capped"),
        (Arrangement.CARD, {}, "The card is clipped"),
    ],
    ids=["cap", "tablet", "no cap", "clipped"],
)
def test_the_wrong_thing_under_the_camera_is_refused_by_name(view, setup, blunder, cause):
    bench = bench_of(view, level=1 if blunder else 1.4)
    bench.blunders = {setup: blunder}
    run = bench.calibrate(Step.FLAT)
    assert cause in failures(run)["Refused"]
    assert run.calibration is None


def test_light_that_changes_before_the_proof_fails_it():
    bench = bench_of()
    read, slid_at = bench.read, []

    def sagging(timeout_s):
        slid_at.extend([bench.number] * (bench.setup is Arrangement.MOVED_CARD))
        if slid_at and bench.number == slid_at[0] + 35:
            bench.change(level=0.95)
        return read(timeout_s)

    bench.read = sagging
    assert "5% too dark" in failures(bench.calibrate(Step.FLAT))["Corrected card"]


@pytest.mark.parametrize("pixel_format", [PixelFormat.MONO8, PixelFormat.RGB8, PixelFormat.BAYER_GB8])
def test_every_kind_of_sensor_is_evened(pixel_format):
    bench = bench_of(pixel_format=pixel_format)
    card = fresh(bench, bench.calibrate(Step.FLAT).calibration, Arrangement.CARD, frames=2)
    assert card[:, 4:-4].mean(axis=0) == pytest.approx(WHITE, rel=0.01)


def test_after_a_dimmer_tilted_warmer_lamp_is_calibrated_tablets_look_as_they_did():
    def patches(calibration):
        bench.open(bench.config.camera.model_copy(update=settings_of(calibration)))
        bench.feed(7, 40)
        strip = Strip(scene_on(calibration.flat_field(), calibration.field.min_contrast))
        blobs = [blob for number in range(12) for blob in strip.push(bench.read(1).pixels, number).blobs]
        lit = [
            blob.patch[blob.patch.max(axis=2) > 120] for blob in sorted(blobs, key=lambda blob: blob.box.left)
        ]
        return np.array([pixels.mean(axis=0) for pixels in lit])

    def settings_of(calibration):
        return {key.removeprefix("camera."): one.value for key, one in calibration.settings.items()}

    bench = Workbench()
    first = bench.calibrate(Step.LIGHT).calibration
    before = patches(first)
    assert bench.check(first).passed
    bench.change(level=0.75, tilt=-0.12, colour=(1.1, 1, 0.85))
    assert {"Corrected card", "Belt's brightness", "Belt's colour"} <= failures(bench.check(first)).keys()
    second = (run := bench.calibrate(Step.LIGHT, active=first)).calibration
    assert "more than before" in checks(run)["Noise"].advice
    assert len(before) == 7
    assert patches(second) == pytest.approx(before, rel=0.01)


@VIEWS
def test_with_no_card_the_belt_evens_the_light(view):
    bench = Workbench(view)
    calibration = bench.calibrate(Step.BELT).calibration
    belt, flat = fresh(bench, calibration, Arrangement.BELT), calibration.flat_field()
    assert flat.evenness < 0.8
    for axis in (0, 1):
        assert np.abs(belt[4:-4, 4:-4].mean(axis=axis) / flat.belt_colour - 1).max() < 0.03


def test_a_quiet_belt_lets_a_capsules_pale_half_be_seen():
    design = PRODUCTS["pale-half"]
    cutout = cut_out("pale", Truth.GOOD, tablet(design), find_contours(tablet(design), faint=True)[0], 1.0)
    calibration = Workbench(design=design).calibrate(Step.BELT).calibration
    sensor = Sensor([cutout], np.array(design.belt), 0)
    sensor.load(one.shifted(2) for one in spread([cutout], [0] * 7, 25, np.random.default_rng(0)))
    strip = Strip(scene_on(calibration.flat_field(), calibration.field.min_contrast))
    blobs = strip.push(sensor.block(0, 640), 0).blobs
    lengths = [find_contours(blob.patch, faint=True)[0].length for blob in blobs]
    assert lengths == pytest.approx([design.length_px] * 7, rel=0.06)


def test_a_belt_with_a_tablet_on_it_is_refused():
    bench = Workbench()
    bench.feed(1, 100)
    assert "not empty" in failures(bench.calibrate(Step.BELT))["Refused"]


def test_a_clipped_belt_is_refused():
    assert "too bright" in failures(Workbench(level=8).calibrate(Step.BELT))["Refused"]
