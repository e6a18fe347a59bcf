"""The JSON files that users keep. Each states its format's version."""

import codecs
import hashlib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from pillgate.core.errors import BadInput

MAX_DOCUMENT_MB = 200  # the index of a recording is the largest, at about 80 bytes a frame


class Document(BaseModel):
    """A subclass narrows `format` to the versions that it reads."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: int

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @property
    def id(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()[:12]


D = TypeVar("D", bound=Document)


def read_document(kind: type[D], path: Path, cure: str) -> D:
    try:
        if path.stat().st_size > MAX_DOCUMENT_MB * 1_000_000:
            raise BadInput(f"{path} is over {MAX_DOCUMENT_MB} MB, too large for a JSON file of ours. {cure}")
        return kind.model_validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except (FileNotFoundError, NotADirectoryError):
        raise BadInput(f"{path} is missing. {cure}") from None
    except ValidationError as error:
        if any(
            problem["loc"] == ("format",) and isinstance(problem["input"], int) for problem in error.errors()
        ):
            raise BadInput(
                f"{path} has a format that this pillgate does not know. Upgrade pillgate."
            ) from None
        raise BadInput(f"{path} is damaged. {cure}") from None
