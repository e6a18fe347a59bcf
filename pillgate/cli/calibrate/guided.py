"""One run of `calibrate`, which guides a technician at the terminal and ends in saved versions."""

import os
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pillgate.calibration import run as runs
from pillgate.calibration.guide import Step
from pillgate.calibration.report import report_page, summary
from pillgate.calibration.session import Site
from pillgate.calibration.store import Calibration, History
from pillgate.cli.calibrate.terminal import UNCHANGED, TerminalGuide, result_table
from pillgate.cli.output import chosen_cameras, out, print_json
from pillgate.config.loader import load_config
from pillgate.config.model import Config
from pillgate.core.errors import BadInput, CheckFailed, PillgateError, naming_camera
from pillgate.core.files import write_whole
from pillgate.core.roles import name_of
from pillgate.daemon.clients import DeviceLease, borrowed, site_of
from pillgate.daemon.control.server import check_reason
from pillgate.daemon.station import fitted, load_calibrated

if TYPE_CHECKING:
    from pillgate.rig.runs.practice import Hands

STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
STOPPED = f"Stopped. {UNCHANGED}"


@dataclass(frozen=True)
class CalibrationRequest:
    config_file: Path
    steps: Collection[Step]
    reason: str
    prompts: bool
    patience_s: float
    as_json: bool
    only_checks: bool = False
    saves: bool = True
    camera: str | None = None  # otherwise each in turn


@dataclass
class _Turn:
    """One camera's part of a request. It is saved, or fails, on its own."""

    config: Config
    site: Site
    steps: list[Step]
    history: History
    result: runs.Run | None = None
    report: Path | None = None

    @property
    def name(self) -> str:
        return self.config.camera_name


def run(request: CalibrationRequest, hands: "Hands | None") -> None:
    station = load_config(request.config_file)
    check_reason(request.reason)
    turns = _turns_of(request, station)
    guide = TerminalGuide(request.prompts and sys.stdin.isatty(), request.patience_s, hands)
    with ExitStack() as stack:
        for turn in turns:
            stack.enter_context(turn.history.locked())
        stack.enter_context(_stoppable())
        lease = stack.enter_context(borrowed(station, request.reason))
        for turn in turns:
            with _telling_what_was_saved(turns):
                result = _take_turn(request, turn, guide, lease)
            if not request.as_json:
                _print_result(request, turn, result)
            # A later camera's place would be measured from a first one that has just failed.
            if not result.passed and request.saves and not request.only_checks:
                break
    if request.as_json:
        reports = [_json_report(turn) for turn in turns if turn.result]
        is_of_several = station.later_cameras and not request.camera
        whole = {"passed": all(one["passed"] for one in reports), "cameras": reports}
        print_json((whole if is_of_several else reports[0]) | {"daemon": lease.outcome})
    with _telling_what_was_saved(turns):
        _check_results(request, turns)
    tell_of_daemon(lease, request.as_json)


def _turns_of(request: CalibrationRequest, station: Config) -> list[_Turn]:
    turns = []
    for config in chosen_cameras(station, request.camera):
        site = site_of(config, station.per_camera[0])
        if steps := runs.steps_for(site, request.steps):
            turns.append(_Turn(config, site, steps, History(config.calibration)))
        if request.only_checks:
            load_calibrated(config)
    if not turns and Step.PLACE in request.steps:
        raise BadInput("Places are measured from the first camera, so only a later one has that step.")
    if not turns:
        raise BadInput(
            f"The gate is measured from the first camera, {station.camera_name}. Leave out --camera."
        )
    return turns


