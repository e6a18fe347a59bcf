"""Adds its defects to a reject's row, in the records process, if that can be done in a moment.

A row is hashed with its defects, so they must be found before it is written. The rows wait only briefly for
that, and a line that is short of time does without.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pillgate.core.clock import now
from pillgate.core.processes import give_back_memory
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.logs import log
from pillgate.imaging.compiled import compile_all
from pillgate.imaging.fragments import DUST_MM
from pillgate.imaging.pixels import Picture
from pillgate.imaging.product import Crop
from pillgate.inference.defects.analyser import DefectAnalyser
from pillgate.inference.defects.drawing import outlined
from pillgate.inference.recipe import load_recipe
from pillgate.records.entries import DefectRow, Entry, Judged, Setup, ViewRow, worst_first

PATIENCE_S = 0.03  # of a bundle of rows
REST_FACTOR = 3  # times as long as a bundle has waited, so that a backlog of rows is never held up
REST_AFTER_LATE_S = 0.5
NICENESS = 10
_TOUCHING, _DOUBTFUL, _DEFECTIVE = 1, 2, 3  # urgencies
NOT_NAMED = (DefectRow(None),)


class Analysed(NamedTuple):
    defects: tuple[DefectRow, ...]
    patch: Picture
    draw: Callable[[], Picture] | None  # gives the tablet with its defects outlined


class _Loaded(NamedTuple):
    recipe_id: str
    cameras: list[str]
    analysers: list[DefectAnalyser]  # by camera


class _Suspect(NamedTuple):
    """A view whose picture may show a defect."""

    urgency: int
    image_id: int
    camera: int
    reason: Reason
    setup: Setup


class DefectFinder:
    def __init__(self, ring: ImageRing, patience_s: float = PATIENCE_S) -> None:
        self._ring, self._patience_s = ring, patience_s
        # On Linux, niceness is that of the thread alone.
        self._thread = ThreadPoolExecutor(1, "defects", os.nice, (NICENESS,))
        self._loaded: _Loaded | None = None
        self._dust_mm, self._rests_until = DUST_MM, LONG_AGO
        self._scales: dict[int, float | None] = {}  # by camera; the first one's is in each row's setup
        self._complaint = ""

    def follow(self, station: Mapping[str, Any]) -> Future[None]:
        """Loads the station's recipe, from its facts as the audit trail has them."""
        self._dust_mm = station.get("belt.dust_mm", DUST_MM)
        folder, cameras = Path(station["recipe.path"]), station.get("cameras") or [""]
        self._scales = {at: station.get(f"cameras.{name}.mm_per_px") for at, name in enumerate(cameras)}
        return self._thread.submit(self._load, folder, station.get("recipe.id"), cameras)

    def _load(self, folder: Path, recipe_id: str | None, cameras: list[str]) -> None:
        if self._loaded and (self._loaded.recipe_id, self._loaded.cameras) == (recipe_id, cameras):
            return
        self._loaded = None
        try:
            compile_all()
            recipe = load_recipe(folder)
            analysers = [DefectAnalyser(recipe.for_camera(name)) for name in cameras]
            for analyser in analysers:
                analyser.prepare()
        except Exception as error:  # whatever it is, the rows must still be written
            self._complain(str(error))
            return
        self._loaded = _Loaded(recipe.id, cameras, analysers)
        del recipe  # with its networks, which are most of it
        give_back_memory()
        if self._loaded.recipe_id != recipe_id:
            self._complain(
                f"{folder} is no longer the recipe that runs. Change to it, or put the old one back."
            )

    def analyse(self, entries: Sequence[Entry]) -> dict[int, Analysed]:
        """By image id: as many as there is time for, and rejects before the rest."""
        began, loaded = now(), self._loaded
        tablets = [entry for entry in entries if isinstance(entry, Judged)]
        if any(judged.row.reason == Reason.LATE for judged in tablets):
            self._rests_until = HostTime(began + REST_AFTER_LATE_S)
        if not loaded or began < self._rests_until:
            return {}
        suspects = [
            suspect for one in tablets if one.setup.recipe == loaded.recipe_id for suspect in _suspects(one)
        ]
        suspects.sort(key=lambda one: -one.urgency)
        jobs = {one.image_id: self._thread.submit(self._analysed, loaded, one) for one in suspects}
        done, waiting = wait(jobs.values(), self._patience_s)
        for job in waiting:
            job.cancel()
        self._rests_until = HostTime(now() + REST_FACTOR * min(now() - began, self._patience_s))
        return {image_id: found for image_id, job in jobs.items() if job in done and (found := job.result())}

    def _analysed(self, loaded: _Loaded, suspect: _Suspect) -> Analysed | None:
        try:
            if (patch := self._ring.patch(suspect.image_id)) is None:
                return None
            analyser = loaded.analysers[suspect.camera]
            _, anomaly_map = self._ring.anomaly_map(suspect.image_id, patch) or (None, None)
            crop = None
            if anomaly_map is not None:  # the very crop that was scored
                mm_per_px = self._scales.get(suspect.camera) or suspect.setup.mm_per_px
                first = analyser.product.crops(patch, self._dust_mm / mm_per_px)[0]
                crop = first if isinstance(first, Crop) else None
            defects = analyser.find(patch, suspect.reason, crop, anomaly_map)
        except Exception as error:  # one odd picture must not cost the records
            self._complain(f"A picture could not be analysed: {error}")
            return None
        rows = tuple(DefectRow(one.kind, one.size_mm, one.size_px, one.x_px, one.y_px) for one in defects)
        if crop:
            return Analysed(rows, patch, partial(outlined, crop.pixels, defects, crop.cut.from_picture))
        return Analysed(rows, patch, partial(outlined, patch, defects) if defects else None)

    def _complain(self, cause: str) -> None:
        if cause != self._complaint:
            self._complaint = cause
            log.warning("defects_not_named", cause=cause)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def with_defects(entries: Sequence[Entry], analysed: Mapping[int, Analysed]) -> list[Entry]:
    """A defective or doubtful tablet that was not analysed gets one defect with no kind."""
    return [
        _with_defects(one, analysed) if isinstance(one, Judged) and one.pictured else one for one in entries
    ]


