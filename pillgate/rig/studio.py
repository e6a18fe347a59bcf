"""What can stand between the rig's sensor and its frames: cards, the target, faults, and a frozen picture."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from pillgate.calibration import target
from pillgate.config.camera import Controls
from pillgate.config.limits import Limits
from pillgate.core.position import Span
from pillgate.core.scanning import Direction
from pillgate.imaging.pixels import Floats, Raw
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.description import MM_PER_PX
from pillgate.rig.faults import MAINS_FLICKER, WARMING_S, Fault, Prop, Script, Staging
from pillgate.rig.layout import WIDTH_PX, CameraView
from pillgate.rig.sensor import Sensor, Sheet

PAPER, INK = 216, 22  # on the photographs' scale
LENS_BLUR_PX = 0.5
ASKEW = np.radians(1.5)  # nobody lays a sheet quite straight
DUST_PX = 14
ROW_S = MM_PER_PX / 1000


class Studio:
    def __init__(self, sensor: Sensor, view: CameraView) -> None:
        self.sensor, self._view = sensor, view
        self._staging, self._lit_at = Staging(), 0.0
        self._sheet: Sheet | None = None
        self._dust: Floats | None = None
        self._dither: Raw | None = None

    def stage(self, staging: Staging, time: float) -> None:
        before, self._staging = self._staging.optics, staging
        if staging.optics.warming != before.warming:
            self._lit_at = time
        if staging.optics != before:
            self.sensor.expose(self.sensor.controls, staging.optics)
            self._dust = self._dust_map() if staging.optics.dust else None
        if staging.prop:
            self._sheet = Sheet(self._standing(staging))
        elif staging.target_at_mm is not None:
            sheet = self._blurred(self._target())
            if self._view.belt_runs is Direction.DOWN:  # rows are drawn in the order in which they come
                sheet = sheet[::-1].copy()
            self._sheet = Sheet(sheet, round(staging.target_at_mm / MM_PER_PX))
        else:
            self._sheet = None

    def play(self, script: Script) -> None:
        self.sensor.load(script.placements)
        if script.soiled:
            self.sensor.soil(script.soiled)

    def expose(self, controls: Controls) -> None:
        self.sensor.expose(controls, self._staging.optics)

    def frame(self, top: int, time: float, lamp: float = 1.0) -> Raw:
        """`lamp` is the share of its light that the lamp gives just now."""
        optics, rows = self._staging.optics, self._view.rows
        sheet = replace(self._sheet, top=top) if self._sheet and self._staging.prop else self._sheet
        block = self.sensor.block(top, rows, sheet)
        lamp *= 1 + optics.warming * np.exp(min(0, self._lit_at - time) / WARMING_S)
        if optics.flicker:
            times = time + np.arange(rows) * (ROW_S if self._view.is_line_sensor else 0)
            shares = lamp * (1 + optics.flicker * np.sin(MAINS_FLICKER * times))
            block = cv2.convertScaleAbs((block.T * shares.astype(np.float32)).T)
        elif lamp != 1:
            block = self._dimmed(block, lamp)
        if self._dust is not None:
            block = cv2.multiply(block, self._dust, dtype=cv2.CV_8U)
        if optics.black:
            block = cv2.convertScaleAbs(block, beta=optics.black)
        for row, column, level in optics.dead:
            block[slice(None) if self._view.is_line_sensor else row, column] = level
        return block

    def _dimmed(self, block: Raw, lamp: float) -> Raw:
        """Dithered, or rounding to whole levels would lose a slight change."""
        if self._dither is None:
            self._dither = np.random.default_rng(0).integers(256, size=block.shape, dtype=np.uint8)
        return cv2.addWeighted(block, lamp, self._dither, 1 / 256, -255 / 512)

    def _standing(self, staging: Staging) -> Raw:
        """A line sensor sees one row of what stands still, again and again."""
        rows, is_line = self._view.rows, self._view.is_line_sensor
        if staging.prop is Prop.BARS:
            sheet = self._target()
            middle = round(sum(target.BARS_MM) / 2 / staging.optics.target_mm_per_px[1])
            top = int(np.clip(middle - rows // 2, 0, len(sheet) - rows))
            seen = self._blurred(sheet[top : top + rows])
        else:
            seen = np.full((rows, WIDTH_PX), 0 if staging.prop is Prop.CAP else PAPER, np.uint8)
        if staging.prop is Prop.CARD:
            row = rows // 2 + round(staging.card_slid_mm / MM_PER_PX) % (rows // 3)
            if staging.card_is_dirty:
                cv2.circle(seen, (1500, row), 9, (120,), -1, cv2.LINE_AA)
            if staging.tablet_on_card:
                cv2.ellipse(seen, ((900, rows // 2), (300, 130), 20), (150,), -1, cv2.LINE_AA)
        return seen[rows // 2 : rows // 2 + 1].repeat(rows, axis=0) if is_line else seen

    def _target(self) -> Raw:
        sheet = _printed(self._staging.optics.target_mm_per_px)
        return cv2.flip(sheet, 1) if self._view.is_mirrored else sheet

    def _blurred(self, sheet: Raw) -> Raw:
        return cv2.GaussianBlur(sheet, (0, 0), float(np.hypot(LENS_BLUR_PX, self._staging.optics.defocus_px)))

    def _dust_map(self) -> Floats:
        rows, columns = np.ogrid[: self._view.rows, :WIDTH_PX]
        along = (rows - self._view.rows / 2) * (0 if self._view.is_line_sensor else 1)
        clear = np.ones((self._view.rows, WIDTH_PX), np.float32)
        for share, depth in self._staging.optics.dust:
            clear *= 1 - depth * np.exp(-((columns - share * WIDTH_PX) ** 2 + along**2) / (2 * DUST_PX**2))
        return cv2.merge([clear] * 3) if len(self.sensor.identity.shape) == 3 else clear


@lru_cache(maxsize=1)
def _printed(mm_per_px: tuple[float, float]) -> Raw:
    """The part of the target's sheet that lies across the view."""
    sheet = np.full((round(target.SHEET_MM[1] / mm_per_px[1]), WIDTH_PX), PAPER, np.uint8)
    turn = np.array([[np.cos(ASKEW), np.sin(ASKEW)], [-np.sin(ASKEW), np.cos(ASKEW)]])
    shapes = np.array(target.rectangles(Limits().target_pitch_mm))
    corners_mm = shapes[:, None, :2] + shapes[:, None, 2:] * [(0, 0), (1, 0), (1, 1), (0, 1)]
    middle_px = np.divide(sheet.shape[::-1], 2)
    corners = (corners_mm - np.divide(target.SHEET_MM, 2)) @ turn / mm_per_px + middle_px
    for shape in np.rint(16 * corners).astype(np.int32):
        cv2.fillConvexPoly(sheet, shape, (INK,), cv2.LINE_AA, shift=4)
    return sheet


