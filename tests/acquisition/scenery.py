"""A narrow belt with a few small tablets, filmed at any offset, between rows too."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from pillgate.acquisition.camera import Frame, Identity
from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.acquisition.scene import Scene, TabletSize
from pillgate.config.camera import CameraSettings
from pillgate.core.position import Odometer
from pillgate.core.time import Moment
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat, mosaic, plain

WIDTH, LENGTH, LEAD_IN = 256, 1100, 3000
BELT = (30, 34, 40)
MM_PER_PX = 0.1
TABLET_PX, GATE_PX = 90, 600
DISC = TabletSize(TABLET_PX, TABLET_PX, np.pi / 4 * TABLET_PX**2)
NOISE = np.random.default_rng(0).integers(-2, 3, 2**16 + 3 * 2048 * WIDTH, np.int8)


def scene_on(flat, min_contrast=25, dust_px=10, rows=128, **more):
    return Scene(Identity("film", flat.width, rows, flat.pixel_format), flat, min_contrast, dust_px, **more)


@cache
def belt_with_tablets(seed):
    """The belt's picture, and each tablet's centre. A blue dot and a green one show handedness."""
    rng, picture, centres = np.random.default_rng(seed), plain(BELT, LENGTH, WIDTH), []
    for column in (64, 192):
        row = rng.integers(60, 160)
        while row < LENGTH - 60:
            angle = rng.uniform(0, 2 * np.pi)
            along, across = (
                np.array([np.cos(angle), np.sin(angle)]),
                np.array([-np.sin(angle), np.cos(angle)]),
            )
            centre = np.array([column + rng.integers(-4, 5), row])
            cv2.ellipse(picture, (centre.tolist(), (TABLET_PX, 54), np.degrees(angle)), (220, 170, 120), -1)
            for place, colour in ((24 * along, (90, 90, 250)), (15 * across, (90, 250, 90))):
                cv2.circle(picture, np.rint(centre + place).astype(int), 6, colour, -1)
            centres.append(centre.tolist())
            row += rng.integers(TABLET_PX + 20, 300)
    return cv2.GaussianBlur(picture, (0, 0), 1), centres


def is_mirrored(patch):
    _, green, blue = patch.astype(int).transpose(2, 0, 1)
    middle = np.argwhere(patch.max(axis=2) > 100).mean(axis=0)
    first, second = (np.argwhere(dot > 100).mean(axis=0) - middle for dot in (blue - green, green - blue))
    return first[1] * second[0] - first[0] * second[1] < 0


@dataclass
class Film:
    """Offsets are of the belt in the order in which it comes, from `LEAD_IN` rows before the tablets."""

    picture: np.ndarray
    rows: int
    pixel_format: PixelFormat = PixelFormat.BAYER_RG8
    belt_runs: str = "up"
    tablet: TabletSize | None = None

    def pixels(self, offset, is_line_sensor=False):
        picture = self.picture if self.belt_runs == "up" else self.picture[::-1]
        move = np.array([[1, 0, 0], [0, 1, round(LEAD_IN - offset, 3)]], float)
        seen = cv2.warpAffine(picture, move, (WIDTH, self.rows), flags=cv2.INTER_CUBIC, borderValue=BELT)
        seen = seen if self.belt_runs == "up" or is_line_sensor else seen[::-1]
        raw, start = mosaic(seen, self.pixel_format), 7919 * abs(int(offset)) % 2**16
        return cv2.add(raw, NOISE[start : start + raw.size].reshape(raw.shape), dtype=cv2.CV_8U)

    def processor(self, odometer, max_speed_px_s=10_000, **settings):
        settings = CameraSettings(
            **{"kind": "files", "path": ".", "mm_per_px": MM_PER_PX, "belt_runs": self.belt_runs} | settings
        )
        flat = FlatField(mosaic(plain(BELT, 2, WIDTH), self.pixel_format), self.pixel_format)
        scene = scene_on(flat, 25, 6, self.rows, mm_per_px=MM_PER_PX, tablet=self.tablet, gate_px=GATE_PX)
        return FrameProcessor(settings, scene, max_speed_px_s * MM_PER_PX, odometer)

    def run(self, step, max_step=None, counted=1.0, jitter=0.0, lost=(), spoil=None, linger=0, **settings):
        """Films the whole belt at 100 frames a second. Gives each blob, with the offset of its frame."""
        odometer, rng, found = Odometer(), np.random.default_rng(0), []
        processor = self.processor(odometer, 100 * (max_step or 1.03 * step), **settings)
        first = int((LEAD_IN - self.rows) / step) - 2
        for reading in range(first - 30, first):
            odometer.add(reading / 100, counted * step * reading * MM_PER_PX)
        self.stretches, self.advances = set(), []
        for number in range(first - 1, int((LEAD_IN + LENGTH + 100) / step) + 2 + linger):
            periods = number + jitter * rng.uniform(-1, 1)
            odometer.add(number / 100, counted * step * number * MM_PER_PX + rng.uniform(-0.05, 0.05))
            pixels = self.pixels(step * periods, is_line_sensor=not settings)
            if spoil:
                spoil(step * periods - LEAD_IN, pixels)
            frame = Frame(pixels, number, None, Moment(periods / 100, periods / 100))
            if number - first not in lost and (seen := processor.see(frame)):
                found += [(blob, step * periods) for blob in seen[0].blobs]
                self.stretches.add(seen[0].stretch)
                self.advances.append(seen[0])
        return found
