"""Follows objects across whole overlapping frames, and gives each once, from its most central view."""

import math
from dataclasses import dataclass, replace
from statistics import fmean, median_low

from pillgate.acquisition.blobs import Advance, Blob, Box, Travel
from pillgate.acquisition.finding.marker import lookahead_mm
from pillgate.acquisition.scan.triggered import MOST_OBJECTS, Snapshot
from pillgate.acquisition.scene import Scene
from pillgate.core.verdicts import Reason
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Raw

SLACK_PX = 3 * CELL_PX
SLACK_SHARE = 0.1  # of a step: this near to where it is expected, a like object is the same one
SLIP_SHARE = 0.025  # of a step, for parallax and the lens's distortion; more is a tablet that slides
QUORUM = 3  # objects that agree on a step better than the counter can
MOST_TURN_GAIN = 1.5  # turning changes the diagonal of an object's box by less

USUAL_STEP = 0.3  # of a frame, so that each object shows once before its most central view
LONGEST_STEP = 0.48  # beyond half, an object could leave the view without having been given
MOST_TRACKS = 2 * MOST_OBJECTS  # with those that have vanished or strayed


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
    sliver_px: float = 0  # as it leaves, so much of a tablet that it was split from may join it

    @property
    def has_strayed(self) -> bool:
        return self.jumped_from is not None or max(abs(self.slip), abs(self.drift)) > self.allowed_slip

    @property
    def reach(self) -> Box:
        """All the belt on which it may lie."""
        return self.box.joined(self.jumped_from or self.box)


def _follow(
    tracks: list[ObjectTrack], boxes: dict[int, Box], travel: Travel, height: int
) -> tuple[list[ObjectTrack], float | None]:
    """The tracks in the new frame, and the step that their objects show, if any do."""
    matches = _match(tracks, boxes, travel, height)
    measured = _agreed([step for _, step in matches.values()]) if matches else None
    belt_step, doubt = (measured or 0, 0.0) if len(matches) >= QUORUM else (travel.likely, travel.doubt)
    vanished = []
    for track in tracks:
        if track.jumped_from:
            track.jumped_from = track.jumped_from.shifted(-round(belt_step))
        if track in matches:
            track.label, step = matches[track]
            before, track.box = track.box, boxes[track.label]
            track.was_followed = True
            if before.bottom < height and track.box.top > 0:
                track.drift += (track.box.left + track.box.right - before.left - before.right) / 2
            track.slip += step - belt_step
            track.allowed_slip += doubt + SLIP_SHARE * abs(belt_step)
        else:
            was_whole = track.box.bottom < height
            track.label, track.box = None, track.box.shifted(-round(belt_step))
            if was_whole and track.box.top > 0:
                vanished.append(track)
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


def _match(
    tracks: list[ObjectTrack], boxes: dict[int, Box], travel: Travel, height: int
) -> dict[ObjectTrack, tuple[int, float]]:
    """Each track's label in the new frame, and its step. The expected place is tried before any other."""
    matches: dict[ObjectTrack, tuple[int, float]] = {}
    free = dict(boxes)
    slack = SLACK_SHARE * travel.likely + SLACK_PX
    is_standing = round(travel.likely) == 0
    for least, most in ((travel.likely - slack, travel.likely + slack), (-slack, travel.most + slack)):
        for track in sorted(set(tracks) - matches.keys(), key=lambda track: (track.box.top, track.box.left)):
            left, right = track.box.left - slack, track.box.right + slack
            steps = (
                (label, 0 if is_standing and box == track.box else _step(track, box, height, slack))
                for label, box in free.items()
                if left <= box.right and box.left <= right
            )
            options = [(label, step) for label, step in steps if step is not None and least <= step <= most]
            if options:
                matches[track] = min(options, key=lambda option: abs(option[1] - travel.likely))
                del free[matches[track][0]]
    return matches


