"""Pictures on their way between the daemon's processes, in shared memory.

The memory has no name, so not even SIGKILL can leave it behind.
"""

import mmap
import os
import pickle
from typing import Any

import cv2
import numpy as np

from pillgate.acquisition.preview import TALLEST_PX, WIDEST_PX
from pillgate.imaging.crop import CropSource, RawCrop
from pillgate.imaging.pixels import Floats, Picture

SLOTS = 256
RING_BYTES = 80 << 20
HEAT_SIDE = 64
_PATCH, _TABLET = range(2)
_SLOT = np.dtype(
    [
        ("image_id", "<u8"),
        ("at", "<u8"),
        ("sizes", "<u4", 2),
        ("heat_image_id", "<u8"),
        ("heat_shape", "<u4", 2),
        ("heat", "<f4", (HEAT_SIDE, HEAT_SIDE)),
    ]
)
_RING = np.dtype(
    [
        ("last_image_id", "<u8"),
        ("used", "<u8"),
        ("wants_raw", "?"),
        ("slots", _SLOT, SLOTS),
        ("preview_shape", "<u4", 2),
        ("preview", "u1", (TALLEST_PX, WIDEST_PX, 3)),
        ("ring", "u1", RING_BYTES),
    ]
)


class ImageRing:
    """When it is full the oldest pictures are overwritten, and their image id then fetches nothing."""

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, _RING.itemsize)
        self._memory = np.frombuffer(mmap.mmap(descriptor, 0), _RING)[0]
        self._slots, self._ring = self._memory["slots"], memoryview(self._memory["ring"])

    @property
    def last_image_id(self) -> int:
        return int(self._memory["last_image_id"])

    @property
    def wants_raw(self) -> bool:
        """Stage 1 makes its own crops."""
        return bool(self._memory["wants_raw"])

    @wants_raw.setter
    def wants_raw(self, wanted: bool) -> None:
        self._memory["wants_raw"] = wanted

    def prepare(self) -> None:
        """For the one process that puts. Fresh pages are slow enough to make the first tablets late."""
        self._memory["ring"][:: mmap.PAGESIZE] |= 0

    def put(self, patch: Picture, tablet: CropSource | None) -> int:
        parts = [pickle.dumps(part, pickle.HIGHEST_PROTOCOL) for part in (patch, tablet)]
        sizes, at, image_id = list(map(len, parts)), int(self._memory["used"]), self.last_image_id + 1
        if at % RING_BYTES + sum(sizes) > RING_BYTES:
            at += -at % RING_BYTES
        slot = self._slots[image_id % SLOTS]
        slot["image_id"], self._memory["used"] = 0, at + sum(sizes)
        slot["at"], slot["sizes"] = at, sizes
        for which, part in enumerate(parts):
            self._place(at, sizes, which)[:] = part
        slot["image_id"] = self._memory["last_image_id"] = image_id
        return image_id

    def patch(self, image_id: int) -> Picture | None:
        patch: Picture | None = self._fetch(image_id, _PATCH)
        return patch

    def tablet(self, image_id: int) -> CropSource | None:
        tablet: CropSource | None = self._fetch(image_id, _TABLET)
        return tablet

    def crop(self, image_id: int) -> Picture | None:
        tablet = self.tablet(image_id)
        return tablet.crop() if isinstance(tablet, RawCrop) else tablet

    def _fetch(self, image_id: int, which: int) -> Any:
        slot = self._slots[image_id % SLOTS]
        was_whole = slot["image_id"] == image_id
        at, sizes = int(slot["at"]), slot["sizes"].tolist()
        if not image_id or not was_whole or slot["image_id"] != image_id:
            return None
        part = bytes(self._place(at, sizes, which))
        return pickle.loads(part) if int(self._memory["used"]) - at <= RING_BYTES else None

    def _place(self, at: int, sizes: list[int], which: int) -> memoryview:
        start = at % RING_BYTES + sum(sizes[:which])
        return self._ring[start : start + sizes[which]]

    def put_heat(self, image_id: int, heat_map: Floats) -> None:
        rows, columns = (min(side, HEAT_SIDE) for side in heat_map.shape)
        slot = self._slots[image_id % SLOTS]
        slot["heat_image_id"], slot["heat_shape"] = 0, (rows, columns)
        slot["heat"][:rows, :columns] = cv2.resize(heat_map.astype(np.float32), (columns, rows))
        slot["heat_image_id"] = image_id

    def heat(self, image_id: int) -> Floats | None:
        slot = self._slots[image_id % SLOTS]
        rows, columns = slot["heat_shape"]
        heat_map: Floats = slot["heat"][:rows, :columns].copy()
        return heat_map if slot["heat_image_id"] == image_id else None

    def put_preview(self, picture: Picture) -> None:
        """A reader may get parts of two, which does no harm."""
        self._memory["preview"][: len(picture), : picture.shape[1]] = picture
        self._memory["preview_shape"] = picture.shape[:2]

    def preview(self) -> Picture | None:
        rows, columns = self._memory["preview_shape"]
        return self._memory["preview"][:rows, :columns].copy() if rows else None
