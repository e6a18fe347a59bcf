"""What `recipe tune` adds to a recipe, and how that changes a stage's anomaly maps.

Every figure is against the recipe as it was taught, and never against its parent, so tunings cannot add up.
The bounds are part of the model, so a recipe that breaks one does not load.
"""

import io
import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, Literal, NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pillgate.core.band import Band, Scores
from pillgate.core.errors import CheckFailed
from pillgate.core.marks import Label, Mark
from pillgate.imaging.crop import CropSource, RawCrop
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.inference.engines.base import Scored
from pillgate.inference.patches import Difference, Patch, PatchMemory

SENSITIVITIES = 0.8, 1.5
AREA_LENIENCY, MOST_AREA_LENIENCY = 1.25, 1.5
MOST_AREAS, MOST_AREA_SHARE = 8, 1 / 3  # of the crop
MOST_LENIENCY = 2.0  # no place of a map is lowered further, by all the settings together
MOST_SPOTS = 4  # on one tablet
SPOT_REACH_PX = 24
LOWEST_SPOT = 0.7
MOST_TOLERANCE = Difference(core=15, surround=30)

Share = Annotated[float, Field(ge=0, le=1)]
StageNumber = Literal[1, 2]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class LenientArea(_Frozen):
    """A rectangle of the aligned crop, in shares of its width and height."""

    left: Share
    top: Share
    right: Share
    bottom: Share
    leniency: float = Field(default=AREA_LENIENCY, ge=1, le=MOST_AREA_LENIENCY)

    @model_validator(mode="after")
    def _has_room(self) -> "LenientArea":
        if self.left >= self.right or self.top >= self.bottom:
            raise ValueError("its left must be less than its right, and its top less than its bottom")
        return self

    @property
    def share(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)

    def corners_px(self, rows: int, columns: int) -> tuple[tuple[int, int], tuple[int, int]]:
        first = round(self.left * columns), round(self.top * rows)
        return first, (round(self.right * columns), round(self.bottom * rows))


class HarmlessFeature(_Frozen):
    """Something harmless on a tablet that was marked as good, at which one stage's map was high."""

    stage: StageNumber
    mark: str  # the hash of that tablet's picture
    place: tuple[int, int]
    is_bound: bool
    core_tolerance: float = Field(ge=0, le=MOST_TOLERANCE.core)
    surround_tolerance: float = Field(ge=0, le=MOST_TOLERANCE.surround)
    leniency: float = Field(ge=1, le=MOST_LENIENCY)

    def patch(self, pixels: Picture) -> Patch:
        tolerance = Difference(self.core_tolerance, self.surround_tolerance)
        return Patch(pixels, self.place, self.is_bound, tolerance, self.leniency)


class Knobs(_Frozen):
    """What a technician sets by hand."""

    sensitivity: float = Field(default=1, ge=SENSITIVITIES[0], le=SENSITIVITIES[1])
    areas: list[LenientArea] = Field(default=[], max_length=MOST_AREAS)

    @model_validator(mode="after")
    def _leaves_most_alone(self) -> "Knobs":
        if sum(area.share for area in self.areas) > MOST_AREA_SHARE:
            raise ValueError(f"the areas may cover at most {MOST_AREA_SHARE:.0%} of the crop")
        return self


class ProofCrop(_Frozen):
    """A tablet that was marked as defective, and that only the networks can catch."""

    name: str
    stage1_score: float  # tuned, so that stage 2 can be validated alone


class TuningSettings(_Frozen):
    knobs: Knobs = Knobs()
    raised_sensitivity: float = Field(default=0, ge=0, le=SENSITIVITIES[1])  # what the marked defects need
    ancestors: list[str] = []  # the ids of the recipes that it was tuned from
    marks: list[Mark] = []
    features: list[HarmlessFeature] = []
    proofs: list[ProofCrop] = []
    needs_verifier: bool = False  # stage 1 alone would pass a marked defect
    taught_scores: list[float] = []  # the reference's stage1_scores before any tuning
    taught_delta_e: float | None = None  # and the colour's limit

    @property
    def sensitivity(self) -> float:
        return max(self.knobs.sensitivity, self.raised_sensitivity)


@dataclass(frozen=True)
class Tuning:
    settings: TuningSettings = field(default_factory=TuningSettings)
    patches: tuple[Picture, ...] = ()  # one for each feature
    proof_crops: tuple[Picture, ...] = ()  # one for each proof
    pictures: dict[str, bytes] = field(default_factory=dict)  # the marks' files, by hash

    @property
    def defects(self) -> dict[str, bytes]:
        """The pictures that were marked as defective, as `teach --defects` would name them."""
        marked = (mark for mark in self.settings.marks if mark.label is Label.DEFECTIVE)
        return {f"{mark.kind}/marked-{mark.picture[:12]}.png": self.pictures[mark.picture] for mark in marked}

    def to_bytes(self) -> bytes:
        np.savez_compressed(arrays := io.BytesIO(), patches=self.patches, proof_crops=self.proof_crops)
        files = {"tuning.json": self.settings.model_dump_json(indent=1).encode(), **self.pictures}
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, content in {**files, "arrays.npz": arrays.getvalue()}.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return packed.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Tuning":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            settings = TuningSettings.model_validate_json(archive.read("tuning.json"))
            arrays = np.load(io.BytesIO(archive.read("arrays.npz")), allow_pickle=False)
            pictures = {mark.picture: archive.read(mark.picture) for mark in settings.marks}
        return cls(settings, tuple(arrays["patches"]), tuple(arrays["proof_crops"]), pictures)


class HotSpot(NamedTuple):
    x: int  # of its peak, in the crop
    y: int
    peak: float
    cells: Mask  # of the map: those that lie downhill from the peak


