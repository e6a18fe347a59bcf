"""Finds whether a product has two unlike faces, and gives each face one number in every camera.

Any pictures can be split in two. The halves count as faces only if hardly a tablet lies between them, and
if the angle to the lamp does not explain them. A capsule that rolls shows every state in between.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.progress import Progress, of_camera
from pillgate.core.scanning import Sees
from pillgate.imaging.alignment import FEWEST_OF_A_FACE, learn_two_faces
from pillgate.imaging.colour import FACE_DELTA_E
from pillgate.imaging.pixels import Floats
from pillgate.inference.faces import ANGLES, LEAST_READING, Cue, FaceReader, Faces, LookMatcher, relief_of
from pillgate.training.cameras import CameraPictures
from pillgate.training.dataset import Dataset

SEEDS, ROUNDS = 60, 5
MOST_LOOKS = 400
BLUR_CELLS = 1.0
BROAD_SHARE = 0.5  # a lamp leaves twice as much in broad looks as beyond its fit
MOST_UNCLEAR = 0.05  # of the tablets
PAIRING_MARGIN = (
    0.7  # the better way to pair two cameras' faces leaves at most this share of the other's misfit
)
FACES_ALIKE = "Or add --faces 1, to judge each view by itself."


@dataclass(frozen=True)
class Evidence:
    """What two halves must show to count as faces."""

    least_share: float  # of the tablets, in the smaller half
    clear_reading: float  # which all but a few tablets reach
    least_gap: dict[Cue, float]  # the squared distance between their looks


UNASKED = Evidence(0.2, 0.5, {"imprint": 0.05, "colour": FACE_DELTA_E**2})
# With --faces 2, or once another camera has shown that there are two.
ASKED = Evidence(0, LEAST_READING, {"imprint": 0.03, "colour": (FACE_DELTA_E / 2) ** 2})


@dataclass(frozen=True)
class Halves:
    faces: Faces
    sides: Floats  # each tablet's
    readings: Floats  # 1 for the usual tablet of its own side
    gap: float  # between the two looks, less what the lamp explains

    def are_faces(self, evidence: Evidence) -> bool:
        return bool(
            np.bincount(self.sides).min() >= evidence.least_share * len(self.sides)
            and self.gap >= evidence.least_gap[self.faces.told_by]
            and np.mean(self.readings < evidence.clear_reading) <= MOST_UNCLEAR
        )


@dataclass(frozen=True)
class FaceCounts:
    """Of one camera's tablets."""

    told_by: Cue
    first: int
    second: int
    unclear: int


def check_faces_option(cameras: Sequence[CameraPictures], faces: int | None) -> None:
    if faces == 2 and not _sees_both(cameras):
        raise BadInput(
            "--faces 2 needs the pictures of a camera that sees the top, and of one that sees the underside. "
            "Add them, or leave it out."
        )


def _sees_both(cameras: Sequence[CameraPictures]) -> bool:
    return {Sees.TOP, Sees.UNDERSIDE} <= {camera.sees for camera in cameras}


def learn_faces(datasets: Sequence[Dataset], faces: int | None, progress: Progress) -> None:
    """Sets the `faces` of those that see the top or the underside, if the product has two."""
    if faces == 1 or not _sees_both([dataset.camera for dataset in datasets]):
        return
    facing = [dataset for dataset in datasets if dataset.camera.sees in (Sees.TOP, Sees.UNDERSIDE)]
    found = _found_by_all(facing, is_asked=faces == 2)
    for dataset, own in zip(facing, found, strict=False):
        dataset.faces = numbered_as(found[0], own, (facing[0].camera.name, dataset.camera.name))
        _align_each_face(dataset, of_camera(dataset.camera.name, progress))


def count_faces(dataset: Dataset) -> FaceCounts | None:
    if not dataset.faces:
        return None
    shown = [face for path in dataset.crops for face in dataset.faces_in(path)]
    return FaceCounts(dataset.faces.told_by, shown.count(0), shown.count(1), shown.count(None))


def _found_by_all(datasets: Sequence[Dataset], *, is_asked: bool) -> list[Faces]:
    """For each, or for none. A check that only one camera could make would let a wrong tablet pass."""
    blind = None
    for cue in UNASKED.least_gap:
        each = [_halves_of(dataset, cue) for dataset in datasets]
        if is_asked or any(halves and halves.are_faces(UNASKED) for halves in each):
            found = [halves.faces if halves and halves.are_faces(ASKED) else None for halves in each]
            if all(found):
                return list(filter(None, found))
            blind = blind or datasets[found.index(None)]
    if blind:
        others = "" if is_asked else ", though another camera's do"
        raise BadInput(
            f"The pictures of camera {blind.camera.name} show no two faces that can be told apart{others}. "
            f"Feed the tablets either way up, and light their imprints better. {FACES_ALIKE}"
        )
    return []


def _halves_of(dataset: Dataset, cue: Cue) -> Halves | None:
    geometry = dataset.product.geometry
    seen = [one for path in dataset.crops for one in dataset.face_samples[path]]
    if not seen:  # as of a two-tone capsule, which has no faces
        return None
    seen = [seen[at] for at in np.random.default_rng(0).permutation(len(seen))[:MOST_LOOKS]]
    turns = 1 if cue == "colour" else 2 if geometry.oblong else ANGLES
    looks, axes_deg = np.array([one.looks[cue] for one in seen]), np.array([one.axis_deg for one in seen])
    return split_in_two(looks, axes_deg, cue, turns)


