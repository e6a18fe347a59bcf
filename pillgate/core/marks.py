"""A person's word on one tablet. The records list marks, and a tuned recipe keeps those that it used."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field


class Label(StrEnum):
    GOOD = "good"
    DEFECTIVE = "defective"


class Mark(BaseModel):
    model_config = ConfigDict(frozen=True)

    label: Label
    kind: str | None = None  # of its defect
    picture: str = Field(pattern="^[0-9a-f]{64}$")  # the SHA-256 of its picture's file
    tablet: int | None = None  # its id in the records; None for a picture from a folder
    file: str | None = None  # the name of such a picture
    batch: str | None = None
    recipe: str | None = None  # the id of the one that judged it
    who: str = ""
    time: float = 0  # seconds since 1970
    why: str = ""

    @property
    def name(self) -> str:
        return self.file or f"tablet {self.tablet}"
