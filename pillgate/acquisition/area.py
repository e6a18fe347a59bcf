"""Follows objects across whole overlapping frames, and gives each once, from its most central view."""

from dataclasses import replace

from pillgate.acquisition.blobs import Advance, Blob, Box, Travel
from pillgate.acquisition.snapshot import MOST_OBJECTS, Snapshot
from pillgate.acquisition.tracks import SLACK_PX, ObjectTrack, follow
from pillgate.core.verdicts import Reason
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Raw

USUAL_STEP = 0.3  # of a frame, so that each object shows once before its most central view
LONGEST_STEP = 0.48  # beyond half, an object could leave the view without having been given
MOST_TRACKS = 2 * MOST_OBJECTS  # with those that have vanished or strayed


def usual_step(height: int, tablet_px: float) -> float:
    """The most rows that a station may plan to move between frames, so that one shows each tablet whole."""
    return max(1, min(USUAL_STEP * height, 0.8 * (height - tablet_px - 2 * SLACK_PX)))


class Area:
    """Objects move towards row 0. The camera's line is the frame's middle row, where a stretch begins.

    Whatever any frame has shown is given at the line, with a picture only if it came there with the belt.
    """

    def __init__(self, snapshot: Snapshot, gate_px: float) -> None:
        self._snapshot, self._gate_px = snapshot, gate_px
        self._stretch = 0
        self._rows = 0.0
        self._tracks: list[ObjectTrack] | None = None  # None after a break
        self._strays: list[Box] = []  # of the stretch: what strayed out of view, and is not past the gate

    def push(self, frame: Raw, travel: Travel | None) -> Advance | None:
        boxes, height, measured = self._snapshot.look(frame), len(frame), None
        if boxes is None or len(self._tracks or ()) + len(self._strays) > MOST_TRACKS:
            self._tracks, self._strays = None, []
            return None
        if self._tracks is None or travel is None or travel.most > LONGEST_STEP * height:
            self._tracks, blobs = self._begin_stretch(boxes, height // 2)
        else:
            self._tracks, measured = follow(self._tracks, boxes, travel, height)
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
            offset + height - CELL_PX,
            [replace(blob, box=blob.box.shifted(offset)) for blob in blobs],
            self._strays
            + [one.reach.shifted(offset) for one in self._tracks if not one.is_given or one.has_strayed],
            measured,
        )

    def _let_go(self, tracks: list[ObjectTrack], offset: int, height: int) -> None:
        """One that has strayed goes on blocking its neighbours, whose verdicts may wait until the gate."""
        for track in [one for one in tracks if one.label is None and one.box.bottom <= 0]:
            tracks.remove(track)
            self._strays += [track.reach.shifted(offset)] if track.has_strayed else []
        self._strays = [box for box in self._strays if box.bottom + height + self._gate_px > offset]

    def _begin_stretch(self, boxes: dict[int, Box], line: int) -> tuple[list[ObjectTrack], list[Blob]]:
        """What has reached the line may have been judged before the break, so it is not judged again."""
        self._stretch, self._rows, self._strays = self._stretch + 1, 0, []
        tracks = [ObjectTrack(box, label, is_given=box.top <= line) for label, box in boxes.items()]
        return tracks, [
            Blob(replace(box, top=line)) for box in boxes.values() if box.top <= line < box.bottom
        ]

    def _give(self, track: ObjectTrack) -> Blob:
        track.is_given = True
        if track.label is None or not track.was_followed or track.has_strayed:
            return Blob(track.reach, fault=Reason.POSITION_UNSURE)
        return self._snapshot.blob(track.label)
