"""The addresses that the page's process answers, and the daemon's status as Prometheus metrics."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pillgate.core.alarms import WARNINGS, Alarm
from pillgate.core.control import is_passing
from pillgate.core.verdicts import Reason
from pillgate.records.pictures import HEAT_MAP, PICTURE, picture_path
from pillgate.web.board import Board

PULSE_S = 2.0
NO_CACHE = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:",
}


class StatusMetrics(Collector):
    def __init__(self, status: dict[str, Any] | None) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield GaugeMetricFamily("pillgate_up", "The main loop is alive.", status is not None)
        yield GaugeMetricFamily("pillgate_passing", "Good tablets pass.", bool(status and is_passing(status)))
        if status is not None:
            yield from self._by_label(status)
            yield from self._plain(status)

    @staticmethod
    def _by_label(status: dict[str, Any]) -> Iterator[Metric]:
        tablets = status["tablets"]
        standing = {alarm["alarm"] for alarm in status["alarms"]}
        counts = CounterMetricFamily(
            "pillgate_tablets", "Tablets by verdict and reason.", labels=["verdict", "reason"]
        )
        counts.add_metric(["pass", Reason.GOOD], tablets["passed"])
        counts.add_metric(["unconfirmed", Reason.GOOD], tablets["unconfirmed"])
        for reason in sorted(set(Reason) - {Reason.GOOD}):
            counts.add_metric(["reject", reason], tablets["rejected"].get(reason, 0))
        alarms = GaugeMetricFamily("pillgate_alarm", "The alarm stands.", labels=["alarm"])
        for alarm in Alarm:
            alarms.add_metric([alarm], alarm in standing)
        drifts = GaugeMetricFamily(
            "pillgate_drift_ratio", "From the calibration or the recipe.", labels=["kind"]
        )
        warnings = GaugeMetricFamily("pillgate_warning", "The warning stands.", labels=["warning"])
        warned = {one["warning"] for one in status["warnings"]}
        for warning in WARNINGS:
            warnings.add_metric([warning], warning in warned)
        lost = CounterMetricFamily("pillgate_lost_frames", "Frames that gave no proof.", labels=["cause"])
        for cause, count in status["lost_frames"].items():
            lost.add_metric([cause], count)
        for kind, watched in status["drift"].items():
            if watched["drift"] is not None:
                drifts.add_metric([kind], watched["drift"])
        yield from (counts, alarms, drifts, warnings, lost)

    @staticmethod
    def _plain(status: dict[str, Any]) -> Iterator[Metric]:
        tablets = status["tablets"]
        for name, meaning, value in (
            ("unseen_belt_meters", "Belt that went by unseen.", tablets["unseen_mm"] / 1000),
            ("lost_pictures", "Pictures of tablets that could not be saved.", status["pictures_lost"]),
            ("link_errors", "Errors on the link to the PLC.", status["plc"]["errors"]),
            ("plc_passes_used", "Passes that opened a gate, by the PLC's count.", status["plc"]["opened"]),
        ):
            yield CounterMetricFamily(f"pillgate_{name}", meaning, value)
        latency = status["latency_ms"]
        for name, meaning, value, unit in (
            ("latency_median_seconds", "From exposure to a pass being sent, lately.", latency["p50"], 1e-3),
            ("latency_p99_seconds", "The same, for the slowest in a hundred.", latency["p99"], 1e-3),
            ("latency_budget_seconds", "From exposure to the deadline, lately.", latency["budget"], 1e-3),
            ("belt_speed_meters_per_second", "By the PLC's counter.", status["belt_speed_mm_s"], 1e-3),
            ("records_waiting", "Entries that are not yet on disk.", status["records_waiting"], 1),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"pillgate_{name}", meaning, value * unit)


def make_site(board: Board, hosts: list[str], pulse: Callable[[], None]) -> Starlette:
    """Naming the `hosts` keeps other sites' scripts from reading it through a browser on this PC."""

    async def page(request: Request) -> Response:
        return HTMLResponse(
            board.page("page.html" if request.url.path == "/" else "panel.html"), headers=NO_CACHE
        )

    async def belt(request: Request) -> Response:
        picture = board.belt()
        return Response(picture, 200 if picture else 404, NO_CACHE, "image/jpeg")

    async def reject(request: Request) -> Response:
        shown = {one["tablet"]: one["has_heat_map"] for one in (board.status or {}).get("latest_rejects", [])}
        tablet = request.path_params["tablet"]
        try:
            kind, media = (HEAT_MAP, "image/jpeg") if shown[tablet] else (PICTURE, "image/png")
            return Response(
                picture_path(board.records, tablet, kind).read_bytes(),
                200,
                {"Cache-Control": "max-age=600"},
                media,
            )
        except (KeyError, FileNotFoundError):
            return Response(status_code=404)

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(StatusMetrics(board.status)), 200, NO_CACHE, CONTENT_TYPE_LATEST)

    async def health(request: Request) -> Response:
        status = board.status or {"state": "silent", "held": None, "alarms": [], "warnings": []}
        answer = {key: status[key] for key in ("state", "held", "alarms", "warnings")}
        return JSONResponse(answer, 200 if is_passing(status) or status["state"] == "held" else 503, NO_CACHE)

    @asynccontextmanager
    async def pulsing(_: Starlette) -> AsyncIterator[None]:
        async def beat() -> None:
            while True:
                pulse()
                await asyncio.sleep(PULSE_S)

        task = asyncio.create_task(beat())
        yield
        task.cancel()

    pages = {
        "/": page,
        "/panel": page,
        "/belt.jpg": belt,
        "/rejects/{tablet:int}": reject,
        "/metrics": metrics,
        "/health": health,
    }
    routes = [
        *(Route(path, answer) for path, answer in pages.items()),
        Mount("/static", StaticFiles(packages=[("pillgate.web", "static")])),
    ]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, hosts)], lifespan=pulsing)