def hot_spots(anomaly_map: Floats, crop_shape: tuple[int, ...], above: float) -> Iterator[HotSpot]:
    """The highest first. A second defect nearby has a peak of its own, so it is no part of the first."""
    heights = anomaly_map.astype(np.float32)
    cell_px = crop_shape[1] / heights.shape[1], crop_shape[0] / heights.shape[0]
    highest_neighbour = cv2.dilate(heights, None)  # type: ignore[call-overload]
    left = heights.copy()
    while (peak := float(left.max())) > above:
        row, column = divmod(int(left.argmax()), left.shape[1])
        hill = np.zeros(left.shape, bool)
        hill[row, column] = True
        for _ in range(max(1, round(SPOT_REACH_PX / max(cell_px)))):
            from_hill = cv2.dilate(np.where(hill, heights, -np.inf), None)  # type: ignore[call-overload]
            hill |= (from_hill == highest_neighbour) & (left > -np.inf)
        x, y = np.multiply(_summit(heights, row, column), cell_px).round().astype(int).tolist()
        yield HotSpot(x, y, peak, hill)
        left[hill] = -np.inf


def _summit(heights: Floats, row: int, column: int) -> tuple[float, float]:
    """The peak's place to within a part of a cell."""
    top, left = max(0, row - 1), max(0, column - 1)
    around = heights[top : row + 2, left : column + 2]
    moments = cv2.moments((around - around.min()) ** 2)
    if not moments["m00"]:
        return column + 0.5, row + 0.5
    return left + moments["m10"] / moments["m00"] + 0.5, top + moments["m01"] / moments["m00"] + 0.5


class MapTuner:
    """Tunes one stage's results, which are in units of its threshold."""

    def __init__(self, tuning: Tuning | None, stage: StageNumber, band: Band | None) -> None:
        tuning = tuning or Tuning()
        settings = tuning.settings
        self.sensitivity, self._areas = settings.sensitivity, settings.knobs.areas
        features = zip(settings.features, tuning.patches, strict=True)
        patches = [feature.patch(pixels) for feature, pixels in features if feature.stage == stage]
        self._memory = PatchMemory(patches) if patches else None
        self._area_gains: Floats | None = None
        # A lower map needs no help. So it costs no time, and a GPU need not return it.
        self.spots_above = LOWEST_SPOT if stage == 2 else max(LOWEST_SPOT, band.low if band else 1)
        self._reads_above = self.spots_above / self.sensitivity if patches or self._areas else math.inf

    def maps_above(self, wanted_above: float) -> float:
        """The untuned score above which the engine must return a map."""
        return min(wanted_above / self.sensitivity, self._reads_above)

    def reads_map(self, score: float) -> bool:
        return self._reads_above < score < math.inf

    def tuned(self, tablet: CropSource, result: Scored) -> Scored:
        score, anomaly_map = result
        if self.reads_map(score):
            assert anomaly_map is not None, "`maps_above` has asked for it"
            anomaly_map = anomaly_map * self._gains(tablet, anomaly_map)
            return float(anomaly_map.max()), anomaly_map
        if self.sensitivity == 1:
            return result
        gain = np.float32(self.sensitivity)  # as a map is multiplied, so that its maximum is the score
        return float(np.float32(score) * gain), None if anomaly_map is None else anomaly_map * gain

    def gains_by_place(self, shape: tuple[int, ...]) -> Floats:
        """Those of the sensitivity and the areas, which are the same for every tablet."""
        if self._area_gains is None:
            rows, columns = 8 * shape[0], 8 * shape[1]  # a cell that an area half covers gets half
            leniency = np.ones((rows, columns), np.float32)
            for area in self._areas:
                (left, top), (right, bottom) = area.corners_px(rows, columns)
                part = leniency[top:bottom, left:right]
                np.maximum(part, area.leniency, out=part)
            by_cell = cv2.resize(leniency, shape[::-1], interpolation=cv2.INTER_AREA)
            self._area_gains = np.float32(self.sensitivity) / by_cell
        return self._area_gains

    def leniency_at(self, crop: Picture, spot: HotSpot) -> float:
        return self._memory.leniency_at(crop, spot.x, spot.y) if self._memory else 1

    def _gains(self, tablet: CropSource, anomaly_map: Floats) -> Floats:
        gains = self.gains_by_place(anomaly_map.shape).copy()
        if self._memory:
            crop = tablet.crop() if isinstance(tablet, RawCrop) else tablet
            for spot in islice(hot_spots(anomaly_map * gains, crop.shape, self.spots_above), MOST_SPOTS):
                leniency = self.leniency_at(crop, spot)
                if leniency == 1:  # it sets the score, so the lower ones do not matter
                    break
                gains[spot.cells] /= leniency
        bounded: Floats = np.maximum(gains, np.float32(1 / MOST_LENIENCY))
        return bounded


def check_marked_defects(
    tuning: Tuning | None, stage: StageNumber, band: Band | None, score: Callable[[Picture], float]
) -> None:
    """A part of every engine's proof. `score` is this stage's, tuned."""
    if tuning is None:
        return
    for proof, crop in zip(tuning.settings.proofs, tuning.proof_crops, strict=True):
        if stage == 1:
            scores = Scores(band if tuning.settings.needs_verifier else None, score(crop))
        elif (scores := Scores(band, proof.stage1_score)).needs_stage2:
            scores = Scores(band, proof.stage1_score, score(crop))
        if not scores.score > 1:
            raise CheckFailed(
                f"On this PC the recipe would pass {proof.name}, which was marked as defective. "
                "Tune it again here."
            )
