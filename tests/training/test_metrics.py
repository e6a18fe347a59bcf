from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pillgate.training.evaluation.metrics import Count, PixelCollector, ScoreCollector
from pillgate.training.labelled import Sample


def test_pro_counts_a_small_defect_as_much_as_a_large_one():
    mask = np.zeros((50, 50), np.uint8)
    mask[:20, :20] = mask[40:42, 40:42] = 1
    anomaly = np.random.default_rng(0).uniform(1, 2, mask.shape)
    anomaly[:20, :20], anomaly[40:42, 40:42] = 3, 0
    pixels = PixelCollector()
    pixels.add(anomaly, mask)
    assert pixels.au_pro() == pytest.approx(50)


def test_a_map_that_knows_nothing_scores_by_chance():
    pixels = PixelCollector()
    pixels.add(np.ones((9, 9)), np.eye(9, dtype=np.uint8))
    assert (pixels.auroc(), pixels.au_pro()) == pytest.approx((50, 15))


def test_counting_pixels_gives_the_auroc_that_sorting_them_does():
    rng, pixels = np.random.default_rng(0), PixelCollector()
    masks = (rng.random((3, 60, 80)) < 0.1).astype(np.uint8)
    maps = np.exp(rng.normal(masks, 1))
    for anomaly, mask in zip(maps, masks, strict=True):
        pixels.add(anomaly, mask)
    assert pixels.auroc() == pytest.approx(100 * roc_auc_score(masks.ravel(), maps.ravel()), abs=0.01)


def test_the_figures_of_a_few_pictures():
    collector = ScoreCollector()
    for kind, scores in {"good": (0.5, 0.6, 0.7, 1.2), "chip": (0.9, 2), "spot": (3, np.nan)}.items():
        for score in scores:
            collector.add(Sample(Path(), kind, None), score)
    figures = collector.figures()
    assert (figures.image_auroc, figures.f1, figures.best_f1) == pytest.approx(
        (100 * 15 / 16, 75, 100 * 8 / 9)
    )
    assert figures.image_auroc_interval[0] < figures.image_auroc < figures.image_auroc_interval[1]
    assert {kind: each.count for kind, each in figures.escapes_by_kind.items()} == {"chip": 1, "spot": 0}
    assert (figures.false_rejects.count, figures.au_pro) == (1, None)
    assert [collector.escapes_when_rejecting(count) for count in (0, 1, 4)] == [1, 0, 0]


def test_no_escapes_in_a_few_pictures_prove_little():
    assert Count.among(0, 10).interval == pytest.approx((0, 27.75), abs=0.01)
    assert Count.among(50, 100).interval == pytest.approx((40.38, 59.62), abs=0.01)
