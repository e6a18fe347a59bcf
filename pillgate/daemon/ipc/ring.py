"""Images on their way between the daemon's processes, in shared memory.

The memory has no name, so not even SIGKILL can leave it behind.
"""

import math
import mmap
import os
import zlib
from typing import Any

import cv2
import numpy as np

from pillgate.acquisition.blobs import Blob
from pillgate.acquisition.preview import TALLEST_PX, WIDEST_PX
from pillgate.core.scanning import MOST_CAMERAS
from pillgate.daemon.ipc.packing import Packed, unpack
from pillgate.imaging.crop import CropTransform
from pillgate.imaging.pixels import Floats, Picture

SLOTS = 512
RING_BYTES = 64 << 20
MAP_SIDE = 64
IDS_A_CAMERA = 1 << 48
CROP_SLOTS, CROP_BYTES = 64, 512 * 512 * 3  # only the pages that are used take memory
_CROP_SLOT = np.dtype([("check", "<u8"), ("shape", "<u4", 3), ("pixels", "u1", CROP_BYTES)])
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
        ("crops", _CROP_SLOT, CROP_SLOTS),
        ("preview_shape", "<u4", 2),
        ("preview", "u1", (TALLEST_PX, WIDEST_PX, 3)),
        ("blobs", "u1", RING_BYTES),
    ]
)


def camera_of(image_id: int) -> int:
    return image_id // IDS_A_CAMERA


def _check_of(image_id: int, pixels: Picture) -> int:
    return (image_id % 2**31 + 1) << 32 | zlib.crc32(pixels.data)


class ImageRing:
    """Each camera has a ring. When that is full its oldest images are overwritten, and fetch nothing."""

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, MOST_CAMERAS * _LAYOUT.itemsize)
        self._rings = list(np.frombuffer(mmap.mmap(descriptor, 0), _LAYOUT))
        self._slots = [ring["slots"] for ring in self._rings]
        self._bytes = [memoryview(ring["blobs"]) for ring in self._rings]

    def last_image_id(self, camera: int = 0) -> int:
        """A camera's ids count up from its own start."""
        return int(self._rings[camera]["last_image_id"]) or camera * IDS_A_CAMERA

    def prepare(self, camera: int = 0) -> None:
        """For the one process that puts. Fresh pages are slow enough to make the first tablets late."""
        self._rings[camera]["blobs"][:: mmap.PAGESIZE] |= 0

    def put(self, blob: Blob, camera: int = 0) -> int:
        packed, ring = Packed(blob), self._rings[camera]
        size = packed.size
        image_id, at = self.last_image_id(camera) + 1, int(ring["used"])
        if at % RING_BYTES + size > RING_BYTES:
            at += -at % RING_BYTES
        slot = self._slot(image_id)
        slot["image_id"] = 0
        ring["used"] = at + size
        slot["at"], slot["size"] = at, size
        packed.write(self._place(camera, at, size))
        slot["image_id"] = ring["last_image_id"] = image_id
        return image_id

    def blob(self, image_id: int) -> Blob | None:
        slot, camera = self._slot(image_id), camera_of(image_id)
        was_whole = slot["image_id"] == image_id
        at, size = int(slot["at"]), int(slot["size"])
        if not image_id or not was_whole or slot["image_id"] != image_id:
            return None
        data = memoryview(bytearray(self._place(camera, at, size)))
        return unpack(data) if int(self._rings[camera]["used"]) - at <= RING_BYTES else None

    def patch(self, image_id: int) -> Picture | None:
        blob = self.blob(image_id)
        return blob.patch if blob else None

    def _slot(self, image_id: int) -> Any:
        return self._slots[camera_of(image_id)][image_id % SLOTS]

    def _crop_slot(self, image_id: int) -> Any:
        return self._rings[camera_of(image_id)]["crops"][image_id % CROP_SLOTS]

    def _place(self, camera: int, at: int, size: int) -> memoryview:
        return self._bytes[camera][at % RING_BYTES :][:size]

    def put_crop(self, image_id: int, crop: Picture) -> None:
        """A doubtful tablet's, so that stage 2 need not make it again."""
        if crop.ndim == 3 and crop.dtype == np.uint8 and crop.size <= CROP_BYTES:
            slot, pixels = self._crop_slot(image_id), crop.ravel()
            slot["pixels"][: crop.size] = pixels
            slot["shape"], slot["check"] = crop.shape, _check_of(image_id, pixels)

    def crop(self, image_id: int) -> Picture | None:
        """Two workers may write to one slot at once, so only a checksum shows that it is whole."""
        slot = self._crop_slot(image_id)
        shape, check = slot["shape"].tolist(), int(slot["check"])
        pixels: Picture = slot["pixels"][: math.prod(shape)].copy()
        return pixels.reshape(shape) if check == _check_of(image_id, pixels) else None

    def put_anomaly_map(self, image_id: int, anomaly_map: Floats, transform: CropTransform) -> None:
        rows, columns = (min(side, MAP_SIDE) for side in anomaly_map.shape)
        slot = self._slot(image_id)
        slot["map_id"] = 0
        slot["to_crop"], slot["crop_shape"] = transform.from_picture, transform.weight.shape
        slot["map_shape"] = rows, columns
        slot["map"][:rows, :columns] = cv2.resize(anomaly_map.astype(np.float32), (columns, rows))
        slot["map_id"] = image_id

    def anomaly_map(self, image_id: int, patch: Picture) -> tuple[Picture, Floats] | None:
        """With the part of the patch that it covers."""
        slot = self._slot(image_id).copy()
        if not slot["map_id"] == self._slot(image_id)["map_id"] == image_id:
            return None
        (rows, columns), (height, width) = slot["map_shape"], slot["crop_shape"]
        crop = cv2.warpAffine(patch, slot["to_crop"], (width, height), borderMode=cv2.BORDER_REPLICATE)
        return crop, slot["map"][:rows, :columns]

    def put_preview(self, picture: Picture, camera: int = 0) -> None:
        """A reader may get parts of two, which does no harm."""
        ring = self._rings[camera]
        ring["preview"][: len(picture), : picture.shape[1]] = picture
        ring["preview_shape"] = picture.shape[:2]

    def preview(self, camera: int = 0) -> Picture | None:
        ring = self._rings[camera]
        rows, columns = ring["preview_shape"]
        return ring["preview"][:rows, :columns].copy() if rows else None
