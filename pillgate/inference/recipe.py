"""A recipe: all that was learnt about one product, in a folder that cannot change unnoticed.

It has a model for each camera. If there are several, the names of a model's files begin with its camera's.
"""

import hashlib
import io
import json
import shutil
import signal
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from pillgate.config.cameras import NAME
from pillgate.core.band import Band
from pillgate.core.errors import BadInput
from pillgate.core.files import Document, can_create, read_document, write_whole
from pillgate.core.scanning import Sees
from pillgate.core.severity import Severities
from pillgate.imaging.measurement import Gauge, MeasurementLimits
from pillgate.imaging.pixels import Floats
from pillgate.imaging.product import Geometry, Product
from pillgate.inference.defects.naming import KindClassifier
from pillgate.inference.defects.sensitivity import SmallestDefect
from pillgate.inference.faces import FaceReader, Faces
from pillgate.inference.provenance import Provenance
from pillgate.inference.tuning import Tuning

MANIFEST = "manifest.json"
CAMERAS = "cameras.json"  # their names, in order; a recipe for one camera has none
SETTINGS = "settings.json"
DEFECTS = "defects.zip"
TUNING = "tuning.zip"
ONNX_DATA = "weights.data"  # what a graph too large for one file calls the other
_STAGES = "stage1", "stage2"
_PARTS = {  # of a network, by their files' endings
    ".onnx": "onnx",
    ".safetensors": "weights",
    ".onnx.data": "onnx_data",
    ".int8.xml": "int8_graph",
    ".int8.bin": "int8_data",
}
FILES = (
    SETTINGS,
    "arrays.npz",
    DEFECTS,
    TUNING,
    *(stage + part for stage in _STAGES for part in _PARTS),
)
_CURE = "Restore the recipe from a copy, or make one with `pillgate teach`."


class Manifest(Document):
    format: Literal[1, 2, 3] = 3  # an older pillgate would pass over what it does not know, such as limits
    sha256: dict[str, str]

    @property
    def digest(self) -> str:
        """The id is its start, and too short to rest a signature on."""
        return hashlib.sha256(self.to_bytes()).hexdigest()


class Size(BaseModel):
    model_config = ConfigDict(frozen=True)

    parameters: int
    flops: int  # for one crop, a multiply-add counting as two


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    preset: str
    seed: int
    false_reject_rate: float
    mm_per_px: float | None
    calibrations: list[str]
    geometry: Geometry
    sizes: list[Size] = []  # of each stage
    band: Band | None = None  # None if stage 1 judges alone
    limits: MeasurementLimits | None = None  # on size and colour; formats 1 and 2 have none
    severities: Severities = Severities()
    provenance: Provenance | None = None
    defect_kinds: KindClassifier | None = None  # without it, rules name the defects
    smallest_defect: SmallestDefect | None = None
    sees: Sees | None = None  # known only of one of several cameras
    faces: Faces | None = None  # if the product must show one face to this camera and the other to another


class SampleKind(IntEnum):
    GOOD = 0  # held out from training
    KNOWN = 1  # a real defect
    PLAIN = 2  # a synthetic defect that nobody could miss


@dataclass(frozen=True)
class Reference:
    """Crops that no network saw, on which every engine is validated."""

    crops: Floats
    kinds: Floats
    known_names: list[str]
    stride: int  # a network's maps are of every nth crop
    stage1_scores: Floats  # as the training PC gave them, so that stage 2 can be validated alone

    def of(self, kind: SampleKind) -> list[int]:
        return [int(index) for index in np.flatnonzero(self.kinds == kind)]


@dataclass(frozen=True)
class Network:
    onnx: bytes
    weights: bytes
    maps: Floats  # of the reference crops, from the trained network in FP32
    onnx_data: bytes = b""  # the graph's weights, if they are too many for one file
    int8_graph: bytes = b""  # in OpenVINO's own format
    int8_data: bytes = b""
    int8_maps: Floats = field(default_factory=lambda: np.empty(0))  # from the int8 form, when it was made

    def as_run_by(self, engine: str) -> "Network":
        """With the maps that this engine must give."""
        return replace(self, maps=self.int8_maps) if engine.endswith("int8") else self


