"""Measures how far the running line is from its calibration and recipe. It changes neither."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from pillgate.acquisition.scene import Scene
from pillgate.config.limits import Limits
from pillgate.core.alarms import Alarm
from pillgate.imaging.compiled import Singles3, kernel
from pillgate.imaging.crop import edge_width, face_width
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import Floats, Picture, Raw, thumbnail

ZONES, ZONE_COLUMNS, ROW_PAIRS = 3, 48, 8
LEAST_BELT = 1 / 16  # of a zone's samples
DARKEST_BELT = 16.0  # on a darker one, a level's change counts as it would on this
CONTRAST_SHARE = 0.6  # of the faintest object's contrast; noise takes the rest
FILM_SHARE = 0.75  # of that contrast
CROPS, SCORES = 25, 100  # in a median
FEWEST_CROPS = 5
SOFT_FACE_QUANTILE = 0.9
LEAST_HEADROOM = 0.1
RELEASE = 0.9  # of its limit, to which a drift must come back
WARNING, FAULT = 0, 1  # places in a pair of limits


@dataclass(frozen=True)
class Light:
    """Shares by which the belt differs from the calibration's."""

    brightness: float  # in the third of the view that differs most
    colour: float

    def is_within(self, limit: float) -> bool:
        return abs(self.brightness) <= limit and abs(self.colour) <= limit


def light_limits(limits: Limits, flat: FlatField, min_contrast: float) -> tuple[float, float]:
    """To warn and to stop. A pale belt tightens both, since a small change would make it an object."""
    bearable = CONTRAST_SHARE * min_contrast / max(1, int(flat.belt_colour.max()))
    share = min(1, bearable / limits.light_fault)
    return share * limits.light_warning, share * limits.light_fault


def most_film(min_contrast: float) -> float:
    """In levels. A line that started on a thicker film would take it for an object."""
    return FILM_SHARE * min_contrast


@dataclass(frozen=True)
class BeltReading:
    """The belt's levels, for each colour and each third of the view."""

    change: Floats  # since calibration
    signal: Floats  # at calibration

    @property
    def rise(self) -> float:
        return float(self.change.mean())

    @property
    def level(self) -> float:
        return float(self.signal.mean())

    def light(self, film: float = 0) -> Light:
        """What is left without an even, grey film of so many levels."""
        change, signal = (self.change - film).tolist(), self.signal.tolist()  # too few to repay NumPy
        zones = map(_share, zip(*change, strict=True), zip(*signal, strict=True))
        red, green, blue = map(_share, change, signal)
        return Light(max(zones, key=abs), max(red - green, blue - green, key=abs))


def _share(changes: Sequence[float], signals: Sequence[float]) -> float:
    return sum(changes) / sum(signals)


class LightMeter:
    """Reads about a thousand places of a frame, which is cheap enough for every frame."""

    def __init__(self, scene: Scene) -> None:
        flat, watched = scene.flat, scene.watched
        tops = 2 * ((np.arange(ROW_PAIRS) + 0.5) * scene.camera.height / ROW_PAIRS / 2).astype(int)
        row_size = flat.levels[0].size
        places = (tops[:, None] + (0, 1)).reshape(-1, 1) * row_size + np.arange(row_size)
        sites = thumbnail(places.reshape(-1, *flat.levels.shape[1:])[:, watched], flat.pixel_format, 2)
        columns = np.linspace(0, sites.shape[1] - 1, ZONES * ZONE_COLUMNS).astype(int)
        self._places = np.ascontiguousarray(sites[:, columns].T).reshape(3, ZONES, -1)  # colour, zone, place
        self._levels, self._gains, dark = map(self._sample, (flat.levels, flat.gains, flat.dark))
        self._signal = ((self._levels - dark) * self._gains).mean(axis=2).clip(min=DARKEST_BELT)
        self._min_contrast = scene.min_contrast

    def _sample(self, table: Floats) -> Floats:
        return table.take(self._places, mode="wrap")  # a line sensor's rows repeat

    def read(self, frame: Raw, expected: float = 0) -> BeltReading:
        """`expected` is the belt's rise so far, in levels."""
        change, mean, counts = _changes(
            self._sample(frame), self._levels, self._gains, expected, self._min_contrast
        )
        least = LEAST_BELT * change.shape[2]
        if min(counts.tolist()) < least:  # the belt itself has left its range
            mean = np.where(counts < least, np.median(change, axis=2), mean)
        return BeltReading(mean, self._signal)


@kernel
def _changes(
    samples: Singles3, levels: Singles3, gains: Singles3, expected: float, min_contrast: float
) -> tuple[Floats, Floats, Floats]:
    """Each place's change; the belt's mean change in each colour and zone; and how many places are belt."""
    change = np.empty(samples.shape, np.float32)
    means, counts = np.zeros((3, ZONES)), np.zeros(ZONES, np.int64)
    for zone in range(ZONES):
        for at in range(samples.shape[2]):
            is_belt = True
            for colour in range(3):
                place = colour, zone, at
                change[place] = (samples[place] - levels[place]) * gains[place]
                is_belt &= abs(change[place] - expected) < min_contrast
            counts[zone] += is_belt
            for colour in range(3):
                means[colour, zone] += change[colour, zone, at] * is_belt
        for colour in range(3):
            means[colour, zone] /= max(counts[zone], 1)
    return change, means, counts


