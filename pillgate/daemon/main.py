"""The daemon from start to stop, and what it tells systemd."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from pillgate.core.alarms import Role
from pillgate.core.clock import now
from pillgate.core.processes import settle_memory
from pillgate.core.time import LONG_AGO
from pillgate.daemon.control.commands import Commands
from pillgate.daemon.control.server import Caller, serving
from pillgate.daemon.cores import keep_to_fast_cores
from pillgate.daemon.daemon import Daemon
from pillgate.daemon.devices import open_link
from pillgate.daemon.ipc.supervisor import Host
from pillgate.daemon.logs import log, logging_to_stderr
from pillgate.daemon.station import check_devices, load_station
from pillgate.daemon.traceability import keep_copies

WATCHDOG_SIGNAL = signal.SIGUSR1  # as in the units

WATCHDOG_S = 0.5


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


def run(config_file: Path, signals: list[int]) -> None:
    """Until SIGTERM or SIGINT turns up among the `signals`. SIGHUP reloads."""
    keep_to_fast_cores()
    station = load_station(config_file)
    station.check_budgets()
    missing = list(check_devices(station))
    with ExitStack() as stack:
        notifier = stack.enter_context(closing(Notifier()))
        logs = stack.enter_context(logging_to_stderr(station.config.log_level))
        log.info("starting", recipe=station.recipe.id, calibration=station.calibration_id)
        for error in missing:
            log.warning("waiting_for_device", cause=str(error))
        if station.caution:
            log.warning("caution", advice=station.caution)
        keep_copies(station)
        with ExitStack() as parts:
            daemon = Daemon(config_file.stem, station, parts, logs, Host(), open_link)
            commands = Commands(daemon, config_file)
            control = parts.enter_context(
                serving(station.config.control_socket, commands.by_name, daemon.tasks, commands.admit)
            )
            settle_memory()
            spare_children_the_watchdog()
            _loop(daemon, commands.by_name["reload"], signals, notifier, [control, logs.thread])
            notifier.stopping()
        log.info("stopped", **daemon.ledger.totals())


def _loop(
    daemon: Daemon,
    reload: Callable[..., Any],
    signals: list[int],
    notifier: Notifier,
    threads: list[threading.Thread],
) -> None:
    fed = LONG_AGO
    while not {signal.SIGTERM, signal.SIGINT} & set(signals):
        if signal.SIGHUP in signals:
            signals.remove(signal.SIGHUP)
            # A refusal is in the log.
            daemon.tasks.submit(reload(Caller("whoever sent SIGHUP", role=Role.TECHNICIAN), reason="SIGHUP"))
        daemon.step()
        # This loop replaces a child that hangs. Nothing replaces a thread.
        if now() - fed > WATCHDOG_S and all(thread.is_alive() for thread in threads):
            fed = now()
            notifier.pulse(daemon.status)
