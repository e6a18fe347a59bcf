"""Serves the control socket from threads, so that no client can hold the line up."""

import errno
import json
import socket
import socketserver
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError, validate_call

from pillgate.core.control import TIMEOUT_S
from pillgate.core.errors import BadInput, PillgateError
from pillgate.core.files import can_create
from pillgate.daemon.callers import Caller, caller_of
from pillgate.daemon.logs import log

LONGEST_REQUEST = 16_384
LONGEST_PATH = 107  # the kernel's limit
Command = Callable[..., dict[str, Any]]  # takes the caller, and the request's other keys


def check_socket(path: Path) -> None:
    if len(bytes(path)) > LONGEST_PATH:
        raise BadInput(f"control_socket {path} is longer than {LONGEST_PATH} bytes. Choose a shorter path.")
    if path.exists() and not path.is_socket():
        raise BadInput(f"control_socket {path} is not a socket. Choose another path.")
    check_no_daemon(path)


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(TIMEOUT_S)
        # A socket that this user may not open can still have a daemon behind it.
        return path.is_socket() and probe.connect_ex(str(path)) != errno.ECONNREFUSED


def check_no_daemon(path: Path) -> None:
    if is_served(path):
        raise BadInput(f"A daemon already runs at {path}. Stop it first.")


def _answer(commands: dict[str, Command], caller: Caller, line: bytes) -> dict[str, Any]:
    try:
        arguments = json.loads(line)
        command = commands[arguments.pop("command")]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadInput(f'Send {{"command": NAME}}, where NAME is one of: {", ".join(commands)}') from None
    try:
        return command(caller, **arguments)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"The argument {problem['loc'][0]} is wrong: {problem['msg']}.") from None


def explain(error: PillgateError | OSError) -> str:
    if isinstance(error, PillgateError):
        return str(error)
    return f"The daemon cannot use {error.filename}: {error.strerror}. Check the path and its rights."


def _refusal(error: Exception) -> dict[str, Any]:
    if isinstance(error, PillgateError | OSError):
        return {"error": explain(error), "status": getattr(error, "exit_status", BadInput.exit_status)}
    log.error("command_failed", trace="".join(traceback.format_exception(error)))
    return {
        "error": f"The command failed in the daemon: {error!r}. See `pillgate status`, and report this.",
        "status": PillgateError.exit_status,
    }


@contextmanager
def serving(path: Path, commands: dict[str, Command]) -> Iterator[threading.Thread]:
    checked = {name: validate_call(command) for name, command in commands.items()}

    class Handler(socketserver.StreamRequestHandler):
        timeout = TIMEOUT_S

        def handle(self) -> None:
            with suppress(OSError):
                line = self.rfile.readline(LONGEST_REQUEST)
                try:
                    answer = _answer(checked, caller_of(self.connection), line)
                except Exception as error:
                    answer = _refusal(error)
                self.wfile.write(json.dumps(answer).encode() + b"\n")

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads, request_queue_size = True, 64

        def server_bind(self) -> None:
            super().server_bind()
            path.chmod(0o660)  # before it listens

    check_socket(path)
    if not can_create(path):
        raise BadInput(f"control_socket {path} cannot be made by this user. Choose another path.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # left by a daemon that was killed
    with Server(str(path), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,), name="control", daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            server.shutdown()
            path.unlink(missing_ok=True)