@dataclass(frozen=True)
class Recipe:
    """Its fields are the first camera's model. `per_camera` gives each model as a recipe of its own."""

    settings: Settings
    template: Floats
    reference: Reference
    stage1: Network
    stage2: Network | None = None
    defects: dict[str, bytes] = field(default_factory=dict)  # the picture files of real ones, by name
    id: str = "unsaved"
    digest: str = "unsaved"
    tuning: Tuning | None = None
    camera: str = ""  # its name, if the recipe is for several
    later_cameras: tuple["Recipe", ...] = ()

    @property
    def per_camera(self) -> tuple["Recipe", ...]:
        """Each is a recipe for one camera, with the id of the whole."""
        if not self.later_cameras:
            return (self,)
        models = self, *self.later_cameras
        return tuple(replace(one, id=self.id, digest=self.digest, later_cameras=()) for one in models)

    @property
    def camera_names(self) -> tuple[str, ...]:
        """None for a recipe of one camera, which fits a camera of any name."""
        return tuple(one.camera for one in (self, *self.later_cameras)) if self.later_cameras else ()

    def for_camera(self, name: str) -> "Recipe":
        names = self.camera_names
        if not name or not names:
            return self
        if name not in names:
            raise BadInput(
                f"The recipe has no model for a camera named {name}. Its cameras are {', '.join(names)}. "
                "Name one of these, or capture and teach the product again."
            )
        return self.per_camera[names.index(name)]

    @property
    def product(self) -> Product:
        return Product(self.settings.geometry, self.template)

    @property
    def gauge(self) -> Gauge:
        return Gauge(self.product, self.settings.limits, self.settings.mm_per_px)

    @property
    def face_reader(self) -> FaceReader | None:
        return FaceReader(self.settings.faces) if self.settings.faces else None


def join_cameras(models: Mapping[str, Recipe]) -> Recipe:
    """One recipe from each camera's own, in the order in which the belt meets them.

    The provenance and the severities are the product's, so all take the first camera's.
    """
    first, *later = (replace(model, camera=name, later_cameras=()) for name, model in models.items())
    if not later:
        return replace(first, camera="")
    for name in models:
        if not NAME.fullmatch(name):
            raise BadInput(f"{name!r} is no name for a camera. Use lower-case letters, digits, - and _.")
    shared = {"provenance": first.settings.provenance, "severities": first.settings.severities}
    later = [replace(model, settings=model.settings.model_copy(update=shared)) for model in later]
    return replace(first, later_cameras=tuple(later))


def file_name(camera: str, name: str) -> str:
    """What one of `FILES` is called in the folder."""
    return f"{camera}.{name}" if camera else name


def load_recipe(folder: Path) -> Recipe:
    manifest = read_document(Manifest, folder / MANIFEST, _CURE)

    def model(camera: str) -> Recipe:
        # Each file is read once, so the bytes that were checked are the bytes that run.
        paths = {name: folder / file_name(camera, name) for name in FILES}
        files = {
            name: _read_checked(path, manifest)
            for name, path in paths.items()
            if path.name in manifest.sha256
        }
        return replace(_unpacked(files, manifest.id), digest=manifest.digest)

    try:
        return join_cameras({camera: model(camera) for camera in _cameras_in(folder, manifest)})
    except (KeyError, TypeError, ValueError):
        raise BadInput(f"{folder} is not a whole recipe of this version. {_CURE}") from None


def identify_recipe(folder: Path) -> tuple[str, Provenance | None]:
    """Its digest and its provenance. It reads only the manifest and the settings."""
    manifest = read_document(Manifest, folder / MANIFEST, _CURE)
    try:
        first, *_ = _cameras_in(folder, manifest)
        settings = Settings.model_validate_json(_read_checked(folder / file_name(first, SETTINGS), manifest))
    except (TypeError, ValueError):
        raise BadInput(f"{folder} is not a whole recipe of this version. {_CURE}") from None
    return manifest.digest, settings.provenance


def _cameras_in(folder: Path, manifest: Manifest) -> list[str]:
    if CAMERAS not in manifest.sha256:
        return [""]
    names: list[str] = json.loads(_read_checked(folder / CAMERAS, manifest))
    if not all(map(NAME.fullmatch, names)):
        raise ValueError(names)
    return names


