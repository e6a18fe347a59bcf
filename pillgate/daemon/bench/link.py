"""What `plc test` measures of a link, whether the station can bear it, and what it keeps for `check`."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from pillgate.config.loader import load_config
from pillgate.config.model import Config
from pillgate.config.plc import ModbusConfig, SerialOrModbusConfig
from pillgate.core.errors import CheckFailed, PillgateError
from pillgate.core.files import Document, read_document, write_whole
from pillgate.daemon.budget import Budget, check_cameras, cycle_budget
from pillgate.daemon.devices import open_link
from pillgate.daemon.station import Station, differences, load_calibrated, load_station
from pillgate.plc.commissioning import Conversation, CounterLog, LinkReport, PlcSilent, measure_link
from pillgate.plc.counter_check import belt_fault, is_word_order_wrong, part_fault, speed_mm_s
from pillgate.plc.links.base import Handshake
from pillgate.plc.links.diagnosis import TURNAROUND_KEY, as_sentence
from pillgate.plc.links.ports import may_ignore_baud

MOST_TURNAROUND_MS = 100  # that the configuration takes
WAKING_MS = 1  # this PC's own delay in hearing a reply is no fault of the link
ADVISED_MARGIN = 1.1
MOST_UNECHOED = 0.1  # of the requests
LOST_PER_ERROR = 3  # requests, until the link is in step again
# These change nothing on the wire, and following the advice of `plc test` must not void its measurement.
UNTIMED_KEYS = {"turnaround_ms", "mm_per_count", "counter", "word_order", "boot_s"}


class LinkMeasurement(Document):
    format: Literal[1] = 1
    taken: datetime
    settings: dict[str, Any]
    turnaround_ms: float = Field(ge=0)
    counter_doubt_ms: float = Field(ge=0)
    faults: list[str]


@dataclass(frozen=True)
class LinkTrial:
    config: Config
    report: LinkReport
    turnaround_ms: float
    belt_speed_mm_s: float | None  # an indexed machine has none
    budget: Budget
    faults: list[str]

    @property
    def batch(self) -> int:
        return _batch(self.config)

    def keep(self) -> None:
        measurement = LinkMeasurement(
            taken=datetime.now(UTC),
            settings=_timed_settings(self.config),
            turnaround_ms=self.turnaround_ms,
            counter_doubt_ms=self.report.counter_doubt_ms["p90"],
            faults=self.faults,
        )
        write_whole(measurement_path(self.config), measurement.to_bytes())


def measurement_path(config: Config) -> Path:
    return config.calibration.with_name(f"{config.calibration.stem}-link.json")


def _batch(config: Config) -> int:
    """Under the simple handshake a request has a bit for each lane, whatever `plc.batch` is."""
    return config.belt.lanes if config.plc.handshake is Handshake.SIMPLE else config.plc.batch


def _timed_settings(config: Config) -> dict[str, Any]:
    return config.plc.model_dump(mode="json", exclude=UNTIMED_KEYS)


def _with_turnaround(config: Config, turnaround_ms: float) -> Config:
    plc = config.plc.model_copy(update={"turnaround_ms": turnaround_ms})
    later = tuple(one.model_copy(update={"plc": plc}) for one in config.later_cameras)
    return config.model_copy(update={"plc": plc, "later_cameras": later})


def _allowing(config: Config, measured_ms: float) -> Config:
    """A measurement never makes a budget kinder than the configuration does."""
    return _with_turnaround(config, max(config.plc.turnaround_ms, measured_ms))


def as_measured(station: Station) -> tuple[Station, LinkMeasurement | None, str]:
    """The station with the turnaround that `plc test` found, if that still holds; and what to say of it."""
    config = station.config
    cure = "Run `pillgate plc test`."
    guess = f"the budget rests on {TURNAROUND_KEY}, {config.plc.turnaround_ms:g} ms. {cure}"
    if not (path := measurement_path(config)).exists():
        return station, None, f"not measured, so {guess}"
    found = read_document(LinkMeasurement, path, cure)
    if changed := differences(found.settings, _timed_settings(config))[0]:
        keys = ", ".join(f"plc.{key}" for key in changed)
        return station, None, f"measured before {keys} changed, so {guess}"
    words = (
        f"turnaround {found.turnaround_ms:g} ms, counter's doubt {found.counter_doubt_ms:g} ms, "
        f"measured on {found.taken.astimezone():%Y-%m-%d}"
    )
    if found.faults:
        words += ". That test failed, so run `pillgate plc test` again."
    return replace(station, config=_allowing(config, found.turnaround_ms)), found, words


def try_link(config_file: Path, seconds: float) -> LinkTrial:
    """Raises if the PLC does not answer at all."""
    config = load_config(config_file)
    with suppress(PillgateError):  # a link is tested before there is a calibration
        config, _ = load_calibrated(config)
    try:
        report, first_run, log = _measure(config, seconds)
        trouble = report.last_error
    except PlcSilent as silence:
        trouble = silence.cause
        if TURNAROUND_KEY not in (trouble or ""):
            raise
    # A reply that misses its time-out is not timed, so measure again with a longer one.
    was_late = TURNAROUND_KEY in (trouble or "")
    if was_late:
        report, first_run, log = _measure_patiently(config, seconds)

    turnaround_ms = _turnaround_ms(config, report.counter_doubt_ms["p90"])
    budgets = _link_budgets(config_file, config, turnaround_ms)
    faults = [
        *_counter_faults(config, first_run, log),
        *_wire_faults(config, report),
        *_turnaround_faults(config, report, trouble if was_late else None),
    ]
    try:
        check_cameras(budgets)
    except CheckFailed as failure:
        faults.append(str(failure))
    speed = None if config.is_indexed else round(speed_mm_s(log.readings), 1)
    least_sure = max(budgets.values(), key=lambda budget: budget.position_error_mm or 0)
    return LinkTrial(config, report, turnaround_ms, speed, least_sure, faults)


def _measure(config: Config, seconds: float) -> tuple[LinkReport, int, CounterLog]:
    """With the PLC's run id from just before, and every reading of its counter."""
    link, before, log = open_link(config), CounterLog(), CounterLog()
    with closing(link.port):
        Conversation(link, config.plc.mm_per_count, before).first_answer()
        report = measure_link(link, config.plc.mm_per_count, _batch(config), seconds, log)
    return report, before.readings[0].plc_run, log


