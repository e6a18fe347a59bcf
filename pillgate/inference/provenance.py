"""What a recipe is for, and who made it from what. It is part of the settings, and so under the hash."""

import unicodedata
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from pillgate.core.errors import BadInput
from pillgate.core.roles import this_person

LONGEST_LABEL = 80


class Provenance(BaseModel):
    model_config = ConfigDict(frozen=True)

    product: str | None
    version: int = Field(ge=1)
    author: str
    date: str  # ISO 8601, in UTC
    parent: str | None  # the id of the recipe that it was tuned from, or that it replaced


def clean_label(text: str, what: str) -> str:
    """A product, lot or person's name as it was typed or scanned, less any stray spaces."""
    label = " ".join(unicodedata.normalize("NFC", text).split())
    if len(label) > LONGEST_LABEL or not label.isprintable():
        raise BadInput(f"The {what} must be one line of at most {LONGEST_LABEL} characters. Correct it.")
    return label


def is_same_label(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()


def successor(old: Provenance | None, parent: str | None, product: str = "") -> Provenance:
    """Of a recipe that is made now, from or in place of `parent`. Another product begins at version 1."""
    product, old_product = clean_label(product, "product"), old.product if old else None
    if product and old_product and not is_same_label(product, old_product):
        old = parent = None
    last_version = old.version if old else int(parent is not None)
    return Provenance(
        product=product or old_product,
        version=last_version + 1,
        author=this_person(),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        parent=parent,
    )


def describe(provenance: Provenance | None) -> dict[str, Any]:
    """All its values are None for a recipe from before recipes had one."""
    return provenance.model_dump() if provenance else dict.fromkeys(Provenance.model_fields)
