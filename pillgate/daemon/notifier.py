"""The daemon's end of systemd's notifications and watchdog."""

import os
import signal
import socket
from contextlib import suppress
from typing import Any

WATCHDOG_SIGNAL = signal.SIGUSR1  # as in the units


def spare_children_the_watchdog() -> None:
    """systemd signals every process of a hung service, but the recorder has its last rows to write.

    Children inherit this thread's mask. The signal still ends this process, through any older thread.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [WATCHDOG_SIGNAL])


class Notifier:
    """systemd's notification socket, if there is one. Children do not inherit it."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)

    def pulse(self, status: dict[str, Any]) -> None:
        """Each says READY too: a full socket drops a message, and systemd kills a start that never ends."""
        causes = [alarm["alarm"] for alarm in status["alarms"]] or filter(None, [status["held"]])
        warnings = (one["warning"] for one in status["warnings"])
        self._say(READY=1, WATCHDOG=1, STATUS=" ".join([status["state"], *causes, *warnings]))

    def stopping(self) -> None:
        self._say(STOPPING=1)

    def _say(self, **fields: object) -> None:
        if self._address:
            with suppress(OSError):
                self._socket.sendto(
                    "\n".join(f"{key}={value}" for key, value in fields.items()).encode(), self._address
                )

    def close(self) -> None:
        self._socket.close()
