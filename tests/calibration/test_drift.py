import cv2
import numpy as np
import pytest

from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.calibration.drift import DriftWatch, FocusMeter, Light, LightGuard, LightMeter, light_limits
from pillgate.calibration.guide import Check, Findings, Step
from pillgate.calibration.run import Run, disproved_drifts
from pillgate.config.limits import Limits
from pillgate.core.alarms import DRIFTS, Alarm
from pillgate.core.position import Odometer
from pillgate.daemon.devices import scene_of
from pillgate.imaging.crop import edge_width
from pillgate.rig.drawn import PRODUCTS
from pillgate.rig.layout import LINE_SCAN, CameraView
from tests.calibration.workbench import Workbench
from tests.kit import OVAL, ROUND, product_of, tablet

PALE = PRODUCTS["pale-half"]
STEADY = Light(0, 0)


def calibrated(view=LINE_SCAN, design=ROUND):
    bench = Workbench(view, design)
    return bench, scene_of(bench.config, bench.calibrate(Step.BELT).calibration)


@pytest.mark.parametrize(
    ("view", "design"),
    [(LINE_SCAN, ROUND), (LINE_SCAN, PALE), (CameraView(thin_window=True), ROUND)],
    ids=["dark", "pale", "area"],
)
def test_the_meter_reads_the_light_between_the_tablets(view, design):
    def read(**optics):
        bench.change(**{"level": 1, "tilt": 0, "colour": (1, 1, 1)} | optics)
        bench.feed(28, 180)
        return np.array([tuple(vars(meter.read(bench.read(1).pixels).light()).values()) for _ in range(32)]).T

    bench, scene = calibrated(view, design)
    meter = LightMeter(scene)
    warning, _ = light_limits(Limits(), scene.flat, scene.min_contrast)
    assert np.abs(read()).max() < warning / 2
    assert np.median(read(level=0.97)[0]) == pytest.approx(-0.03, abs=0.01)
    assert np.median(read(level=0.5)[0]) == pytest.approx(-0.5, abs=0.05)
    assert np.median(np.abs(read(tilt=0.045)[0])) == pytest.approx(0.03, abs=0.01)
    assert np.median(read(colour=(1, 1, 0.97))[1]) == pytest.approx(-0.03, abs=0.01)


def test_a_pale_belt_stops_the_line_before_it_turns_into_an_object():
    bench, scene = calibrated(design=PALE)
    _, fault = light_limits(Limits(), scene.flat, scene.min_contrast)
    assert fault < 0.05
    bench.change(level=1 - fault)
    processor = FrameProcessor(bench.config.camera, scene, 1030, Odometer())
    assert not [blob for _ in range(20) for blob in processor.see(bench.read(1))[0].blobs]


def test_one_dim_block_is_unseen_belt_and_spoils_just_the_tablets_that_it_shows():
    bench, scene = calibrated()
    processor, guard = FrameProcessor(bench.config.camera, scene, 1030, Odometer()), LightGuard(scene, 0.1)
    bench.feed(28, 200)
    advances = []
    for number in range(36):
        frame = bench.read(1)
        if number == 15:
            frame.pixels[:] = cv2.convertScaleAbs(frame.pixels, alpha=0.88)
        advances.append((processor.see(frame, is_lit=guard.admits(frame.pixels)) or [None])[0])
    assert [number for number, advance in enumerate(advances) if advance is None] == [15]
    assert advances[16].stretch == advances[-1].stretch != advances[14].stretch
    assert 20 < sum(blob.patch is not None for one in filter(None, advances) for blob in one.blobs) < 28
    assert abs(guard.mean().light().brightness) < 0.02


@pytest.fixture(scope="module")
def crops():
    return np.array([product_of(OVAL).crops(tablet(seed=seed))[0].pixels for seed in range(3)])


@pytest.fixture
def watch(crops):
    return DriftWatch(Limits(), (0.05, 0.1), crops, np.array([0.5, 0.6, 0.7]))


def test_light_warns_then_faults_and_clears_without_flapping(watch):
    states = []
    for brightness in (-0.04, -0.06, -0.11, -0.095, -0.08, 0):
        watch.note(Light(brightness, 0), [])
        states.append((Alarm.LIGHT_DRIFT in watch.warnings) + (Alarm.LIGHT_DRIFT in watch.faults))
    assert states == [0, 1, 2, 2, 1, 0]
    watch.note(Light(0, 0.2), [])
    assert watch.faults == {Alarm.COLOUR_DRIFT}
    watch.forget_light()
    assert watch.faults == set()


