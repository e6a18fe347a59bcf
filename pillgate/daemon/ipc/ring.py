"""Images on their way between the daemon's processes, in shared memory.

The memory has no name, so not even SIGKILL can leave it behind.
"""

import mmap
import os
import pickle

import cv2
import numpy as np

from pillgate.acquisition.blobs import Blob
from pillgate.acquisition.preview import TALLEST_PX, WIDEST_PX
from pillgate.imaging.crop import CropTransform
from pillgate.imaging.pixels import Floats, Picture

SLOTS = 256
RING_BYTES = 80 << 20
MAP_SIDE = 64
_SLOT = np.dtype(
    [
        ("image_id", "<u8"),
        ("at", "<u8"),
        ("size", "<u4"),
        # The rest is from the worker that scored it.
        ("map_id", "<u8"),
        ("to_crop", "<f8", (2, 3)),
        ("crop_shape", "<u4", 2),
        ("map_shape", "<u4", 2),
        ("map", "<f4", (MAP_SIDE, MAP_SIDE)),
    ]
)
_LAYOUT = np.dtype(
    [
        ("last_image_id", "<u8"),
        ("used", "<u8"),
        ("slots", _SLOT, SLOTS),
        ("preview_shape", "<u4", 2),
        ("preview", "u1", (TALLEST_PX, WIDEST_PX, 3)),
        ("blobs", "u1", RING_BYTES),
    ]
)


class ImageRing:
    """When it is full the oldest images are overwritten, and their id then fetches nothing."""

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, _LAYOUT.itemsize)
        self._memory = np.frombuffer(mmap.mmap(descriptor, 0), _LAYOUT)[0]
        self._slots, self._bytes = self._memory["slots"], memoryview(self._memory["blobs"])

    @property
    def last_image_id(self) -> int:
        return int(self._memory["last_image_id"])

    def prepare(self) -> None:
        """For the one process that puts. Fresh pages are slow enough to make the first tablets late."""
        self._memory["blobs"][:: mmap.PAGESIZE] |= 0

    def put(self, blob: Blob) -> int:
        data = pickle.dumps(blob, pickle.HIGHEST_PROTOCOL)
        image_id, at = self.last_image_id + 1, int(self._memory["used"])
        if at % RING_BYTES + len(data) > RING_BYTES:
            at += -at % RING_BYTES
        slot = self._slots[image_id % SLOTS]
        slot["image_id"] = 0
        self._memory["used"] = at + len(data)
        slot["at"], slot["size"] = at, len(data)
        self._place(at, len(data))[:] = data
        slot["image_id"] = self._memory["last_image_id"] = image_id
        return image_id

    def blob(self, image_id: int) -> Blob | None:
        slot = self._slots[image_id % SLOTS]
        was_whole = slot["image_id"] == image_id
        at, size = int(slot["at"]), int(slot["size"])
        if not image_id or not was_whole or slot["image_id"] != image_id:
            return None
        data = bytes(self._place(at, size))
        return pickle.loads(data) if int(self._memory["used"]) - at <= RING_BYTES else None

    def patch(self, image_id: int) -> Picture | None:
        blob = self.blob(image_id)
        return blob.patch if blob else None

    def _place(self, at: int, size: int) -> memoryview:
        return self._bytes[at % RING_BYTES :][:size]

    def put_anomaly_map(self, image_id: int, anomaly_map: Floats, transform: CropTransform) -> None:
        rows, columns = (min(side, MAP_SIDE) for side in anomaly_map.shape)
        slot = self._slots[image_id % SLOTS]
        slot["map_id"] = 0
        slot["to_crop"], slot["crop_shape"] = transform.from_picture, transform.weight.shape
        slot["map_shape"] = rows, columns
        slot["map"][:rows, :columns] = cv2.resize(anomaly_map.astype(np.float32), (columns, rows))
        slot["map_id"] = image_id

    def anomaly_map(self, image_id: int, patch: Picture) -> tuple[Picture, Floats] | None:
        """With the part of the patch that it covers."""
        slot = self._slots[image_id % SLOTS].copy()
        if not slot["map_id"] == self._slots[image_id % SLOTS]["map_id"] == image_id:
            return None
        (rows, columns), (height, width) = slot["map_shape"], slot["crop_shape"]
        crop = cv2.warpAffine(patch, slot["to_crop"], (width, height), borderMode=cv2.BORDER_REPLICATE)
        return crop, slot["map"][:rows, :columns]

    def put_preview(self, picture: Picture) -> None:
        """A reader may get parts of two, which does no harm."""
        self._memory["preview"][: len(picture), : picture.shape[1]] = picture
        self._memory["preview_shape"] = picture.shape[:2]

    def preview(self) -> Picture | None:
        rows, columns = self._memory["preview_shape"]
        return self._memory["preview"][:rows, :columns].copy() if rows else None
