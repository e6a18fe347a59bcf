"""Serves the control socket from a thread, so that no client can hold the line up."""

import errno
import json
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pillgate.core.control import TIMEOUT_S
from pillgate.core.errors import BadInput
from pillgate.core.files import can_create

LONGEST_REQUEST = 4096
LONGEST_PATH = 107  # the kernel's limit


def check_socket(path: Path) -> None:
    if len(bytes(path)) > LONGEST_PATH:
        raise BadInput(f"control_socket {path} is longer than {LONGEST_PATH} bytes. Choose a shorter path.")
    if path.exists() and not path.is_socket():
        raise BadInput(f"control_socket {path} is not a socket. Choose another path.")
    if not can_create(path):
        raise BadInput(f"control_socket {path} cannot be made by this user. Choose another path.")
    check_no_daemon(path)


def check_no_daemon(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(TIMEOUT_S)
        # A socket that this user may not open can still have a daemon behind it.
        if path.is_socket() and probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise BadInput(f"A daemon already runs at {path}. Stop it first.")


@contextmanager
def serving(path: Path, commands: dict[str, Callable[[], dict[str, Any]]]) -> Iterator[None]:
    class Handler(socketserver.StreamRequestHandler):
        timeout = TIMEOUT_S / 4

        def handle(self) -> None:
            with suppress(OSError):
                try:
                    answer = commands[json.loads(self.rfile.readline(LONGEST_REQUEST))["command"]]()
                except (ValueError, LookupError, TypeError, RecursionError):
                    answer = {
                        "error": f'Send {{"command": NAME}}, where NAME is one of: {", ".join(commands)}'
                    }
                self.wfile.write(json.dumps(answer).encode() + b"\n")

    check_socket(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # left by a daemon that was killed
    with socketserver.UnixStreamServer(str(path), Handler) as server:
        path.chmod(0o660)
        threading.Thread(target=server.serve_forever, args=(0.1,), name="control", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            path.unlink(missing_ok=True)
