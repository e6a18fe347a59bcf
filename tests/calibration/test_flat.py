import json
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from pillgate.acquisition.camera import Controls, Frame
from pillgate.acquisition.strip import Strip
from pillgate.calibration.flat import load_calibration, measure_flat
from pillgate.core.clock import Moment
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.imaging.finding import find_outlines
from pillgate.imaging.flatfield import Shading
from pillgate.rig.cutouts import Truth, cut_out
from pillgate.rig.drawn import PRODUCTS
from pillgate.rig.feeder import spread
from pillgate.rig.sensor import NOMINAL, Sensor
from pillgate.rig.views import LINE_SCAN, View
from tests.kit import ROUND, cutout_of, tablet


class SensorCamera:
    def __init__(self, tablets=0, controls=NOMINAL, view=LINE_SCAN):
        self.sensor, self.numbers = Sensor([cutout_of(ROUND)], np.array(ROUND.belt), 0, view=view), count()
        self.identity = self.sensor.identity
        self.sensor.expose(controls)
        self.sensor.load(spread([cutout_of(ROUND)], [0] * tablets, 200, np.random.default_rng(0)))

    def read(self, timeout_s):
        number, rows = next(self.numbers), self.identity.height
        return Frame(self.sensor.block(rows * number, rows), number, None, Moment(0, 0))


def measured(camera):
    return measure_flat(camera, NOMINAL, min_contrast=None, dust_px=10)


@pytest.fixture(scope="module")
def calibration():
    return measured(SensorCamera())


def test_the_flat_field_evens_out_fresh_frames(calibration):
    raw = SensorCamera().sensor.block(0, 512)
    flat = calibration.flat_field()
    columns = flat.develop(raw, 0).mean(axis=0)
    assert flat.evenness < 0.8
    assert np.abs(columns / flat.belt_colour - 1).max() < 0.02


def test_light_that_falls_off_along_a_frame_is_evened_out_too():
    camera = SensorCamera(view=View(thin_window=True))
    calibration, raw = measured(camera), camera.read(1).pixels
    even = Shading(calibration.shading_tiles(), raw.shape).even(raw)
    before, after = (one.reshape(-1, 2 * raw.shape[1]).mean(axis=1) for one in (raw, even))
    assert np.ptp(after) / after.mean() < 0.02 < 0.15 < np.ptp(before) / before.mean()


@pytest.mark.parametrize("table", ["shading", "belt_levels"])
def test_a_table_that_has_lost_a_value_is_damage(calibration, tmp_path, table):
    stored = json.loads(calibration.to_bytes())
    stored[table][0].pop()
    (tmp_path / "calibration.json").write_text(json.dumps(stored))
    with pytest.raises(BadInput, match="damaged"):
        load_calibration(tmp_path / "calibration.json", NOMINAL)


def test_a_quiet_belt_lets_a_capsules_pale_half_be_seen():
    design, camera = PRODUCTS["pale-half"], SensorCamera()
    cutout = cut_out("pale", Truth.GOOD, tablet(design), find_outlines(tablet(design), faint=True)[0], 1.0)
    camera.sensor = Sensor([cutout], np.array(design.belt), 0)
    calibration = measured(camera)
    placements = spread([cutout], [0] * 7, 25, np.random.default_rng(0))
    camera.sensor.load(one.shifted(2) for one in placements)
    blobs = (
        Strip(calibration.flat_field(), calibration.min_contrast, 10)
        .push(camera.sensor.block(0, 512), 0)
        .blobs
    )
    lengths = [find_outlines(blob.patch, faint=True)[0].length for blob in blobs]
    assert lengths == pytest.approx([design.length_px] * 7, rel=0.06)


def test_a_belt_with_a_tablet_on_it_is_refused():
    with pytest.raises(CheckFailed, match="not empty"):
        measured(SensorCamera(tablets=1))


def test_a_clipped_belt_is_refused():
    with pytest.raises(CheckFailed, match="too bright"):
        measured(SensorCamera(controls=Controls(80, 0)))


def test_a_calibration_holds_only_for_its_own_camera_and_controls(calibration, tmp_path):
    path = tmp_path / "calibration.json"
    path.write_bytes(calibration.to_bytes())
    assert load_calibration(path, NOMINAL).id == calibration.id
    with pytest.raises(BadInput, match="taken at 40 us"):
        load_calibration(path, Controls(50, 0))
    with pytest.raises(BadInput, match="OTHER"):
        calibration.check_camera(replace(calibration.camera, serial="OTHER"))


def test_a_later_format_is_named_as_such(calibration, tmp_path):
    path = tmp_path / "calibration.json"
    path.write_bytes(calibration.to_bytes().replace(b'"format": 1', b'"format": 2'))
    with pytest.raises(BadInput, match="Upgrade pillgate"):
        load_calibration(path, NOMINAL)
