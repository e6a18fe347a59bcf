"""What a step found: checks against limits, plain facts, and curves for the report."""

from dataclasses import dataclass, field

from pillgate.core.errors import CheckFailed
from pillgate.imaging.pixels import Floats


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
    shown, most = form.format(value), form.format(limit)
    return Check(name, float(value), shown, f"at most {most}", passed, "" if passed else advice)


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    curves: dict[str, tuple[Floats, Floats]]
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