def _take_turn(
    request: CalibrationRequest, turn: _Turn, guide: TerminalGuide, lease: DeviceLease
) -> runs.Run:
    result = turn.result = runs.Run(name_of(os.getuid(), os.getpid()), request.reason)
    turn.report = turn.history.report_path(result.taken)
    _heed_stops()
    try:
        if turn.name:
            guide.turn_to(turn.config)
        with naming_camera(turn.name):
            _measure(request, turn, result, guide, lease)
        lease.disproved[turn.name] = runs.disproved_drifts(result, is_check=request.only_checks)
    finally:
        _ignore_stops()
        if result.findings:
            title = request.config_file.stem + (f", camera {turn.name}" if turn.name else "")
            write_whole(turn.report, report_page(result, title))
    return result


def _measure(
    request: CalibrationRequest, turn: _Turn, result: runs.Run, guide: TerminalGuide, lease: DeviceLease
) -> None:
    history = turn.history
    active = history.active()
    if request.only_checks:
        assert active
        runs.check(result, turn.site, guide, turn.steps, active)
        return

    def save(new: Calibration) -> None:
        fitted(turn.config, new)
        _ignore_stops()
        lease.confirm()
        history.activate(new, active)

    version = history.next_version(active)
    runs.calibrate(result, turn.site, guide, turn.steps, active, version, save if request.saves else None)


def _json_report(turn: _Turn) -> dict[str, Any]:
    assert turn.result
    name = {"name": turn.name} if turn.name else {}
    return name | summary(turn.result) | {"report": str(turn.report)}


def _print_result(request: CalibrationRequest, turn: _Turn, result: runs.Run) -> None:
    out.print(f"\nCamera {turn.name}:" if turn.name else "", style="bold")
    out.print(result_table(result.findings), "", sep="\n", soft_wrap=False)
    out.print(f"The report is {turn.report}")
    if new := result.calibration:
        out.print(f"Saved as version {new.version} ({new.id}).", style="green")
    elif result.passed and result.done:
        out.print("The calibration holds." if request.only_checks else "Nothing was saved.", style="green")


def _check_results(request: CalibrationRequest, turns: list[_Turn]) -> None:
    for turn in turns:
        with naming_camera(turn.name):
            if request.only_checks and turn.result and not turn.result.done:
                raise CheckFailed("Every step was skipped, so nothing was checked.")
            if turn.result and not turn.result.passed:
                raise CheckFailed("The calibration no longer holds." if request.only_checks else UNCHANGED)


@contextmanager
def _telling_what_was_saved(turns: list[_Turn]) -> Iterator[None]:
    """A run that ends early has still changed the cameras that it was done with."""
    try:
        try:
            yield
        except KeyboardInterrupt:
            raise CheckFailed(STOPPED) from None
    except PillgateError as error:
        saved = [turn.name for turn in turns if turn.result and turn.result.calibration]
        rest = [turn.name for turn in turns if turn.name not in saved]
        if not saved or not rest:
            raise
        cause = str(error).replace(UNCHANGED, f"Nothing was changed for {', '.join(rest)}.")
        error.args = (
            f"{cause} The calibration of {', '.join(saved)} is saved. Go on with --camera {rest[0]}.",
        )
        raise


def tell_of_daemon(lease: DeviceLease, as_json: bool) -> None:
    outcome = lease.outcome
    if lease.token and not outcome:
        raise CheckFailed("The daemon did not say which calibration it now uses. See `pillgate status`.")
    if outcome and outcome["trouble"]:
        raise CheckFailed(f"The daemon has its camera back, but passes nothing. {outcome['trouble']}")
    if outcome and not as_json:
        out.print(f"The daemon has its camera back, and uses {outcome['calibration']}.")


@contextmanager
def _stoppable() -> Iterator[None]:
    """A dying terminal ends the run in order. Ctrl-Z would keep the camera, so it does nothing."""
    handlers = {number: signal.signal(number, _stop) for number in STOPS}
    handlers[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    try:
        yield
    except KeyboardInterrupt:
        raise CheckFailed(STOPPED) from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _stop(*_: object) -> None:
    _ignore_stops()
    raise KeyboardInterrupt


def _heed_stops() -> None:
    for number in STOPS:
        signal.signal(number, _stop)


def _ignore_stops() -> None:
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