def _usual_width(crops: Floats) -> float:
    return median(map(edge_width, crops[: 2 * CROPS]))


class FocusMeter:
    """A tablet's edge width for `DriftWatch`: by its whole crop or by its face, whichever has blurred more.

    A blank side is softer than a printed one, so a face is compared with the softest of the good `crops`.
    """

    def __init__(self, crops: Floats) -> None:
        soft_face = np.quantile(list(map(face_width, crops[: 2 * CROPS])), SOFT_FACE_QUANTILE)
        self._face_to_edge = _usual_width(crops) / float(soft_face)

    def width(self, crop: Picture) -> float:
        return max(edge_width(crop), self._face_to_edge * face_width(crop))


class DriftWatch:
    """Sharpness and scores are compared with those of the good tablets that the recipe held out."""

    def __init__(
        self,
        limits: Limits,
        light: tuple[float, float],
        crops: Floats,
        scores: Floats,
        standing: Iterable[Alarm] = (),
    ) -> None:
        """The faults among `standing` hold until they have been measured anew."""
        self._limits = {
            Alarm.LIGHT_DRIFT: light,
            Alarm.COLOUR_DRIFT: light,
            Alarm.FOCUS_DRIFT: (limits.focus_warning, limits.focus_fault),
            Alarm.SCORE_DRIFT: (limits.score_warning, limits.score_fault),
        }
        self._usual_width = _usual_width(crops)
        self._usual_score = float(np.median(scores))
        self._widths: deque[float] = deque(maxlen=CROPS)
        self._scores: deque[float] = deque(maxlen=SCORES)
        self._drifts: dict[Alarm, float] = {}
        self.warnings: set[Alarm] = set()
        self.faults = self._limits.keys() & standing

    def note_score(self, stage1_score: float) -> None:
        """Of a tablet that was judged good, whether or not the line let it pass."""
        self._scores.append(stage1_score)

    def note(self, light: Light, edge_widths: list[float]) -> None:
        self._widths += edge_widths
        drifts = self._drifts = {Alarm.LIGHT_DRIFT: light.brightness, Alarm.COLOUR_DRIFT: light.colour}
        if len(self._widths) >= (CROPS if Alarm.FOCUS_DRIFT in self.faults else FEWEST_CROPS):
            # A restart must not hide a blurred lens, so until there is a median, the sharpest stands in.
            width = median(self._widths) if len(self._widths) == CROPS else min(self._widths)
            drifts[Alarm.FOCUS_DRIFT] = max(0, width / self._usual_width - 1)
        if len(self._scores) == SCORES:
            usual = self._usual_score
            rise = median(self._scores) - usual
            drifts[Alarm.SCORE_DRIFT] = rise / (max(1 - usual, LEAST_HEADROOM) if rise > 0 else usual)
        unmeasured = self.faults - drifts.keys()
        self.warnings = self._beyond(WARNING, self.warnings)
        self.faults = self._beyond(FAULT, self.faults) | unmeasured

    def _beyond(self, level: int, standing: set[Alarm]) -> set[Alarm]:
        """A drift that is not a number counts as beyond its limit."""
        return {
            alarm
            for alarm, drift in self._drifts.items()
            if not abs(drift) <= self._limits[alarm][level] * (RELEASE if alarm in standing else 1)
        }

    def forget_light(self) -> None:
        """A machine that waits for Ready sends no frame that could clear the alarm."""
        self.faults -= {Alarm.LIGHT_DRIFT, Alarm.COLOUR_DRIFT}

    def status(self) -> dict[str, dict[str, float | None]]:
        return {
            alarm.removesuffix("_drift"): {
                "drift": round(self._drifts[alarm], 3) if alarm in self._drifts else None,
                "warning": round(warning, 3),
                "fault": round(fault, 3),
            }
            for alarm, (warning, fault) in self._limits.items()
        }


class LightGuard:
    """Checks the light in every frame. The drift alarm follows a mean, which is a quarter second late.

    Only tablets can tell a film from a brighter lamp, so a rise that the alarm has been told of is admitted.
    """

    def __init__(self, scene: Scene, fault: float) -> None:
        self._meter = LightMeter(scene)
        self._fault, self._most_film = fault, most_film(scene.min_contrast)
        self._readings: list[BeltReading] = []
        self._admitted_rise = self._told_rise = 0.0

    def admits(self, frame: Raw) -> bool:
        reading = self._meter.read(frame, self._admitted_rise)
        self._readings.append(reading)
        return any(reading.light(film).is_within(self._fault) for film in (self._admitted_rise, 0))

    def mean(self) -> BeltReading:
        """Since it was last asked, which must be at least a frame ago."""
        readings, self._readings = self._readings, []
        mean = BeltReading(np.mean([one.change for one in readings], axis=0), readings[0].signal)
        self._admitted_rise, self._told_rise = self._told_rise, min(max(mean.rise, 0), self._most_film)
        return mean
