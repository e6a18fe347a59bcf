"""Fragments beside a tablet, through every way of scanning."""

from dataclasses import replace

import numpy as np
import pytest

from pillgate.acquisition.blobs import isolate
from pillgate.acquisition.scan.triggered import Snapshot
from pillgate.core.verdicts import Reason
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat, mosaic, plain, to_bytes
from pillgate.imaging.product import Crop
from tests.acquisition.scenery import BELT, LENGTH, WIDTH, Film, scene_on
from tests.imaging.litter import BLUE, CRUMB, LUMP, SLIVER, WHITE, with_fragment, with_shadow, with_weave
from tests.kit import OVAL, ROUND, product_of, tablet, turned

SMALL = replace(OVAL, length_px=170, width_px=120, belt=BELT)
SHADOW_PX, DUST_PX = 16, 10  # the defaults, at 0.06 mm a pixel


def on_film(picture):
    belt = plain(BELT, LENGTH, WIDTH)
    belt[300 : 300 + len(picture)] = picture[:, 64 : 64 + WIDTH]
    return belt


def snapped(picture, design, pixel_format=PixelFormat.BAYER_RG8, min_contrast=20):
    """As a triggered camera gives it."""
    flat = FlatField(mosaic(plain(design.belt, 2, picture.shape[1]), pixel_format), pixel_format)
    [blob] = Snapshot(scene_on(flat, min_contrast)).push(mosaic(picture, pixel_format)).blobs
    return isolate(blob, product_of(design), SHADOW_PX, DUST_PX)


@pytest.mark.parametrize("belt_runs", ["up", "down"])
@pytest.mark.parametrize(
    ("mode", "rows", "step"),
    [({}, 128, 128), ({"thin_window": True}, 128, 60), ({"scan": "area"}, 512, 120)],
    ids=["line", "thin windows", "area"],
)
def test_a_fragment_rejects_its_tablet_on_a_moving_belt(mode, rows, step, belt_runs):
    def isolated(picture):
        [(blob, _)] = Film(on_film(picture), rows, belt_runs=belt_runs).run(step, **mode)
        return isolate(blob, product_of(SMALL), SHADOW_PX, DUST_PX)

    assert isinstance(isolated(tablet(SMALL)), Crop)
    for size_mm, colour, side in (CRUMB, BLUE, 0.1), (LUMP, BLUE, 0.45), (SLIVER, (90, 90, 90), 0.75):
        assert isolated(with_fragment(tablet(SMALL), size_mm, colour, 0.25, side)) is Reason.TOUCHING


@pytest.mark.parametrize("pixel_format", [PixelFormat.BAYER_GB8, PixelFormat.RGB8, PixelFormat.MONO8])
@pytest.mark.parametrize("design", [OVAL, ROUND], ids=["dark belt", "light belt"])
def test_a_fragment_rejects_its_tablet_under_a_triggered_camera(design, pixel_format):
    design = replace(design, mono=not pixel_format.is_colour)
    assert isinstance(snapped(with_shadow(tablet(design), depth=0.2), design, pixel_format), Crop)
    for size_mm, colour in (CRUMB, BLUE), (LUMP, BLUE), (SLIVER, WHITE):
        for side, gap_mm in (0.03, 0.2), (0.3, 0.3), (0.55, 0.3), (0.8, 0.2):
            picture = with_fragment(tablet(design), size_mm, colour, gap_mm, side)
            assert snapped(picture, design, pixel_format) is Reason.TOUCHING, (size_mm, side)


@pytest.mark.parametrize("degrees", [0, 20, 45, 90])
def test_the_plain_colour_round_a_patch_is_no_fragment(degrees):
    """A patch ends in the calibrated belt's colour, which a film or a weave makes a step."""
    picture = turned(tablet(), degrees)
    filmed = np.where(picture.max(axis=2, keepdims=True) < 90, to_bytes(picture + 22.0), picture)
    for belt in filmed, with_weave(picture, levels=28):
        assert isinstance(snapped(belt, OVAL, min_contrast=40), Crop)
