"""How a person or a script steers a rig that stays up: the actions, and the socket that carries them."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Any

from pillgate.core.control import TIMEOUT_S, ask
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.rig.faults import Fault

LINK_NAME = "rig.sock"  # in the work folder, whose own path may be too long for a socket
LONGEST_REQUEST = 1024


class Action(StrEnum):
    STATUS = "status"
    STOP = "stop"
    START = "start"
    MIXED = "mixed"
    GOOD = "good"
    DEFECTS = "defects"
    ONE_BY_ONE = "one-by-one"
    KNOWN_GOOD = "known-good"
    KNOWN_DEFECTS = "known-defects"
    BIN_FULL = "bin-full"
    BIN_EMPTY = "bin-empty"
    AIR_LOW = "air-low"
    AIR_OK = "air-ok"
    CLEAN = "clean"
    RESET = "reset"


Steerer = Callable[[Action | Fault], dict[str, Any]]


def action_named(name: str) -> Action | Fault:
    for kind in (Action, Fault):
        with suppress(ValueError):
            return kind(name.lower())
    raise BadInput(f"{name!r} is no action. Choose from {', '.join([*Action, *Fault])}.")


def steer_rig(work: Path, action: Action | Fault) -> dict[str, Any]:
    """Gives the rig's status afterwards."""
    path = (work / LINK_NAME).resolve()
    if not path.is_socket():
        raise CheckFailed(f"No rig is up in {work}. Start `pillgate rig`, and wait until it is feeding.")
    return ask(path, "steer", action=action.value)


class SteeringServer:
    """It has no thread, so the rig's own loop is the only one that changes the line."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener

    def answer(self, steer: Steerer) -> None:
        """One caller, if any is waiting."""
        try:
            caller, _ = self._listener.accept()
        except BlockingIOError:
            return
        with caller:
            caller.settimeout(TIMEOUT_S)
            try:
                answer = steer(action_named(_requested(caller)))
            except PillgateError as error:
                answer = {"error": str(error), "status": error.exit_status}
            with suppress(OSError):  # it has hung up
                caller.sendall(json.dumps(answer).encode() + b"\n")


def _requested(caller: socket.socket) -> str:
    try:
        with caller.makefile("rb") as lines:
            return str(json.loads(lines.readline(LONGEST_REQUEST))["action"])
    except (OSError, ValueError, LookupError, TypeError):
        raise BadInput('Send one line of JSON, such as {"action": "stop"}.') from None


@contextmanager
def steering_server(path: Path, work: Path) -> Iterator[SteeringServer]:
    link = work / LINK_NAME
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        listener.setblocking(False)
        link.unlink(missing_ok=True)
        link.symlink_to(path)
        try:
            yield SteeringServer(listener)
        finally:
            link.unlink(missing_ok=True)
