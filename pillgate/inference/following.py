"""Follows objects through a video, so that each is judged once, in the frame that shows it best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.imaging.segmentation import Contour

SLACK_SHARE = 0.25  # of a tablet's width: this near to where it is expected, an object may be the same one
SIZE_SHARE = 0.15  # by which one object's box and area may change between two frames
LEAST_OVERLAP = 0.3  # of the smaller box


@dataclass(frozen=True, eq=False)
class Sighting:
    """An object in one frame."""

    frame: int
    index: int  # among that frame's objects
    box: Floats  # its least (x, y), and its greatest
    area: float
    is_whole: bool

    @classmethod
    def of(cls, frame: int, index: int, contour: Contour) -> "Sighting":
        box = np.array([contour.points.min(axis=0), contour.points.max(axis=0)])
        return cls(frame, index, box, contour.area, not contour.cut_off)

    @property
    def middle(self) -> Floats:
        return np.asarray(self.box.mean(axis=0))

    def unlikeness(self, other: "Sighting") -> float:
        """Over 1, they are two objects."""
        mine, theirs = ((*np.ptp(one.box, axis=0) + 1, one.area) for one in (self, other))
        return float(np.abs(np.log(np.divide(mine, theirs))).max() / SIZE_SHARE)


def best_sightings(
    frames: Sequence[list[Sighting]], size: tuple[int, int], width_px: float
) -> list[Sighting]:
    """One for each object, in the order of their frames: the whole one nearest to the picture's middle."""
    tracks = {one: [one] for one in frames[0]}
    found = list(tracks.values())
    for after, shift in zip(frames[1:], _shifts(frames, size, SLACK_SHARE * width_px), strict=True):
        earlier = _matches(list(tracks), after, shift)
        tracks = {one: tracks[earlier[one]] if one in earlier else [] for one in after}
        for one, track in tracks.items():
            if not track:
                found.append(track)
            track.append(one)

    def rank(one: Sighting) -> tuple[bool, float]:
        return not one.is_whole, float(np.hypot(*(one.middle - np.divide(size, 2))))

    return sorted((min(track, key=rank) for track in found), key=lambda one: (one.frame, one.index))


def _shifts(frames: Sequence[list[Sighting]], size: tuple[int, int], slack: float) -> list[Floats]:
    """How far the belt moved between each two frames. If no whole object shows it, as usual or not at all."""
    options = [_options(before, after, size, slack) for before, after in pairwise(frames)]
    moves = [ranked[0] for ranked in options if ranked and np.hypot(*ranked[0]) > slack]
    usual = np.median(moves, axis=0) if moves else np.zeros(2)
    direction = usual / max(1, np.hypot(*usual))

    def runs_with_belt(shift: Floats) -> bool:
        """One tablet that leaves and a like one that enters would look like a jump back."""
        along = max(0, float(shift @ direction))
        return bool(np.hypot(*(shift - along * direction)) <= slack + SIZE_SHARE * along)

    chosen = (next(filter(runs_with_belt, ranked), None) for ranked in options)
    shifts = []
    for shift, (before, after) in zip(chosen, pairwise(frames), strict=True):
        guesses = [usual, np.zeros(2)] if shift is None else [shift]
        shifts.append(guesses[int(np.argmax([len(_matches(before, after, one)) for one in guesses]))])
    return shifts


def _options(
    before: list[Sighting], after: list[Sighting], size: tuple[int, int], slack: float
) -> list[Floats]:
    """The shifts that lay a whole object on a like one, the most likely first."""
    before, after = ([one for one in frame if one.is_whole] for frame in (before, after))
    if not before or not after:
        return []
    unlike = np.array([[one.unlikeness(other) for other in after] for one in before])
    moves = np.array([[other.middle - one.middle for other in after] for one in before])
    boxes = np.array([one.box for one in before])

    def cost(shift: Floats) -> float:
        """An object that should still be in view and is not counts against a shift."""
        misfits = (unlike + np.linalg.norm(moves - shift, axis=2) / slack).min(axis=1).clip(max=2)
        stays = ((boxes + shift > 0) & (boxes + shift < size)).all(axis=(1, 2))
        # In an even stream several shifts fit, and the shortest is the likeliest.
        return float(misfits[stays].mean() if stays.any() else 2) + 0.2 * math.hypot(*shift) / max(size)

    return sorted(moves[unlike <= 1], key=cost)


def _matches(before: list[Sighting], after: list[Sighting], shift: Floats) -> dict[Sighting, Sighting]:
    """For each later sighting, the earlier one of the same object. When in doubt, it is a new object."""
    pairs = [
        (_overlap(one.box + shift, other.box), one, other)
        for one in before
        for other in after
        if not (one.is_whole and other.is_whole and one.unlikeness(other) > 1)
    ]
    matches: dict[Sighting, Sighting] = {}
    for overlap, one, other in sorted(pairs, key=lambda pair: -pair[0]):
        if overlap >= LEAST_OVERLAP and other not in matches and one not in matches.values():
            matches[other] = one
    return matches


def _overlap(one: Floats, other: Floats) -> float:
    shared = (np.minimum(one[1], other[1]) - np.maximum(one[0], other[0]) + 1).clip(min=0)
    return float(shared.prod() / min((np.ptp(box, axis=0) + 1).prod() for box in (one, other)))
