"""What every section of the configuration is made of."""

import re
from contextlib import suppress
from enum import EnumType
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

_EXPONENT = re.compile(r"\d+(\.\d+)?e\+?\d{1,2}", re.IGNORECASE)
_POINT_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d\d0")  # only a person would type the last zero


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    try:
        return Path(info.context or ".") / path.expanduser()
    except RuntimeError:
        raise ValueError("There is no such home folder") from None


Location = Annotated[Path, AfterValidator(_beside_the_file)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _as_meant(cls, given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        if not isinstance(given, str):
            return validate(given)
        assert info.field_name
        annotation = cls.model_fields[info.field_name].annotation
        kinds = {annotation, *get_args(annotation)}
        if any(isinstance(kind, EnumType) or get_origin(kind) is Literal for kind in kinds):
            return validate(given.lower())
        if kinds & {int, float} and _POINT_OR_THOUSANDS.fullmatch(given):
            with suppress(ValidationError):  # out of range, so the point is a decimal one
                thousands = validate(given.replace(".", ""))
                raise ValueError(f"That may mean {float(given):g} or {thousands:g}. Write one of those")
        return validate(float(given) if int in kinds and _EXPONENT.fullmatch(given) else given)

    def missing_keys(self) -> list[str]:
        return [key for key in self._needed_keys() if key not in self.model_fields_set]

    def _needed_keys(self) -> list[str]:
        """Which are needed depends on the others, and a user wants to hear of all at once."""
        return []
