"""Chooses the rim's way across the rays: near the silhouette, unless the evidence is plainly elsewhere.

Each table has a row for each distance outward, and a column for each ray. The silhouette lies in the middle
row. `motions` says how far each ray's rim moves with each of the five parts of a `motion`.
"""

from typing import Any

import numpy as np

from pillgate.imaging.compiled import Doubles1, Doubles2, Flags1, Indices1, Indices2, Singles2, helper, kernel
from pillgate.imaging.pixels import Floats, Mask

SURE_STEP = 36  # levels; in placing the silhouette, a stronger one counts for no more
FAR_WEIGHT = 0.4  # of the root of a step far from the silhouette
FAINTEST_STEP = 2  # levels; from there to a plain step, the belt's texture decides what is seen
NOISE_MARGIN = 2.5
STIFFNESS = 0.5  # keeps a motion that no ray shows at zero
PARTS = 5


@kernel
def best_move(roots: Singles2, moved: Indices2) -> int:
    """Which row of `moved` meets the most evidence. Each holds places in the flattened table of its roots.

    The evidence is first spread over 5 rows and 5 rays, so that a coarse move finds it.
    """
    rows, rays = roots.shape
    spread, summed = np.empty((rows, rays), np.float32), np.empty(rays + 4, np.float32)
    for row in range(rows):
        for ray in range(rays):
            total = np.float32(0)
            for step in range(-1, 2):
                other = rows - 1 - abs(rows - 1 - abs(row + step))  # mirrored at both ends
                inner, outer = roots[max(other - 1, 0), ray], roots[min(other + 1, rows - 1), ray]
                total += min(max(inner, roots[other, ray], outer), np.float32(SURE_STEP**0.5))
            summed[ray + 2] = total
        summed[0], summed[1], summed[-2], summed[-1] = summed[4], summed[3], summed[-4], summed[-5]
        for ray in range(rays):
            total = summed[ray] + summed[ray + 1] + summed[ray + 2]
            spread[row, ray] = total + summed[ray + 3] + summed[ray + 4]
    flat, best, most = spread.reshape(-1), 0, -1.0
    for move in range(len(moved)):
        met = 0.0
        for probe in range(moved.shape[1]):
            met += flat[np.uint64(moved[move, probe])]
        if met > most:
            best, most = move, met
    return best


