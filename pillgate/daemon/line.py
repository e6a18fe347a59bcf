"""The daemon's main loop."""

import os
import select
import signal
from contextlib import ExitStack, closing
from dataclasses import asdict
from time import sleep
from typing import Any

from pillgate.core.clock import HostTime, now
from pillgate.core.position import BeltTrack
from pillgate.core.processes import settle_memory
from pillgate.core.verdicts import Reason
from pillgate.daemon.acquirer import AcquirerJob
from pillgate.daemon.belt import BeltDispatcher
from pillgate.daemon.children import Child
from pillgate.daemon.control import serving
from pillgate.daemon.courier import Courier
from pillgate.daemon.devices import open_link
from pillgate.daemon.dispatcher import AnyDispatcher
from pillgate.daemon.health import LATCHES, Health, Vitals
from pillgate.daemon.indexer import Indexer
from pillgate.daemon.ledger import Ledger
from pillgate.daemon.logs import LogWriter, log, logging_to_stderr
from pillgate.daemon.station import Station
from pillgate.daemon.timing import CycleTiming, GateTiming
from pillgate.daemon.workers import Acquisition, Inference
from pillgate.plc.session import Session

LONGEST_WAIT_S = 0.004
STATUS_S = 0.1
ACKNOWLEDGE_S = 0.3


def run(station: Station) -> None:
    """Until SIGTERM or SIGINT."""
    stops: list[int] = []
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: stops.append(number))
    with ExitStack() as stack:
        line = Line(station, stack, stack.enter_context(logging_to_stderr(station.config.log_level)))
        stack.enter_context(
            serving(
                station.config.control_socket,
                {"status": lambda: line.status, "acknowledge": line.acknowledge},
            )
        )
        log.info("starting", recipe=station.recipe.id, calibration=station.calibration.id)
        if station.caution:
            log.warning("other_calibration", advice=station.caution)
        settle_memory()
        while not stops:
            line.step()
        line.stop()


def _dispatcher_for(station: Station, ledger: Ledger) -> tuple[AnyDispatcher, float]:
    """With the age at which a frame is of no more use to it."""
    config = station.config
    if config.is_indexed:
        return Indexer(
            CycleTiming.of(config), ledger, config.belt.lanes, station.px_per_lane
        ), config.belt.cycle_ms / 1000
    timing = GateTiming.of(config, station.calibration.camera.height)
    track = BeltTrack(config.belt.max_speed_mm_s, config.plc.mm_per_count)
    dispatcher = BeltDispatcher(timing, track, ledger, config.camera.mm_per_px, station.px_per_lane)
    return dispatcher, timing.distance_mm / config.belt.max_speed_mm_s


class Line:
    def __init__(self, station: Station, stack: ExitStack, logs: LogWriter) -> None:
        config = station.config
        self._station, self._logs, self._started = station, logs, now()
        self._ledger = Ledger()
        self._dispatcher, stale_s = _dispatcher_for(station, self._ledger)
        self._link = open_link(config)
        stack.callback(self._link.port.close)
        self._session = Session(config.plc.mm_per_count)
        self._courier = Courier(
            self._link, self._session, self._dispatcher, self._ledger, config.belt.max_defects_in_a_row
        )
        self._health = Health(self._started)

        shelf = os.memfd_create("pillgate-crops")
        stack.callback(os.close, shelf)
        acquirer = Child(
            "pillgate.daemon.acquirer",
            AcquirerJob(config, station.calibration, station.recipe.product, stale_s),
            shelf,
        )
        inferrer = Child("pillgate.daemon.inferrer", (station.recipe, config.inference.threads), shelf)
        self._acquisition = Acquisition(stack.enter_context(closing(acquirer)), self._dispatcher)
        self._inference = Inference(
            stack.enter_context(closing(inferrer)), self._dispatcher, config.inference.max_batch
        )
        self._publish_status(self._started)

    def step(self) -> None:
        self._wait()
        for reading in self._courier.listen(now()):
            if self._station.config.camera.overlaps:
                self._acquisition.child.send(reading)
        self._acquisition.step(now())
        self._inference.step(now())
        self._health.assess(self._vitals(), now())
        self._courier.speak(now(), healthy=not self._health.alarms)
        if now() - self._published > STATUS_S:
            self._publish_status(now())

    def stop(self) -> None:
        """Settles every tablet. The heartbeat ends here, and the PLC goes back to ejecting."""
        self._dispatcher.reject_all(Reason.STOPPED)
        while self._courier.is_waiting:
            sleep(LONGEST_WAIT_S)
            self._courier.listen(now())
            self._courier.speak(now(), healthy=False)  # a Modbus PLC acknowledges in the next exchange
        self._dispatcher.close()
        log.info("stopped", **self._ledger.totals())

    def acknowledge(self) -> dict[str, Any]:
        """Runs in the control socket's thread. Gives the status once the PLC has had time to act."""
        if latched := sorted(self._health.alarms & LATCHES.keys()):
            log.warning("alarms_acknowledged", alarms=latched)
            self._courier.acknowledge_until = HostTime(now() + ACKNOWLEDGE_S)
            sleep(2 * ACKNOWLEDGE_S)
        return self.status

    def _wait(self) -> None:
        sources = self._link.port.fileno(), self._acquisition.child.fileno(), self._inference.child.fileno()
        wait_s = min(LONGEST_WAIT_S, max(0, self._link.due - now()))
        select.select([source for source in sources if source is not None], [], [], wait_s)

    def _vitals(self) -> Vitals:
        return Vitals(
            self._acquisition.camera_answered,
            self._inference.answered,
            self._courier.heard,
            self._courier.belt_misbehaved,
            self._dispatcher.alarms(now()),
            self._courier.state,
        )

    def _publish_status(self, time: HostTime) -> None:
        """Other threads read a finished copy, so that its counts always add up."""
        alarms, self._published = sorted(self._health.alarms), time
        self.status: dict[str, Any] = {
            "state": "running" if not alarms else "ejecting" if self._health.has_been_ready else "starting",
            "alarms": [
                {"alarm": alarm, "latched": alarm in LATCHES, "advice": alarm.advice} for alarm in alarms
            ],
            "uptime_s": round(time - self._started, 1),
            "recipe": self._station.recipe.id,
            "calibration": self._station.calibration.id,
            "scan": self._station.config.camera.scan,
            "engine": self._inference.engine,
            "ms_per_crop": round(1000 * self._inference.seconds_per_crop, 2),
            "belt_speed_mm_s": round(self._dispatcher.speed_mm_s),
            "tablets": self._ledger.totals(),
            "plc": {
                **asdict(self._session.totals),
                "errors": self._link.errors,
                "last_error": self._link.last_error,
            },
            "log_lines_dropped": self._logs.dropped,
            "pids": {
                "main": os.getpid(),
                "acquisition": self._acquisition.child.pid,
                "inference": self._inference.child.pid,
            },
        }
