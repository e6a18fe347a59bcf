from dataclasses import replace
from functools import cache
from itertools import product

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillgate.acquisition.blobs import LONGEST_OBJECT_PX, isolate
from pillgate.acquisition.scan.line import Strip
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.imaging.pixels import PixelFormat
from pillgate.imaging.product import Crop
from pillgate.rig.description import MM_PER_PX
from pillgate.rig.feeder import spread
from tests.acquisition.scenery import scene_on
from tests.kit import OVAL, ROUND, cutout_of, product_of, sensor_and_flat

ROWS = 2048


@cache
def belt(design=OVAL, pixel_format=PixelFormat.BAYER_RG8, count=14):
    sensor, flat = sensor_and_flat(design, pixel_format)
    placements = [
        one.shifted(5) for one in spread([cutout_of(design)], [0] * count, 100, np.random.default_rng(1))
    ]
    sensor.load(placements)
    return sensor.block(0, ROWS), flat, placements


def blobs_of(raw, flat, rows=128, lost=None):
    strip = Strip(scene_on(flat))
    tops = enumerate(range(0, len(raw), rows))
    return [
        blob
        for number, top in tops
        if number != lost
        for blob in strip.push(raw[top : top + rows], number).blobs
    ]


def isolated(blob, design=OVAL):
    return isolate(blob, product_of(design), shadow_px=16, dust_px=10)


@settings(max_examples=20)
@given(rows=st.integers(1, 600).map(lambda half: 2 * half))
def test_each_tablet_is_found_once_and_the_same_wherever_the_seams_fall(rows):
    raw, flat, placements = belt()
    whole = {blob.box: blob.patch for blob in blobs_of(raw, flat, ROWS)}
    seamed = blobs_of(raw, flat, rows)
    assert len(seamed) == len(whole) == len(placements)
    assert all(np.array_equal(blob.patch, whole[blob.box]) for blob in seamed)


@pytest.mark.parametrize(
    ("design", "pixel_format"),
    [*((OVAL, one) for one in PixelFormat), (ROUND, PixelFormat.BAYER_RG8), (ROUND, PixelFormat.MONO8)],
)
def test_every_format_gives_whole_evenly_lit_tablets_in_their_true_places(design, pixel_format):
    raw, flat, placements = belt(design, pixel_format)
    blobs = blobs_of(raw, flat)
    tops, bottoms = sorted(blob.box.top for blob in blobs), sorted(blob.box.bottom for blob in blobs)
    assert tops == pytest.approx(sorted(one.span.start / MM_PER_PX for one in placements), abs=9)
    assert bottoms == pytest.approx(sorted(one.span.end / MM_PER_PX for one in placements), abs=9)
    seen = design if pixel_format.is_colour else replace(design, colour=(design.colour[1],) * 3)
    colours = np.array([isolated(blob, seen).pixels[60:-60, 60:-60].mean(axis=(0, 1)) for blob in blobs])
    assert (np.ptp(colours, axis=0) / colours.mean(axis=0) < 0.03).all()  # the lamp falls off by a quarter
    red, _, blue = colours[0]
    assert red > blue + 20 if pixel_format.is_colour else red == blue


def test_a_tablet_in_a_lost_block_is_never_whole():
    raw, flat, placements = belt()
    lost_mm = 5 * 128 * MM_PER_PX, 6 * 128 * MM_PER_PX
    untouched = [
        one for one in placements if one.span.end < lost_mm[0] - 5.5 or one.span.start > lost_mm[1] + 0.4
    ]
    found = [isolated(blob) for blob in blobs_of(raw, flat, lost=5)]
    assert sum(isinstance(crop, Crop) for crop in found) == len(untouched) < len(placements)
    assert Reason.CUT_OFF in found


def test_a_tablet_over_the_side_of_the_view_is_cut_off():
    raw, flat, _ = belt(count=1)
    moved = raw.copy()
    moved[:300, :400] = raw[:300, 150:550]
    assert [isolated(blob) for blob in blobs_of(moved, flat)] == [Reason.CUT_OFF]


def test_a_faint_fragment_against_a_tablet_is_not_painted_over():
    raw, flat, _ = belt(count=1)
    [blob] = blobs_of(raw, flat)
    fragment = np.zeros_like(raw)
    cv2.circle(fragment, ((blob.box.left + blob.box.right) // 2, blob.box.bottom), 45, 40, -1)
    assert isinstance(isolated(blob), Crop)
    [blob] = blobs_of(np.where(raw < 90, cv2.add(raw, fragment), raw), flat)
    assert isolated(blob) is Reason.TOUCHING


def test_dust_is_ignored_but_a_crumb_is_an_object():
    raw, flat, _ = belt(count=0)
    raw = raw.copy()
    raw[300:306, 500:506] = raw[700:720, 900:920] = 220
    [crumb] = blobs_of(raw, flat)
    assert crumb.box.top <= 700 < 720 <= crumb.box.bottom
    assert isolated(crumb) is Reason.NO_TABLET


def test_an_endless_object_is_given_in_pieces_that_cannot_pass():
    raw, flat, _ = belt(count=0)
    raw = np.tile(raw, (4, 1))
    raw[100:, 500:540] = 220
    pieces = blobs_of(raw, flat)
    assert len(pieces) == len(raw) // LONGEST_OBJECT_PX - 1
    assert {isolated(piece) for piece in pieces} == {Reason.CUT_OFF}


def test_a_belt_covered_in_fragments_is_unseen_and_the_strip_recovers():
    raw, flat, _ = belt(count=0)
    littered = raw[:128].copy()
    littered[(np.arange(128) % 40 < 20)[:, None] & (np.arange(raw.shape[1]) % 40 < 20)] = 220
    strip = Strip(scene_on(flat))
    before = strip.push(raw[:128], 0)
    assert strip.push(littered, 1) is None
    after = strip.push(raw[:128], 2)
    assert (after.stretch, after.rows, after.blobs) == (before.stretch + 1, 128, [])


@pytest.mark.parametrize("pixel_format", [PixelFormat.BAYER_GB8, PixelFormat.RGB8])
def test_a_crop_made_from_raw_pixels_off_the_ring_is_the_same_crop(pixel_format, memfd):
    raw, flat, _ = belt(OVAL, pixel_format)
    ring = ImageRing(memfd)
    for seen, turned, mirrored in product(blobs_of(raw, flat)[:3], [False, True], [False, True]):
        blob = seen.upright(is_turned=turned, is_mirrored=mirrored)
        flip = np.s_[:: -1 if turned else 1, :: -1 if mirrored else 1]
        assert np.array_equal(blob.patch, seen.patch[flip])
        assert np.array_equal(blob.marks, seen.marks[flip])
        crop = isolated(blob)
        raw = ring.blob(ring.put(blob)).raw_cut(crop.cut)
        assert cv2.absdiff(raw.crop(), crop.pixels).max() <= 1
