"""The objects in one whole frame."""

import numpy as np

from pillgate.acquisition.blobs import Advance, Blob, Box, Pieces
from pillgate.imaging.flatfield import EmptyBelt, FlatField, RawPatch
from pillgate.imaging.pixels import Raw

MOST_OBJECTS = 256  # more is a belt covered in fragments


class Snapshot:
    def __init__(self, flat: FlatField, min_contrast: float, dust_px: float) -> None:
        self._flat, self._dust_px = flat, dust_px
        self._belt = EmptyBelt(flat, min_contrast)

    def look(self, frame: Raw) -> dict[int, Box] | None:
        """Each object's label and box. None if the view is too cluttered to follow."""
        self._frame, self._pieces = frame, Pieces(self._belt.occupied(frame), self._dust_px)
        labels = np.flatnonzero(self._pieces.is_object).tolist()
        return {label: self._pieces.box(label) for label in labels} if len(labels) <= MOST_OBJECTS else None

    def blob(self, label: int) -> Blob:
        """An object of the last look."""
        return self._pieces.blob(label, self._flat, self._look)

    def push(self, frame: Raw) -> Advance | None:
        """For a triggered camera, whose every frame stands alone."""
        boxes = self.look(frame)
        return None if boxes is None else Advance(0, len(frame), len(frame), list(map(self.blob, boxes)), [])

    def _look(self, box: Box) -> RawPatch:
        raw = self._frame[box.top : box.bottom, box.left : box.right]
        return self._flat.patch(raw, box.left, box.top)
