"""Serves the control socket from threads, so that no client can hold the line up, and knows who calls."""

import errno
import json
import os
import queue
import socket
import socketserver
import struct
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError, validate_call

from pillgate.core.alarms import Role
from pillgate.core.control import TIMEOUT_S
from pillgate.core.errors import BadInput, CheckFailed, PillgateError, SessionEnded
from pillgate.core.files import can_create
from pillgate.core.roles import name_of
from pillgate.daemon.logs import log

SO_PEERGROUPS = 59
LONGEST_REASON = 500

LONGEST_REQUEST = 65_536
LONGEST_PATH = 107  # the kernel's limit
Report = dict[str, Any]
Task = Coroutine[None, None, Any]
# It takes the caller, and the request's other keys. A coroutine is run by the main loop.
Command = Callable[..., Report | Task]


@dataclass(frozen=True)
class Caller:
    """A Unix user, or the account whose session came with the request."""

    name: str
    groups: frozenset[int] = frozenset()
    is_privileged: bool = False  # root or the daemon's own user, who could change the files anyway
    session: str | None = None
    role: Role = Role.OPERATOR  # `Access.admit` sets it


# It takes the caller and the command's name, and refuses, or gives the caller as the command is to know them.
Admit = Callable[[Caller, str], Caller]


def is_reason(text: str) -> bool:
    return any(map(str.isalnum, text))


def check_reason(reason: str) -> None:
    if len(reason) > LONGEST_REASON or not reason.isprintable():
        raise BadInput(f"A reason is one line of at most {LONGEST_REASON} characters.")


def require_reason(reason: str) -> None:
    if not is_reason(reason):
        raise BadInput("This needs a reason for the audit trail. Give one in words, with --reason.")
    check_reason(reason)


def caller_of(connection: socket.socket) -> Caller:
    pid, user, group = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    groups = {group}
    with suppress(OSError):  # over 256 groups
        groups |= set(memoryview(connection.getsockopt(socket.SOL_SOCKET, SO_PEERGROUPS, 1024)).cast("I"))
    return Caller(name_of(user, pid), frozenset(groups), user in (0, os.geteuid()))


class Tasks:
    """Commands that the main loop runs between its steps, so that no other thread changes the line."""

    def __init__(self) -> None:
        self._new: queue.SimpleQueue[tuple[Task, Future[Any]]] = queue.SimpleQueue()
        self._running: list[tuple[Task, Future[Any]]] = []

    def submit(self, task: Task) -> Future[Any]:
        """From any thread."""
        outcome: Future[Any] = Future()
        self._new.put((task, outcome))
        return outcome

    def step(self) -> None:
        """Runs each until it next has to wait."""
        while not self._new.empty():
            self._running.append(self._new.get())
        for task, outcome in self._running:
            try:
                task.send(None)
            except StopIteration as end:
                outcome.set_result(end.value)
            except Exception as error:  # it is the caller's, and must not end the daemon
                if not isinstance(error, PillgateError | OSError | ValidationError):
                    log.error("command_failed", trace=traceback.format_exc())
                outcome.set_exception(error)
        self._running = [(task, outcome) for task, outcome in self._running if not outcome.done()]

    def close(self) -> None:
        while not self._new.empty():
            self._running.append(self._new.get())
        for task, outcome in self._running:
            task.close()
            outcome.set_exception(CheckFailed("The daemon is stopping."))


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


def _answer(commands: dict[str, Command], tasks: Tasks, admit: Admit, caller: Caller, line: bytes) -> Report:
    try:
        arguments = json.loads(line)
        command = commands[name := arguments.pop("command")]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadInput(f'Send {{"command": NAME}}, where NAME is one of: {", ".join(commands)}') from None
    if "session" in arguments:  # even an empty one gives up the Unix user's rights
        caller = replace(caller, session=str(arguments.pop("session")))
    try:
        answer = command(admit(caller, name), **arguments)
        return answer if isinstance(answer, dict) else dict(tasks.submit(answer).result())
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"The argument {problem['loc'][0]} is wrong: {problem['msg']}.") from None


def explain(error: PillgateError | OSError) -> str:
    if isinstance(error, PillgateError):
        return str(error)
    return f"The daemon cannot use {error.filename}: {error.strerror}. Check the path and its rights."


def _refusal(error: Exception) -> dict[str, Any]:
    if isinstance(error, PillgateError | OSError):
        refusal = {"error": explain(error), "status": getattr(error, "exit_status", BadInput.exit_status)}
        return refusal | ({"session_ended": True} if isinstance(error, SessionEnded) else {})
    return {
        "error": f"The command failed in the daemon: {error!r}. See `pillgate status`, and report this.",
        "status": PillgateError.exit_status,
    }


@contextmanager
def serving(
    path: Path, commands: dict[str, Command], tasks: Tasks, admit: Admit
) -> Iterator[threading.Thread]:
    checked = {name: validate_call(command) for name, command in commands.items()}

    class Handler(socketserver.StreamRequestHandler):
        timeout = TIMEOUT_S

        def handle(self) -> None:
            with suppress(OSError):
                line = self.rfile.readline(LONGEST_REQUEST)
                try:
                    answer = _answer(checked, tasks, admit, caller_of(self.connection), line)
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
