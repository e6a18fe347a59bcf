"""Draws why a tablet was judged as it was."""

from collections.abc import Sequence

import cv2
import numpy as np

from pillgate.core.files import legible
from pillgate.imaging.heat import enlarged, overlay
from pillgate.imaging.pixels import Floats, Picture, plain, to_bytes
from pillgate.inference.inspection import Finding

PANEL_WIDTH = 352
CAPTION_HEIGHT = 28
PAPER, RED, GREEN = (32, 32, 36), (255, 120, 110), (120, 220, 140)


def verifier_overlay(crop: Picture, heat_map: Floats) -> Picture:
    """As DTDD draws it, at 0.6 to the picture's 0.4. Dark red is the threshold, or the peak beyond it."""
    heat = enlarged(heat_map, crop) / max(1.0, float(heat_map.max()))
    colours = cv2.applyColorMap(to_bytes(255 * np.nan_to_num(heat)), cv2.COLORMAP_JET)[..., ::-1]
    return to_bytes(0.6 * colours + 0.4 * crop)


def draw_panels(finding: Finding) -> Picture:
    """The crop, its heat map, and the verifier's if that ran; or the whole picture if nothing was scored."""
    if not (finding.crop and finding.judgement):
        scale = PANEL_WIDTH / max(finding.picture.shape[:2])
        size = [max(1, round(scale * side)) for side in finding.picture.shape[1::-1]]
        return cv2.resize(finding.picture, size, interpolation=cv2.INTER_AREA)
    crop, second = finding.crop.pixels, finding.judgement.verifier_map
    verified = [] if second is None else [verifier_overlay(crop, second)]
    return np.hstack([crop, overlay(crop, finding.judgement.heat_map), *verified])


def draw_finding(finding: Finding, label: str) -> Picture:
    panels = draw_panels(finding)
    caption = f"{legible(label)}: {finding.reason}" + (
        f", score {finding.judgement.score:.2f}" if finding.judgement else ""
    )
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
