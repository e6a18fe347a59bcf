"""Where the console keeps its work, and how it serves a file. The service may write only in the records."""

import re
from collections.abc import Container
from itertools import count
from pathlib import Path

from starlette.responses import FileResponse, Response

from pillgate.core.errors import BadInput

COMPARISONS, CAPTURES = "comparisons", "captures"
LONGEST_STEM = 40


def entry_of(folder: Path, name: str) -> Path:
    """A name from a browser is only ever compared with those that are there."""
    if found := next((path for path in entries(folder) if path.name == name), None):
        return found
    raise BadInput(f"There is no {name!r} any more. Open the screen again.")


def entries(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def picture_file(path: Path) -> Response:
    return FileResponse(path) if path.is_file() else Response(status_code=404)


def fresh_name(text: str, taken: Container[str]) -> str:
    """For a folder: `aspirin-500`, then `aspirin-500-v2`, and so on."""
    words = re.findall(r"\w+", re.sub(r"-v\d+$", "", text))
    stem = "-".join(words)[:LONGEST_STEM] or "recipe"
    names = (stem if number == 1 else f"{stem}-v{number}" for number in count(1))
    return next(name for name in names if name not in taken)
