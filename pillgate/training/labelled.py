"""Labelled pictures: a folder in MVTec layout, or one of VisA's CSV files."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import read_table
from pillgate.imaging.files import SUFFIXES, list_pictures, read_levels
from pillgate.imaging.pixels import Mask

_LAYOUT = "Put good tablets in test/good, and defective ones in a folder for each kind beside it."
_COLUMNS = "It needs the columns image and label, as in VisA's split_csv/1cls.csv."
_MOST_CLASSES = 32


@dataclass(frozen=True)
class Sample:
    path: Path
    kind: str
    mask: Path | None

    @property
    def defective(self) -> bool:
        return self.kind.lower() not in ("good", "normal")

    def read_mask(self, shape: tuple[int, ...]) -> Mask:
        if not (self.defective and self.mask):
            return np.zeros(shape[:2], np.uint8)
        red, green, blue = np.moveaxis(read_levels(self.mask), 2, 0)
        levels = np.maximum(np.maximum(red, green), blue)  # many times faster than max(axis=2)
        if levels.shape != shape[:2]:
            raise BadInput(f"{self.mask} is not the size of {self.path}. Save them at one size.")
        # VisA numbers its kinds of defect from 1. Others mark in white, and resizing leaves grey fringes.
        return np.asarray(levels > (0 if levels.max() < _MOST_CLASSES else levels.max() / 2), np.uint8)


def labelled_samples(dataset: Path, category: str | None = None) -> list[Sample]:
    """The test pictures, good and defective. `category` picks one object from a CSV file of several."""
    listed = dataset.suffix.lower() == ".csv" and not dataset.is_dir()
    if category and not listed:
        raise BadInput(f"{dataset} is not a CSV file, so it has no categories. Leave out --category.")
    samples = _from_csv(dataset, category) if listed else _from_folders(dataset)
    if len({sample.defective for sample in samples}) < 2:
        cure = "Label the good ones normal." if listed else _LAYOUT
        raise BadInput(f"{dataset} needs both good and defective tablets to test. {cure}")
    return samples


def _from_folders(dataset: Path) -> list[Sample]:
    folder = _entries(dataset).get("test")
    if not (folder and folder.is_dir()):
        raise BadInput(f"{dataset} has no test folder. {_LAYOUT}")
    entries = cache(_entries)
    samples = []
    for path in list_pictures(folder):
        if path.parent == folder:
            raise BadInput(f"{path} has no label. {_LAYOUT}")
        labels = path.parent.relative_to(folder).parts
        masks = entries(dataset)
        for name in ("ground_truth", *labels):
            masks = entries(masks[name.lower()]) if name.lower() in masks else {}
        names = (f"{path.stem.lower()}{end}{suffix}" for end in ("_mask", "") for suffix in SUFFIXES)
        samples.append(Sample(path, labels[0], next(filter(None, map(masks.get, names)), None)))
    return samples


def _entries(folder: Path) -> dict[str, Path]:
    """By their names in lower case, which is all the same to Windows and macOS."""
    return {path.name.lower(): path for path in sorted(folder.iterdir())} if folder.is_dir() else {}


def _from_csv(path: Path, category: str | None) -> list[Sample]:
    listed = read_table(path, {"image", "label"}, _COLUMNS)
    rows = [row for row in listed if row.get("split", "test").lower() in ("test", "")]
    if not rows:
        raise BadInput(f"{path} lists no test pictures. Add rows whose split is test.")
    for row in rows:
        for column in ("image", "label", *row.keys() & {"split"}):
            if not row.get(column):
                raise BadInput(f"{path} has no {column} in the row {','.join(row.values())}. Fill it in.")
    objects = sorted({row.get("object") or "" for row in rows})
    if category not in objects and (category or len(objects) > 1):
        cure = f"Name one with --category: {', '.join(objects)}." if any(objects) else "Leave out --category."
        raise BadInput(f"{path} lists {f'no object {category}' if category else 'several objects'}. {cure}")

    def located(name: str) -> Path:
        # VisA's paths start from the folder above the file's own.
        for root in (path.parent, path.resolve().parent.parent):
            if (found := root / name.replace("\\", "/")).is_file():
                return found
        raise BadInput(f"{path} lists {name}, which is missing. Keep the file in its data set's folder.")

    return [
        Sample(located(row["image"]), row["label"], located(row["mask"]) if row.get("mask") else None)
        for row in rows
        if category in (None, row.get("object"))
    ]
