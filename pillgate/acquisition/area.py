"""Follows objects across whole overlapping frames, and gives each once, from its most central view."""

from dataclasses import replace
from statistics import median

from pillgate.acquisition.blobs import Advance, Blob, Box, Travel
from pillgate.acquisition.snapshot import Snapshot
from pillgate.core.verdicts import Reason
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Raw

USUAL_STEP = 0.3  # of a frame, so that each object shows once before its most central view
LONGEST_STEP = 0.48  # beyond half, an object could leave the view without having been given
MOST_DOUBT_PX = 100
SLACK_PX = 3 * CELL_PX
SLACK_SHARE = 0.1  # of a step, for parallax and the lens's distortion


def usual_step(height: int, tablet_px: float) -> float:
    """The most rows that a station may plan to move between frames, so that one shows each tablet whole."""
    return max(1, min(USUAL_STEP * height, 0.8 * (height - tablet_px - 2 * SLACK_PX)))


class Area:
    """Objects move towards row 0. The camera's line is the frame's middle row, where a stretch begins.

    Whatever is past the line is either the twin of an object given before, or is given now. It gets
    a picture only if the last frame showed it where the belt's travel says.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._stretch = 0
        self._rows = 0.0
        self._coming: list[Box] = []
        self._given: list[Box] | None = None  # both in the last frame's rows; None after a break

    def push(self, frame: Raw, travel: Travel | None) -> Advance | None:
        boxes, height = self._snapshot.look(frame), len(frame)
        if boxes is None:
            self._given = None
            return None
        is_joined = travel and travel.most <= LONGEST_STEP * height and travel.doubt <= MOST_DOUBT_PX
        if self._given is not None and travel and is_joined:
            blobs = self._follow(boxes, self._given, travel, height)
        else:
            blobs = self._begin_stretch(boxes, height)
        self._coming = list(boxes.values())
        offset = round(self._rows) - height // 2
        return Advance(
            self._stretch,
            round(self._rows),
            offset + height - CELL_PX,
            [replace(blob, box=blob.box.shifted(offset)) for blob in blobs],
            [box.shifted(offset) for box in self._coming],
        )

    def _begin_stretch(self, boxes: dict[int, Box], height: int) -> list[Blob]:
        """What is past the line may have been judged before the break, so it is not judged again."""
        self._stretch += 1
        self._rows, line = 0, height // 2
        self._given = [boxes.pop(label) for label in list(boxes) if boxes[label].top <= line]
        return [Blob(replace(box, top=line)) for box in self._given if box.bottom > line]

    def _follow(self, boxes: dict[int, Box], given: list[Box], travel: Travel, height: int) -> list[Blob]:
        """Takes from `boxes` all that is given, now or before."""
        step, slack = round(travel.likely), travel.doubt + SLACK_SHARE * travel.likely + SLACK_PX
        self._given, errors = [], []
        for expected in sorted((box.shifted(-step) for box in given), key=lambda box: -box.bottom):
            twin = min(boxes, key=lambda label: _distance(boxes[label], expected, height), default=None)
            # One that still reaches out of view may have grown, so it is nobody's twin.
            if (
                twin is not None
                and (boxes[twin].bottom < height or not step)
                and _distance(boxes[twin], expected, height) <= slack
            ):
                self._given.append(boxes.pop(twin))
                errors.append(expected.bottom - self._given[-1].bottom)
            elif expected.bottom > 0:  # a faint object may show again
                self._given.append(expected)
        self._rows += step + median(errors) if errors else travel.likely

        # Within half a step of the middle, no later frame would show it better.
        line = (height + min(travel.likely, USUAL_STEP * height)) / 2
        blobs = []
        for label in [label for label, box in boxes.items() if box.middle_row <= line]:
            self._given.append(box := boxes.pop(label))
            came = any(_distance(before, box.shifted(step), height) <= slack for before in self._coming)
            blobs.append(self._snapshot.blob(label) if came else Blob(box, fault=Reason.POSITION_UNSURE))
        return blobs


def _distance(found: Box, expected: Box, height: int) -> int:
    """On its way in or out, an object shows only one end, and less than its width."""
    ends = abs(found.top - expected.top), abs(found.bottom - expected.bottom)
    sides = expected.left - found.left, found.right - expected.right
    if (found.top == 0) != (found.bottom == height):
        return max(ends[found.top == 0], *sides)
    return max(*ends, *map(abs, sides))
