"""Defects that a crop does not show: a piece that is missing or added, and a fibre that sticks out."""

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.inference.defects.defect import extent, grown, moved, outlines_of

# Lengths are in a crop's pixels.
FIT_POINTS, FIT_ROUNDS = 48, 8
ON_RIM_PX = 1.5
LEAST_ON_RIM = 0.4  # of an outline, or the object is not this product with a piece missing or added
RIM_TOLERANCE_PX = 3

FIBRE_REACH_PX = 100
WIDEST_FIBRE_PX = 7
FIBRE_CLEARANCE_PX = 3  # nearer the rim lie its own blur and its shadow
LEAST_FIBRE_PX = 8  # of its length, and of its reach from the rim
LEAST_FIBRE_LEVELS, BELT_NOISE_MARGIN = 16, 4
LEAST_FIBRE_SLENDERNESS = 2.5


def fit_rim(points: Floats, start: Floats, depth: Floats) -> Floats | None:
    """The affine map that lays most of this outline on the product's rim. None if too little of it fits.

    `start` lays it in the middle, which is too far in for a tablet that has lost an end.
    """
    rim = moved(points[np.linspace(0, len(points) - 1, FIT_POINTS).astype(int)], start)
    middle = np.array(depth.shape[::-1]) / 2
    left, top, width, height = cv2.boundingRect((depth > 0).astype(np.uint8))
    poses = []
    for angle in np.arange(8) * np.pi / 4:
        turned = _turned(rim - middle, np.array([angle]))[0] + middle
        to_low, to_high = (left, top) - turned.min(axis=0), (left + width, top + height) - turned.max(axis=0)
        centred = (to_low + to_high) / 2
        poses += [(angle, x, centred[1]) for x in (to_low[0], to_high[0])]
        poses += [(angle, centred[0], y) for y in (to_low[1], to_high[1])]

    pose = np.array(poses)
    slopes = cv2.merge([depth, *(cv2.Sobel(depth, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))])
    for tolerance in np.geomspace(6, ON_RIM_PX, FIT_ROUNDS):  # Gauss-Newton, from every start at once
        arms = _turned(rim - middle, pose[:, 0])
        places = (arms + middle + pose[:, None, 1:]).astype(np.float32)
        gap, right, down = cv2.split(
            cv2.remap(slopes, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        )
        jacobian = np.stack([arms[..., 0] * down - arms[..., 1] * right, right, down], axis=1)
        weighted = jacobian / (1 + (gap[:, None] / tolerance) ** 2) ** 2
        pose -= np.linalg.solve(
            weighted @ jacobian.swapaxes(1, 2) + 0.1 * np.eye(3), weighted @ gap[..., None]
        )[..., 0]
    on_rim = (np.abs(gap) < ON_RIM_PX).mean(axis=1)
    if on_rim.max() < LEAST_ON_RIM:
        return None
    angle, *shift = pose[on_rim.argmax()]
    turn = _turned(np.eye(2), np.array([angle]))[0].T
    return np.column_stack([turn @ start[:, :2], turn @ (start[:, 2] - middle) + middle + shift])


def _turned(points: Floats, angles: Floats) -> Floats:
    turned = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * angles)[:, None]
    return np.stack([turned.real, turned.imag], axis=-1)


def misfit_pieces(points: Floats, depth: Floats, *, missing: bool) -> list[Floats]:
    """The outlines of what an object lacks of the product's shape, or has beyond it. Largest first."""
    pad = max(depth.shape) // 4
    body, found = np.pad(depth > 0, pad).astype(np.uint8), np.pad(np.zeros(depth.shape, np.uint8), pad)
    cv2.fillPoly(found, [np.rint(points + pad).astype(np.int32)], (1,))
    more, less = (body, found) if missing else (found, body)
    pieces = grown(more > grown(less, RIM_TOLERANCE_PX), RIM_TOLERANCE_PX + 1) & (more > less)
    outlines = sorted(outlines_of(pieces), key=cv2.contourArea, reverse=True)
    return [one - pad for one in outlines if 5 * cv2.contourArea(one) >= cv2.contourArea(outlines[0])]


def fibres_at_rim(picture: Picture, points: Floats, crop_scale: float) -> list[Floats]:
    """The outlines, in the picture, of thin things that run out from this contour over the belt."""
    scale = min(1, crop_scale)
    corner = np.maximum(points.min(axis=0) - FIBRE_REACH_PX / scale, 0).astype(int)
    right, bottom = (points.max(axis=0) + FIBRE_REACH_PX / scale).astype(int)
    view = cv2.cvtColor(picture[corner[1] : bottom, corner[0] : right], cv2.COLOR_RGB2GRAY)
    if scale < 1:
        view = cv2.resize(view, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    rim = np.rint((points - corner) * scale).astype(np.int32)
    tablet = cv2.fillPoly(np.zeros_like(view), [rim], (1,))
    cv2.polylines(tablet, [rim], True, (1,), 2 * FIBRE_CLEARANCE_PX)
    if tablet[::4, ::4].all():
        return []

    on_belt, square = tablet[::4, ::4] == 0, np.ones((WIDEST_FIBRE_PX,) * 2, np.uint8)
    broad = cv2.morphologyEx(view, cv2.MORPH_OPEN, square)
    # A chip's pale core lies outside the contour, and its round edge is thin too.
    core = (broad > np.median(broad[::4, ::4][on_belt]) + LEAST_FIBRE_LEVELS) & (tablet == 0)
    dark, pale = cv2.morphologyEx(view, cv2.MORPH_BLACKHAT, square), cv2.subtract(view, broad)
    found = []
    hidden = tablet | grown(core, FIBRE_CLEARANCE_PX + 1)
    for thin in (dark, pale):
        noise = float(np.median(thin[::4, ::4][on_belt]))
        mask: Mask = (thin > max(LEAST_FIBRE_LEVELS, BELT_NOISE_MARGIN * noise)) & (hidden == 0)
        found += [one for one in outlines_of(mask) if _is_fibre(one, rim)]
    return [(one + 0.5) / scale - 0.5 + corner for one in found]


def _is_fibre(outline: Floats, rim: Floats) -> bool:
    if max(cv2.boundingRect(outline)[2:]) < LEAST_FIBRE_PX / 1.5:
        return False
    ends, hull = cv2.convexHull(outline)[:, 0].tolist(), cv2.convexHull(rim)
    is_rooted = min(-cv2.pointPolygonTest(rim, end, True) for end in ends) <= FIBRE_CLEARANCE_PX + 3
    reach = max(-cv2.pointPolygonTest(hull, end, True) for end in ends)  # a hollow holds none
    length = extent(outline) + 1
    area = cv2.contourArea(outline) + length
    return is_rooted and min(reach, length) >= LEAST_FIBRE_PX and length**2 / area >= LEAST_FIBRE_SLENDERNESS
