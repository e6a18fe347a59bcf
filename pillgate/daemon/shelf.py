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
from pillgate.imaging.cutting import RawCut, Tablet
from pillgate.imaging.pixels import Floats, Picture

SLOTS = 256
RING_BYTES = 80 << 20
HEAT_SIDE = 64
_PATCH, _TABLET = range(2)
_SLOT = np.dtype(
    [
        ("ticket", "<u8"),
        ("at", "<u8"),
        ("sizes", "<u4", 2),
        ("heat_ticket", "<u8"),
        ("heat_shape", "<u4", 2),
        ("heat", "<f4", (HEAT_SIDE, HEAT_SIDE)),
    ]
)
_SHELF = np.dtype(
    [
        ("last_ticket", "<u8"),
        ("used", "<u8"),
        ("wants_raw", "?"),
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
        self._slots, self._ring = self._memory["slots"], memoryview(self._memory["ring"])

    @property
    def last_ticket(self) -> int:
        return int(self._memory["last_ticket"])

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

    def put(self, patch: Picture, tablet: Tablet | None) -> int:
        parts = [pickle.dumps(part, pickle.HIGHEST_PROTOCOL) for part in (patch, tablet)]
        sizes, at, ticket = list(map(len, parts)), int(self._memory["used"]), self.last_ticket + 1
        if at % RING_BYTES + sum(sizes) > RING_BYTES:
            at += -at % RING_BYTES
        slot = self._slots[ticket % SLOTS]
        slot["ticket"], self._memory["used"] = 0, at + sum(sizes)
        slot["at"], slot["sizes"] = at, sizes
        for which, part in enumerate(parts):
            self._place(at, sizes, which)[:] = part
        slot["ticket"] = self._memory["last_ticket"] = ticket
        return ticket

    def patch(self, ticket: int) -> Picture | None:
        patch: Picture | None = self._fetch(ticket, _PATCH)
        return patch

    def tablet(self, ticket: int) -> Tablet | None:
        tablet: Tablet | None = self._fetch(ticket, _TABLET)
        return tablet

    def crop(self, ticket: int) -> Picture | None:
        tablet = self.tablet(ticket)
        return tablet.crop() if isinstance(tablet, RawCut) else tablet

    def _fetch(self, ticket: int, which: int) -> Any:
        slot = self._slots[ticket % SLOTS]
        was_whole = slot["ticket"] == ticket
        at, sizes = int(slot["at"]), slot["sizes"].tolist()
        if not ticket or not was_whole or slot["ticket"] != ticket:
            return None
        part = bytes(self._place(at, sizes, which))
        return pickle.loads(part) if int(self._memory["used"]) - at <= RING_BYTES else None

    def _place(self, at: int, sizes: list[int], which: int) -> memoryview:
        start = at % RING_BYTES + sum(sizes[:which])
        return self._ring[start : start + sizes[which]]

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
