"""The page's process. It hears the daemon's status, and reaches the line only through the control socket."""

import asyncio
import os
import socket
import ssl
import threading
import time
from functools import partial
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from pillgate.config.model import PageConfig
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.daemon.ipc.messages import Failed, Serving
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.web.board import Board
from pillgate.web.console import WebConsole
from pillgate.web.site import host_of, make_site

NICENESS = 15
RETRY_S = 5.0
MOST_CONNECTIONS = 200
REQUEST_S = 10.0


class BoundedConnection(H11Protocol):
    """uvicorn waits without end for a request, so clients that had gone silent would use up its places."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > 2 * MOST_CONNECTIONS:  # up to there, they are told that it is busy
            transport.abort()
        else:
            self._watch(was_waiting=True, cycle=self.cycle)

    def _watch(self, *, was_waiting: bool, cycle: object) -> None:
        self.loop.call_later(REQUEST_S, self._look, was_waiting, cycle)

    def _look(self, was_waiting: bool, cycle: object) -> None:
        is_waiting = self.cycle is None or self.cycle.more_body or self.cycle.response_complete
        if was_waiting and is_waiting and cycle is self.cycle:
            self.transport.abort()
        elif not self.transport.is_closing():
            self._watch(was_waiting=is_waiting, cycle=self.cycle)


def show(job: tuple[PageConfig, Path, str, Path, Path], ring: int, parent: Parent) -> None:
    page, records, station, control_socket, config_file = job
    os.nice(NICENESS)
    board = Board(station, records, ImageRing(ring).preview)

    def listen() -> None:
        while True:
            board.post(parent.receive())

    threading.Thread(target=listen, name="status", daemon=True).start()
    console = WebConsole(board, page, config_file, partial(ask, control_socket))
    while True:
        try:
            server, listener = open_server(console, parent)
            break
        except BadInput as error:
            parent.send(Failed(error))
            time.sleep(RETRY_S)
    server.run([listener])


def open_server(console: WebConsole, parent: Parent) -> tuple[uvicorn.Server, socket.socket]:
    page = console.page
    context = _tls(page)
    listener = _bound(page)
    port = listener.getsockname()[1]
    url = f"{'https' if context else 'http'}://{page.host_name or host_of(page)}:{port}/"
    site = make_site(
        console,
        port,
        pulse=lambda: parent.send(Serving(url)),
        complain=lambda cause: parent.send(Failed(CheckFailed(cause))),
    )
    settings = uvicorn.Config(
        site,
        http=BoundedConnection,
        ws="none",
        log_config=None,
        log_level="critical",
        server_header=False,
        proxy_headers=False,
        limit_concurrency=MOST_CONNECTIONS,
    )
    settings.load()
    settings.ssl = context
    return uvicorn.Server(settings), listener


def _tls(page: PageConfig) -> ssl.SSLContext | None:
    """A certificate that cannot be used stops the page. It never falls back to plain HTTP."""
    if not page.certificate:
        if page.private_key:
            raise BadInput("page.private_key is set, but page.certificate is not. Set both.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(page.certificate, page.private_key, password=lambda: "")
    except OSError as error:
        cause = "they are no PEM pair" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadInput(
            f"The page cannot use {page.certificate} and its key: {cause}. The daemon's user must be able "
            "to read page.certificate and page.private_key, and the key must have no passphrase."
        ) from None
    return context


def _bound(page: PageConfig) -> socket.socket:
    family = socket.AF_INET6 if page.address.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(page.address), page.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise BadInput(f"The page cannot use port {page.port}: {cause}. Correct page.port.") from None


if __name__ == "__main__":
    serve(show)
