"""What every section of the configuration is made of."""

import re
from contextlib import suppress
from enum import EnumType, StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic_core import PydanticCustomError

UNSTATED = 0  # a key that only another kind of machine or gate needs, as the records store it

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
    def _read_text(cls, given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        """Takes a keyword in any case and 1e3 as a whole number, and refuses an ambiguous 1.500."""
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


def by_kind(key: str, default: StrEnum) -> Discriminator:
    """Chooses a section's class by one of its keys, which may be left out or typed in any case."""

    def kind_of(section: object) -> str:
        kind = section.get(key, default) if isinstance(section, dict) else getattr(section, key, default)
        return str(kind).lower()

    *others, last = (repr(kind.value) for kind in type(default))
    return Discriminator(
        kind_of,
        custom_error_type="unknown_kind",
        custom_error_message=f"It should be {', '.join(others)} or {last}",
        custom_error_context={"key": key},
    )


def missing(key: str) -> PydanticCustomError:
    """For a key that another key makes necessary.

    Raise it from a field's validator, so that it is reported together with every other missing key.
    """
    return PydanticCustomError("missing", "{key} is missing", {"key": key})
