"""A tuning's effect on maps of any size, from any engine."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillgate.core.band import Band
from pillgate.core.verdicts import Reason, judge_score
from pillgate.imaging.pixels import PixelFormat
from pillgate.inference.engines.gpu.engine import random_tablet
from pillgate.inference.patches import window_at
from pillgate.inference.tuning import (
    MOST_LENIENCY,
    MOST_SPOTS,
    HarmlessFeature,
    Knobs,
    LenientArea,
    MapTuner,
    Tuning,
    TuningSettings,
)

SHAPE = 128, 352, 3
BAND = Band(low=0.8, high=1.3, verifier_weight=0.5, limit=1)
PLACES = [(40 + 56 * number, 72) for number in range(6)]


def specked(*places):
    crop = np.full(SHAPE, 60, np.uint8)
    for x, y in places:
        crop[y - 2 : y + 2, x - 2 : x + 2] = 140
    return crop


def map_with(peaks, cell_px=8):
    rows, columns = (np.indices((SHAPE[0] // cell_px, SHAPE[1] // cell_px)) + 0.5) * cell_px
    hills = [peak * np.exp(-(np.hypot(columns - x, rows - y) ** 2) / 600) for (x, y), peak in peaks.items()]
    return np.max(hills, axis=0).clip(min=0.4).astype(np.float32)


def tuner_for(crop, place=PLACES[0], *, is_bound=False, **knobs):
    tolerances = {"core_tolerance": 10, "surround_tolerance": 10}
    feature = HarmlessFeature(stage=1, mark="", place=place, is_bound=is_bound, leniency=2, **tolerances)
    tuning = Tuning(TuningSettings(knobs=Knobs(**knobs), features=[feature]), (window_at(crop, *place),))
    return MapTuner(tuning, 1, BAND)


def score_of(tuner, crop, anomaly_map):
    return tuner.tuned(crop, (float(anomaly_map.max()), anomaly_map))[0]


@pytest.mark.parametrize("cell_px", [4, 8, 16])
def test_a_feature_is_found_elsewhere_unless_it_is_bound_to_its_place(cell_px):
    crop, anomaly_map = specked(moved := (203, 53)), map_with({moved: 1.4}, cell_px)
    assert score_of(tuner_for(specked(PLACES[0])), crop, anomaly_map) == pytest.approx(anomaly_map.max() / 2)
    assert score_of(tuner_for(specked(PLACES[0]), is_bound=True), crop, anomaly_map) == anomaly_map.max()


def test_a_second_peak_beside_a_feature_keeps_its_height():
    crop = specked(PLACES[0])
    anomaly_map = map_with({PLACES[0]: 1.4})
    anomaly_map[9, 7] = 1.3  # within the feature's reach
    assert score_of(tuner_for(crop), crop, anomaly_map) == pytest.approx(1.3)


def test_a_shower_of_harmless_specks_is_rejected():
    tuner = tuner_for(specked(PLACES[0]))
    for count, passes in (MOST_SPOTS, True), (MOST_SPOTS + 1, False):
        places = PLACES[:count]
        assert (score_of(tuner, specked(*places), map_with(dict.fromkeys(places, 1.4))) <= 1) == passes


@given(st.floats(0.5, 6), st.floats(0.8, 1.5), st.floats(1, 1.5), st.sampled_from([0.8, 1, np.inf]))
@settings(max_examples=40)
def test_the_score_is_bounded_and_needs_no_map_that_a_gpu_would_keep(peak, sensitivity, leniency, wanted):
    crop, anomaly_map = specked(PLACES[0]), map_with({PLACES[0]: peak})
    area = LenientArea(left=0, top=0, right=0.15, bottom=1, leniency=leniency)
    tuner, score = tuner_for(crop, sensitivity=sensitivity, areas=[area, area]), float(anomaly_map.max())
    from_gpu, returned = tuner.tuned(crop, (score, anomaly_map if score > tuner.maps_above(wanted) else None))
    assert from_gpu == score_of(tuner, crop, anomaly_map) >= score / MOST_LENIENCY
    assert from_gpu <= wanted * (1 + 1e-6) or returned.max() == from_gpu


def test_a_raw_patch_is_judged_as_its_crop_is():
    tablet = random_tablet(PixelFormat.BAYER_RG8, SHAPE, 1.08, np.random.default_rng(0))
    tuner, anomaly_map = tuner_for(tablet.crop(), (176, 64)), map_with({(176, 64): 1.4})
    assert score_of(tuner, tablet, anomaly_map) == score_of(tuner, tablet.crop(), anomaly_map) < 1


@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_a_broken_map_stays_broken(broken):
    crop, anomaly_map = specked(PLACES[0]), map_with({PLACES[0]: 1.4})
    anomaly_map[9, 5] = broken
    assert judge_score(score_of(tuner_for(crop, sensitivity=0.8), crop, anomaly_map)) is Reason.BAD_SCORE
