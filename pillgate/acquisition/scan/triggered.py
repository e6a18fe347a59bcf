"""The objects in one whole frame."""

from pillgate.acquisition.blobs import MOST_SCRAPS, Advance, Blob, Box
from pillgate.acquisition.finding.marker import Marker
from pillgate.acquisition.pieces import CLUMP_AREA, MarkedBelt
from pillgate.acquisition.scene import Scene
from pillgate.imaging.flatfield import RawPatch
from pillgate.imaging.pixels import Raw

MOST_OBJECTS = 256  # more is a belt covered in fragments


class Snapshot:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.marker = Marker(scene)

    def look(self, frame: Raw) -> dict[int, Box] | None:
        """Each object's label and box. None if the view is too cluttered to follow."""
        self._frame = frame
        self._belt = MarkedBelt(self._scene, self.marker, *self.marker.mark_frame(frame))
        pieces = self._belt.pieces()
        if len(pieces) > MOST_OBJECTS:
            return None

        def is_whole(box: Box) -> bool:
            return box.top > 0 and box.bottom < len(frame)

        # At the frame's edge, a clump may show only a part of its second tablet.
        self._pieces = [
            part for one in pieces for part in self._belt.split(one, CLUMP_AREA if is_whole(one.box) else 1)
        ]
        boxes = [piece.box for piece in self._pieces]
        scraps = sum(is_whole(box) and box.is_scrap(self._scene.tablet_px) for box in boxes)
        return None if scraps > MOST_SCRAPS else dict(enumerate(boxes))

    def blob(self, label: int) -> Blob:
        """An object of the last look."""
        return self._belt.blob(self._pieces[label], self._look)

    def push(self, frame: Raw) -> Advance | None:
        """For a triggered camera, whose every frame stands alone."""
        boxes = self.look(frame)
        return None if boxes is None else Advance(0, len(frame), len(frame), list(map(self.blob, boxes)), [])

    def _look(self, box: Box) -> RawPatch:
        raw = self._frame[box.top : box.bottom, box.left : box.right]
        return self._scene.flat.patch(raw, box.left, box.top)
