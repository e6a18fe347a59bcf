"""The client's end of the daemon's control socket: one line of JSON each way."""

import json
import socket
from pathlib import Path
from typing import Any

from pillgate.core.errors import CheckFailed

TIMEOUT_S = 2.0


def ask(path: Path, command: str) -> dict[str, Any]:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT_S)
            connection.connect(str(path))
            connection.sendall(json.dumps({"command": command}).encode() + b"\n")
            answer: dict[str, Any] = json.loads(connection.makefile("rb").readline())
    except PermissionError:
        raise CheckFailed(f"{path} is not open to this user. Join the daemon's group.") from None
    except (OSError, ValueError):
        raise CheckFailed(f"No daemon answers at {path}. Start it with `pillgate run`.") from None
    return answer