@kernel
def far_prior(expected: Doubles1, edges: Singles2, may_be_inside: Flags1, cell_px: int, plain: int) -> Floats:
    """Where a step far from the silhouette may be the rim: the bottom of a chip, or a lump's end.

    `edges` are steps into foreign colours, and `plain` the levels of one that is beyond doubt.
    """
    rows, rays = edges.shape
    prior = np.empty((rows, rays), np.float32)
    has_ended, has_begun = np.zeros(rays, np.int32), np.zeros(rays, np.int32)
    for row in range(rows):
        for ray in range(rays):
            apart, edge = np.float32(row - rows // 2) - np.float32(expected[ray]), edges[row, ray]
            is_near, ends = apart > np.float32(-cell_px / 2), edge > np.float32(plain)
            has_ended[ray] |= ends & is_near
            # Past a gap, a slight step begins another object. With no gap, print makes such steps too.
            after_gap = (has_ended[ray] > 0) & (edge < np.float32(-plain / 2))
            has_begun[ray] |= after_gap | (is_near & (edge < np.float32(-3 * plain)))
            is_inside = apart < np.float32(0)
            may_be_rim = (is_inside & may_be_inside[ray]) | (~is_inside & ends & (has_begun[ray] == 0))
            prior[row, ray] = np.float32(FAR_WEIGHT) if may_be_rim else np.float32(0)
    return prior


@kernel
def best_path(
    roots: Singles2, far: Singles2, motions: Doubles2, coarse: Doubles1, cell_px: float, is_wary: bool
) -> tuple[Floats, Floats]:
    """The rim's row on each ray, and the motion of the silhouette that comes nearest to it.

    `is_wary` weighs against a mistake inward, which hides a part of the tablet.
    """
    rays, middle = roots.shape[1], len(roots) // 2
    expected, errors, weights = _moved(motions, coarse, PARTS), np.empty(rays), np.empty(rays, np.float32)
    rows = _best_rows(roots, np.inf, expected, cell_px, far, is_wary)
    for ray in range(rays):
        errors[ray], weights[ray] = rows[ray] - middle - expected[ray], roots[rows[ray], ray]
    usual = _middle(weights) + 1e-3
    for ray in range(rays):
        weights[ray] = min(weights[ray] / usual, 1) ** 2

    # Least squares, twice, with less weight on rays that fit badly: a chip must not move the rest.
    motion = _fitted(motions, errors, weights, np.zeros(PARTS), cell_px)
    motion = _fitted(motions, errors, weights, motion, cell_px / 4)
    for part in range(PARTS):
        motion[part] += coarse[part]

    expected = _moved(motions, motion, PARTS)
    rows = _best_rows(roots, usual, expected, cell_px / 2, far, is_wary)
    for ray in range(rays):
        errors[ray] = rows[ray] - middle - expected[ray]
    path = np.empty(rays, np.int64)
    for ray in range(rays):
        path[ray] = np.rint(expected[ray] + _without_grains(errors, ray)) + middle
    return path, motion


@helper
def _moved(motions: Floats, motion: Floats, parts: int) -> Floats:
    """Each ray's rim, in pixels outward, after the first so many parts of a motion."""
    offsets = np.zeros(len(motions))
    for ray in range(len(motions)):
        for part in range(parts):
            offsets[ray] += motions[ray, part] * motion[part]
    return offsets


@helper
def _best_rows(
    roots: Floats, usual: float, expected: Floats, slack_px: float, far: Floats, is_wary: bool
) -> Floats:
    rows, rays = roots.shape
    best, highest = np.zeros(rays, np.int32), np.zeros(rays, np.float32)
    for row in range(rows):
        for ray in range(rays):
            apart = (np.float32(row - rows // 2) - np.float32(expected[ray])) / np.float32(slack_px)
            prior = np.float32(1) / (np.float32(1) + apart * apart)
            prior = prior * prior if is_wary & (apart < np.float32(0)) else prior
            # A bright grain beside a dim rim must count for little more than a rim does.
            root = min(roots[row, ray], np.float32(usual) + roots[row, ray] / np.float32(8))
            # Where there is no edge at all, the constant keeps the rim on the silhouette.
            score = (root + np.float32(0.5)) * max(prior, far[row, ray])
            best[ray] = np.int32(row) if score > highest[ray] else best[ray]
            highest[ray] = max(highest[ray], score)
    return best


@helper
def _fitted(motions: Floats, errors: Floats, weights: Floats, guess: Floats, slack_px: float) -> Floats:
    """The motion that best explains the errors. A ray counts for less, the worse `guess` explains it."""
    equations, explained = np.zeros((PARTS, PARTS + 1)), _moved(motions, guess, PARTS)
    for ray in range(len(motions)):
        weight = weights[ray] / (1 + ((errors[ray] - explained[ray]) / slack_px) ** 2)
        for part in range(PARTS):
            share = weight * motions[ray, part]
            equations[part, PARTS] += share * errors[ray]
            for other in range(PARTS):
                equations[part, other] += share * motions[ray, other]
    return _solved(equations)


@helper
def _solved(equations: Floats) -> Floats:
    """By Gauss and Jordan. With the stiffness they are positive definite, so they need no pivoting."""
    for part in range(PARTS):
        equations[part, part] += STIFFNESS
    for part in range(PARTS):
        for other in range(PARTS):
            factor = 0 if other == part else equations[other, part] / equations[part, part]
            for column in range(PARTS + 1):
                equations[other, column] -= factor * equations[part, column]
    solution = np.empty(PARTS)
    for part in range(PARTS):
        solution[part] = equations[part, PARTS] / equations[part, part]
    return solution


@kernel
def rim_on_path(
    path: Indices1,
    edges: Singles2,
    evidence: Singles2,
    motions: Doubles2,
    motion: Doubles1,
    cell_px: int,
    plain: int,
) -> tuple[Floats, Floats, Mask]:
    """For each ray: the rim's pixels outward, its evidence less where it strays, and whether its edge shows.

    `edges` are those that `edges_at` found on the path.
    """
    rays, middle = len(path), len(evidence) // 2
    heights, outside, exact_rows = edges[0], edges[1], edges[2]
    least = min(max(FAINTEST_STEP, NOISE_MARGIN * _middle(outside)), plain)
    expected, rigid = _moved(motions, motion, PARTS), _moved(motions, motion, 3)
    seen, errors, steady = np.empty(rays, np.bool_), np.empty(rays), np.empty(rays)
    for ray in range(rays):
        seen[ray] = _without_grains(heights, ray) > least
        errors[ray] = exact_rows[ray] - middle - expected[ray] if seen[ray] else 0
    for ray in range(rays):
        steady[ray] = expected[ray] + _without_grains(errors, ray)
    offsets, fitting = np.empty((rays, 1), np.float32), np.empty(rays)
    for ray in range(rays):
        offsets[ray, 0] = (steady[ray - 1] + steady[ray] + steady[ray + 1 - rays]) / 3
        strain = (offsets[ray, 0] - rigid[ray]) / cell_px
        fitting[ray] = evidence[path[ray], ray] / (1 + 4 * strain * strain)
    return offsets, fitting, seen


@helper
def _without_grains(values: Floats, ray: int) -> Any:
    """The median of five rays, round the curve. A grain of powder against the rim crosses two."""
    a, b = values[ray - 2], values[ray - 1]
    c, d = values[ray + 1 - len(values)], values[ray + 2 - len(values)]
    # The lowest and the highest of four cannot be the median of five.
    one, other = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(one, other), min(max(one, other), values[ray]))


@helper
def _middle(values: Floats) -> float:
    """The median of values that are not negative. Among so few, counting is quicker than sorting."""
    middle = np.float32(0)
    for at in range(len(values)):
        if values[at] > middle:
            below = np.int32(0)
            for other in range(len(values)):
                below = np.int32(below + (values[other] < values[at]))
            middle = values[at] if below <= len(values) // 2 else middle
    return float(middle)
