import numpy as np
import pytest

from pillgate.imaging.pixels import PixelFormat, demosaic, mosaic, plain


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("BayerRG8", [[200, 100], [100, 30]]),
        ("BayerGR8", [[100, 200], [30, 100]]),
        ("BayerGB8", [[100, 30], [200, 100]]),
        ("BayerBG8", [[30, 100], [100, 200]]),
    ],
)
def test_bayer_patterns_mean_what_genicam_says(name, cell):
    raw, orange = np.tile(np.array(cell, np.uint8), (4, 4)), plain((200, 100, 30), 8, 8)
    assert (demosaic(raw, PixelFormat(name)) == orange).all()
    assert (mosaic(orange, PixelFormat(name)) == raw).all()