def _measure_patiently(config: Config, seconds: float) -> tuple[LinkReport, int, CounterLog]:
    try:
        return _measure(_with_turnaround(config, MOST_TURNAROUND_MS), seconds)
    except PlcSilent as silence:
        if TURNAROUND_KEY not in (silence.cause or ""):
            raise
        raise CheckFailed(
            f"Even with {TURNAROUND_KEY} at its most, {MOST_TURNAROUND_MS}, {_what_came(silence.cause)}. "
            "Check the cable and any gateway, and give the PLC's server more of its cycle."
        ) from None


def _what_came(cause: str | None) -> str:
    return (cause or "").rpartition("; ")[0]


def _turnaround_ms(config: Config, doubt_ms: float) -> float:
    """The value of the key at which the link's timing has this doubt."""
    none_ms, one_ms = (1000 * _with_turnaround(config, ms).plc.timing.counter_doubt_s for ms in (0, 1))
    return round(max(0, (doubt_ms - none_ms) / (one_ms - none_ms)), 1)


def _link_budgets(config_file: Path, config: Config, turnaround_ms: float) -> dict[str, Budget]:
    """Each camera's, without its rate. A belt's time is known only with a recipe and a calibration."""
    try:
        station = load_station(config_file)
        station = replace(station, config=_allowing(station.config, turnaround_ms))
        budgets = {camera.name: camera.budget() for camera in station.cameras}
    except PillgateError:
        budgets = {}
        for one in _allowing(config, turnaround_ms).per_camera:
            budget = cycle_budget(one, tablet_px=1, frame_rows=one.camera.height or 8)
            untimed = replace(budget, available_ms=math.inf, spacing=None)
            budgets[one.camera_name] = budget if one.is_indexed else untimed
    return {name: replace(budget, frames_per_s=None) for name, budget in budgets.items()}


def _counter_faults(config: Config, first_run: int, log: CounterLog) -> Iterator[str]:
    plc = config.plc
    if (
        isinstance(plc, ModbusConfig)
        and plc.handshake is Handshake.FULL
        and is_word_order_wrong(first_run, log.readings[0].plc_run)
    ):
        other = "low-first" if plc.word_order == "high-first" else "high-first"
        yield f"The PLC's 32-bit values come with their two words swapped. Set plc.word_order: {other}."
    elif config.is_indexed:
        yield from filter(None, [part_fault(log.readings, plc.timing.scan_s)])
    else:
        yield from filter(None, [belt_fault(log.readings, config.belt.max_speed_mm_s, plc.mm_per_count)])


def _wire_faults(config: Config, report: LinkReport) -> Iterator[str]:
    if report.errors:
        yield f"The link had {report.errors} errors. The last: {as_sentence(report.last_error)}"
    unechoed = report.requests - report.answered - LOST_PER_ERROR * (report.errors + 1)
    if unechoed > MOST_UNECHOED * report.requests:
        yield (
            f"The PLC's program acknowledged only {report.answered} of {report.requests} requests, so its "
            f"scan is longer than {config.plc.scan_ms:g} ms. Raise plc.scan_ms to its longest."
        )


def _turnaround_faults(config: Config, report: LinkReport, lateness: str | None) -> Iterator[str]:
    doubt_ms = report.counter_doubt_ms
    needed_ms = usual_ms = _turnaround_ms(config, doubt_ms["p90"])
    slowest_ms = _turnaround_ms(config, doubt_ms["max"])
    if lateness:
        needed_ms = max(usual_ms, slowest_ms / 2)  # a link waits for at least twice its turnaround
    advised_ms = min(math.ceil(ADVISED_MARGIN * needed_ms), MOST_TURNAROUND_MS)
    if needed_ms > MOST_TURNAROUND_MS:
        yield (
            f"The PLC's turnaround is {usual_ms:g} ms, but {TURNAROUND_KEY} ends at {MOST_TURNAROUND_MS}. "
            "Give the PLC's server more of its cycle, or use a faster link."
        )
    elif needed_ms > config.plc.turnaround_ms + WAKING_MS:
        yield (
            f"The PLC's turnaround is {usual_ms:g} ms, and {slowest_ms:g} ms at most, but the station allows "
            f"{config.plc.turnaround_ms:g}. So the counter's doubt is {doubt_ms['p90']:g} ms, not "
            f"{1000 * config.plc.timing.counter_doubt_s:.1f}. Set {TURNAROUND_KEY}: {advised_ms}."
            + _uart_advice(config)
        )
    elif lateness:
        yield (
            f"At first {_what_came(lateness)}, though none did in a second run. "
            "Test for longer with --seconds, and see what else keeps the PLC or this PC busy."
        )


def _uart_advice(config: Config) -> str:
    plc = config.plc
    if not isinstance(plc, SerialOrModbusConfig) or not plc.line or not plc.port or plc.usb_uart:
        return ""
    advice = (
        " Or, if this USB port leads to a real UART that answers only at plc.baud, set plc.usb_uart: true."
    )
    return advice if may_ignore_baud(plc.port) else ""
