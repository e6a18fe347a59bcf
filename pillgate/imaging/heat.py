"""Lays a heat map over its crop."""

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Picture, to_bytes


def enlarged(heat_map: Floats, crop: Picture) -> Floats:
    return cv2.resize(heat_map, (crop.shape[1], crop.shape[0]), interpolation=cv2.INTER_LINEAR)


def overlay(crop: Picture, heat_map: Floats) -> Picture:
    """Colours keep their meaning between tablets: yellow nears the threshold, and red is past it."""
    heat = enlarged(heat_map, crop)[..., None]
    green = np.interp(heat, (0.9, 1.2), (230, 20))
    colour = np.concatenate([np.full_like(heat, 255), green, np.zeros_like(heat)], axis=2)
    weight = np.interp(heat, (0.85, 1.0), (0, 0.5))
    return to_bytes(crop + weight * (colour - crop))
