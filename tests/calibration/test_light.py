import numpy as np
import pytest

from pillgate.calibration.guide import Arrangement, Step
from pillgate.imaging.pixels import PixelFormat
from pillgate.rig.faults import Prop
from tests.calibration.workbench import Workbench, checks, failures


def light(bench):
    return bench.calibrate(Step.LIGHT, saves=False)


def test_a_dim_warm_lamp_is_balanced_within_the_blur_limit():
    bench = Workbench(level=0.4, colour=(1.2, 1, 0.7))
    run = light(bench)
    assert run.passed
    lit = np.multiply(run.controls.balance, (1.2, 1, 0.7))
    assert lit / lit[1] == pytest.approx(1, abs=0.02)
    assert run.controls.exposure_us * 1e-6 * 1030 <= 0.06
    assert run.controls.gain_db > 0
    assert 0.70 <= checks(run)["Level"].value <= 0.85


@pytest.mark.parametrize("level", [0.11, 6])
def test_a_card_that_starts_black_or_blinding_is_brought_to_its_level(level):
    bench = Workbench(level=level)
    bench.station["camera"]["exposure_us"] = 20
    bench.station["limits"] |= {"gain_db": 18, "warm_up": 0.1}
    assert checks(light(bench))["Level"].passed


@pytest.mark.parametrize(
    ("optics", "name", "value", "advice"),
    [
        ({"tilt": 0.15}, "Evenness", 0.63, "left edge is 37% darker: move the left lamp closer"),
        ({"flicker": 0.03}, "Flicker", 0.03, "flickers"),
        ({"stray": 0.06, "black": 8}, "Stray light", 0.057, "Shade"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_bad_lamp_is_measured_and_named(optics, name, value, advice):
    run = light(Workbench(**optics))
    assert list(failures(run)) == [name]
    assert advice in failures(run)[name]
    assert checks(run)[name].value == pytest.approx(value, rel=0.08)


def test_too_little_light_fails_rather_than_blurs():
    bench = Workbench(level=0.3)
    bench.station["limits"]["gain_db"] = 3
    run = light(bench)
    assert "Add light" in failures(run)["Level"]
    assert checks(run)["Motion blur"].passed


def test_a_black_level_is_not_stray_light():
    assert light(Workbench(black=10)).passed


def test_a_cold_lamp_is_waited_for_and_then_given_up_on():
    warming = Workbench(warming=0.006)
    warming.station["limits"]["warm_up"] = 0.05
    assert light(warming).passed
    assert warming.number * 0.00768 > 5  # seconds, until 6% in 5 minutes has fallen to 5%
    assert "warm up" in failures(light(Workbench(warming=0.02)))["Drift in 5 min"]


def test_the_live_view_shows_where_the_light_is_short():
    light(bench := Workbench(tilt=-0.25, pixel_format=PixelFormat.MONO8))
    [view] = bench.views
    assert [meter.name for meter in view.meters if not meter.is_good] == ["Evenness"]
    assert np.argmin(view.profile) == len(view.profile) - 1
    assert "right lamp" in view.advice


@pytest.mark.parametrize(
    ("blunder", "cause"), [({"prop": Prop.CAP}, "lens is capped"), ({"tablet_on_card": True}, "A tablet")]
)
def test_what_is_not_a_bare_card_is_refused_and_the_camera_is_put_back(blunder, cause):
    bench = Workbench(level=0.7)
    bench.blunders = {Arrangement.CARD: blunder}
    run = bench.calibrate(Step.LIGHT)
    assert cause in failures(run)["Refused"]
    assert run.calibration is None
    assert bench.opened_with[-1] == bench.config.camera != bench.opened_with[-2]


def test_an_interrupted_run_puts_the_camera_back():
    def interrupt(views):
        raise KeyboardInterrupt

    bench = Workbench(level=0.7)
    bench.watch = interrupt
    with pytest.raises(KeyboardInterrupt):
        bench.calibrate(Step.LIGHT)
    assert bench.opened_with[-1] == bench.config.camera != bench.opened_with[-2]
