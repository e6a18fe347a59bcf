"""What calibrating needs of the person at the line, what it shows them, and what each step found."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, Protocol

from pillgate.core.errors import CheckFailed

if TYPE_CHECKING:  # the command line lists the steps, and must not load OpenCV for that
    from pillgate.imaging.pixels import Floats

FROM_LEFT = "mm from the left"  # the label of a plot's axis across the belt


class Refused(CheckFailed):
    """What is under the camera cannot be measured."""


@dataclass(frozen=True)
class Check:
    name: str
    value: float | str | None
    shown: str
    limit: str = ""  # a plain fact has none
    passed: bool = True
    advice: str = ""  # for a failure; with a pass, something worth knowing


def at_most(name: str, value: float, limit: float, advice: str, form: str = "{:.1%}") -> Check:
    passed = bool(value <= limit)
    most = f"at most {form.format(limit)}"
    return Check(name, float(value), form.format(value), most, passed, "" if passed else advice)


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    curves: dict[str, tuple["Floats", "Floats"]]
    limits: tuple[float, ...] = ()
    as_dots: bool = False


@dataclass
class Findings:
    step: str
    checks: list[Check] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    skipped: bool = False

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def result(self) -> str:
        if self.skipped:
            return "skipped"
        return "pass" if self.passed else "fail"


class Step(StrEnum):
    """In the order of a run."""

    LIGHT = "light"
    FOCUS = "focus"
    FLAT = "flat"
    BELT = "belt"
    GEOMETRY = "geometry"
    LANES = "lanes"
    GATE = "gate"  # of the first camera
    PLACE = "place"  # of each later one


class Arrangement(StrEnum):
    CARD = "Stop the belt. Lay the white card under the camera, filling its view, with the lamps on."
    LAMPS_OFF = "Switch the station's lamps off. Leave the room's lights and the card as they are."
    CAP = "Put the cap on the lens."
    LAMPS_ON = "Take any cap off the lens, and switch the lamps on again."
    BARS = "Stop the belt. Lay the target under the camera, its black bars in view and along the belt."
    UNCAPPED_CARD = "Take the cap off. Stop the belt, and lay the white card under the camera."
    MOVED_CARD = "Slide the card a few centimetres along the belt, still filling the view."
    BELT = "Take everything off the belt, and start it."
    TARGET = (
        "Run the belt at its working speed. Once this step is watching, send the target through, face up."
    )
    LANES = "Run the belt. Once this step is watching, feed at least four tablets down every lane."
    GATE = (
        "Run the belt as slowly as it goes. Once this step is watching, feed about 30 tablets, "
        "at uneven gaps. All are ejected."
    )
    PLACE = (
        "Run the belt as slowly as it goes. Once this step is watching, feed about 30 tablets past the "
        "first camera and this one, in every lane and at uneven gaps. All are ejected."
    )


class Skipped(Exception):
    """The person chose to leave this step out."""


class Decision(Enum):
    """What to do once a step has ended."""

    ACCEPT = auto()  # go on, unless later steps cannot build on this one
    TRY_AGAIN = auto()
    CARRY_ON = auto()  # go on in any case; a failure still fails the run


@dataclass(frozen=True)
class Meter:
    name: str
    fill: float  # of its bar, from 0 to 1
    shown: str
    is_good: bool
    peak: float | None = None


@dataclass(frozen=True)
class LiveView:
    meters: list[Meter]
    advice: str
    profile: list[float] | None = None  # across the belt, as shares of the brightest place


class Guide(Protocol):
    """A method that waits for the person raises Skipped if they leave the step out."""

    settle_s: float  # how long a setup must look right before it is measured
    patience_s: float  # how long it may take to look right

    def begin(self, step: str, number: int, steps: int) -> None: ...

    def ask(self, setup: Arrangement) -> None:
        """Returns when the person says that it is done, or at once if there are no prompts."""
        ...

    def watch(self, views: Iterator[LiveView]) -> None:
        """Shows them until the person is content."""
        ...

    def watching(self) -> None:
        """The target or the tablets may come now."""
        ...

    def tell(self, progress: str) -> None: ...

    def review(self, findings: Findings) -> Decision:
        """Shows how a step ended."""
        ...
