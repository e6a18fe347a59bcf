"""Things that several tests of inference build."""

from dataclasses import replace

import numpy as np
import pytest

from pillgate.core.band import Band
from pillgate.core.errors import CheckFailed
from tests.inference import faults

DOUBT_ALL = Band(low=1e-3, high=1e3, verifier_weight=0.6, limit=1.2)


def with_band(recipe, band):
    return replace(recipe, settings=recipe.settings.model_copy(update={"band": band}))


def blotted(crop):
    crop = crop.copy()
    row, column = (side // 2 for side in crop.shape[:2])
    crop[row - 10 : row + 10, column - 10 : column + 10] = 0
    return crop


def assert_the_checksum_sees_one_level(stage, crop_shape):
    switch = []
    faults.no_run(stage.engine, lambda: switch)
    white = np.full(crop_shape, 255, np.uint8)  # which has the largest sums
    assert stage.score(white) > 1
    switch.append("on")
    white[-1, -1, -1] = 254
    with pytest.raises(CheckFailed, match="not that of the crop"):
        stage.score(white)
