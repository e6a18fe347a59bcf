"""The blocks that a printed report is made of. All their text is plain text, and never markup."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

from pillgate.records.documents.charts import Chart as Chart
from pillgate.records.documents.charts import as_svg, printable

Tone = Literal["good", "warning", "bad"]


@dataclass(frozen=True)
class Marked:
    """A cell that stands out, such as PASS or FAIL. Its words must say it too, for a grey printer."""

    text: str
    tone: Tone


Cell = str | Marked


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Notice:
    """A sentence in a box."""

    text: str
    tone: Tone = "bad"


@dataclass(frozen=True)
class Facts:
    rows: Sequence[tuple[str, Cell]]  # each a label and its value


@dataclass(frozen=True)
class Grid:
    """A table. Its headings are repeated on each page."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    align: str = ""  # for each column: l or r for short cells, or w for text that wraps; w if left out
    total: bool = False  # its last row is bold

    def __post_init__(self) -> None:
        if any(len(row) != len(self.headings) for row in self.rows):
            raise ValueError("Each row needs one cell for each heading.")
        object.__setattr__(self, "align", self.align.ljust(len(self.headings), "w"))


@dataclass(frozen=True)
class Figure:
    jpeg: bytes
    caption: str


@dataclass(frozen=True)
class Gallery:
    figures: Sequence[Figure]
    title: str = ""
    columns: int = 4


@dataclass(frozen=True)
class SignatureLines:
    """For signing on paper."""

    labels: Sequence[str]


AnyBlock = Heading | Paragraph | Notice | Facts | Grid | Chart | Gallery | SignatureLines


@dataclass(frozen=True)
class Printout:
    title: str
    subtitle: str = ""
    blocks: Sequence[AnyBlock] = field(default_factory=list)
    footer: str = ""  # on every page, so that a loose one can be traced


def as_plain(part: Any) -> Any:
    """As the templates take it: dictionaries that name their `type`, with charts drawn and text printable."""
    if isinstance(part, Chart):
        return {"type": "Chart", "title": printable(part.title), "svg": as_svg(part).encode()}
    if is_dataclass(part):
        values = {one.name: as_plain(getattr(part, one.name)) for one in fields(part)}
        return {"type": type(part).__name__, **values}
    if isinstance(part, list | tuple):
        return [as_plain(one) for one in part]
    return printable(part) if isinstance(part, str) else part
