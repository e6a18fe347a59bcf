"""The client's end of the daemon's control socket: one line of JSON each way."""

import json
import os
import select
import socket
from pathlib import Path
from typing import Any

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput, CheckFailed, SessionEnded

DEFAULT_SOCKET = Path("/run/pillgate/control.sock")
TIMEOUT_S = 2.0
PATIENCE_S = 30.0  # then a daemon that is still at work must show that it is alive
SESSION_VARIABLE = "PILLGATE_SESSION"  # the console's children act for its account


def ask(path: Path, command: str, **arguments: object) -> dict[str, Any]:
    if SESSION_VARIABLE in os.environ and command != "status":
        arguments.setdefault("session", os.environ[SESSION_VARIABLE])
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT_S if command == "status" else PATIENCE_S)
            connection.connect(str(path))
            connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            # Building an engine can take many minutes.
            while command != "status" and not select.select([connection], [], [], PATIENCE_S)[0]:
                ask(path, "status")
            answer: dict[str, Any] = json.loads(connection.makefile("rb").readline())
    except PermissionError:
        raise CheckFailed(f"{path} is not open to this user. Join the daemon's group.") from None
    except (OSError, ValueError):
        raise CheckFailed(f"No daemon answers at {path}. Start it with `pillgate run`.") from None
    if "error" in answer:
        if answer.get("session_ended"):
            raise SessionEnded(answer["error"])
        raise (BadInput if answer["status"] == BadInput.exit_status else CheckFailed)(answer["error"])
    return answer


def is_passing(status: dict[str, Any]) -> bool:
    """A line with no alarm may still pass nothing."""
    return status["state"] == "running" and all(
        one["warning"] != Alarm.NO_YIELD for one in status["warnings"]
    )
