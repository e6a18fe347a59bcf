"""Measures detection against size and contrast, with round spots painted on held-out good tablets."""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from pillgate.imaging.pixels import Picture
from pillgate.inference.cascade import Cascade
from pillgate.inference.defects.sensitivity import CAUGHT_SHARE, SmallestDefect, SpotSeries
from pillgate.inference.recipe import Recipe, SampleKind
from pillgate.training.defects.painting import Canvas, Rng, disc

# Dark and pale spots are kept apart, because the detector is taught to let a pale grain of dust pass.
DARK_SPOTS = {"black": 0.85, "grey": 0.45, "faint": 0.2}  # the share of the light that each takes
PALE_LEVELS = 50
LEAST_GREY = 60  # no dark spot shows on a darker place
LEAST_ROOM_SHARE = 0.1  # of the tablet, that is dark enough for a pale spot to show
SIZES_PX = 1, 1.4, 2, 2.8, 4, 5.6, 8, 11, 16, 22, 32  # of a crop
SPOTS = 40  # of each size and contrast
SURE_SIZES = 2  # once so many in a row are caught, larger ones are not tried
LENS_PX = 0.6  # the blur of a sharp picture


def measure_smallest(recipe: Recipe, cascade: Cascade, rng: Rng, spots: int = SPOTS) -> SmallestDefect | None:
    """It judges at most about 30 crops for each of `spots`. None if no held-out tablet passes unpainted."""

    def is_rejected(crop: Picture) -> bool:
        return cascade.judge(crop).score > 1

    good = recipe.reference.crops[recipe.reference.of(SampleKind.GOOD)]
    # One that is rejected anyway would count as a catch.
    canvases = [Canvas(crop) for crop in islice((crop for crop in good if not is_rejected(crop)), spots)]
    if not canvases:
        return None
    scale, mm_per_px = recipe.settings.geometry.crop_scale, recipe.settings.mm_per_px
    lens_px, widest_px = LENS_PX * max(1, scale), min(canvas.width_px for canvas in canvases) / 2
    series, sizes = [], [size for size in SIZES_PX if size <= max(widest_px, SIZES_PX[0])]
    for name in [*DARK_SPOTS, "pale"]:
        grounds = [_Ground(canvas, name) for canvas in canvases]
        if not (grounds := [ground for ground in grounds if ground.has_room]):
            continue
        caught: list[float] = []
        for size in sizes:
            crops = (ground.with_spot(size, lens_px, rng) for ground in islice(cycle(grounds), spots))
            caught.append(sum(map(is_rejected, crops)) / spots)
            if len(caught) >= SURE_SIZES and min(caught[-SURE_SIZES:]) >= CAUGHT_SHARE:
                break
        sizes_px = [size / scale for size in sizes[: len(caught)]]
        smallest = smallest_caught(sizes_px, caught)
        series.append(
            SpotSeries(
                name=name,
                contrast_levels=round(np.mean([ground.levels for ground in grounds])),
                sizes_px=[round(size, 1) for size in sizes_px],
                caught=[round(share, 3) for share in caught],
                smallest_px=smallest and round(smallest, 1),
                smallest_mm=round(smallest * mm_per_px, 2) if smallest and mm_per_px else None,
            )
        )
    return SmallestDefect(spots_a_size=spots, series=series)


def smallest_caught(sizes: Sequence[float], caught: Sequence[float]) -> float | None:
    """Where the share caught rises to 9 in 10 for the last time."""
    missed = [at for at, share in enumerate(caught) if share < CAUGHT_SHARE]
    if not missed:
        return sizes[0]
    last = missed[-1]
    if last == len(caught) - 1:
        return None
    return float(np.interp(CAUGHT_SHARE, caught[last : last + 2], sizes[last : last + 2]))


class _Ground:
    """The places of a tablet on which one sort of spot can show."""

    def __init__(self, canvas: Canvas, name: str) -> None:
        self._canvas, self._share = canvas, DARK_SPOTS.get(name)
        grey, body = canvas.pixels.mean(axis=2), canvas.depth > 0
        if self._share:
            shows = body & (grey >= min(LEAST_GREY, np.quantile(grey[body], 0.75)))
            self.levels = self._share * float(grey[shows].mean())
        else:
            shows, self.levels = body & (grey <= 255 - PALE_LEVELS), PALE_LEVELS
        self.has_room = shows.sum() >= LEAST_ROOM_SHARE * body.sum()
        self._places, self._depths = np.argwhere(shows)[:, ::-1], canvas.depth[shows]

    def with_spot(self, size_px: float, lens_px: float, rng: Rng) -> Picture:
        canvas, places = self._canvas, self._places[self._depths >= min(size_px / 2, self._depths.max())]
        place = places[rng.integers(len(places))] + rng.uniform(-0.5, 0.5, 2)
        cover = canvas.cover(disc(place, size_px / 2), lens_px)
        # Drawing takes in the pixels on a shape's edge, which would flatter the smallest sizes.
        cover *= min(1, np.pi * size_px**2 / 4 / cover.sum())
        spot = canvas.pixels * (1 - self._share) if self._share else canvas.pixels + PALE_LEVELS
        return canvas.finished(canvas.blended(cover, spot))