def _unpacked(files: dict[str, bytes], recipe_id: str) -> Recipe:
    settings = Settings.model_validate_json(files[SETTINGS])
    arrays = np.load(io.BytesIO(files["arrays.npz"]), allow_pickle=False)
    reference = Reference(
        arrays["crops"],
        arrays["kinds"],
        arrays["known_names"].tolist(),
        int(arrays["stride"]),
        arrays["stage1_scores"],
    )

    def network(stage: str) -> Network:
        parts = {name: files[stage + end] for end, name in _PARTS.items() if stage + end in files}
        int8_maps = arrays[f"{stage}_int8_maps"] if "int8_graph" in parts else np.empty(0)
        return Network(maps=arrays[f"{stage}_maps"], int8_maps=int8_maps, **parts)

    defects = {}
    if DEFECTS in files:
        with zipfile.ZipFile(io.BytesIO(files[DEFECTS])) as archive:
            defects = {name: archive.read(name) for name in archive.namelist()}
    stage2 = network("stage2") if len(settings.sizes) > 1 else None
    recipe = Recipe(settings, arrays["template"], reference, network("stage1"), stage2, defects, recipe_id)
    return replace(recipe, tuning=Tuning.from_bytes(files[TUNING])) if TUNING in files else recipe


def _packed(recipe: Recipe) -> dict[str, bytes]:
    if not recipe.camera_names:
        return _packed_model(recipe)
    files = {CAMERAS: json.dumps(recipe.camera_names).encode()}
    for model in recipe.per_camera:
        files |= {file_name(model.camera, name): content for name, content in _packed_model(model).items()}
    return files


def _packed_model(recipe: Recipe) -> dict[str, bytes]:
    files = {SETTINGS: recipe.settings.model_dump_json(indent=1).encode()}
    arrays = {"template": recipe.template, **vars(recipe.reference)}
    for stage, network in zip(_STAGES, (recipe.stage1, recipe.stage2), strict=True):
        if network:
            files |= {stage + end: part for end, name in _PARTS.items() if (part := getattr(network, name))}
            arrays |= {f"{stage}_maps": network.maps, f"{stage}_int8_maps": network.int8_maps}
    np.savez_compressed(packed := io.BytesIO(), **arrays)
    files["arrays.npz"] = packed.getvalue()
    if recipe.defects:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, content in recipe.defects.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        files[DEFECTS] = packed.getvalue()
    if recipe.tuning:
        files[TUNING] = recipe.tuning.to_bytes()
    return files


def _read_checked(path: Path, manifest: Manifest) -> bytes:
    if not path.is_file():
        raise BadInput(f"{path} is missing. {_CURE}")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest.sha256.get(path.name):
        raise BadInput(f"{path} has changed since the recipe was taught. {_CURE}")
    return content


def check_destination(folder: Path) -> None:
    """Saving replaces the whole folder, so it must hold nothing but a recipe."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Name a new folder, or a recipe to replace.")
    if folder.is_dir() and (names := {path.name for path in folder.iterdir()}):
        others = sorted(names - _own_files(folder) if MANIFEST in names else names)
        if others:
            raise BadInput(f"{folder} holds {others[0]}, which is no part of a recipe. Name a new folder.")
    if not can_create(folder.resolve()):
        raise BadInput(f"Cannot write {folder}. Name another place.")


def _own_files(folder: Path) -> set[str]:
    listed = read_document(Manifest, folder / MANIFEST, "Name a new folder.").sha256
    return {MANIFEST, *FILES, *listed}


def save_recipe(recipe: Recipe, folder: Path) -> str:
    """Returns the recipe's id. A recipe already there stays until the new one is whole on disk."""
    check_destination(folder)
    folder = folder.resolve()
    files = _packed(recipe)
    manifest = Manifest(sha256={name: hashlib.sha256(data).hexdigest() for name, data in files.items()})

    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}")
    try:
        for name, content in {**files, MANIFEST: manifest.to_bytes()}.items():
            write_whole(draft / name, content)
        _replace_folder(folder, draft)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return manifest.id


def _replace_folder(folder: Path, draft: Path) -> None:
    old = draft.with_name(f"{draft.name}.old")
    handlers = {stop: signal.signal(stop, signal.SIG_IGN) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    shutil.rmtree(old, ignore_errors=True)
