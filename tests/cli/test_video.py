"""`inspect` on videos."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from pillgate.imaging.files import read_picture
from pillgate.imaging.pixels import plain
from pillgate.inference.following import Sighting, best_sightings
from tests.kit import OVAL, refusal_of, report_of

pytestmark = pytest.mark.usefixtures("pillgate")


def filmed(path, frames, codec="FFV1"):
    video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*codec), 25, frames[0].shape[1::-1])
    for frame in frames:
        video.write(np.ascontiguousarray(frame[..., ::-1]))
    video.release()
    return path


def test_each_tablet_of_a_video_is_judged_once_when_it_is_in_the_middle(
    pillgate, dataset, recipe_folder, tmp_path
):
    entries = report_of("inspect", recipe_folder, dataset / "test/good")["tablets"]
    good = read_picture(Path(min(entries, key=lambda entry: entry["score"])["path"]))
    cracked, side = read_picture(dataset / "test/crack/000.png"), len(good)
    belt = np.vstack([plain(OVAL.belt, side, side), good, cracked, good])
    step = side // 4
    frames = [belt[top : top + side] for top in range(0, 2 * side + 3 * step, step)]
    video = filmed(tmp_path / "belt.avi", frames).rename(tmp_path / "Bänd 1.AVI")
    tablets = report_of("inspect", recipe_folder, video, "--heatmaps", tmp_path / "why")["tablets"]
    assert [(one["reason"], one["frame"], one["time_s"]) for one in tablets] == [
        ("good", 4, 0.16),
        ("defect", 8, 0.32),
        ("cut_off", 10, 0.4),
    ]
    assert len(list((tmp_path / "why").iterdir())) == 3
    assert "at 0.32 s, frame 8" in pillgate("inspect", recipe_folder, video).stdout


def test_a_video_that_is_broken_or_breaks_off_is_refused_and_an_empty_belt_is_no_tablet(
    recipe_folder, tmp_path
):
    whole = filmed(tmp_path / "whole.avi", [plain(OVAL.belt, 96, 96)] * 60, "MJPG")
    assert [one["reason"] for one in report_of("inspect", recipe_folder, whole)["tablets"]] == ["no_tablet"]
    (tmp_path / "cut.avi").write_bytes(whole.read_bytes()[: whole.stat().st_size * 2 // 3])
    assert "of its 60 frames" in refusal_of("inspect", recipe_folder, tmp_path / "cut.avi")
    for content in b"", b"no video":
        (tmp_path / "notes.mp4").write_bytes(content)
        assert "notes.mp4 is broken" in refusal_of("inspect", recipe_folder, tmp_path / "notes.mp4")


@pytest.mark.parametrize(
    "steps", [[7], [60], [150], [0, 0, 90, 90]], ids=["slow", "quick", "leaping", "indexed"]
)
@pytest.mark.parametrize("gap", [15, 500])
def test_a_stream_of_like_tablets_is_followed_whatever_its_pace(steps, gap):
    rng, size = np.random.default_rng(0), (480, 300)
    lefts = 480 + np.cumsum(100 + gap + rng.integers(0, 30, 8))
    boxes = [
        np.array([(left, top), (left + 100, top + 60)])
        for left, top in zip(lefts, rng.integers(60, 180, 8), strict=True)
    ]
    frames, travel = [], 0
    while travel < lefts[-1] + 100:
        frames.append([])
        for index, box in enumerate(boxes):
            moved = box - (travel, 0)
            if (area := np.ptp(seen := moved.clip(0, size), axis=0).prod()) > 0:
                frames[-1].append(Sighting(len(frames) - 1, index, seen, area, (seen == moved).all()))
        travel += steps[len(frames) % len(steps)]
    best = best_sightings(frames, size, width_px=60)
    assert [(one.index, one.is_whole) for one in best] == [(index, True) for index in range(8)]
