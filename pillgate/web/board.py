"""The daemon's latest status, drawn once however many browsers ask."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

from pillgate.core.alarms import WORDS
from pillgate.core.clock import now
from pillgate.core.control import is_passing
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.imaging.files import encode_picture
from pillgate.imaging.pixels import Picture

STALE_S = 3.0
REDRAW_S = 0.4


class Board:
    def __init__(self, station: str, records: Path, preview: Callable[[], Picture | None]) -> None:
        self.station, self.records, self._preview = station, records, preview
        self._pages = jinja2.Environment(loader=jinja2.PackageLoader("pillgate.web"), autoescape=True)
        self._pages.filters["words"] = lambda name: name.replace("_", " ")
        self._pages.filters["clock"] = lambda time: f"{datetime.fromtimestamp(time):%H:%M:%S}"
        self._latest: tuple[HostTime, dict[str, Any] | None] = LONG_AGO, None
        self._drawn: dict[str, tuple[HostTime, bytes]] = {}

    def post(self, status: dict[str, Any]) -> None:
        self._latest = now(), status

    @property
    def status(self) -> dict[str, Any] | None:
        """None once it is old: a daemon that hangs must not look well."""
        posted, status = self._latest
        return status if now() - posted < STALE_S else None

    def page(self, template: str) -> bytes:
        def draw() -> bytes:
            status = self.status
            counts = {
                key: count
                for key, count in (status["batch_counts"] if status else {}).items()
                if key != "challenge"
            }
            reasons = sorted(((count, key) for key, count in counts.items() if key != "good"), reverse=True)
            facts = {"seen": sum(counts.values()), "passed": counts.get("good", 0), "reasons": reasons}
            return (
                self._pages.get_template(template)
                .render(station=self.station, status=status, holds=WORDS, is_passing=is_passing, **facts)
                .encode()
            )

        return self._lately(template, draw)

    def belt(self) -> bytes:
        def draw() -> bytes:
            picture = self._preview()
            return b"" if picture is None else encode_picture(picture, ".jpg")

        return self._lately("belt", draw)

    def _lately(self, name: str, draw: Callable[[], bytes]) -> bytes:
        if now() - self._drawn.get(name, (LONG_AGO, b""))[0] > REDRAW_S:
            self._drawn[name] = now(), draw()
        return self._drawn[name][1]
