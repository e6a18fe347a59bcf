"""The dirty belt, measured in the sensor's own frames."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.imaging.pixels import PixelFormat
from pillgate.rig.description import MM_PER_PX, Surface
from pillgate.rig.layout import LINE_SCAN, CameraView
from pillgate.rig.sensor import Sensor
from tests.kit import cutout_of
from tests.traffic import lying

MIDDLE = np.s_[:, 1024:1424]  # where the light is even


def sensor_of(level, view=LINE_SCAN, **surface):
    return Sensor([cutout_of()], np.full(3, level), 0, PixelFormat.MONO8, view, Surface(**surface))


def likeness(one, other):
    return np.corrcoef(one[MIDDLE].ravel(), other[MIDDLE].ravel())[0, 1]


def test_the_texture_has_its_strength_and_never_comes_again():
    sensor = sensor_of(100, texture_levels=4)
    first, *later = (sensor.block(top, 128) for top in range(0, 128 * 40, 128))
    assert np.vstack(later)[MIDDLE].std() == pytest.approx(np.hypot(4, 1.5), rel=0.05)
    assert max(likeness(first, block) for block in later) < 0.3


def test_texture_and_powder_travel_with_the_belt():
    sensor = sensor_of(40, CameraView(Scan.TRIGGERED), texture_levels=4, powder_per_cm2=10)
    sensor.soil(Span(0, 0))
    first, second = sensor.block(100, 512), sensor.block(301, 512)
    assert likeness(first[201:], second[:-201]) > 0.9


def test_powder_and_film_come_only_once_the_belt_is_soiled():
    sensor = sensor_of(40, powder_per_cm2=10, film_levels=4)
    sensor.soil(Span(100, 300))
    clean, half, full = (
        sensor.block(2 * round(mm / MM_PER_PX / 2) - 256, 512)[MIDDLE] for mm in (50, 200, 400)
    )
    assert clean.max() < 50
    assert [block[block < 52].mean() - clean.mean() for block in (half, full)] == pytest.approx(
        [2, 4], abs=0.2
    )
    _, _, stats, _ = cv2.connectedComponentsWithStats((full > 120).astype(np.uint8))
    assert len(stats) / (full.size * MM_PER_PX**2 / 100) == pytest.approx(10, rel=0.3)
    assert stats[1:, cv2.CC_STAT_WIDTH].mean() * MM_PER_PX == pytest.approx(0.2, abs=0.05)


def pictured(angle_deg, **surface):
    sensor = sensor_of(120, **surface)
    sensor.soil(Span(0, 0))
    sensor.load([replace(lying(5, lane=3), angle_deg=angle_deg)])
    return sensor.block(0, 512)[MIDDLE].astype(float)


@pytest.mark.parametrize("angle_deg", [0, 70, 180])
def test_the_shadow_falls_away_from_the_lamp_whatever_the_tablets_angle(angle_deg):
    plain, shadowed = (
        pictured(angle_deg),
        pictured(angle_deg, shadow={"mm": 1, "depth": 0.3, "towards_deg": 90}),
    )
    tablet = np.nonzero(abs(plain - 120) > 25)[0]
    shadow = np.nonzero(shadowed < 0.85 * plain)[0]
    assert (shadow.max() - tablet.max()) * MM_PER_PX == pytest.approx(1, abs=0.25)
    assert shadow.min() > tablet.min() + 30
    assert np.percentile((shadowed / plain)[shadowed < 0.85 * plain], 20) == pytest.approx(0.7, abs=0.02)


def test_a_tablet_hides_the_belt_beneath_it():
    inside = np.s_[200:270, 150:250]
    dirty = pictured(0, texture_levels=8, powder_per_cm2=100, film_levels=20)
    assert np.array_equal(dirty[inside], pictured(0)[inside])


def test_a_shadow_falls_on_the_belt_and_not_on_the_next_tablet():
    def second_of_two(**surface):
        sensor = sensor_of(120, **surface)
        sensor.load([lying(start, lane=3) for start in (2, 12.6)])
        return sensor.block(0, 512)[282:330, 1200:1250]

    assert np.array_equal(second_of_two(shadow={"mm": 3, "towards_deg": 90}), second_of_two())
