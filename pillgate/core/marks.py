"""A person's word on one tablet. The records list marks, and a tuned recipe keeps those that it used."""

from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]  # SHA-256


class Label(StrEnum):
    GOOD = "good"
    DEFECTIVE = "defective"


class Mark(BaseModel):
    model_config = ConfigDict(frozen=True)

    label: Label
    kind: str | None = None  # of its defect
    picture: Digest  # of its picture's file
    camera: str = ""  # the name of the one that took it, on a station with several
    other_views: dict[str, Digest] = {}  # the same tablet's other pictures, by camera
    tablet: int | None = None  # its id in the records; None for a picture from a folder
    file: str | None = None  # the name of such a picture
    batch: str | None = None
    recipe: str | None = None  # the id of the one that judged it
    who: str = ""
    time: float = 0  # seconds since 1970
    why: str = ""

    @property
    def pictures(self) -> dict[str, str]:
        """By camera, its own first."""
        return {self.camera: self.picture} | self.other_views

    @property
    def per_view(self) -> list["Mark"]:
        """One for each picture that it speaks of. A defect shows in one view; a good tablet is so in all."""
        pictures = self.pictures if self.label is Label.GOOD else {self.camera: self.picture}
        return [
            self.model_copy(update={"camera": camera, "picture": picture, "other_views": {}})
            for camera, picture in pictures.items()
        ]

    @property
    def name(self) -> str:
        return self.file or f"tablet {self.tablet}"
