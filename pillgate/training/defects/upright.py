"""Turns a product's crops the way up that most of its photographs are, so that imprints can be read."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pillgate.imaging.alignment import ANGLES
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.product import Product

LEAST_AGREEMENT = 0.5  # the length of the photographs' mean direction; tablets that lie every way have none


def upright(product: Product, pictures: Iterable[Picture]) -> Product:
    """The same product, turned. Call it before any crop is cut for teaching."""
    directions = [
        complex(*product.crop(picture, contour).cut.from_picture[0, :2])
        for picture in pictures
        for contour in product.contours(picture)
        if not product.geometry.fault(contour)
    ]
    mean = complex(np.mean(np.sign(directions))) if directions else 0j
    geometry = product.geometry
    if not geometry.oblong:
        steps = round(np.angle(mean) / (2 * np.pi) * ANGLES) if abs(mean) > LEAST_AGREEMENT else 0
        return replace(product, template=_turned(product.template, steps))
    if mean.real > -LEAST_AGREEMENT:
        return product
    if geometry.end_contrast:
        contrast = tuple(-level for level in geometry.end_contrast)
        return replace(product, geometry=geometry.model_copy(update={"end_contrast": contrast}))
    return replace(product, template=_turned(product.template, ANGLES // 2))


def _turned(template: Floats, steps: int) -> Floats:
    """An embossing's two terms go by the tablet's angle to the lamp, so they turn into each other."""
    cos, sin = np.cos(2 * np.pi * steps / ANGLES), np.sin(2 * np.pi * steps / ANGLES)
    mix = np.array([(1, 0, 0), (0, cos, sin), (0, -sin, cos)], template.dtype)
    turned: Floats = np.einsum("tu,furac->ftrac", mix, np.roll(template, steps, axis=3))
    return turned
