"""The page's process. It only hears the daemon's status, so no browser can reach the line."""

import os
import socket
import threading
import time
from pathlib import Path

import uvicorn

from pillgate.config.model import PageConfig
from pillgate.core.errors import BadInput
from pillgate.daemon.ipc.messages import Failed, Serving
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.web.board import Board
from pillgate.web.site import make_site

NICENESS = 15
RETRY_S = 5.0
MOST_CONNECTIONS = 200


def show(job: tuple[PageConfig, Path, str, Path, Path], ring: int, parent: Parent) -> None:
    config, records, station = job[:3]
    os.nice(NICENESS)
    board = Board(station, records, ImageRing(ring).preview)

    def listen() -> None:
        while True:
            board.post(parent.receive())

    threading.Thread(target=listen, name="status", daemon=True).start()
    listener = _bound(config, parent)
    host = f"[{config.address}]" if config.address.version == 6 else str(config.address)
    site = make_site(
        board,
        [host, "localhost"] if config.address.is_loopback else ["*"],
        lambda: parent.send(Serving(f"http://{host}:{listener.getsockname()[1]}/")),
    )
    settings = uvicorn.Config(
        site, log_config=None, log_level="critical", server_header=False, limit_concurrency=MOST_CONNECTIONS
    )
    uvicorn.Server(settings).run([listener])


def _bound(config: PageConfig, parent: Parent) -> socket.socket:
    family = socket.AF_INET6 if config.address.version == 6 else socket.AF_INET
    while True:
        try:
            return socket.create_server((str(config.address), config.port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            parent.send(
                Failed(BadInput(f"The page cannot use port {config.port}: {cause}. Correct page.port."))
            )
            time.sleep(RETRY_S)


if __name__ == "__main__":
    serve(show)
