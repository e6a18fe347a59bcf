"""Tells which object of a whole frame is which of the frame before, and whether it came with the belt."""

import math
from dataclasses import dataclass
from statistics import fmean, median_low

from pillgate.acquisition.blobs import Box, Travel
from pillgate.imaging.flatfield import CELL_PX

SLACK_PX = 3 * CELL_PX
SLACK_SHARE = 0.1  # of a step: this near to where it is expected, a like object is the same one
SLIP_SHARE = 0.025  # of a step, for parallax and the lens's distortion; more is a tablet that slides
QUORUM = 3  # objects that agree on a step better than the counter can
MOST_TURN_GAIN = 1.5  # turning changes the diagonal of an object's box by less


@dataclass(eq=False)
class ObjectTrack:
    box: Box  # in the latest frame's rows; where it is expected, if that frame did not show it
    label: int | None
    is_given: bool = False
    was_followed: bool = False
    slip: float = 0.0  # along the belt
    drift: float = 0.0  # across it
    allowed_slip: float = 2 * CELL_PX
    jumped_from: Box | None = None  # moves on with the belt

    @property
    def has_strayed(self) -> bool:
        return self.jumped_from is not None or max(abs(self.slip), abs(self.drift)) > self.allowed_slip

    @property
    def reach(self) -> Box:
        """All the belt on which it may lie."""
        return self.box.joined(self.jumped_from or self.box)


def follow(
    tracks: list[ObjectTrack], boxes: dict[int, Box], travel: Travel, height: int
) -> tuple[list[ObjectTrack], float | None]:
    """The tracks in the new frame, and the step that their objects show, if any do."""
    twins = _twins(tracks, boxes, travel, height)
    measured = _agreed([step for _, step in twins.values()]) if twins else None
    belt_step, doubt = (measured or 0, 0.0) if len(twins) >= QUORUM else (travel.likely, travel.doubt)
    vanished = []
    for track in tracks:
        track.jumped_from = track.jumped_from and track.jumped_from.shifted(-round(belt_step))
        if track in twins:
            track.label, step = twins[track]
            before, track.box, track.was_followed = track.box, boxes[track.label], True
            if before.bottom < height and track.box.top > 0:
                track.drift += (track.box.left + track.box.right - before.left - before.right) / 2
            track.slip += step - belt_step
            track.allowed_slip += doubt + SLIP_SHARE * abs(belt_step)
        else:
            was_whole = track.box.bottom < height
            track.label, track.box = None, track.box.shifted(-round(belt_step))
            vanished += [track] if was_whole and track.box.top > 0 else []
    known = {track.label for track in tracks}
    new = {label: box for label, box in boxes.items() if label not in known}
    _claim_jumps(vanished, new, seen_before_to=height - belt_step)
    tracks = tracks + [ObjectTrack(box, label) for label, box in new.items()]
    coming = [track.box for track in tracks if track.label is not None and not track.is_given]
    # One that has vanished is kept, unless it has only become part of another.
    return [
        track
        for track in tracks
        if track.label is not None or track.has_strayed or not any(map(track.box.overlaps, coming))
    ], measured


def _claim_jumps(vanished: list[ObjectTrack], new: dict[int, Box], seen_before_to: float) -> None:
    """An object that turns up on belt that was empty is the nearest like one that has vanished."""
    for label, box in list(new.items()):
        like = [track for track in vanished if _is_like(track.box, box)]
        if like and box.middle_row < seen_before_to:
            track = min(like, key=lambda track: sum(track.box.joined(box).sides))
            track.jumped_from, track.box, track.label = track.reach, new.pop(label), label
            vanished.remove(track)


def _is_like(one: Box, other: Box) -> bool:
    return 1 / MOST_TURN_GAIN < math.hypot(*one.sides) / math.hypot(*other.sides) < MOST_TURN_GAIN


def _agreed(steps: list[float]) -> float:
    """Steps come in whole cells, so their median alone would lean."""
    middle = median_low(steps)
    return fmean(step for step in steps if abs(step - middle) <= 2 * CELL_PX)


def _twins(
    tracks: list[ObjectTrack], boxes: dict[int, Box], travel: Travel, height: int
) -> dict[ObjectTrack, tuple[int, float]]:
    """Each track's label in the new frame, and its step. The expected place is tried before any other."""
    twins: dict[ObjectTrack, tuple[int, float]] = {}
    free, slack, is_standing = dict(boxes), SLACK_SHARE * travel.likely + SLACK_PX, not round(travel.likely)
    for least, most in ((travel.likely - slack, travel.likely + slack), (-slack, travel.most + slack)):
        for track in sorted(set(tracks) - twins.keys(), key=lambda track: (track.box.top, track.box.left)):
            left, right = track.box.left - slack, track.box.right + slack
            steps = (
                (label, 0 if is_standing and box == track.box else _step(track, box, height, slack))
                for label, box in free.items()
                if left <= box.right and box.left <= right
            )
            options = [(label, step) for label, step in steps if step is not None and least <= step <= most]
            if options:
                twins[track] = min(options, key=lambda option: abs(option[1] - travel.likely))
                del free[twins[track][0]]
    return twins


def _step(track: ObjectTrack, after: Box, height: int, slack: float) -> float | None:
    """How far the track has moved, if this can be its object. On its way in or out, that shows one end."""
    before = track.box
    wider = before.left - after.left, after.right - before.right
    by_top, by_bottom = before.top - after.top, before.bottom - after.bottom
    is_entering, is_leaving = before.bottom >= height, after.top == 0
    if is_entering:  # one that was given in part has more to give, unless the belt stands
        return by_top if min(wider) >= -slack and not is_leaving and not track.is_given else None
    if is_leaving:
        return by_bottom if max(wider) <= slack and before.top <= by_bottom + slack else None
    return (by_top + by_bottom) / 2 if max(abs(by_top - by_bottom), *map(abs, wider)) <= slack else None
