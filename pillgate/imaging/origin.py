"""The note beside captured pictures that carries their scale and calibration into a recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat

from pillgate.core.documents import Document, read_document
from pillgate.core.errors import BadInput

ORIGIN_FILE = "capture.json"


class Origin(Document):
    format: Literal[1] = 1
    mm_per_px: PositiveFloat
    calibration: str


def read_origin(folder: Path) -> Origin | None:
    path = folder / ORIGIN_FILE
    return read_document(Origin, path, "Capture the tablets again.") if path.exists() else None


def read_origins(pictures: Sequence[Path]) -> list[Origin]:
    """Where the pictures were captured, all at one scale. Plain photographs have no origin."""
    origins = {folder: read_origin(folder) for folder in sorted({path.parent for path in pictures})}
    scales = {origin and origin.mm_per_px: folder for folder, origin in origins.items()}
    if len(scales) > 1:
        first, second, *_ = scales.values()
        raise BadInput(f"{first} and {second} were not captured at one scale. Teach from only one of them.")
    return [origin for origin in origins.values() if origin]
