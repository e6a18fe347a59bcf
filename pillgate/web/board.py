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
        return self._cached(template, lambda: self._render(template))

    def belt(self) -> bytes:
        """The camera's view as a JPEG file, or nothing."""
        return self._cached("belt", self._encode_preview)

    def _render(self, template: str) -> bytes:
        status = self.status
        counts = dict(status["batch_counts"]) if status else {}
        counts.pop("challenge", None)
        page = self._pages.get_template(template).render(
            station=self.station,
            status=status,
            holds=WORDS,
            is_passing=is_passing,
            seen=sum(counts.values()),
            passed=counts.get("good", 0),
            reasons=sorted(((count, key) for key, count in counts.items() if key != "good"), reverse=True),
        )
        return page.encode()

    def _encode_preview(self) -> bytes:
        picture = self._preview()
        return b"" if picture is None else encode_picture(picture, ".jpg")

    def _cached(self, name: str, draw: Callable[[], bytes]) -> bytes:
        drawn_at, _ = self._drawn.get(name, (LONG_AGO, b""))
        if now() - drawn_at > REDRAW_S:
            self._drawn[name] = now(), draw()
        return self._drawn[name][1]
