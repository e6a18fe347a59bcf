"""What every section of the configuration is made of."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    try:
        return Path(info.context or ".") / path.expanduser()
    except RuntimeError:
        raise ValueError("There is no such home folder") from None


Location = Annotated[Path, AfterValidator(_beside_the_file)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def require(self, section: str, *keys: str) -> None:
        """For keys that only some kinds of station need."""
        for key in keys:
            if key not in self.model_fields_set:
                raise ValueError(f"{section}.{key} is missing. Add it")
