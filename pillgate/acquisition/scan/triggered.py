"""The objects in one whole frame."""

import numpy as np

from pillgate.acquisition.blobs import MOST_SCRAPS, Advance, Blob, Box, Pieces
from pillgate.imaging.flatfield import EmptyBelt, FlatField, RawPatch
from pillgate.imaging.pixels import Raw

MOST_OBJECTS = 256  # more is a belt covered in fragments


class Snapshot:
    def __init__(self, flat: FlatField, min_contrast: float, dust_px: float, tablet_px: float | None) -> None:
        self._flat, self._dust_px, self._tablet_px = flat, dust_px, tablet_px
        self._belt = EmptyBelt(flat, min_contrast)

    def look(self, frame: Raw) -> dict[int, Box] | None:
        """Each object's label and box. None if the view is too cluttered to follow."""
        self._frame, self._pieces = frame, Pieces(self._belt.occupied(frame), self._dust_px)
        labels = np.flatnonzero(self._pieces.is_object).tolist()
        if len(labels) > MOST_OBJECTS:
            return None
        boxes = {label: self._pieces.box(label) for label in labels}
        whole = (box for box in boxes.values() if box.top > 0 and box.bottom < len(frame))
        return None if sum(box.is_scrap(self._tablet_px) for box in whole) > MOST_SCRAPS else boxes

    def blob(self, label: int) -> Blob:
        """An object of the last look."""
        return self._pieces.blob(label, self._flat, self._look, self._tablet_px)

    def push(self, frame: Raw) -> Advance | None:
        """For a triggered camera, whose every frame stands alone."""
        boxes = self.look(frame)
        return None if boxes is None else Advance(0, len(frame), len(frame), list(map(self.blob, boxes)), [])

    def _look(self, box: Box) -> RawPatch:
        raw = self._frame[box.top : box.bottom, box.left : box.right]
        return self._flat.patch(raw, box.left, box.top)
