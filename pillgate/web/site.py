"""The addresses that the page's process answers."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pillgate.core.control import is_passing
from pillgate.records.pictures import HEAT_MAP, PICTURE, picture_path
from pillgate.web.board import Board
from pillgate.web.metrics import StatusMetrics

PULSE_S = 2.0
FRESH = {"Cache-Control": "no-store", "Content-Security-Policy": "default-src 'self'; img-src 'self' data:"}


def make_site(board: Board, hosts: list[str], pulse: Callable[[], None]) -> Starlette:
    """Naming the `hosts` keeps other sites' scripts from reading it through a browser on this PC."""

    async def page(request: Request) -> Response:
        return HTMLResponse(
            board.page("page.html" if request.url.path == "/" else "panel.html"), headers=FRESH
        )

    async def belt(request: Request) -> Response:
        return Response(picture := board.belt(), 200 if picture else 404, FRESH, "image/jpeg")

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
        return Response(generate_latest(StatusMetrics(board.status)), 200, FRESH, CONTENT_TYPE_LATEST)

    async def health(request: Request) -> Response:
        status = board.status or {"state": "silent", "held": None, "alarms": [], "warnings": []}
        answer = {key: status[key] for key in ("state", "held", "alarms", "warnings")}
        return JSONResponse(answer, 200 if is_passing(status) or status["state"] == "held" else 503, FRESH)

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
