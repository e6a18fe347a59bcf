"""Pictures on their way between the daemon's processes, in shared memory.

The memory has no name, so not even SIGKILL can leave it behind.
"""

import mmap
import os

import cv2
import numpy as np

from pillgate.acquisition.preview import TALLEST_PX, WIDEST_PX
from pillgate.imaging.pixels import Floats, Picture

SLOTS = 256
RING_BYTES = 80 << 20
HEAT_SIDE = 64
_PATCH, _CROP = range(2)
_SLOT = np.dtype(
    [
        ("ticket", "<u8"),
        ("at", "<u8"),
        ("shapes", "<u4", (2, 2)),
        ("heat_ticket", "<u8"),
        ("heat_shape", "<u4", 2),
        ("heat", "<f4", (HEAT_SIDE, HEAT_SIDE)),
    ]
)
_SHELF = np.dtype(
    [
        ("last_ticket", "<u8"),
        ("used", "<u8"),
        ("slots", _SLOT, SLOTS),
        ("preview_shape", "<u4", 2),
        ("preview", "u1", (TALLEST_PX, WIDEST_PX, 3)),
        ("ring", "u1", RING_BYTES),
    ]
)


class Shelf:
    """When it is full the oldest pictures are overwritten, and their ticket then fetches nothing."""

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, _SHELF.itemsize)
        self._memory = np.frombuffer(mmap.mmap(descriptor, 0), _SHELF)[0]
        self._slots, self._ring = self._memory["slots"], self._memory["ring"]

    @property
    def last_ticket(self) -> int:
        return int(self._memory["last_ticket"])

    def put(self, patch: Picture, crop: Picture | None) -> int:
        pictures = patch, patch[:0] if crop is None else crop
        size, at, ticket = sum(one.size for one in pictures), int(self._memory["used"]), self.last_ticket + 1
        if at % RING_BYTES + size > RING_BYTES:
            at += -at % RING_BYTES
        slot = self._slots[ticket % SLOTS]
        slot["ticket"], self._memory["used"] = 0, at + size
        slot["at"], slot["shapes"] = at, [one.shape[:2] for one in pictures]
        for which, picture in enumerate(pictures):
            np.copyto(self._place(at, slot["shapes"], which), picture)
        slot["ticket"] = self._memory["last_ticket"] = ticket
        return ticket

    def patch(self, ticket: int) -> Picture | None:
        return self._fetch(ticket, _PATCH)

    def crop(self, ticket: int) -> Picture | None:
        return self._fetch(ticket, _CROP)

    def _fetch(self, ticket: int, which: int) -> Picture | None:
        slot = self._slots[ticket % SLOTS]
        was_whole = slot["ticket"] == ticket
        at, shapes = int(slot["at"]), slot["shapes"].copy()
        if not was_whole or slot["ticket"] != ticket or not shapes[which].all():
            return None
        picture = self._place(at, shapes, which).copy()
        return picture if int(self._memory["used"]) - at <= RING_BYTES else None

    def _place(self, at: int, shapes: Floats, which: int) -> Picture:
        sizes = [3 * rows * columns for rows, columns in shapes.tolist()]
        start = at % RING_BYTES + sum(sizes[:which])
        place: Picture = self._ring[start : start + sizes[which]].reshape(*shapes[which], 3)
        return place

    def put_heat(self, ticket: int, heat_map: Floats) -> None:
        rows, columns = (min(side, HEAT_SIDE) for side in heat_map.shape)
        slot = self._slots[ticket % SLOTS]
        slot["heat_ticket"], slot["heat_shape"] = 0, (rows, columns)
        slot["heat"][:rows, :columns] = cv2.resize(heat_map.astype(np.float32), (columns, rows))
        slot["heat_ticket"] = ticket

    def heat(self, ticket: int) -> Floats | None:
        slot = self._slots[ticket % SLOTS]
        rows, columns = slot["heat_shape"]
        heat_map: Floats = slot["heat"][:rows, :columns].copy()
        return heat_map if slot["heat_ticket"] == ticket else None

    def put_preview(self, picture: Picture) -> None:
        """A reader may get parts of two, which does no harm."""
        self._memory["preview"][: len(picture), : picture.shape[1]] = picture
        self._memory["preview_shape"] = picture.shape[:2]

    def preview(self) -> Picture | None:
        rows, columns = self._memory["preview_shape"]
        return self._memory["preview"][:rows, :columns].copy() if rows else None
