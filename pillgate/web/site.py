"""The addresses that the page's process answers, and the guards round all of them."""

import asyncio
import secrets
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pillgate.config.model import PageConfig
from pillgate.core.control import is_passing
from pillgate.records.pictures import HEAT_MAP, PICTURE, picture_path
from pillgate.web.console import HOME, WebConsole
from pillgate.web.metrics import StatusMetrics
from pillgate.web.screens import ENDPOINTS

PULSE_S = 2.0
LARGEST_FORM = 16_384  # bytes
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'self'; base-uri 'none'; frame-ancestors 'self'; frame-src 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# With nothing to touch, a page may be framed in a plant's own screen.
READ_ONLY_HEADERS = {
    **HEADERS,
    "Content-Security-Policy": HEADERS["Content-Security-Policy"].replace(" frame-ancestors 'self';", ""),
}
BROKEN = "The console has failed; the line is not affected. The daemon's log has the cause. Please report it."


class SecurityHeaders:
    """Gives each answer those of `HEADERS` that it lacks."""

    def __init__(self, app: ASGIApp, console: WebConsole) -> None:
        self._app, self._console = app, console

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in (READ_ONLY_HEADERS if self._console.closure else HEADERS).items():
                    headers.setdefault(name, value)
            await send(message)

        await self._app(scope, receive, send_guarded)


def host_of(page: PageConfig) -> str:
    return f"[{page.address}]" if page.address.version == 6 else str(page.address)


def _hosts(page: PageConfig) -> list[str]:
    """Naming them keeps other sites' scripts from reading it through a browser. So does a certificate."""
    if page.host_name:
        return [page.host_name, host_of(page), "localhost", "127.0.0.1", "[::1]"]
    return [host_of(page), "localhost"] if page.address.is_loopback else ["*"]


def _open_routes(console: WebConsole) -> list[Route]:
    """What anyone may see. These wait for no thread, so a busy console does not delay them."""
    board = console.board

    async def panel(request: Request) -> Response:
        return HTMLResponse(board.page("panel.html"), headers={"X-Visit": console.tag_of(request)})

    async def belt(request: Request) -> Response:
        picture = board.belt(request.path_params.get("camera", 0))
        return Response(picture, 200 if picture else 404, media_type="image/jpeg")

    async def reject(request: Request) -> Response:
        shown = {one["tablet"]: one for one in (board.status or {}).get("latest_rejects", [])}
        tablet = request.path_params["tablet"]
        try:
            kind, media = (
                (HEAT_MAP, "image/jpeg") if shown[tablet]["has_heat_map"] else (PICTURE, "image/png")
            )
            picture = picture_path(board.records, tablet, kind, shown[tablet]["camera"]).read_bytes()
        except (KeyError, FileNotFoundError):
            return Response(status_code=404)
        return Response(picture, 200, {"Cache-Control": "max-age=600"}, media)

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(StatusMetrics(board.status)), media_type=CONTENT_TYPE_LATEST)

    async def health(request: Request) -> Response:
        status = board.status or {"state": "silent", "held": None, "alarms": [], "warnings": []}
        answer = {key: status[key] for key in ("state", "held", "alarms", "warnings")}
        return JSONResponse(answer, 200 if is_passing(status) or status["state"] == "held" else 503)

    answers = {
        "/panel": panel,
        "/belt.jpg": belt,
        "/belt-{camera:int}.jpg": belt,
        "/rejects/{tablet:int}": reject,
        "/metrics": metrics,
        "/health": health,
    }
    return [Route(path, answer) for path, answer in answers.items()]


def make_site(
    console: WebConsole, port: int, pulse: Callable[[], None], complain: Callable[[str], None]
) -> Starlette:
    async def every_pulse(work: Callable[[], Awaitable[None]]) -> None:
        while True:
            await work()
            await asyncio.sleep(PULSE_S)

    async def beat() -> None:
        pulse()

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        chores = console.visits.end_idle, console.board.watch_lanes
        tasks = [asyncio.create_task(every_pulse(partial(console.in_thread, chore))) for chore in chores]
        tasks.append(asyncio.create_task(every_pulse(beat)))
        yield
        for task in tasks:
            task.cancel()
        console.close()

    async def broken(request: Request, error: Exception) -> Response:
        complain("".join(traceback.format_exception(error, limit=-5)))
        return PlainTextResponse(BROKEN, 500)

    console.screens = {one.name for one in ENDPOINTS if one.method == "GET" and one.is_touch}
    routes = [
        *_open_routes(console),
        *(
            Route(f"/{one.name.removeprefix(HOME)}", partial(console.serve, one), methods=[one.method])
            for one in ENDPOINTS
        ),
        Mount("/static", StaticFiles(packages=[("pillgate.web", "static")])),
    ]
    guards = [
        Middleware(SecurityHeaders, console),
        Middleware(TrustedHostMiddleware, _hosts(console.page), www_redirect=False),
        Middleware(
            SessionMiddleware,
            secrets.token_urlsafe(),  # no visit outlasts this process
            session_cookie=f"pillgate-{port}",  # a browser gives every station of a PC the same cookies
            max_age=None,
            same_site="strict",
            https_only=bool(console.page.certificate),
        ),
    ]
    return Starlette(
        routes=routes,
        middleware=guards,
        exception_handlers={Exception: broken},
        lifespan=lifespan,
        max_body_size=LARGEST_FORM,
    )
