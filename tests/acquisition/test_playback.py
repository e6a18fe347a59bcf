from dataclasses import replace

import cv2
import numpy as np
import pytest

from pillgate.acquisition.camera import Frame, Identity, frames_of
from pillgate.acquisition.drivers.playback import Playback, record
from pillgate.config.camera import CameraSettings, Controls
from pillgate.core.errors import BadInput
from pillgate.core.position import Odometer
from pillgate.core.time import Moment
from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import PixelFormat, plain
from tests.acquisition.scenery import LEAD_IN, LENGTH, MM_PER_PX, WIDTH, Film, belt_with_tablets
from tests.kit import STATION, refusal_of

CONTROLS = Controls(40, 0)


def playing(path, speed_mm_s=1000, **settings):
    return Playback(CameraSettings(kind="files", path=path, mm_per_px=MM_PER_PX, **settings), speed_mm_s)


def whole_tablets(camera, film, **mode):
    processor = film.processor(Odometer(), **mode)
    advances = [seen[0] for seen in map(processor.see, frames_of(camera, 60)) if seen]
    return [blob.patch for advance in advances for blob in advance.blobs if blob.patch is not None]


@pytest.mark.parametrize("pixel_format", [PixelFormat.BAYER_GR8, PixelFormat.MONO8, PixelFormat.RGB8])
def test_a_recording_plays_its_very_pixels_with_their_gaps_and_positions(tmp_path, pixel_format):
    picture, centres = belt_with_tablets(0)
    film, odometer = Film(picture, 512, pixel_format), Odometer()
    for step in range(-20, 80):
        odometer.add(step / 100, 60 * step * MM_PER_PX)
    frames = [
        Frame(film.pixels(LEAD_IN - 900 + 60 * step), step, None, Moment(step / 100, step / 100))
        for step in range(36)
        if step != 20
    ]
    identity = Identity("007", WIDTH, 512, pixel_format, (8, 4))
    assert len(list(record(frames, identity, CONTROLS, odometer, tmp_path))) == len(frames)

    camera = playing(tmp_path, scan="area")
    assert camera.identity == identity
    for frame, played in zip(frames, frames_of(camera, 60), strict=True):
        assert (played.pixels == frame.pixels).all()
        assert (played.number, played.position_mm) == (
            frame.number,
            pytest.approx(6 * frame.number, abs=0.01),
        )
    assert len(whole_tablets(playing(tmp_path, scan="area"), film, scan="area")) == len(centres)


def test_an_interrupted_recording_keeps_what_it_had_and_is_never_overwritten(tmp_path):
    identity = Identity("007", 8, 8, PixelFormat.MONO8)

    def frames():
        yield (frame := Frame(np.zeros((8, 8), np.uint8), 1, None, Moment(0, 0)))
        yield replace(frame, number=2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(record(frames(), identity, CONTROLS, Odometer(), tmp_path))
    assert [frame.number for frame in frames_of(playing(tmp_path), 60)] == [1, 2]
    with pytest.raises(BadInput, match="not empty"):
        list(record(frames(), identity, CONTROLS, Odometer(), tmp_path))
    with pytest.raises(BadInput, match="recorded at 40 us"):
        playing(tmp_path, exposure_us=50)


def test_a_folder_of_raw_blocks_plays_in_the_order_that_people_count(tmp_path):
    picture, centres = belt_with_tablets(0)
    film = Film(picture, 64)
    for number in range(LENGTH // 64 + 2):
        cv2.imwrite(tmp_path / f"block {number}.PNG", film.pixels(LEAD_IN + 64 * number))
    (tmp_path / "Thumbs.db").write_text("no picture")
    patches = whole_tablets(playing(tmp_path, pixel_format="BayerRG8"), film)
    assert len(patches) == len(centres)
    assert all(patch[..., 0].mean() > patch[..., 2].mean() for patch in patches)


def test_a_video_plays_at_its_own_rate(tmp_path):
    picture, centres = belt_with_tablets(0)
    film = Film(picture, 512, PixelFormat.RGB8)
    video = cv2.VideoWriter(tmp_path / "belt.avi", cv2.VideoWriter.fourcc(*"MJPG"), 100, (WIDTH, 512))
    for step in range(36):
        video.write(film.pixels(LEAD_IN - 900 + 60 * step)[..., ::-1])
    video.release()
    patches = whole_tablets(playing(tmp_path / "belt.avi", 600, scan="area"), film, scan="area")
    assert len(patches) == len(centres)
    assert all(patch[..., 0].mean() > patch[..., 2].mean() for patch in patches)


def test_what_cannot_be_played_is_refused_by_name(tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    write_picture(tmp_path / "1.png", plain(0, 16, 16))
    write_picture(tmp_path / "2.png", plain(0, 16, 32))
    for path, mode, message in (
        (tmp_path / "gone.avi", {}, "gone.avi is missing"),
        (tmp_path, {"scan": "area"}, "Set camera.frame_rate_hz"),
        (tmp_path, {}, "2.png is 32 x 16"),
    ):
        with pytest.raises(BadInput, match=message):
            list(frames_of(playing(path, **mode), 60))
    station = tmp_path / "station.yaml"
    station.write_text(
        "recipe: r\n" + STATION.replace("shared-memory", "files").replace("h: camera", "h: notes.mp4")
    )
    assert "notes.mp4 is broken" in refusal_of("camera", "grab", "--config", station)
    assert "prove nothing" in refusal_of("run", "--config", station)
