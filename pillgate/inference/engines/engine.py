"""Engines turn crops into raw heat maps. They know nothing of thresholds."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from pillgate.imaging.cutting import CropSource
from pillgate.imaging.pixels import Floats


class Engine(Protocol):
    name: str

    @property
    def checksums(self) -> Floats:
        """What its graph returned beside each map of the last call. `checksums.checked_maps` reads it."""
        ...

    def heat_maps(self, crops: Floats) -> Floats:
        """From N x H x W x RGB bytes to N maps at 1/8 scale."""
        ...


@runtime_checkable
class BatchEngine(Protocol):
    """One that takes whole batches, cuts crops from raw pixels, and sends back only the maps that matter.

    Only it sees those crops, so it checks their checksums itself.
    """

    def score(
        self, tablets: Sequence[CropSource], maps_above: float
    ) -> list[tuple[float, Floats | None]]: ...
