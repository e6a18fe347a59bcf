"""Two unlike faces are found, and numbered alike in every camera. None are invented. Nothing is trained."""

from functools import cache

import cv2
import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.core.scanning import Sees
from pillgate.imaging.alignment import signature
from pillgate.imaging.files import write_picture
from pillgate.imaging.origin import ORIGIN_FILE, Origin
from pillgate.imaging.pixels import to_bytes
from pillgate.imaging.segmentation import find_contours
from pillgate.inference.faces import FaceReader, relief_of
from pillgate.training.cameras import find_cameras
from pillgate.training.faces import ASKED, UNASKED, numbered_as, split_in_two

SIDE = 160


def face(text, seed, lamp=(1, 0), roll=0.0, colour=(200, 190, 180)):
    """A small oblong tablet that lies either way along the belt, embossed and lit from one side."""
    rng = np.random.default_rng([seed, *text.encode()])
    marks = np.zeros((SIDE, SIDE), np.uint8)
    if text == "|":
        cv2.line(marks, (80, 0), (80, SIDE), 255, 3)
    elif abs(roll) < np.pi / 2:
        cv2.putText(marks, text, (45, round(88 + 30 * np.sin(roll))), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2)
    depth = cv2.GaussianBlur(np.rot90(marks, 2 * (seed % 2)).astype(np.float32) / 255, (0, 0), 1)
    down, right = np.gradient(depth)
    light = 1 - 0.1 * depth + 0.5 * (lamp[0] * right + lamp[1] * down)
    body = cv2.ellipse(np.zeros((SIDE, SIDE), np.uint8), (80, 80), (60, 34), 0, 0, 360, 255, -1, cv2.LINE_AA)
    cover = body[..., None] / 255
    return to_bytes(
        cover * light[..., None] * colour + (1 - cover) * 40 + rng.normal(0, 0.8, (SIDE, SIDE, 3))
    )


def reliefs_of(pictures):
    signatures = [signature(picture, find_contours(picture)[0]) for picture in pictures]
    return np.array(list(map(relief_of, signatures))), np.array([one.axis_deg for one in signatures])


@cache
def halves_of(*texts, lamp=(1, 0)):
    pictures = [face(text, seed, lamp) for text in texts for seed in range(24 // len(texts))]
    return split_in_two(*reliefs_of(pictures), "imprint", 2)


@pytest.mark.parametrize("texts", [("PG 7", ""), ("PG 7", "|"), ("|", "")])
def test_two_faces_are_found_and_told_apart_on_new_tablets(texts):
    halves = halves_of(*texts)
    assert halves.are_faces(UNASKED)
    reader = FaceReader(halves.faces)
    shown = [
        {reader.face_of(one) for one in reliefs_of([face(text, 50), face(text, 51)])[0]} for text in texts
    ]
    assert shown in ([{0}, {1}], [{1}, {0}])


@pytest.mark.parametrize("text", ["PG 7", "|", ""])
def test_one_face_that_is_lit_from_either_end_is_not_two_even_if_they_are_asked_for(text):
    halves = halves_of(text)
    assert not (halves and halves.are_faces(ASKED))


def test_a_capsule_that_rolls_has_no_two_faces():
    rolls = np.linspace(-np.pi, np.pi, 60)
    pictures = [face("PG 7", seed, roll=roll) for seed, roll in enumerate(rolls)]
    halves = split_in_two(*reliefs_of(pictures), "imprint", 2)
    assert not (halves and halves.are_faces(UNASKED))


def test_a_look_between_the_two_is_unclear():
    faces = halves_of("PG 7", "|").faces
    between = np.mean(faces.looks, axis=0)
    assert FaceReader(faces).face_of(between) is None


def test_a_camera_with_another_lamp_numbers_the_faces_as_the_first_does():
    first, own = halves_of("PG 7", "|").faces, halves_of("|", "PG 7", lamp=(0.7, -0.7)).faces
    swapped = own.model_copy(
        update={"looks": own.looks[::-1], "usual_gains": (-own.usual_gains[1], -own.usual_gains[0])}
    )
    [above], _ = reliefs_of([face("PG 7", 50)])
    [below], _ = reliefs_of([face("PG 7", 51, lamp=(0.7, -0.7))])
    for other in own, swapped:
        numbered = numbered_as(first, other, ("top", "bottom"))
        assert FaceReader(numbered).face_of(below) == FaceReader(first).face_of(above) is not None
    with pytest.raises(BadInput, match="top and bottom each see two faces, but too differently"):
        numbered_as(first, own.model_copy(update={"looks": (own.looks[0],) * 2}), ("top", "bottom"))


def test_two_layers_are_told_by_their_colour_and_a_drifting_shade_is_not():
    rng = np.random.default_rng(0)
    layers = rng.normal((80, 0, 5), 1, (40, 1, 3)) + np.tile([[[0, 0, 0]], [[-5, 20, 0]]], (20, 1, 1))
    drifting = rng.normal((80, 0, 5), 1, (40, 1, 3)) + np.linspace((0, 0, 0), (25, 0, 0), 40)[:, None]
    assert split_in_two(layers, np.zeros(40), "colour", 1).are_faces(UNASKED)
    assert not split_in_two(drifting, np.zeros(40), "colour", 1).are_faces(UNASKED)


def captured(folder, camera, number, sees, texts, count=1):
    for text in texts:
        for seed in range(count):
            write_picture(folder / f"{'blank' if not text else 'print'}{seed}.png", face(text, seed + number))
    origin = Origin(mm_per_px=0.1, calibration=camera, camera=camera, camera_number=number, sees=sees)
    (folder / ORIGIN_FILE).write_bytes(origin.to_bytes())


def test_captures_are_sorted_by_camera_in_the_belts_order(tmp_path):
    for day in "monday", "tuesday":
        captured(tmp_path / day / "top", "top", 0, Sees.TOP, [""])
        captured(tmp_path / day / "bottom", "bottom", 1, Sees.UNDERSIDE, [""])
    found = [(one.name, one.sees, len(one.paths)) for one in find_cameras(tmp_path)]
    assert found == [("top", Sees.TOP, 2), ("bottom", Sees.UNDERSIDE, 2)]
    assert [one.name for one in find_cameras(tmp_path / "monday/top")] == [""]
    write_picture(tmp_path / "stray.png", face("", 0))
    with pytest.raises(BadInput, match=r"stray\.png is from none of the cameras top, bottom"):
        find_cameras(tmp_path)


def test_photographs_are_from_several_cameras_only_if_that_is_said(tmp_path):
    for name in "a", "b":
        write_picture(tmp_path / name / "0.png", face("", 0))
    assert [one.name for one in find_cameras(tmp_path)] == [""]
    found = [(one.name, one.sees, one.mm_per_px) for one in find_cameras(tmp_path, ["b=top", "a=side,0.05"])]
    assert found == [("b", Sees.TOP, None), ("a", Sees.SIDE, 0.05)]
    refusals = {
        "a": "is no camera",
        "a=top,x": "is no camera",
        "c=top": "holds no pictures",
        "b=side": "once",
    }
    for text, refusal in refusals.items():
        with pytest.raises(BadInput, match=refusal):
            find_cameras(tmp_path, ["b=top", text])
