"""The daemon's latest status, drawn once however many browsers ask."""

import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from pillgate.core.alarms import WORDS
from pillgate.core.clock import now
from pillgate.core.control import is_passing
from pillgate.core.errors import PillgateError
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.imaging.files import encode_picture
from pillgate.imaging.pixels import Picture
from pillgate.records.database import reading
from pillgate.records.queries.breakdown import breakdown
from pillgate.web.filters import FILTERS

STALE_S = 3.0
REDRAW_S = 0.4
LANES_S = 10.0
LANES_SHARE = 0.02  # of a core, at most, however long the batch
_PAGES = jinja2.Environment(loader=jinja2.PackageLoader("pillgate.web"), autoescape=True, auto_reload=False)
_PAGES.filters |= FILTERS


class Board:
    def __init__(self, station: str, records: Path, preview: Callable[[int], Picture | None]) -> None:
        self.station, self.records, self._preview = station, records, preview
        self.has_accounts = False  # as last heard
        self.may_log_in: Callable[[], bool] = lambda: False
        self._latest: tuple[HostTime, dict[str, Any] | None] = LONG_AGO, None
        self._drawn: dict[str, tuple[HostTime, bytes]] = {}
        self._stands_out: dict[str | None, list[str]] = {}  # by batch
        self._lanes_due: float = LONG_AGO

    def post(self, status: dict[str, Any]) -> None:
        self._latest, self.has_accounts = (now(), status), bool(status.get("has_accounts"))

    @property
    def status(self) -> dict[str, Any] | None:
        """None once it is old: a daemon that hangs must not look well."""
        posted, status = self._latest
        return status if now() - posted < STALE_S else None

    def page(self, template: str) -> bytes:
        """One that is the same for everybody."""
        return self._cached(template, lambda: self.render(template, {}))

    def belt(self, camera: int = 0) -> bytes:
        """What the camera of that number sees, as a JPEG file; or nothing."""
        if not 0 <= camera < len(self._cameras):
            return b""
        return self._cached(f"belt {camera}", lambda: self._encode_preview(camera))

    @property
    def _cameras(self) -> list[dict[str, Any]]:
        """As last heard."""
        _, status = self._latest
        return status["cameras"] if status else []

    def render(self, template: str, context: Mapping[str, object]) -> bytes:
        status = self.status
        counts = Counter[str](status["batch_counts"] if status else {})
        del counts["challenge"]
        page = _PAGES.get_template(template).render(
            context,
            station=self.station,
            status=status,
            cameras=self._cameras,
            holds=WORDS,
            is_passing=is_passing,
            is_open=self.may_log_in(),
            stands_out=self._stands_out.get(status["batch"], []) if status else [],
            seen=counts.total(),
            passed=counts["good"],
            reasons=[(reason, count) for reason, count in counts.most_common() if reason != "good"],
        )
        return page.encode(errors="backslashreplace")

    def watch_lanes(self) -> None:
        """Looks for a lane or a kind that stands out in the open batch, if anybody is watching."""
        status, (watched, _) = self.status, self._drawn.get("panel.html", (LONG_AGO, b""))
        if not status or not status["batch"] or now() < self._lanes_due or now() - watched > STALE_S:
            return
        began = time.thread_time()
        try:
            with reading(self.records) as database:
                warnings = breakdown(database, status["batch"]).warnings
        except (PillgateError, OSError, sqlite3.Error):  # the daemon raises its own alarm for the records
            warnings = []
        self._stands_out = {status["batch"]: [one.message for one in warnings]}
        self._lanes_due = now() + max(LANES_S, (time.thread_time() - began) / LANES_SHARE)

    def _encode_preview(self, camera: int) -> bytes:
        picture = self._preview(camera)
        return b"" if picture is None else encode_picture(picture, ".jpg")

    def _cached(self, name: str, draw: Callable[[], bytes]) -> bytes:
        drawn_at, _ = self._drawn.get(name, (LONG_AGO, b""))
        if now() - drawn_at > REDRAW_S:
            self._drawn[name] = now(), draw()
        return self._drawn[name][1]