def split_in_two(looks: Floats, axes_deg: Floats, cue: Cue, turns: int) -> Halves | None:
    """By two-means, with each look turned to fit. None if one half is too rare."""
    usual = _seeds(looks, turns)
    for _ in range(ROUNDS):
        misfits = LookMatcher(usual, turns).misfits(looks)
        sides, best = np.divmod(misfits.reshape(len(looks), -1).argmin(axis=1), turns)
        if np.bincount(sides, minlength=2).min() < FEWEST_OF_A_FACE:
            return None
        aligned = _turned_back(looks, best, turns)
        usual = np.stack([aligned[sides == side].mean(axis=0) for side in (0, 1)])
    first, second = usual.astype(float).round(4).tolist()
    gains = np.subtract(*LookMatcher(usual, turns).misfits(looks).min(axis=2).T)
    low, high = (float(np.median(gains[sides == side])) for side in (0, 1))
    faces = Faces(told_by=cue, looks=(first, second), turns=turns, usual_gains=(low, high))
    readings = FaceReader(faces).readings(looks) * (2 * sides - 1)
    if cue == "colour":
        return Halves(faces, sides, readings, _distance(usual, turns))
    # The angles say nothing if each half lies one way to the lamp. Broad looks do, but miss fine differences.
    by_angle = min(
        _gap_beyond_lamp(looks, axes_deg, best + turn * sides, turns, sides) for turn in range(turns)
    )
    return Halves(faces, sides, readings, max(by_angle, BROAD_SHARE * _distance(_broadly(usual), turns)))


def _seeds(looks: Floats, turns: int) -> Floats:
    """The two tablets that are nearest to all the others. An outlier is never one of them."""
    some = looks[np.random.default_rng(0).permutation(len(looks))[:SEEDS]]
    misfits = LookMatcher(some, turns).misfits(some).min(axis=2)
    left = np.minimum(misfits[:, :, None], misfits[:, None, :]).sum(axis=0)
    return some[list(divmod(left.argmin(), len(some)))]


def _turned_back(looks: Floats, best: Floats, turns: int) -> Floats:
    step = looks.shape[2] // turns
    return np.stack([np.roll(look, -turn * step, axis=1) for look, turn in zip(looks, best, strict=True)])


def _distance(two: Floats, turns: int) -> float:
    return float(LookMatcher(two[:1], turns).misfits(two[1:]).min())


def _gap_beyond_lamp(looks: Floats, axes_deg: Floats, best: Floats, turns: int, sides: Floats) -> float:
    """An embossing's shadows move with its angle to the lamp. What that explains is no second face."""
    angles = np.radians(axes_deg) + 2 * np.pi * best / turns
    lamp = np.column_stack([np.cos(angles), np.sin(angles)])
    lamp -= lamp.mean(axis=0)
    prior = 0.05 * len(lamp) * np.eye(2)  # tablets that all lie one way say nothing of the lamp
    # The weights that give one half's mean less the other's.
    step = np.where(sides == 1, 1 / sides.sum(), -1 / (1 - sides).sum())
    step -= lamp @ np.linalg.solve(lamp.T @ lamp + prior, lamp.T @ step)
    return float(np.square(np.tensordot(step, _turned_back(looks, best, turns), 1)).sum())


def _broadly(reliefs: Floats) -> Floats:
    """Blurred, and with each added to itself end for end. The side that the lamp is on then hardly shows."""
    both_ways = (reliefs + np.roll(reliefs, ANGLES // 2, axis=2)) / 2
    blurred = (cv2.GaussianBlur(np.tile(one, 3), (0, 0), BLUR_CELLS) for one in both_ways)
    return np.stack([one[:, ANGLES : 2 * ANGLES] for one in blurred])


def numbered_as(first: Faces, other: Faces, cameras: tuple[str, str]) -> Faces:
    """The other camera's faces, in the order of those that the first sees."""
    ours, theirs = np.array(first.looks), np.array(other.looks)
    if first.told_by == "colour":  # each camera has its own tint, so only the step between the faces counts
        ours, theirs = ours - ours.mean(axis=0), theirs - theirs.mean(axis=0)
    # A photograph from below may not have been flipped back.
    views = [theirs] if first.told_by == "colour" else [theirs, theirs[..., ::-1]]
    matcher = LookMatcher(ours, max(first.turns, other.turns))
    misfits = np.min([matcher.misfits(view).min(axis=2) for view in views], axis=0)
    straight, crossed = np.trace(misfits), np.trace(misfits[::-1])
    if min(straight, crossed) > PAIRING_MARGIN * max(straight, crossed):
        raise BadInput(
            f"Cameras {' and '.join(cameras)} each see two faces, but too differently to tell which is "
            f"which. Light them alike. {FACES_ALIKE}"
        )
    if straight <= crossed:
        return other
    low, high = other.usual_gains
    return other.model_copy(update={"looks": other.looks[::-1], "usual_gains": (-high, -low)})


def _align_each_face(dataset: Dataset, progress: Progress) -> None:
    """The first template was learnt without knowing which tablet shows which face."""
    if not dataset.faces or dataset.faces.told_by != "imprint":
        return
    reliefs = np.array(list(map(relief_of, dataset.signatures)))
    sides = (FaceReader(dataset.faces).readings(reliefs) > 0).astype(int)
    if np.bincount(sides, minlength=2).min() >= FEWEST_OF_A_FACE:
        template = learn_two_faces(dataset.signatures, sides, oblong=dataset.product.geometry.oblong)
        dataset.cut_crops(replace(dataset.product, template=template), progress)
