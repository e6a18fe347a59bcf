import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from pillgate.acquisition.camera import CameraUnavailable, Identity
from pillgate.acquisition.drivers import shared_memory
from pillgate.acquisition.drivers.shared_memory import SharedCamera, SharedCameraSource
from pillgate.config.camera import Controls
from pillgate.imaging.pixels import PixelFormat

IDENTITY = Identity("0042", 16, 8, PixelFormat.BAYER_GB8)
CONTROLS = Controls(55, 1.5, (1.5, 1, 2))


@pytest.fixture
def source(tmp_path):
    source = SharedCameraSource(tmp_path / "camera", IDENTITY, slots=8)
    source.unplugged = threading.Event()

    def pulse():
        while not source.unplugged.wait(0.005):
            source.pulse(source.wanted or Controls(1, 0))

    thread = threading.Thread(target=pulse)
    thread.start()
    yield source
    source.unplugged.set()
    thread.join()


@pytest.fixture
def camera(source, tmp_path):
    with closing(SharedCamera(tmp_path / "camera", CONTROLS)) as camera:
        yield camera


def publish(source, *numbers):
    for number in numbers:
        source.publish(np.full((8, 16), number, np.uint8), number, ticks=1000 * number)


def test_frames_controls_and_identity_get_across(source, camera):
    assert (camera.identity, source.wanted) == (IDENTITY, CONTROLS)
    assert camera.read(0.01) is None
    publish(source, 7, 8)
    time.sleep(0.01)
    frame = camera.read(1)
    assert (frame.number, frame.ticks, frame.queued) == (7, 7000, True)
    assert (frame.pixels == 7).all()


def test_frames_from_before_it_was_opened_are_never_given(source, tmp_path):
    publish(source, 1, 2)
    with closing(SharedCamera(tmp_path / "camera", CONTROLS)) as camera:
        assert camera.read(0.01) is None


def test_a_reader_that_falls_behind_sees_a_gap_and_no_wrong_pixels(source, camera):
    publish(source, *range(30))
    frame = camera.read(1)
    assert frame.number == frame.pixels[0, 0] == camera.losses["overrun"] == 29


def test_a_silent_source_is_a_lost_camera(source, camera):
    source.unplugged.set()
    with pytest.raises(CameraUnavailable, match="does not answer"):
        camera.read(5)


def test_one_reader_at_a_time(camera, tmp_path):
    with pytest.raises(CameraUnavailable, match="in use"):
        SharedCamera(tmp_path / "camera", CONTROLS)


@pytest.mark.parametrize("content", [b"", b"recipe: aspirin\n" * 100])
def test_another_file_is_refused_and_left_alone(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(CameraUnavailable, match="not a shared-memory camera"):
        SharedCamera(tmp_path / "file", CONTROLS)
    assert (tmp_path / "file").read_bytes() == content


def test_numbers_that_the_source_left_out_are_counted_apart_from_an_overrun(source, camera):
    publish(source, 1, 2, 5)
    assert [camera.read(1).number for _ in range(3)] == [1, 2, 5]
    publish(source, *range(6, 26))
    camera.read(1)
    assert camera.losses == {"skipped": 2, "overrun": 19}


def test_pictures_that_were_passed_over_are_given_once_as_far_as_the_ring_holds_them(source, tmp_path):
    def dropped():
        return [pixels[0, 0] for pixels in camera.dropped()]

    publish(source, 1, 2)
    with closing(SharedCamera(tmp_path / "camera", CONTROLS)) as camera:
        assert (dropped(), dropped()) == ([1, 2], [])
        publish(source, 3)
        camera.flush()
        assert dropped() == [3]
        publish(source, *range(4, 30))
        assert camera.read(1).number == 29
        assert dropped() == list(range(22, 29))


@pytest.mark.parametrize("has_clock", [True, False])
def test_a_steady_camera_is_polled_less_and_an_early_frame_keeps_true_bounds(
    source, camera, monkeypatch, has_clock
):
    start = clock = shared_memory.now()
    due = [start + 0.0077 * number for number in range(1, 60)]
    due.append(due[-1] + 0.002)
    waiting, sleeps = list(enumerate(due, 1)), []

    def sleep(seconds):
        nonlocal clock
        clock += seconds + 0.00006
        sleeps.append(seconds)
        while waiting and waiting[0][1] <= clock:
            number, _ = waiting.pop(0)
            source.publish(np.zeros((8, 16), np.uint8), number, ticks=1000 * number * has_clock)

    monkeypatch.setattr(shared_memory, "now", lambda: clock)
    monkeypatch.setattr(shared_memory, "time", SimpleNamespace(sleep=sleep))
    frames = [camera.read(0.05) for _ in due]

    for frame, published in zip(frames, due, strict=True):
        assert frame.arrival.earliest <= published <= frame.arrival.latest
    assert [frame.queued for frame in frames] == [False] * 59 + [has_clock]
    assert (len(sleeps) < 5 * len(due)) == has_clock
    # The clock's fit needs frames that were found at once.
    assert min(frame.arrival.latest - at for frame, at in zip(frames[20:], due[20:], strict=True)) < 0.0002
