"""From a blob to the crop of one whole tablet, or the reason that it is not one."""

import cv2
import numpy as np

from pillgate.acquisition.blobs import Blob
from pillgate.core.verdicts import Reason
from pillgate.imaging.finding import Contour
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.product import Crop, Product


def isolate(blob: Blob, product: Product, shadow_px: float, dust_px: float) -> Crop | Reason:
    if blob.patch is None:
        return blob.fault
    crop, *others = product.crops(blob.patch, dust_px)
    if others:
        return Reason.TOUCHING
    # Only the line knows its empty belt, so only here can a shadow be held to its reach.
    if isinstance(crop, Crop) and _area_beyond(blob, crop.contour, shadow_px) > dust_px**2:
        return Reason.TOUCHING
    return crop


def _area_beyond(blob: Blob, contour: Contour, reach_px: float) -> int:
    columns, rows = (blob.cells // CELL_PX).T
    outside = np.ones((rows.max() + 2, columns.max() + 2), np.uint8)
    cv2.fillPoly(outside, [np.rint(contour.points / CELL_PX).astype(np.int32)], (0,))
    distances = cv2.distanceTransform(outside, cv2.DIST_L2, 3) * CELL_PX
    return int((distances[rows, columns] > reach_px).sum()) * CELL_PX**2
