"""Crops on their way from acquisition to inference, in shared memory."""

import mmap
import os

import numpy as np

from pillgate.imaging.pixels import Picture

SLOTS = 256


class CropShelf:
    """When it is full the oldest crop is overwritten, and its ticket then fetches nothing.

    The memory has no name, so not even SIGKILL can leave it behind.
    """

    def __init__(self, descriptor: int, crop_shape: tuple[int, int, int]) -> None:
        slot = np.dtype([("ticket", "<u8"), ("pixels", "u1", crop_shape)])
        os.ftruncate(descriptor, SLOTS * slot.itemsize)
        self._slots = np.frombuffer(mmap.mmap(descriptor, 0), slot)
        # A restarted writer must not issue a ticket that is still being waited on.
        self._last_ticket = int(self._slots["ticket"].max())

    def put(self, pixels: Picture) -> int:
        self._last_ticket += 1
        slot = self._slots[self._last_ticket % SLOTS]
        slot["ticket"] = 0
        np.copyto(slot["pixels"], pixels)
        slot["ticket"] = self._last_ticket
        return self._last_ticket

    def fetch(self, ticket: int) -> Picture | None:
        slot = self._slots[ticket % SLOTS]
        pixels: Picture = slot["pixels"].copy()
        return pixels if slot["ticket"] == ticket else None
