"""The rig's numbered set of good and defective tablets, for `pillgate qualify`."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import read_table, write_whole
from pillgate.records.qualification.plan import GOOD
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.feeder import Placement, one_at_a_time
from pillgate.rig.layout import CameraView

FILE = "known-set.csv"
MOST_GOOD, MOST_OF_A_KIND = 30, 6
_CURE = "Delete it, and the rig writes it anew when it starts."


class KnownSet:
    """It feeds whatever its file lists, so a user may edit that."""

    def __init__(self, path: Path, cutouts: Sequence[Cutout], view: CameraView, seed: int) -> None:
        self.path, self._cutouts, self._view = path, cutouts, view
        self._rng = np.random.default_rng(seed)
        if not path.exists():
            write_whole(path, self._first_of_each_kind().encode(errors="replace"), durably=False)

    def _first_of_each_kind(self) -> str:
        writer, counts = csv.writer(text := io.StringIO()), Counter[str]()
        writer.writerow(("tablet", "kind", "picture"))
        for cutout in sorted(self._cutouts, key=lambda one: one.truth is Truth.GOOD):
            is_good = cutout.truth is Truth.GOOD
            kind = GOOD if is_good else cutout.name.partition("/")[0]
            if cutout.truth is not Truth.CANARY and counts[kind] < (MOST_GOOD if is_good else MOST_OF_A_KIND):
                counts[kind] += 1
                writer.writerow((counts.total(), kind, cutout.name))
        return text.getvalue()

    def laid_out(self, *, good: bool) -> list[Placement]:
        """Its good tablets or its defective ones, in order. Each time they lie in new lanes and angles."""
        numbers = {cutout.name: number for number, cutout in enumerate(self._cutouts)}
        rows = read_table(self.path, {"kind", "picture"}, _CURE)
        names = [row.get("picture", "") for row in rows if (row.get("kind", "").casefold() == GOOD) == good]
        if unknown := [name for name in names if name not in numbers]:
            raise BadInput(f"{self.path} lists {unknown[0]!r}, which is not among the test pictures. {_CURE}")
        count = self._view.line.lanes
        lanes = (np.arange(len(names)) + self._rng.integers(count)) % count
        order = [numbers[name] for name in names]
        return one_at_a_time(self._cutouts, order, lanes.tolist(), self._view, self._rng)