def _with_defects(judged: Judged, analysed: Mapping[int, Analysed]) -> Judged:
    found = {}
    for suspect in _suspects(judged):
        named = analysed[suspect.image_id].defects if suspect.image_id in analysed else ()
        found[suspect.camera] = named or (NOT_NAMED if suspect.urgency >= _DOUBTFUL else ())
    views = tuple(view._replace(defects=found.get(view.camera, ())) for view in judged.views)
    return replace(judged, views=views)


def _suspects(judged: Judged) -> Iterator[_Suspect]:
    if not judged.pictured:
        return
    row, worst = judged.row, worst_first(judged.row.reason, judged.views)[0]
    is_defective = Reason(row.reason).is_defect
    for image_id, view in judged.pictured.items():
        reason = _reason_of(view, row.reason if view is worst else Reason.GOOD)
        if reason.is_defect:
            yield _Suspect(_DEFECTIVE, image_id, view.camera, reason, judged.setup)
        elif is_defective:  # its rows are counted as defects, so another view's doubts stay out
            continue
        elif reason is Reason.UNVERIFIED or (row.verdict != "reject" and view.was_close_call):
            yield _Suspect(_DOUBTFUL, image_id, view.camera, reason, judged.setup)
        elif reason is Reason.TOUCHING:
            yield _Suspect(_TOUCHING, image_id, view.camera, reason, judged.setup)


def _reason_of(view: ViewRow, otherwise: str) -> Reason:
    """No one view shows wrong faces."""
    if view.reason not in (None, Reason.GOOD):
        return Reason(view.reason)
    return Reason.GOOD if otherwise == Reason.WRONG_FACES else Reason(otherwise)