def test_blur_is_a_fault_but_noise_and_dimness_are_not(watch, crops):
    noisy = np.clip(0.9 * crops[0] + np.random.default_rng(0).normal(0, 2, crops[0].shape), 0, 255)
    watch.note(STEADY, [edge_width(noisy)] * 25)
    assert not watch.warnings
    watch.note(STEADY, [edge_width(cv2.GaussianBlur(crops[0], (0, 0), 2))] * 25)
    assert watch.faults == {Alarm.FOCUS_DRIFT}


def painted(text, defocus_px, seed):
    """A crop of a dark capsule on a pale belt. Its rim is painted, so no lens blurs that."""
    face = cv2.putText(np.full((128, 352, 3), 40, np.uint8), text, (110, 80), 0, 1.3, (90, 90, 90), 3)
    face = cv2.GaussianBlur(face, (0, 0), defocus_px) + np.random.default_rng(seed).normal(0, 1.5, face.shape)
    inside = cv2.line(np.zeros(face.shape, np.uint8), (70, 64), (282, 64), (1, 1, 1), 104)
    return cv2.GaussianBlur(np.where(inside, face, 207).astype(np.uint8), (3, 3), 0)


@pytest.mark.parametrize(
    ("taught", "text", "defocus_px", "alarms"),
    [
        (["500"], "500", 3, {Alarm.FOCUS_DRIFT}),
        (["500"], "500", 0.5, set()),
        (["500", "500", ""], "", 0.5, set()),
    ],
)
def test_a_sharp_painted_rim_hides_no_blur_and_a_blank_side_is_none(taught, text, defocus_px, alarms):
    crops = np.array([painted(one, 0.5, seed) for seed, one in enumerate(3 * taught)])
    watch = DriftWatch(Limits(), (0.05, 0.1), crops, np.array([0.6]))
    watch.note(STEADY, [FocusMeter(crops).width(painted(text, defocus_px, 99))] * 25)
    assert watch.warnings == watch.faults == alarms


@pytest.mark.parametrize("sharp", [0, 1])
def test_after_a_start_five_blurred_tablets_stop_the_line_unless_one_was_sharp(watch, crops, sharp):
    blurred = edge_width(cv2.GaussianBlur(crops[0], (0, 0), 2))
    watch.note(STEADY, [blurred] * 5 + [edge_width(crops[0])] * sharp)
    assert watch.faults == (set() if sharp else {Alarm.FOCUS_DRIFT})


def test_a_fault_from_before_a_restart_stands_until_it_has_been_measured_in_full(crops):
    watch = DriftWatch(Limits(), (0.05, 0.1), crops, np.array([0.6]), [*DRIFTS, Alarm.BIN_FULL])
    assert watch.faults == set(DRIFTS)
    watch.note(Light(0.095, 0), [edge_width(crops[0])] * 24)
    assert watch.faults == {Alarm.LIGHT_DRIFT, Alarm.FOCUS_DRIFT, Alarm.SCORE_DRIFT}
    for _ in range(99):
        watch.note_score(0.6)
    watch.note(STEADY, [edge_width(crops[0])])
    assert watch.faults == {Alarm.SCORE_DRIFT}
    watch.note_score(0.6)
    watch.note(STEADY, [])
    assert not watch.faults


@pytest.mark.parametrize(
    ("steps", "has_passed", "disproved"),
    [
        ([Step.FLAT, Step.GEOMETRY], True, [Alarm.FOCUS_DRIFT, Alarm.SCORE_DRIFT]),
        ([Step.FLAT, Step.GEOMETRY], False, []),
        ([Step.GEOMETRY], True, [Alarm.FOCUS_DRIFT]),
        ([Step.FLAT], True, []),
    ],
)
def test_a_check_disproves_only_the_drifts_that_it_has_found_well(steps, has_passed, disproved):
    findings = [Findings(step, checks=[Check("Any", 0, "", "", has_passed, "")]) for step in steps]
    assert (
        disproved_drifts(Run("who", "why", findings=findings, is_complete=True), is_check=True) == disproved
    )


@pytest.mark.parametrize(("score", "state"), [(0.7, 0), (0.8, 1), (0.9, 2), (0.45, 0), (0.2, 2)])
def test_scores_that_creep_up_or_collapse_are_drift(watch, score, state):
    for _ in range(100):
        assert not watch.warnings
        watch.note_score(score)
        watch.note(STEADY, [])
    assert len(watch.warnings) + len(watch.faults) == state
