"""A recipe: all that was learnt about one product, in a folder that cannot change unnoticed."""

import hashlib
import io
import shutil
import signal
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from pillgate.core.documents import Document, read_document
from pillgate.core.errors import BadInput
from pillgate.core.files import can_create, write_whole
from pillgate.imaging.pixels import Floats
from pillgate.imaging.product import Geometry, Product

MANIFEST = "manifest.json"
FILES = ("settings.json", "stage1.onnx", "stage1.safetensors", "arrays.npz")
_CURE = "Restore the recipe from a copy, or make one with `pillgate teach`."


class Manifest(Document):
    format: Literal[1] = 1
    sha256: dict[str, str]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    preset: str
    seed: int
    false_reject_rate: float
    mm_per_px: float | None
    calibrations: list[str]
    geometry: Geometry


@dataclass(frozen=True)
class Reference:
    """Crops that the student never saw, and the maps that the taught network gave them in FP32."""

    crops: Floats
    maps: Floats
    is_good: Floats  # the others carry plain synthetic defects


@dataclass(frozen=True)
class Recipe:
    settings: Settings
    template: Floats
    onnx: bytes
    weights: bytes
    reference: Reference
    id: str = "unsaved"

    @property
    def product(self) -> Product:
        return Product(self.settings.geometry, self.template)


def load_recipe(folder: Path) -> Recipe:
    manifest = read_document(Manifest, folder / MANIFEST, _CURE)
    # Each file is read once, so the bytes that were checked are the bytes that run.
    settings, onnx, weights, packed = (_read_checked(folder / name, manifest) for name in FILES)
    arrays = np.load(io.BytesIO(packed), allow_pickle=False)
    reference = Reference(arrays["crops"], arrays["maps"], arrays["is_good"])
    return Recipe(
        Settings.model_validate_json(settings), arrays["template"], onnx, weights, reference, manifest.id
    )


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
        others = sorted(names - {MANIFEST, *FILES} if MANIFEST in names else names)
        if others:
            raise BadInput(f"{folder} holds {others[0]}, which is no part of a recipe. Name a new folder.")
        read_document(Manifest, folder / MANIFEST, "Name a new folder.")
    if not can_create(folder.resolve()):
        raise BadInput(f"Cannot write {folder}. Name another place.")


def save_recipe(recipe: Recipe, folder: Path) -> str:
    """Returns the recipe's id. A recipe already there stays until the new one is whole on disk."""
    check_destination(folder)
    folder = folder.resolve()
    packed = io.BytesIO()
    np.savez_compressed(packed, template=recipe.template, **vars(recipe.reference))
    contents = (
        recipe.settings.model_dump_json(indent=1).encode(),
        recipe.onnx,
        recipe.weights,
        packed.getvalue(),
    )
    files = dict(zip(FILES, contents, strict=True))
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
