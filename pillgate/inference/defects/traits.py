"""What tells one kind of mark from another: its shape, its place and its colour, as numbers."""

from typing import NamedTuple

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.defects.appearance import Appearance, detail_of
from pillgate.inference.defects.defect import extent, grown
from pillgate.inference.defects.marks import Blemish

RIM_PX = 3
SURROUND_PX = 8


class Traits(NamedTuple):
    """Lengths are in the crop's pixels, and colours in levels. Recipes know these by name and meaning."""

    length: float
    breadth: float  # across its length, bends and all
    thickness: float  # of its thickest part
    slenderness: float  # its length over its mean thickness
    solidity: float
    pieces: float
    bend: float  # how far its middle strays from a straight line
    jaggedness: float  # and from a smooth curve
    unevenness: float  # of its contrast along its length

    least_depth: float  # from the rim
    most_depth: float
    rim_share: float  # of its length, that it runs along the rim
    usual_detail: float  # of good tablets at its place
    on_print: float  # the share of it that lies where they all have print
    relief: float  # of what it should show, over its contrast
    detail_lost: float  # round it, against those

    contrast: float
    lighter: float  # from -1 if it is all darker than it should be, to 1
    hue_share: float  # of its contrast
    softness: float  # what is left of its contrast just outside it
    mottle: float  # of its own colour, over its contrast
    strangeness: float
    from_backdrop: float
    plainness: float  # from -1 to 1, as it is more like its surroundings than it should be


def traits_of(mark: Blemish, appearance: Appearance) -> Traits:
    left, top, width, height = cv2.boundingRect(mark.mask)
    near = np.s_[
        max(0, top - SURROUND_PX) : top + height + SURROUND_PX,
        max(0, left - SURROUND_PX) : left + width + SURROUND_PX,
    ]
    mismatch, mask = mark.mismatch, mark.mask[near]
    places = np.nonzero(mask)
    points = np.column_stack(places[::-1]).astype(np.float32)
    depth = appearance.depth[mismatch.window][near]
    length = extent(points) + 1
    along, across = _on_own_axes(points)
    differences = mismatch.difference[near][places]
    contrast = float(differences.mean()) + 1
    bend, jaggedness, unevenness = _course(along, across, differences)

    seen, expected = (lab[near][places].astype(np.float32) for lab in (mismatch.seen, mismatch.expected))
    change, colour = seen - expected, _median(seen)
    close, wide = grown(mask, 1), grown(mask, SURROUND_PX)
    fringe, surround = grown(mask, 3) > close, (wide > close) & (depth > RIM_PX)
    ground = _median(mismatch.seen[near][surround]) if surround.any() else colour
    seen_apart, expected_apart = (float(np.linalg.norm(one - ground)) for one in (colour, _median(expected)))
    usual_detail = appearance.detail[mismatch.window][near]
    detail = detail_of(mismatch.seen[near])
    inner = ((wide > 0) & (depth > SURROUND_PX)).astype(np.uint8)
    return Traits(
        length=length,
        breadth=float(np.ptp(across)) + 1,
        thickness=float(cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3).max()),
        slenderness=length**2 / len(points),
        solidity=min(1, len(points) / (cv2.contourArea(cv2.convexHull(points)) + length)),
        pieces=cv2.connectedComponents(mask)[0] - 1,
        bend=bend,
        jaggedness=jaggedness,
        unevenness=unevenness,
        least_depth=float(depth[places].min()),
        most_depth=float(depth[places].max()),
        rim_share=len(np.unique(np.rint(along[depth[places] < RIM_PX]))) / length,
        usual_detail=float(usual_detail[places].mean()),
        on_print=float(appearance.printed[mismatch.window][near][places].mean()),
        relief=float(np.ptp(mismatch.expected[near][close > 0, 0])) / contrast,
        detail_lost=float(np.log((cv2.mean(usual_detail, inner)[0] + 1) / (cv2.mean(detail, inner)[0] + 1))),
        contrast=contrast,
        lighter=float(change[:, 0].sum() / (np.abs(change[:, 0]).sum() + 1)),
        hue_share=float(np.linalg.norm(change[:, 1:].mean(axis=0))) / contrast,
        softness=float(np.median(mismatch.difference[near][fringe])) / contrast if fringe.any() else 1,
        mottle=float(np.abs(seen - colour).sum(axis=1).mean()) / contrast,
        strangeness=float(appearance.strangeness(mismatch.seen[near][places]).mean()),
        from_backdrop=float(np.linalg.norm(colour - appearance.backdrop)),
        plainness=(expected_apart - seen_apart) / (expected_apart + seen_apart + 4),
    )


def _median(colours: Floats) -> Floats:
    median: Floats = np.sort(colours, axis=0)[len(colours) // 2].astype(np.float32)
    return median


def _on_own_axes(points: Floats) -> tuple[Floats, Floats]:
    centred = points - points.mean(axis=0)
    across, along = (centred @ np.linalg.eigh(centred.T @ centred)[1]).T
    return along, across


def _course(along: Floats, across: Floats, differences: Floats) -> tuple[float, float, float]:
    """Its bend, jaggedness and unevenness, from slices two pixels long."""
    slices = ((along - along.min()) / 2).astype(int)
    counts = np.bincount(slices)
    steps = np.flatnonzero(counts)
    if len(steps) < 5:
        return 0, 0, 0
    middles = np.bincount(slices, across)[steps] / counts[steps]
    inks = np.bincount(slices, differences)[steps]
    powers = np.vander(steps / steps[-1], 3)
    smooth = powers @ np.linalg.lstsq(powers, middles)[0]
    return float(middles.std()), float((middles - smooth).std()), float(inks.std() / (inks.mean() + 1))
