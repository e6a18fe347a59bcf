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


@pytest.mark.parametrize("name", ["BayerRG8", "BayerGR8", "BayerGB8", "BayerBG8"])
def test_a_fine_grey_scratch_keeps_most_of_its_depth_in_every_colour(name):
    picture = plain((150, 150, 150), 16, 16)
    picture[:, 7:9] = 70
    restored = demosaic(mosaic(picture, PixelFormat(name)), PixelFormat(name))
    assert restored[4:12, 7:9].mean(axis=(0, 1)).max() < 85  # plain interpolation gives 90
