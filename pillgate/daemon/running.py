"""The daemon from start to stop."""

import signal
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from pillgate.core.clock import LONG_AGO, now
from pillgate.core.errors import PillgateError
from pillgate.core.processes import settle_memory
from pillgate.daemon.callers import Caller
from pillgate.daemon.control import serving
from pillgate.daemon.desk import Desk
from pillgate.daemon.herald import Notifier
from pillgate.daemon.logs import log, logging_to_stderr
from pillgate.daemon.service import Service
from pillgate.daemon.station import check_devices, load_station

WATCHDOG_S = 0.5


def run(config_file: Path) -> None:
    """Until SIGTERM or SIGINT. SIGHUP reloads."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.append(number))
    station = load_station(config_file)
    station.budget().check()
    missing = list(check_devices(station))
    with ExitStack() as stack:
        notifier = stack.enter_context(closing(Notifier()))
        logs = stack.enter_context(logging_to_stderr(station.config.log_level))
        log.info("starting", recipe=station.recipe.id, calibration=station.calibration.id)
        for error in missing:
            log.warning("waiting_for_device", cause=str(error))
        if station.caution:
            log.warning("other_calibration", advice=station.caution)
        with ExitStack() as parts:
            service = Service(config_file.stem, station, parts, logs)
            desk = Desk(service, config_file)
            desk.audit_start()
            control = parts.enter_context(serving(station.config.control_socket, desk.commands()))
            settle_memory()
            notifier.say(READY=1)
            _loop(service, desk, signals, notifier, [control, logs.thread])
            notifier.say(STOPPING=1)
        log.info("stopped", **service.ledger.totals())


def _loop(
    service: Service, desk: Desk, signals: list[int], notifier: Notifier, threads: list[threading.Thread]
) -> None:
    fed = LONG_AGO
    while not {signal.SIGTERM, signal.SIGINT} & set(signals):
        if signal.SIGHUP in signals:
            signals.remove(signal.SIGHUP)
            threading.Thread(target=_reload, args=(desk,), name="reload", daemon=True).start()
        service.step()
        # This loop replaces a child that hangs. Nothing replaces a thread.
        if now() - fed > WATCHDOG_S and all(thread.is_alive() for thread in threads):
            fed, status = now(), service.status
            causes = [alarm["alarm"] for alarm in status["alarms"]] or filter(None, [status["held"]])
            notifier.say(WATCHDOG=1, STATUS=" ".join([status["state"], *causes]))


def _reload(desk: Desk) -> None:
    with suppress(PillgateError):  # it is in the log, or an alarm stands
        desk.reload(Caller("whoever sent SIGHUP", is_privileged=True), reason="SIGHUP")
