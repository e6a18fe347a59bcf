"""The client's end of the daemon's control socket: one line of JSON each way."""

import json
import socket
from pathlib import Path
from typing import Any

from pillgate.core.errors import BadInput, CheckFailed

DEFAULT_SOCKET = Path("/run/pillgate/control.sock")
TIMEOUT_S = 2.0
PATIENCE_S = 150.0  # for a command that changes something, and may have to start an engine twice


def ask(path: Path, command: str, **arguments: object) -> dict[str, Any]:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT_S if command == "status" else PATIENCE_S)
            connection.connect(str(path))
            connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            answer: dict[str, Any] = json.loads(connection.makefile("rb").readline())
    except PermissionError:
        raise CheckFailed(f"{path} is not open to this user. Join the daemon's group.") from None
    except (OSError, ValueError):
        raise CheckFailed(f"No daemon answers at {path}. Start it with `pillgate run`.") from None
    if "error" in answer:
        raise (BadInput if answer["status"] == BadInput.exit_status else CheckFailed)(answer["error"])
    return answer
