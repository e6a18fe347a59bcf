"""The printed target: bars to focus on, and a grid of squares to measure by.

Beside each square is a small one, placed so that the grid differs from its mirror image however it is turned.
"""

import math
from dataclasses import dataclass

SHEET_MM = 297.0, 210.0  # across the belt and along it: A4
MARGIN_MM = 12.0
BARS_MM = 22.0, 62.0  # along the sheet
GRID_MM = 70.0, 186.0
RULER_MM = 200
SQUARE, SMALL_SQUARE = 0.4, 0.14  # of the pitch
SMALL_OFFSET = 0.39, 0.17


@dataclass(frozen=True)
class Rectangle:
    """In millimetres from the sheet's top left corner."""

    x: float
    y: float
    width: float
    height: float


def rectangles(pitch_mm: float) -> list[Rectangle]:
    def square(x: float, y: float, share: float) -> Rectangle:
        side = share * pitch_mm
        return Rectangle(x - side / 2, y - side / 2, side, side)

    columns = math.floor((SHEET_MM[0] - 2 * MARGIN_MM) / pitch_mm)
    rows = math.floor((GRID_MM[1] - GRID_MM[0]) / pitch_mm)
    shapes = []
    for x in (MARGIN_MM + (column + 0.3) * pitch_mm for column in range(columns)):
        shapes.append(Rectangle(x - pitch_mm / 4, BARS_MM[0], pitch_mm / 2, BARS_MM[1] - BARS_MM[0]))
        for y in (GRID_MM[0] + (row + 0.5) * pitch_mm for row in range(rows)):
            beside = x + SMALL_OFFSET[0] * pitch_mm, y + SMALL_OFFSET[1] * pitch_mm
            shapes += [square(x, y, SQUARE), square(*beside, SMALL_SQUARE)]
    return shapes
