"""A worker of the pool: it develops, segments, aligns, crops and scores raw patches, for one stage."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from pillgate.acquisition.blobs import Blob, isolate
from pillgate.calibration.drift import FocusMeter
from pillgate.core.band import Scores
from pillgate.core.clock import now
from pillgate.core.processes import settle_memory
from pillgate.core.time import LONG_AGO
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.messages import Inspected
from pillgate.daemon.ipc.pool import InspectionJob
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.imaging.compiled import compile_all
from pillgate.imaging.crop import CropSource
from pillgate.imaging.product import Crop, shade_of
from pillgate.inference.cascade import open_verifier
from pillgate.inference.choice import Preparing
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import SampleKind
from pillgate.inference.stage import Stage
from pillgate.tracking.part import Result

# A pass waits longest for the belt behind its tablet, so where cores are short, the camera and link go first.
NICENESS = 6
SAMPLES, SAMPLES_EVERY_S = 3, 0.25
T = TypeVar("T")


@dataclass(frozen=True)
class _Tablet:
    blob: Blob
    crop: Crop


class Inspector:
    def __init__(self, job: InspectionJob, stage: Stage, ring: ImageRing) -> None:
        self._stage, self._ring, self._is_verifier = stage, ring, job.stage == 2
        self._shadow_px, self._dust_px = job.cameras[0].shadow_px, job.cameras[0].dust_px
        self._product, self._band = job.recipe.product, job.recipe.settings.band
        # The records draw stage 1's map on every tablet that may be rejected for its score.
        self._maps_above = self._band.low if self._band else 1
        self._gauge, reference = job.recipe.gauge, job.recipe.reference
        self._focus = FocusMeter(reference.crops[reference.of(SampleKind.GOOD)])
        self._samples_left, self._samples_since = 0, LONG_AGO

    def inspect(self, image_ids: list[int]) -> list[Result]:
        if self._is_verifier:
            return list(map(self._verify, image_ids))
        found = {image_id: self._crop(image_id) for image_id in image_ids}
        results = {image_id: one for image_id, one in found.items() if isinstance(one, Result)}
        tablets = {image_id: one for image_id, one in found.items() if isinstance(one, _Tablet)}
        sources = list(map(self._source, tablets.values()))
        assessed = self._stage.assess(sources, self._maps_above) if sources else []
        for (image_id, tablet), (score, anomaly_map) in zip(tablets.items(), assessed, strict=True):
            results[image_id] = Result(score, measurement=self._gauge.measure(tablet.crop))
            if Scores(self._band, score).needs_stage2:
                self._ring.put_crop(image_id, tablet.crop.pixels)
            if anomaly_map is not None:
                self._ring.put_anomaly_map(image_id, anomaly_map, tablet.crop.cut)
        for image_id, one in found.items():
            if isinstance(one, _Tablet) or one.fault is Reason.WRONG_SHADE:
                results[image_id] = self._sampled(results[image_id], getattr(one, "crop", None))
        return [results[image_id] for image_id in image_ids]

    def _verify(self, image_id: int) -> Result:
        """Stage 1 has left its crop in the ring, unless another has displaced it."""
        if (crop := self._ring.crop(image_id)) is None:
            if isinstance(found := self._crop(image_id), Result):
                return found
            crop = found.crop.pixels
        return Result(self._stage.score(crop))

    def _crop(self, image_id: int) -> _Tablet | Result:
        blob = self._ring.blob(image_id)
        if blob is None:
            return Result(fault=Reason.INFERENCE_LOST)
        crop = isolate(blob, self._product, self._shadow_px, self._dust_px)
        if isinstance(crop, Crop):
            return _Tablet(blob, crop)
        measurement = None if blob.patch is None else self._gauge.measure_rejected(blob.patch, crop)
        return Result(fault=crop, measurement=measurement)

    def _source(self, tablet: _Tablet) -> CropSource:
        """A GPU makes its own crop from the raw pixels."""
        raw = tablet.blob.raw_cut(tablet.crop.cut) if self._stage.takes_raw else None
        return raw or tablet.crop.pixels

    def _sampled(self, result: Result, crop: Crop | None) -> Result:
        """A few tablets a second show the focus and the lamp. One of the wrong shade or colour cannot."""
        if now() - self._samples_since > SAMPLES_EVERY_S:
            self._samples_left, self._samples_since = SAMPLES, now()
        if not self._samples_left:
            return result
        self._samples_left -= 1
        fault = result.measurement and result.measurement.fault
        if crop is None or fault in (Reason.WRONG_SHADE, Reason.WRONG_COLOUR):
            return replace(result, shade_gain=math.nan)
        gain = shade_of(crop.picture, crop.contour) / self._product.geometry.shade.typical - 1
        return replace(result, edge_width_px=self._focus.width(crop.pixels), shade_gain=gain)


def work(job: InspectionJob, ring: int, parent: Parent) -> None:
    os.nice(NICENESS)

    def announced(steps: Sequence[T], what: str, /) -> Iterable[T]:
        parent.send(Preparing(what))
        return steps

    compile_all()
    open_stage = partial(open_detector, max_batch=job.max_batch) if job.stage == 1 else open_verifier
    stage = open_stage(job.recipe, job.threads, job.engine, announced)
    inspector = Inspector(job, stage, ImageRing(ring))
    del job  # with the networks' files, which the engine has read
    settle_memory()
    parent.send(stage.choice)
    while True:
        image_ids, began = parent.receive(), now()
        if not image_ids:
            stage.probe()
        results = inspector.inspect(image_ids)
        parent.send(Inspected(results, (now() - began) / max(1, len(image_ids))))


if __name__ == "__main__":
    serve(work)
