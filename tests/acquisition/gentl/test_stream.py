"""Frames through the real harvesters, from the tests' own producer and from genicam's viky.cti."""

import re
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from pillgate.acquisition.camera import CameraUnavailable
from pillgate.acquisition.drivers.gentl.stream import GenTLCamera, Numbering
from pillgate.config.camera import CameraSettings
from pillgate.core.errors import BadInput
from pillgate.imaging.pixels import PixelFormat
from tests.gentl.producer import SOURCE_VARIABLE, VIKY
from tests.gentl.source import IDENTITY, picture, start_source
from tests.kit import refusal_of, wait_for

TRIGGERED = {"scan": "triggered", "frame_rate_hz": None, "trigger_source": "Line0"}


def frames(camera, count):
    """Each frame's number, and its true one."""
    numbers = []
    for _ in range(count):
        frame = wait_for(lambda: camera.read(1))
        true = int(frame.pixels[0, 0])
        assert (frame.pixels == picture(true)[: len(frame.pixels)]).all()
        numbers.append((frame.number, true))
    return numbers


def gaps(numbers):
    """Where the numbers show a gap, and where there truly is one."""
    steps = [(after - before, (now - then) % 256) for (before, then), (after, now) in pairwise(numbers)]
    return [shown > 1 for shown, _ in steps], [true > 1 for _, true in steps]


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize("pixel_format", [None, "BayerRG12Packed"])
def test_frames_come_whole_and_in_order(open_camera, pixel_format, padding):
    camera = open_camera({"pixel_format": pixel_format}, TestPadding=padding)
    assert camera.identity == IDENTITY
    assert gaps(frames(camera, 10)) == ([False] * 9,) * 2
    assert not camera.losses


def test_a_window_shows_its_own_part_of_the_sensor(open_camera):
    camera = open_camera({"width": 48, "height": 8, "offset_x": 48, "offset_y": 4})
    pixels = camera.read(5).pixels
    assert camera.identity.offset == (48, 4)
    assert np.ptp(pixels - picture(0)[4:12, 48:]) == 0


@pytest.mark.parametrize(
    ("settings", "faults", "cause"),
    [
        (TRIGGERED, {"TestDropEvery": 7}, "skipped"),
        (TRIGGERED, {"TestIncompleteEvery": 7, "TestHideGaps": 1}, "incomplete"),
        (TRIGGERED, {"TestShortEvery": 7}, "incomplete"),
        ({}, {"TestDropEvery": 7, "TestHideGaps": 1}, "unannounced"),
    ],
)
def test_every_kind_of_loss_leaves_a_gap_and_is_counted(open_camera, settings, faults, cause):
    camera = open_camera(settings, **faults)
    shown, true = gaps(frames(camera, 30)[5:])
    assert shown == true
    assert set(camera.losses) == {cause}
    assert sum(true) >= 3


def test_a_flush_drops_the_frames_that_wait_and_the_stream_goes_on(open_camera, source):
    camera = open_camera(TRIGGERED)
    [(_, before)], published = frames(camera, 1), source.header()["published"]
    wait_for(lambda: source.header()["published"] > published + 10)
    camera.flush()
    after = frames(camera, 5)
    assert (after[0][1] - before) % 256 > 10
    assert gaps(after) == ([False] * 4,) * 2


def test_a_stall_that_neither_ids_nor_timestamps_show_leaves_a_gap(open_camera, source):
    camera = open_camera(TRIGGERED | {"buffers": 8}, TestHideGaps=1, TestTickModulus=1)
    before, published = frames(camera, 1), source.header()["published"]
    wait_for(lambda: source.header()["published"] > published + 40)
    shown, true = gaps(before + frames(camera, 12))
    assert true[0]
    assert all(is_shown for is_shown, is_true in zip(shown, true, strict=True) if is_true)
    assert camera.losses["underrun"] and camera.losses["flushed"]


def test_a_line_cameras_short_block_gives_the_rows_that_it_has(open_camera, line_producer):
    settings = {"scan": "line", "height": 32, "frame_rate_hz": None, "trigger_source": "Line0"}
    camera = open_camera(settings, line_producer, TestShortEvery=2)
    assert {len(camera.read(5).pixels) for _ in range(4)} == {16, 32}
    assert not camera.losses


def test_a_frame_that_waited_says_so(open_camera, source):
    camera = open_camera()
    assert any(not camera.read(5).queued for _ in range(2000))
    published = source.header()["published"]
    wait_for(lambda: source.header()["published"] > published + 10)
    assert camera.read(5).queued


def test_timestamps_of_zero_are_none(open_camera):
    assert open_camera(TestTickModulus=1).read(5).ticks is None


def test_a_time_out_in_another_encoding_is_a_time_out_even_if_the_wall_clock_runs_back(
    open_camera, monkeypatch
):
    camera = open_camera(TestDropEvery=1)
    monkeypatch.setattr(time, "time", lambda: -time.monotonic())
    assert camera.read(0.15) is None


def test_a_pulled_camera_ends_a_command_with_one_message(producer, tmp_path, monkeypatch):
    monkeypatch.setenv(SOURCE_VARIABLE, str(tmp_path / "camera"))
    with closing(start_source(tmp_path / "camera")) as source, ThreadPoolExecutor() as pool:
        grab = pool.submit(refusal_of, "camera", "grab", "--producer", producer, "--seconds", 60)
        wait_for(lambda: source.header()["applied"][0] == 40)
        time.sleep(0.2)
        source.close()
        assert re.search(r"00420 does not (answer|start): Communication error.*cable", grab.result())


def test_a_description_that_cannot_be_stored_is_a_camera_that_may_come_back(
    open_camera, monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(CameraUnavailable, match="temporary folder"):
        open_camera()


def test_ctrl_c_stays_ours(open_camera):
    before = signal.getsignal(signal.SIGINT)
    open_camera()
    assert signal.getsignal(signal.SIGINT) is before


def test_a_format_that_cannot_be_used_is_refused_at_the_start(open_camera):
    with pytest.raises(BadInput, match="set to YUV422_8"):
        open_camera(PixelFormat="YUV422_8")


def test_viky_gives_frames_with_no_timestamps_exposure_or_gain():
    settings = CameraSettings(
        scan="area", frame_rate_hz=20, mm_per_px=1, max_delay_ms=5, width=200, height=120
    )
    with closing(GenTLCamera(VIKY, "1", settings)) as camera:
        seen = [(frame.number, frame.ticks, frame.pixels.copy()) for frame in map(camera.read, [5] * 3)]
    assert (camera.identity.shape, camera.identity.pixel_format) == ((120, 200), PixelFormat.MONO8)
    assert seen[0][0] < seen[1][0] < seen[2][0]
    assert seen[0][1] is None
    assert (seen[0][2] != seen[2][2]).any()


def test_a_stall_of_vikys_leaves_a_gap():
    settings = CameraSettings(scan="area", frame_rate_hz=20, mm_per_px=1, max_delay_ms=5, buffers=4)
    with closing(GenTLCamera(VIKY, "0", settings)) as camera:
        first = camera.read(5).number
        time.sleep(0.6)
        assert [camera.read(5).number for _ in range(6)][-1] > first + 6


@pytest.mark.parametrize(
    ("ids", "steps"),
    [([0xFFFF, 1, 2], [1, 1]), ([0, 0, 0], [1, 1]), ([None] * 3, [1, 1]), ([9, 3, 6], [2, 3])],
)
def test_ids_that_wrap_stand_or_restart(ids, steps):
    numbering = Numbering(is_steady=False)
    assert np.diff([numbering.next(one, None) for one in ids]).tolist() == steps
