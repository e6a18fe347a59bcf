"""Lays a heat map over its crop."""

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Picture, to_bytes


def enlarged(heat_map: Floats, crop: Picture) -> Floats:
    return cv2.resize(heat_map, (crop.shape[1], crop.shape[0]), interpolation=cv2.INTER_LINEAR)


def overlay(crop: Picture, heat_map: Floats) -> Picture:
    """Colours keep their meaning between tablets: yellow nears the threshold, and red is past it."""
    heat = enlarged(heat_map.astype(np.float32), crop)
    green = to_bytes(230 - 210 * _ramp(heat, 0.9, 1.2))
    colour = cv2.merge([np.full_like(green, 255), green, np.zeros_like(green)])
    weight = _ramp(heat, 0.85, 1.0) / 2
    return cv2.blendLinear(colour, crop, weight, 1 - weight)


def _ramp(heat: Floats, start: float, end: float) -> Floats:
    return ((heat - start) / (end - start)).clip(0, 1)
