"""Learns a product's silhouette from a few pictures, with no outline given.

Each of many thresholds proposes a silhouette, which is then fitted to the pictures' edges. A tablet is
rigid and its rim is sharp, while a shadow follows the lamp and is soft. So the right one fits best.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import mode
from typing import NamedTuple

import cv2
import numpy as np

from pillgate.imaging.alignment import placement
from pillgate.imaging.background import DEEPEST_SHADOW, Background, evenly_lit
from pillgate.imaging.fragments import DUST_SHARE_OF_TABLET, LEAST_CONTRAST, Surroundings
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.resampling import shrunk
from pillgate.imaging.segmentation import (
    WORKING_SIDE_PX,
    Contour,
    belt_colour,
    find_contours,
    measure,
)
from pillgate.imaging.silhouette.evidence import BESIDE_PX
from pillgate.imaging.silhouette.model import (
    STORED_POINTS,
    Silhouette,
    Threshold,
    resampled,
    smoothed,
)
from pillgate.imaging.silhouette.segmenter import LEAST_BLOB_SHARE, Fit, PreparedPicture, Segmenter, blobs_in

PICTURES = 16
TRIAL_PICTURES = 6  # each proposal is tried on these
THRESHOLDS = [
    Threshold(shadow=shadow, level=level)
    for shadow, level in product((0, 0.3, DEEPEST_SHADOW, 1), (4, 6, 10, 16, 25, 40, 64, 100))
]
EXCERPT_LENGTH_PX = 450
PROPOSAL_CELLS = 64  # along a tablet
SAME_SIZE_SHARE = 0.05
ROUNDS = 3
# Along, and across.
RESHAPINGS = np.array([(1, 0.88), (0.95, 0.76), (0.9, 1), (0.8, 1), (0.9, 0.9), (1.12, 1.16)], np.float32)
SURE_GAIN = 1.02
LEAST_ON_CIRCLE = 0.45  # of the rim
ROUND_TOLERANCE, WIDEST_BEVEL = 0.02, 0.25  # of the radius
LEAST_AREA_PX, LEAST_SOLIDITY, MOST_SLENDER = 36, 0.7, 10
LEAST_SEEN, HOPELESS_SEEN = 0.75, 0.3  # of a rim
SECOND_HALF_GAIN = 1.3  # in area
SECOND_HALF_THICKNESS = 0.6  # of the first half's width; a shadow is thinner
COLOUR_DEPTHS_PX = BESIDE_PX, 6, 10
COLOURS, RAREST_COLOUR = 8, 0.02
SHADOW_SPARE = 0.12
HIGHER_CONTRASTS = 24, 32, 48
ROUTINELY_LITTERED, SELDOM_LITTERED = 0.34, 0.13  # shares of the pictures


@dataclass(frozen=True)
class _Trial:
    """A silhouette, and how it fits one object in each of some pictures."""

    segmenter: Segmenter
    scenes: list[PreparedPicture]
    fits: list[Fit]

    @property
    def silhouette(self) -> Silhouette:
        return self.segmenter.silhouette

    @property
    def area(self) -> float:
        return self.segmenter.shape.area * self.segmenter.shape.shrink**2

    @property
    def evidence(self) -> float:
        return float(np.mean([np.log1p(fit.rim.evidence).mean() for fit in self.fits]))

    @property
    def seen(self) -> float:
        return float(np.median([fit.rim.seen.mean() for fit in self.fits]))

    def littered(self, contrast: int) -> float:
        """The share of its pictures in which something other than belt and shadow lies beside it."""
        dust_px = DUST_SHARE_OF_TABLET * self.segmenter.shape.area**0.5

        silhouette = self.silhouette.model_copy(update={"fragment_contrast": contrast})

        def is_littered(scene: PreparedPicture, fit: Fit) -> bool:
            contour = measure(fit.rim.points, 1, scene.picture.shape)
            beside = Surroundings(scene.picture, contour, [], 0, dust_px, silhouette)
            return beside.marks_at_rim(Background(scene.background.colour, deepest=1)) is None

        return float(np.mean(list(map(is_littered, self.scenes, self.fits))))

    def rank(self) -> tuple[bool, float]:
        """An outline within the tablet may have the sharper edge, but it leaves the rest lying beside it."""
        return self.seen >= LEAST_SEEN and self.littered(LEAST_CONTRAST) < 0.5, self.evidence

    def outline(self, index: int) -> Floats:
        """In the picture's own pixels."""
        points: Floats = (self.fits[index].rim.points + 0.5) * self.segmenter.shape.shrink - 0.5
        return points

    def refitted(self) -> Silhouette | None:
        """None if the fits agree on no shape."""
        rims = [(fit.rim.points - fit.pose[:2]) @ fit.pose.rotation.T for fit in self.fits]
        points = smoothed(np.median(rims, axis=0).astype(np.float32), 3) * self.segmenter.shape.shrink
        if not _is_compact(points):
            return None
        return self.silhouette.model_copy(update={"points": _centred(_completed_if_round(points))})


