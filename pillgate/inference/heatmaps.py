"""Draws why a tablet was judged as it was."""

from collections.abc import Sequence

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Picture, plain, to_bytes
from pillgate.inference.inspection import Finding

PANEL_WIDTH = 352
CAPTION_HEIGHT = 28
PAPER, RED, GREEN = (32, 32, 36), (255, 120, 110), (120, 220, 140)


def enlarged(heat_map: Floats, crop: Picture) -> Floats:
    return cv2.resize(heat_map, (crop.shape[1], crop.shape[0]), interpolation=cv2.INTER_LINEAR)


def overlay(crop: Picture, heat_map: Floats) -> Picture:
    """Colours keep their meaning between tablets: yellow nears the threshold, and red is past it."""
    heat = enlarged(heat_map, crop)[..., None]
    green = np.interp(heat, (0.9, 1.2), (230, 20))
    colour = np.concatenate([np.full_like(heat, 255), green, np.zeros_like(heat)], axis=2)
    weight = np.interp(heat, (0.85, 1.0), (0, 0.5))
    return to_bytes(crop + weight * (colour - crop))


def draw_finding(finding: Finding, label: str) -> Picture:
    """The crop beside its heat map, or the whole picture if there was nothing to score."""
    if finding.crop and finding.heat_map is not None:
        panels = np.hstack([finding.crop.pixels, overlay(finding.crop.pixels, finding.heat_map)])
        caption = f"{label}: {finding.reason}, score {finding.score:.2f}"
    else:
        scale = PANEL_WIDTH / max(finding.picture.shape[:2])
        panels = cv2.resize(finding.picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        caption = f"{label}: {finding.reason}"
    card = _framed(panels, panels.shape[0] + CAPTION_HEIGHT, panels.shape[1])
    ink = GREEN if finding.passed else RED
    cv2.putText(card, caption, (6, len(card) - 9), cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink, 1, cv2.LINE_AA)
    return card


def contact_sheet(cards: Sequence[Picture], columns: int) -> Picture:
    height, width = np.max([card.shape[:2] for card in cards], axis=0) + 8
    blanks = [np.zeros((0, 0, 3), np.uint8)] * (-len(cards) % columns)
    cells = [_framed(card, height, width) for card in [*cards, *blanks]]
    return np.vstack([np.hstack(cells[at : at + columns]) for at in range(0, len(cells), columns)])


def _framed(picture: Picture, height: int, width: int) -> Picture:
    frame = plain(PAPER, height, width)
    frame[: picture.shape[0], : picture.shape[1]] = picture
    return frame
