"""The rig's camera repeats itself when it is frozen, and at no other time."""

from copy import deepcopy

import numpy as np
import pytest

from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.imaging.pixels import PixelFormat
from pillgate.rig.cutouts import Truth
from pillgate.rig.faults import Fault, Script
from pillgate.rig.feeder import spread
from pillgate.rig.layout import LINE_SCAN, CameraView
from pillgate.rig.sensor import Sheet
from pillgate.rig.studio import FrameFreezer
from tests.calibration.workbench import unused_sensor
from tests.kit import OVAL, cutout_of

FROZEN = frozenset([Fault.CAMERA_FROZEN])


@pytest.mark.parametrize("view", [LINE_SCAN, CameraView(thin_window=True)], ids=lambda view: view.name)
@pytest.mark.parametrize("has_card", [False, True])
def test_the_sensors_noise_never_comes_twice_even_in_the_same_feed_again(view, has_card):
    sensor, seen = deepcopy(unused_sensor(OVAL, PixelFormat.BAYER_RG8, view)), set()
    card = np.full((view.rows, sensor.identity.width), 200, np.uint8)
    placements = spread([cutout_of()], [0] * 3, 100, np.random.default_rng(0))
    for number in range(200):
        if number % 100 == 0:
            sensor.load(one.shifted(number * view.length_mm) for one in placements)
        top = number * view.rows
        seen.add(sensor.block(top, view.rows, Sheet(card, top) if has_card else None)[10, :256].tobytes())
    assert len(seen) == 200


def sent_by(freezer, script, frames):
    """One frame a second, each of the next 100 mm."""
    return [
        freezer.in_place_of(frame, Span(0, 100).shifted(100 * time), script, time)
        for time, frame in enumerate(frames)
    ]


def test_a_frozen_belt_camera_loops_its_last_frames():
    script = Script([], FROZEN, faults_begin=6, faults_last_s=6)
    sent = sent_by(FrameFreezer(CameraView(Scan.AREA, area_hz=10), []), script, range(13))
    assert sent == [0, 1, 2, 3, 4, 5, 2, 3, 4, 5, 2, 3, 12]


def test_a_frozen_triggered_camera_repeats_its_last_good_tablet():
    cutouts = [cutout_of(), cutout_of(truth=Truth.DEFECTIVE)]
    good, bad = (spread(cutouts, [index], 50, np.random.default_rng(0))[0] for index in range(2))
    script = Script([good.shifted(120), bad.shifted(220)], FROZEN, faults_begin=4, faults_last_s=2)
    assert sent_by(FrameFreezer(CameraView(Scan.TRIGGERED), cutouts), script, range(7)) == [
        0,
        1,
        2,
        3,
        1,
        1,
        6,
    ]
