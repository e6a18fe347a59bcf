"""Tells a film on the belt from a change of the lamp, and says when the belt needs cleaning."""

import math
from collections import deque
from collections.abc import Iterable
from functools import partial
from statistics import median

from pillgate.acquisition.finding.marker import BeltState
from pillgate.calibration.drift import FEWEST_CROPS, RELEASE, BeltReading, Light, most_film
from pillgate.config.limits import Limits
from pillgate.core.alarms import Alarm

TABLETS = 51  # in a median
# Times the limits at which the line warns. An outline gets more room, as coarse pixels raise its figure too.
OBJECT_FAULT, OUTLINE_FAULT = 1.5, 2


def roughness(state: BeltState, limits: Limits) -> float:
    """Over 1, too many faint or clear objects would be taken for belt, so nothing may pass."""
    return max(
        state.faintest / (OBJECT_FAULT * limits.faint_object),
        state.faintest_edge / (OUTLINE_FAULT * limits.faint_outline),
    )


class SoilWatch:
    """A lamp brightens belt and tablets alike, and a film only the belt. So only tablets can prove a film."""

    def __init__(self, limits: Limits, min_contrast: float, standing: Iterable[Alarm] = ()) -> None:
        """A fault among `standing` holds until the belt has been measured anew."""
        self._roughness = partial(roughness, limits=limits)
        self.faults = {Alarm.BELT_ROUGH}.intersection(standing)
        self._most_film = most_film(min_contrast)
        self._limits = {
            "film_levels": (Alarm.BELT_DIRTY, min(limits.film_warning, self._most_film / 2)),
            "grains_per_cm2": (Alarm.BELT_DIRTY, limits.powder_warning),
            "faintest_object": (Alarm.BELT_ROUGH, limits.faint_object),
            "faintest_outline": (Alarm.BELT_ROUGH, limits.faint_outline),
        }
        self._gains: deque[float] = deque(maxlen=TABLETS)
        self._films: deque[float] = deque(maxlen=TABLETS)
        self._fades: deque[float] = deque(maxlen=TABLETS)
        self._thickest = 0.0  # of a film that may still be there
        self._measured: dict[str, float] = {}
        self.warnings: set[Alarm] = set()

    def note_tablets(self, gains: Iterable[float]) -> None:
        """By what share each is brighter than the recipe's. NaN is a tablet of the wrong shade."""
        self._gains.extend(gains)

    def note(self, reading: BeltReading, state: BeltState) -> Light:
        """The lamp's part of this reading."""
        # Each tablet vouches only for the belt of its own time, so old ones cannot excuse a sudden change.
        for gain in self._gains:
            film = 0 if math.isnan(gain) else reading.rise - gain * reading.level
            self._films.append(film)
            # A lamp that fades under a film leaves the belt looking cleaned, but darkens the tablets.
            self._fades.append(max(0, min(film, self._thickest) - max(0, reading.rise)))
        self._gains.clear()
        shown, fade = (median(one) if len(one) >= FEWEST_CROPS else 0 for one in (self._films, self._fades))
        film = max(0, min(shown, reading.rise, self._most_film))
        self._thickest = max(film, min(shown, self._thickest))
        film = min(film + fade, self._thickest)
        values = film, state.grains_per_cm2, state.faintest, state.faintest_edge
        self._measured = dict(zip(self._limits, values, strict=True))
        self.warnings = {
            alarm
            for name, (alarm, limit) in self._limits.items()
            if self._measured[name] > limit * (RELEASE if alarm in self.warnings else 1)
        }
        if state.is_settled:
            is_too_rough = self._roughness(state) > (RELEASE if self.faults else 1)
            self.faults = {Alarm.BELT_ROUGH} if is_too_rough else set()
        return reading.light(film)

    def forget_belt(self) -> None:
        """A machine that waits for Ready sends no frame that could clear the alarm."""
        self.faults = set()

    def status(self) -> dict[str, float | None]:
        return {name: round(self._measured[name], 1) if self._measured else None for name in self._limits}