def learn_silhouette(pictures: Iterable[Picture]) -> Silhouette | None:
    """None if no object lies whole in most of them."""
    excerpts = list(map(_excerpt, pictures))
    shrink = mode(excerpt.shrink for excerpt in excerpts)
    views = [excerpt.pixels for excerpt in excerpts if excerpt.shrink == shrink]
    length_px = np.median([excerpt.length_px for excerpt in excerpts]) / shrink
    few = views[:: max(1, len(views) // TRIAL_PICTURES)][:TRIAL_PICTURES]
    proposals = _proposals(few, max(1, round(length_px / PROPOSAL_CELLS)))
    trials = [trial for proposal in proposals if (trial := _settled(proposal, few, ROUNDS))]
    if not trials:
        return None
    best = max(trials, key=_Trial.rank)
    best = max((trial for trial in trials if _completes(trial, best)), key=_Trial.rank, default=best)
    best = _reshaped(best, few)
    # Known, a deep shadow no longer counts as a part of the tablet.
    silhouette = best.silhouette.model_copy(update={"deepest_shadow": _deepest_shadow(best)})
    silhouette = (_settled(silhouette, views, 2) or best).silhouette
    best = _tried(silhouette, views) or best
    inner = [fit.rim.colours(-inward)[0] for fit in best.fits for inward in COLOUR_DEPTHS_PX]
    silhouette = Silhouette(
        points=silhouette.points,
        threshold=_best_threshold(best),
        colours=_main_colours(np.concatenate(inner)),
        deepest_shadow=_deepest_shadow(best),
    )
    best = _tried(silhouette, views) or best
    rest = {
        "points": _centred(np.array(silhouette.points, np.float32) * shrink),
        "shadow_alike": _shadow_alike(best),
        "fragment_contrast": _fragment_contrast(best),
    }
    return silhouette.model_copy(update=rest)


class _Excerpt(NamedTuple):
    pixels: Picture
    shrink: int
    length_px: float  # of its largest object, before shrinking


def _excerpt(picture: Picture) -> _Excerpt:
    """Of a large picture, only the belt round one object is kept, and no finer than is needed."""
    whole = [contour for contour in find_contours(picture) if not contour.cut_off]
    if not whole:  # the tablet is faint, and is taken to fill a fair part of its picture
        length_px = min(picture.shape[:2]) / 2
    else:
        length_px, (x, y) = whole[0].length, whole[0].centre
        reach = max(WORKING_SIDE_PX / 2, 1.5 * length_px)
        if max(picture.shape[:2]) > 2 * reach:
            picture = picture[
                max(0, int(y - reach)) : int(y + reach), max(0, int(x - reach)) : int(x + reach)
            ]
    shrink = 2 ** max(0, round(np.log2(length_px / EXCERPT_LENGTH_PX)))
    return _Excerpt(shrunk(picture, shrink).copy(), shrink, length_px)


def _reshaped(trial: _Trial, pictures: Sequence[Picture]) -> _Trial:
    """Every proposal may have held a shadow as dark as the tablet, or have ended at a bevel."""
    points = np.array(trial.silhouette.points, np.float32)
    others = (trial.silhouette.model_copy(update={"points": _centred(points * by)}) for by in RESHAPINGS)
    trials = [one for silhouette in others if (one := _settled(silhouette, pictures, ROUNDS))]
    to_beat = trial.rank()[0], SURE_GAIN * trial.evidence
    better = [one for one in trials if one.rank() > to_beat and one.seen >= LEAST_SEEN]
    return max(better, key=_Trial.rank, default=trial)


def _typical(blobs: Sequence[Contour]) -> Contour | None:
    """Of several tablets, the middle one by size: neither two that touch nor a broken one."""
    whole = [blob for blob in blobs if not blob.cut_off]
    large = [blob for blob in whole if blob.area > whole[0].area / 3]
    return large[(len(large) - 1) // 2] if large else None


def _proposals(pictures: Sequence[Picture], cell_px: int) -> Iterator[Silhouette]:
    """For each threshold, circles and outlines from its typical blob. Each size comes once."""
    views = [
        evenly_lit(shrunk(picture, cell_px)) for picture in pictures if min(picture.shape[:2]) >= 4 * cell_px
    ]
    belts = [belt_colour(view) for view in views]
    known: list[Floats] = []
    diameters: list[float] = []
    for threshold in THRESHOLDS:
        blobs = (blobs_in(view, belt, threshold, cell_px) for view, belt in zip(views, belts, strict=True))
        largest = [blob for found in blobs if (blob := _typical(found))]
        if 2 * len(largest) <= len(pictures):
            continue
        typical = sorted(largest, key=lambda blob: blob.area)[len(largest) // 2]
        if typical.area < (6 * cell_px) ** 2:
            continue
        # A round tablet is as wide as it is with its shadow, and as long as that shadow's crescent.
        for diameter in (typical.length, typical.width) if typical.length < 3 * typical.width else ():
            if all(abs(diameter / other - 1) > SAME_SIZE_SHARE for other in diameters):
                diameters.append(diameter)
                yield Silhouette(points=_centred(_circle(diameter / 2)), threshold=threshold)
        for points in cv2.convexHull(typical.points)[:, 0], typical.points:
            rough = measure(points, 1, (0, 0))
            size = np.array([rough.length, rough.width, rough.area**0.5])
            is_known = any(np.abs(size / other - 1).max() < SAME_SIZE_SHARE for other in known)
            if _is_compact(points) and not is_known:
                known.append(size)
                points = smoothed(resampled(points, STORED_POINTS), 5)
                yield Silhouette(points=_centred(points), threshold=threshold)


def _completed_if_round(points: Floats) -> Floats:
    """A round tablet's dark side is at one place in every picture, so no picture shows its rim there."""
    centre, radius = cv2.minEnclosingCircle(points)
    spokes = points - np.array(centre, np.float32)
    lengths = np.hypot(*spokes.T)
    on_circle = lengths > radius - max(1, ROUND_TOLERANCE * radius)
    if on_circle.mean() < LEAST_ON_CIRCLE or lengths.min() < (1 - WIDEST_BEVEL) * radius:
        return points
    return _circle(float(np.median(lengths[on_circle])))


def _circle(radius: float) -> Floats:
    turns = np.linspace(0, 2 * np.pi, STORED_POINTS, endpoint=False, dtype=np.float32)
    circle: Floats = radius * np.column_stack([np.cos(turns), np.sin(turns)])
    return circle


def _is_compact(points: Floats) -> bool:
    """As every tablet is, unlike a crescent of shadow or a scratch."""
    area, hull = cv2.contourArea(points), cv2.contourArea(cv2.convexHull(points))
    _, radius = cv2.minEnclosingCircle(points)
    return area > max(LEAST_AREA_PX, LEAST_SOLIDITY * hull, 4 * radius**2 / MOST_SLENDER)


def _centred(points: Floats) -> tuple[tuple[float, float], ...]:
    contour = measure(points, 1, (0, 0))
    level = cv2.transform(points[None], placement(contour.centre, contour.axis_deg, 1, (0, 0)))[0]
    return tuple((round(x, 2), round(y, 2)) for x, y in resampled(level, STORED_POINTS).tolist())


def _settled(silhouette: Silhouette, pictures: Sequence[Picture], rounds: int) -> _Trial | None:
    """Fits the silhouette to the pictures and the silhouette to the fits, by turns."""
    trial = _tried(silhouette, pictures, is_rough=True)
    for _ in range(rounds):
        if not trial or trial.seen < HOPELESS_SEEN or not (refitted := trial.refitted()):
            return None
        trial = _tried(refitted, pictures, is_rough=True)
    return trial


def _tried(silhouette: Silhouette, pictures: Sequence[Picture], *, is_rough: bool = False) -> _Trial | None:
    segmenter, scenes, fits = Segmenter(silhouette, is_rough=is_rough), [], []
    for picture in pictures:
        if min(picture.shape[:2]) < 4 * segmenter.shape.cell_px * segmenter.shape.shrink:
            continue
        scene = segmenter.scene(picture)
        if blobs := segmenter.blobs(scene):
            scenes.append(scene)
            fits.append(segmenter.fit(scene, _typical(blobs) or blobs[0]))
    return _Trial(segmenter, scenes, fits) if 2 * len(fits) > len(pictures) else None


def _completes(whole: _Trial, half: _Trial) -> bool:
    """Whether it adds a faint part of the tablet, such as a capsule's other half, and not a shadow."""
    if whole.area < SECOND_HALF_GAIN * half.area or whole.seen < LEAST_SEEN:
        return False
    width = half.segmenter.shape.sides[1] * half.segmenter.shape.shrink
    thicknesses = []
    for index in range(min(len(whole.fits), len(half.fits))):
        left, top, columns, rows = cv2.boundingRect(whole.outline(index).astype(np.float32))
        added = np.zeros((rows + 2, columns + 2), np.uint8)
        for trial, value in (whole, 1), (half, 0):
            cv2.fillPoly(
                added, [np.rint(trial.outline(index) - (left - 1, top - 1)).astype(np.int32)], (value,)
            )
        thicknesses.append(2 * cv2.distanceTransform(added, cv2.DIST_L2, 3).max())
    return bool(np.median(thicknesses) > SECOND_HALF_THICKNESS * width)


def _deepest_shadow(trial: _Trial) -> float:
    def depth(scene: PreparedPicture, fit: Fit) -> float:
        lift = scene.background.split(
            np.vstack([fit.rim.colours(BESIDE_PX), fit.rim.colours(2 * BESIDE_PX)])
        ).lift
        return -float(np.quantile(lift, 0.03)) / (scene.background.level + 1)

    deepest = np.quantile(list(map(depth, trial.scenes, trial.fits)), 0.9)
    return round(float(np.clip(deepest + SHADOW_SPARE, DEEPEST_SHADOW, 1)), 2)


def _shadow_alike(trial: _Trial) -> float:
    shares = [
        trial.segmenter.beside(scene, fit.blob, measure(fit.rim.points, 1, scene.picture.shape)).alike
        for scene, fit in zip(trial.scenes, trial.fits, strict=True)
    ]
    return round(float(np.quantile(shares, 0.8)), 2)


def _fragment_contrast(trial: _Trial) -> int:
    """Higher than usual only if the light itself draws marks beside the tablets, as by their reflections."""
    if trial.littered(LEAST_CONTRAST) <= ROUTINELY_LITTERED:
        return LEAST_CONTRAST
    return next(
        (level for level in HIGHER_CONTRASTS if trial.littered(level) <= SELDOM_LITTERED), LEAST_CONTRAST
    )


def _main_colours(pixels: Picture) -> tuple[tuple[int, int, int], ...]:
    # It starts from bands of brightness, so that no random number is drawn.
    labels = (pixels.sum(axis=1).argsort().argsort() * COLOURS // len(pixels)).astype(np.int32)
    rounds = cv2.TERM_CRITERIA_MAX_ITER, 20, 0
    _, labels, centres = cv2.kmeans(
        pixels.astype(np.float32), COLOURS, labels[:, None], rounds, 1, cv2.KMEANS_USE_INITIAL_LABELS
    )
    common = np.bincount(labels.ravel(), minlength=COLOURS) >= RAREST_COLOUR * len(pixels)
    return tuple((red, green, blue) for red, green, blue in np.rint(centres[common]).astype(int).tolist())


def _best_threshold(trial: _Trial) -> Threshold:
    """One whose blobs are the tablets, and would still be if the belt's level moved."""
    cell_px = trial.segmenter.shape.cell_px

    def filled(points: Floats, shape: tuple[int, ...]) -> Mask:
        corners = np.rint((points + 0.5) / cell_px - 0.5).astype(np.int32)
        return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [corners], (1,))

    def overlap(threshold: Threshold, scene: PreparedPicture, fit: Fit) -> float:
        """Intersection over union, where every small blob counts as wrong."""
        blobs = blobs_in(scene.cells, scene.background.colour, threshold, cell_px)
        tablet = filled(fit.rim.points, scene.cells.shape)
        best, stray = 0.0, 0.0
        for blob in blobs[:32]:
            mask = filled(blob.points, scene.cells.shape)
            best = max(best, np.count_nonzero(mask & tablet) / np.count_nonzero(mask | tablet))
            if not (mask & tablet).any() and not _is_tablet_sized(blob, trial):
                stray += blob.area / trial.segmenter.shape.area
        return best - stray / LEAST_BLOB_SHARE / 4

    scores = np.array(
        [
            np.mean([overlap(threshold, *one) for one in zip(trial.scenes, trial.fits, strict=True)])
            for threshold in THRESHOLDS
        ]
    ).reshape(4, -1)
    # Among near equals, a high level leaves out the dirt to come, and leaving out shadows saves a search.
    beside = np.pad(scores, ((0, 0), (1, 1)), "edge")
    steady = (beside[:, :-2] + 4 * scores + beside[:, 2:]) / 6
    liking = np.array([[0], [0.01], [0.02], [0]]) + 0.02 * np.arange(scores.shape[1])
    return THRESHOLDS[int((steady + liking).argmax())]


def _is_tablet_sized(blob: Contour, trial: _Trial) -> bool:
    return 0.7 < blob.area / trial.segmenter.shape.area < 1.4