class FrameFreezer:
    """For `camera-frozen`: sends the last frames in a loop, as from a driver's ring of buffers.

    A loop of one frame, as on an indexed machine, is the last picture of a good tablet.
    """

    def __init__(self, view: CameraView, cutouts: Sequence[Cutout]) -> None:
        self._cutouts = cutouts
        frames_per_s = view.frame_rate_hz or view.line.speed_mm_s / view.length_mm
        self._kept: deque[Raw] = deque(maxlen=max(1, round(view.machine.frozen_loop_s * frames_per_s)))

    def in_place_of(self, frame: Raw, shown: Span, script: Script, exposed: float) -> Raw:
        """What the camera sends: this very frame, unless it is frozen."""
        if Fault.CAMERA_FROZEN not in script.faults or exposed >= script.faults_end:
            self._kept.clear()
        elif exposed >= script.faults_begin and self._kept:
            self._kept.rotate(-1)
            return self._kept[-1]
        elif not self._kept or self._kept.maxlen != 1 or self._holds_good_tablet(shown, script):
            self._kept.append(frame)
        return frame

    def _holds_good_tablet(self, shown: Span, script: Script) -> bool:
        return any(
            one.span.overlaps(shown) and self._cutouts[one.cutout].truth is Truth.GOOD
            for one in script.placements
        )
