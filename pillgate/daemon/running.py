"""The daemon from start to stop."""

import signal
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from pillgate.core.clock import LONG_AGO, now
from pillgate.core.errors import PillgateError
from pillgate.core.processes import settle_memory
from pillgate.daemon.callers import Caller
from pillgate.daemon.commands.batches import Batches
from pillgate.daemon.commands.challenges import Challenges
from pillgate.daemon.commands.changeovers import Changeovers
from pillgate.daemon.commands.desk import CommandContext
from pillgate.daemon.commands.loans import DeviceLeases
from pillgate.daemon.commands.sorting import SortingTests
from pillgate.daemon.commands.watching import Watching
from pillgate.daemon.control import Command, serving
from pillgate.daemon.logs import log, logging_to_stderr
from pillgate.daemon.notifier import Notifier, spare_children_the_watchdog
from pillgate.daemon.service import Daemon
from pillgate.daemon.station import check_devices, load_station

WATCHDOG_S = 0.5


def run(config_file: Path, signals: list[int]) -> None:
    """Until SIGTERM or SIGINT turns up among the `signals`. SIGHUP reloads."""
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
            log.warning("caution", advice=station.caution)
        with ExitStack() as parts:
            daemon = Daemon(config_file.stem, station, parts, logs)
            context = CommandContext(daemon)
            changeovers = Changeovers(context, config_file)
            changeovers.audit_start()
            control = parts.enter_context(
                serving(station.config.control_socket, _commands(context, changeovers))
            )
            settle_memory()
            spare_children_the_watchdog()
            _loop(daemon, changeovers, signals, notifier, [control, logs.thread])
            notifier.stopping()
        log.info("stopped", **daemon.ledger.totals())


def _commands(context: CommandContext, changeovers: Changeovers) -> dict[str, Command]:
    watching, batches, challenges = Watching(context), Batches(context), Challenges(context)
    loans, sorting = DeviceLeases(context, changeovers), SortingTests(context)
    commands: list[Command] = [
        *(watching.status, watching.acknowledge, watching.capture),
        *(batches.start_batch, batches.end_batch, batches.forget_batch),
        *(changeovers.list_recipes, changeovers.use_recipe, changeovers.reload),
        *(challenges.start_challenge, challenges.end_challenge),
        *(loans.borrow_camera, loans.keep_camera, loans.return_camera),
        *(sorting.start_sorting_test, sorting.watch_sorting_test),
        *(sorting.start_sorting_round, sorting.count_sorting_round),
    ]
    return {command.__name__: command for command in commands}


def _loop(
    daemon: Daemon,
    changeovers: Changeovers,
    signals: list[int],
    notifier: Notifier,
    threads: list[threading.Thread],
) -> None:
    fed = LONG_AGO
    while not {signal.SIGTERM, signal.SIGINT} & set(signals):
        if signal.SIGHUP in signals:
            signals.remove(signal.SIGHUP)
            threading.Thread(target=_reload, args=(changeovers,), name="reload", daemon=True).start()
        daemon.step()
        # This loop replaces a child that hangs. Nothing replaces a thread.
        if now() - fed > WATCHDOG_S and all(thread.is_alive() for thread in threads):
            fed = now()
            notifier.pulse(daemon.status)


def _reload(changeovers: Changeovers) -> None:
    with suppress(PillgateError):  # it is in the log, or an alarm stands
        changeovers.reload(Caller("whoever sent SIGHUP", is_privileged=True), reason="SIGHUP")
