"""One run of `calibrate`, from the configuration to the saved version and its report."""

import os
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from pillgate.calibration import run as runs
from pillgate.calibration.guide import Step
from pillgate.calibration.report import report_page, summary
from pillgate.calibration.store import Calibration, History
from pillgate.cli.guiding import TerminalGuide, result_table
from pillgate.cli.output import out, print_json
from pillgate.config.loader import load_config
from pillgate.config.model import Config
from pillgate.core.errors import CheckFailed
from pillgate.core.files import write_whole
from pillgate.daemon.clients import DeviceLease, borrowed, site_of
from pillgate.daemon.control.server import check_reason, name_of
from pillgate.daemon.station import fitted, load_calibrated

if TYPE_CHECKING:
    from pillgate.rig.practice import Hands

STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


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


def run(request: CalibrationRequest, hands: "Hands | None") -> None:
    config = load_config(request.config_file)
    check_reason(request.reason)
    history, result = History(config.calibration), runs.Run(name_of(os.getuid(), os.getpid()), request.reason)
    if request.only_checks:
        load_calibrated(config)
    guide = _guide_for(result, request.prompts and sys.stdin.isatty(), request.patience_s, hands)
    with ExitStack() as stack:
        stack.enter_context(history.locked())
        stack.enter_context(_stoppable())
        loan = stack.enter_context(borrowed(config, request.reason))
        report = history.report_path(result.taken)
        try:
            _measure(request, result, config, guide, history, loan)
            loan.disproved = runs.disproved_drifts(result, is_check=request.only_checks)
        finally:
            _ignore_stops()
            _drop_skips_of_failed_steps(result)
            if result.findings:
                write_whole(report, report_page(result, request.config_file.stem))
    if request.as_json:
        print_json(summary(result) | {"report": str(report), "daemon": loan.outcome})
    else:
        out.print("", result_table(result.findings), "", sep="\n", soft_wrap=False)
        out.print(f"The report is {report}")
        if new := result.calibration:
            out.print(f"Saved as version {new.version} ({new.id}).", style="green")
        elif result.passed and result.done:
            out.print(
                "The calibration holds." if request.only_checks else "Nothing was saved.", style="green"
            )
    if request.only_checks and not result.done:
        raise CheckFailed("Every step was skipped, so nothing was checked.")
    if not result.passed:
        raise CheckFailed(
            "The calibration no longer holds." if request.only_checks else "Nothing was changed."
        )
    tell_of_daemon(loan, request.as_json)


def _guide_for(result: runs.Run, prompts: bool, patience_s: float, hands: "Hands | None") -> TerminalGuide:
    # The run's last findings are those of the step in hand, which a skip replaces.
    return TerminalGuide(prompts, patience_s, hands, lambda failed: result.findings.insert(-1, failed))


def _drop_skips_of_failed_steps(result: runs.Run) -> None:
    """A step that was given up is shown once, as failed."""
    for before, after in list(pairwise(result.findings)):
        if after.skipped and after.step == before.step:
            result.findings.remove(after)


def _measure(
    request: CalibrationRequest,
    result: runs.Run,
    config: Config,
    guide: TerminalGuide,
    history: History,
    loan: DeviceLease,
) -> None:
    site, active = site_of(config), history.active()
    if request.only_checks:
        assert active
        return runs.check(result, site, guide, request.steps, active)

    def save(new: Calibration) -> None:
        fitted(config, new)
        _ignore_stops()
        loan.confirm()
        history.activate(new, active)

    return runs.calibrate(
        result,
        site,
        guide,
        request.steps,
        active,
        history.next_version(active),
        save if request.saves else None,
    )


def tell_of_daemon(loan: DeviceLease, as_json: bool) -> None:
    outcome = loan.outcome
    if loan.token and not outcome:
        raise CheckFailed("The daemon did not say which calibration it now uses. See `pillgate status`.")
    if outcome and outcome["trouble"]:
        raise CheckFailed(f"The daemon has its camera back, but passes nothing. {outcome['trouble']}")
    if outcome and not as_json:
        out.print(f"The daemon has its camera back, and uses {outcome['calibration']}.")


@contextmanager
def _stoppable() -> Iterator[None]:
    """A dying terminal ends the run in order. Ctrl-Z would keep the camera, so it does nothing."""

    def stop(*_: object) -> None:
        _ignore_stops()
        raise KeyboardInterrupt

    handlers = {number: signal.signal(number, stop) for number in STOPS}
    handlers[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    try:
        yield
    except KeyboardInterrupt:
        raise CheckFailed("Stopped. Nothing was changed.") from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _ignore_stops() -> None:
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
