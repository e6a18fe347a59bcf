"""How the screens write names, numbers and times. Times are the station's own, as on the wall's clock."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup

from pillgate.records.batches import UNNAMED

NOTHING = "–"  # noqa: RUF001


def local(time: float | str) -> datetime:
    """From seconds since 1970, or from ISO 8601."""
    return (
        datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time)
    ).astimezone()


def clock(time: float | str) -> str:
    return f"{local(time):%H:%M:%S}"


def lasting(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s".removesuffix(" 0 s") if minutes else f"{rest} s"


def batch_name(name: str) -> str:
    return f"No batch ({name.removeprefix(UNNAMED)})" if name.startswith(UNNAMED) else name


def decimals(number: float | None, places: int, unit: str = "") -> str:
    return NOTHING if number is None else f"{number:.{places}f} {unit}".strip()


def sentence(text: str) -> Markup:
    """A message marks its commands and keys with backticks, for a terminal."""
    parts = re.split(r"`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(one) if at % 2 else one for at, one in enumerate(parts)
    )


def camera_trouble(camera: dict[str, Any]) -> str:
    """From its status; empty if it has none."""
    if camera["is_lost"]:
        return "lost"
    drifts = camera["drift"].items()
    kinds = [kind for kind, one in drifts if one["drift"] is not None and abs(one["drift"]) >= one["warning"]]
    return f"{' and '.join(kinds)} drifting" if kinds else ""


FILTERS: dict[str, Callable[..., object]] = {
    "pairs": lambda names: [(name, name) for name in names],
    "camera_trouble": camera_trouble,
    "words": lambda name: name.replace("_", " "),
    "sentence": sentence,
    "clock": clock,
    "when": lambda time: f"{local(time):%Y-%m-%d %H:%M:%S}" if time else NOTHING,
    "lasting": lasting,
    "thousands": lambda number: f"{number:,.0f}",
    "share": lambda part, whole: f"{100 * part / whole:.1f} %" if whole else NOTHING,
    "decimals": decimals,
    "batch_name": batch_name,
}
