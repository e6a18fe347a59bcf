"""Labelled pictures: a folder in MVTec layout, or one of VisA's CSV files."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pillgate.core.errors import BadInput
from pillgate.imaging.files import list_pictures, read_picture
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
        levels = read_picture(self.mask).max(axis=2)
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
    folder = dataset / "test"
    if not folder.is_dir():
        raise BadInput(f"{dataset} has no test folder. {_LAYOUT}")
    samples = []
    for path in list_pictures(folder):
        if path.parent == folder:
            raise BadInput(f"{path} has no label. {_LAYOUT}")
        kind = path.relative_to(folder).parts[0]
        masks = (dataset / "ground_truth" / kind / f"{path.stem}{end}" for end in ("_mask.png", ".png"))
        samples.append(Sample(path, kind, next(filter(Path.is_file, masks), None)))
    return samples


def _from_csv(path: Path, category: str | None) -> list[Sample]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row.get("split", "test") == "test"]
    except (UnicodeDecodeError, csv.Error):
        raise BadInput(f"{path} is not a CSV file in UTF-8. {_COLUMNS}") from None
    if not rows or not all(row.get("image") and row.get("label") for row in rows):
        raise BadInput(f"{path} lists no test pictures, or one with no label. {_COLUMNS}")
    objects = sorted({row.get("object") or "" for row in rows})
    if category not in objects and (category or len(objects) > 1):
        cure = f"Name one with --category: {', '.join(objects)}." if any(objects) else "Leave out --category."
        raise BadInput(f"{path} lists {f'no object {category}' if category else 'several objects'}. {cure}")

    def located(name: str) -> Path:
        # VisA's paths start from the folder above the file's own.
        for root in (path.parent, path.resolve().parent.parent):
            if (root / name).is_file():
                return root / name
        raise BadInput(f"{path} lists {name}, which is missing. Keep the file in its data set's folder.")

    return [
        Sample(located(row["image"]), row["label"], located(row["mask"]) if row.get("mask") else None)
        for row in rows
        if category in (None, row.get("object"))
    ]
