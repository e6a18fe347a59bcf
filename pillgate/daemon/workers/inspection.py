"""A worker of the pool: it develops, segments, aligns, crops and scores raw patches, for one stage."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pillgate.acquisition.blobs import Blob, isolate
from pillgate.calibration.drift import FocusMeter
from pillgate.core.band import Scores
from pillgate.core.clock import now
from pillgate.core.processes import settle_memory
from pillgate.core.progress import Progress
from pillgate.core.scanning import Sees
from pillgate.core.time import LONG_AGO
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.messages import Inspected
from pillgate.daemon.ipc.pool import CameraJob, InspectionJob
from pillgate.daemon.ipc.ring import ImageRing, camera_of
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.imaging.compiled import compile_all
from pillgate.imaging.crop import CropSource
from pillgate.imaging.product import Crop, shade_of
from pillgate.inference.cascade import open_stages
from pillgate.inference.choice import Choice, Preparing
from pillgate.inference.recipe import Recipe, SampleKind
from pillgate.inference.stage import Stage
from pillgate.tracking.part import Result, StageNumber

# A pass waits longest for the belt behind its tablet, so where cores are short, the camera and link go first.
NICENESS = 6
SAMPLES, SAMPLES_EVERY_S = 3, 0.25
T = TypeVar("T")


@dataclass(frozen=True)
class _Tablet:
    blob: Blob
    crop: Crop


class Inspector:
    """`stages` has an entry for each of the job's cameras: None for one whose model lacks this stage."""

    def __init__(self, job: InspectionJob, stages: Sequence[Stage | None], ring: ImageRing) -> None:
        self._stages = [stage for stage in stages if stage]
        self._cameras = {
            number: _ViewInspector(camera, model, job.stage, stage, ring)
            for number, (camera, model, stage) in enumerate(zip(job.cameras, job.models, stages, strict=True))
            if stage
        }

    def inspect(self, image_ids: list[int]) -> list[Result]:
        results: dict[int, Result] = {}
        for number, inspector in self._cameras.items():
            if own := [image_id for image_id in image_ids if camera_of(image_id) == number]:
                for image_id, result in zip(own, inspector.inspect(own), strict=True):
                    results[image_id] = replace(result, camera=number)
        return [results.get(image_id, Result(fault=Reason.INFERENCE_LOST)) for image_id in image_ids]

    def probe(self) -> int:
        """Of every model. Gives their number."""
        for stage in self._stages:
            stage.probe()
        return len(self._stages)


class _ViewInspector:
    """Of one camera's views."""

    def __init__(
        self, camera: CameraJob, model: Recipe, number: StageNumber, stage: Stage, ring: ImageRing
    ) -> None:
        self._camera, self._stage, self._ring = camera, stage, ring
        self._is_verifier = number == 2
        self._product, self._band = model.product, model.settings.band
        self._faces = None if camera.sees is Sees.SIDE else model.face_reader
        # The records draw stage 1's map on every tablet that may be rejected for its score.
        self._maps_above = self._band.low if self._band else 1
        self._gauge, reference = model.gauge, model.reference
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
            results[image_id] = self._result(tablet.crop, score)
            if Scores(self._band, score).needs_stage2:
                self._ring.put_crop(image_id, tablet.crop.pixels)
            if anomaly_map is None:
                continue
            if tablet.blob.stands_out_only_at_contacts(anomaly_map, tablet.crop.cut):
                results[image_id] = replace(results[image_id], is_marred_by_cut=True)
            else:
                self._ring.put_anomaly_map(image_id, anomaly_map, tablet.crop.cut)
        for image_id, one in found.items():
            if isinstance(one, _Tablet) or one.fault is Reason.WRONG_SHADE:
                results[image_id] = self._sampled(results[image_id], getattr(one, "crop", None))
        return [results[image_id] for image_id in image_ids]

    def _result(self, crop: Crop, score: float) -> Result:
        result = Result(score, measurement=self._gauge.measure(crop))
        if not self._faces:
            return result
        if (face := self._faces.shown_in(crop)) is not None:
            return replace(result, face_up=1 - face if self._camera.sees is Sees.UNDERSIDE else face)
        scores = Scores(self._band, score)
        if scores.needs_stage2 or scores.reason is Reason.GOOD:  # a plain defect keeps its own reason
            return replace(result, score=None, fault=Reason.WRONG_FACES)
        return result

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
        crop = isolate(blob, self._product, self._camera.shadow_px, self._camera.dust_px)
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


def open_inspector(job: InspectionJob, ring: ImageRing, progress: Progress) -> tuple[Inspector, Choice]:
    """It keeps none of the recipe's files or crops. A model with no doubt band has no use for its stage 2."""
    models = [model if model.settings.band else replace(model, stage2=None) for model in job.models]
    stages = open_stages(models, job.stage, job.threads, job.engine, progress, max_batch=job.max_batch)
    choices = {}
    for model, stage in zip(models, stages, strict=True):
        if stage:
            stage.forget_reference()
            choices[model.camera] = stage.choice
    return Inspector(job, stages, ring), Choice.of_cameras(choices)


def work(job: InspectionJob, ring: int, parent: Parent) -> None:
    os.nice(NICENESS)

    def announced(steps: Sequence[T], what: str, /) -> Iterable[T]:
        parent.send(Preparing(what))
        return steps

    compile_all()
    inspector, choice = open_inspector(job, ImageRing(ring), announced)
    del job  # with the networks' files, which the engines have read
    settle_memory()
    parent.send(choice)
    while True:
        image_ids, began = parent.receive(), now()
        crops = len(image_ids) or inspector.probe()
        results = inspector.inspect(image_ids)
        parent.send(Inspected(results, (now() - began) / crops))


if __name__ == "__main__":
    serve(work)
