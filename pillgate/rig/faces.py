"""Makes tablets with several sides out of photographs that each show one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from pillgate.core.scanning import Sees
from pillgate.imaging.alignment import RotationMatcher, learn_template, signature
from pillgate.imaging.product import OBLONG_RATIO
from pillgate.rig.cutouts import PHOTOS_MEASURED, Cutout, Truth
from pillgate.rig.description import LineDescription
from pillgate.rig.feeder import ANGLES, Face, Placement, drawn_angle_deg

OPPOSITE = {Sees.TOP: Sees.UNDERSIDE, Sees.UNDERSIDE: Sees.TOP}


class FaceDealer:
    """Puts a tablet's own photograph on one side, drawn at random, and other good ones on the rest."""

    def __init__(self, cutouts: Sequence[Cutout], line: LineDescription, seed: int) -> None:
        self._cutouts, self._sides, self._seen_sides = tuple(cutouts), line.sides, line.seen_sides
        self._good = [index for index, cutout in enumerate(cutouts) if cutout.truth is Truth.GOOD]
        # Apart, so that taking a camera away leaves every defect on the side where it was.
        self._side_rng, self._photograph_rng = np.random.default_rng(seed).spawn(2)

    def deal(self, placements: Iterable[Placement]) -> list[Placement]:
        return [replace(one, good_faces=self._good_faces(one)) for one in placements]

    def _good_faces(self, placement: Placement) -> tuple[Face, ...]:
        cutout = self._cutouts[placement.cutout]
        if cutout.is_broken:
            return ()
        # A canary that no camera could see would prove nothing.
        sides = self._seen_sides if cutout.truth is Truth.CANARY else self._sides
        own_side = sides[int(self._side_rng.random() * len(sides))]
        shown = {own_side: placement.cutout}
        for side in self._sides:
            if side not in shown:
                shown[side] = self._another(shown, side)
        del shown[own_side]
        return tuple(Face(side, index, self._angle_deg(placement, index)) for side, index in shown.items())

    def _another(self, shown: dict[Sees, int], side: Sees) -> int:
        """A good photograph. If the product has two different faces, it is of the one not yet shown."""
        choice = [index for index in self._good if index not in shown.values()] or self._good
        if side in OPPOSITE and OPPOSITE[side] in shown:
            faces = _faces_of(self._cutouts)
            choice = [index for index in choice if faces[index] != faces[shown[OPPOSITE[side]]]] or choice
        return choice[self._photograph_rng.integers(len(choice))]

    def _angle_deg(self, placement: Placement, index: int) -> float:
        """That which lays this photograph's long axis on the tablet's."""
        own, other = (self._cutouts[at].contour.axis_deg for at in (placement.cutout, index))
        turn_deg = (other - own + 90) % 180 - 90
        return drawn_angle_deg(round((placement.angle_deg + turn_deg) * ANGLES / 360))


@lru_cache(maxsize=1)
def _faces_of(cutouts: tuple[Cutout, ...]) -> list[int]:
    """Which of the product's faces each shows. All are 0 if the good ones look alike."""
    signatures = [signature(cutout.pixels, cutout.contour) for cutout in cutouts]
    good = [index for index, cutout in enumerate(cutouts) if cutout.truth is Truth.GOOD][:PHOTOS_MEASURED]
    contour = cutouts[good[0]].contour
    oblong = contour.length > OBLONG_RATIO * contour.width
    template = learn_template([signatures[index] for index in good], oblong=oblong)
    misfits = RotationMatcher(template, oblong=oblong).misfits(signatures)
    faces: list[int] = misfits.min(axis=2).argmin(axis=1).tolist()
    return faces