def _step(track: ObjectTrack, after: Box, height: int, slack: float) -> float | None:
    """How far the track has moved, if this can be its object. On its way in or out, that shows one end."""
    before = track.box
    wider = before.left - after.left, after.right - before.right
    by_top, by_bottom = before.top - after.top, before.bottom - after.bottom
    is_entering, is_leaving = before.bottom >= height, after.top == 0
    if is_entering:  # one that was given in part has more to give, unless the belt stands
        return by_top if min(wider) >= -slack and not is_leaving and not track.is_given else None
    if is_leaving:
        slack += track.sliver_px
        return by_bottom if max(wider) <= slack and before.top <= by_bottom + slack else None
    return (by_top + by_bottom) / 2 if max(abs(by_top - by_bottom), *map(abs, wider)) <= slack else None


def usual_step(height: int, tablet_px: float) -> float:
    """The most rows that a station may plan to move between frames, so that one shows each tablet whole."""
    return max(1, min(USUAL_STEP * height, 0.8 * (height - tablet_px - 2 * SLACK_PX)))


class Area:
    """Objects move towards row 0. The camera's line is the frame's middle row, where a stretch begins.

    Whatever any frame has shown is given at the line, with a picture only if it came there with the belt.
    """

    def __init__(self, scene: Scene) -> None:
        self._snapshot, self._gate_px = Snapshot(scene), scene.gate_px
        self.marker = self._snapshot.marker
        self._sliver_px = scene.tablet.width / 2 if scene.tablet else 0
        self._lookahead_px = round(lookahead_mm(scene.shadow_mm) / scene.mm_per_px)
        self._stretch = 0
        self._rows = 0.0
        self._tracks: list[ObjectTrack] | None = None  # None after a break
        self._strays: list[Box] = []  # of the stretch: what strayed out of view, and is not past the gate

    def push(self, frame: Raw, travel: Travel | None) -> Advance | None:
        boxes = self._snapshot.look(frame)
        height = len(frame)
        measured = None
        if boxes is None or len(self._tracks or ()) + len(self._strays) > MOST_TRACKS:
            self._tracks, self._strays = None, []
            return None
        if self._tracks is None or travel is None or travel.most > LONGEST_STEP * height:
            self._tracks, blobs = self._begin_stretch(boxes, height // 2)
        else:
            self._tracks, measured = _follow(self._tracks, boxes, travel, height)
            self._rows += travel.likely if measured is None else measured
            # Within half a step of the middle, no later frame would show it better.
            line = (height + min(travel.likely, USUAL_STEP * height)) / 2
            blobs = [
                self._give(one) for one in self._tracks if not one.is_given and one.box.middle_row <= line
            ]
        offset = round(self._rows) - height // 2
        self._let_go(self._tracks, offset, height)
        return Advance(
            self._stretch,
            round(self._rows),
            offset + max(height - self._lookahead_px, height // 2),
            [replace(blob, box=blob.box.shifted(offset)) for blob in blobs],
            self._strays
            + [one.reach.shifted(offset) for one in self._tracks if not one.is_given or one.has_strayed],
            measured,
            has_strays=any(one.has_strayed for one in self._tracks),
        )

    def _let_go(self, tracks: list[ObjectTrack], offset: int, height: int) -> None:
        """One that has strayed goes on blocking its neighbours, whose verdicts may wait until the gate."""
        for track in [one for one in tracks if one.label is None and one.box.bottom <= 0]:
            tracks.remove(track)
            if track.has_strayed:
                self._strays.append(track.reach.shifted(offset))
        self._strays = [box for box in self._strays if box.bottom + height + self._gate_px > offset]

    def _begin_stretch(self, boxes: dict[int, Box], line: int) -> tuple[list[ObjectTrack], list[Blob]]:
        """What has reached the line may have been judged before the break, so it is not judged again."""
        self._stretch += 1
        self._rows = 0
        self._strays = []
        tracks = [ObjectTrack(box, label, is_given=box.top <= line) for label, box in boxes.items()]
        return tracks, [
            Blob(replace(box, top=line)) for box in boxes.values() if box.top <= line < box.bottom
        ]

    def _give(self, track: ObjectTrack) -> Blob:
        track.is_given = True
        if track.label is None or not track.was_followed or track.has_strayed:
            return Blob(track.reach, fault=Reason.POSITION_UNSURE)
        blob = self._snapshot.blob(track.label)
        if blob.footage and blob.footage.contacts:
            track.sliver_px = self._sliver_px
        return blob
