"""One run of `calibrate`, which guides a technician at the terminal and ends in a saved version."""

import os
import re
import select
import signal
import sys
import termios
import tty
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pillgate.calibration import run as runs
from pillgate.calibration.guide import Arrangement, Check, Decision, Findings, LiveView, Meter, Skipped, Step
from pillgate.calibration.report import report_page, summary
from pillgate.calibration.store import Calibration, History
from pillgate.cli.output import err, out, print_json
from pillgate.config.loader import load_config
from pillgate.config.model import Config
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.files import write_whole
from pillgate.core.roles import name_of
from pillgate.core.time import LONG_AGO
from pillgate.daemon.clients import DeviceLease, borrowed, site_of
from pillgate.daemon.control.server import check_reason
from pillgate.daemon.station import fitted, load_calibrated

if TYPE_CHECKING:
    from pillgate.rig.runs.practice import Hands

BAR = 24
BLOCKS = " ▁▂▃▄▅▆▇█"
PROFILE_LINES = 5
PROFILE_FLOOR = 0.5
IDLE_S = 15 * 60  # a dropped connection can leave a prompt waiting for hours
REDRAW_S = 0.1
ENTER = "\n"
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


class TerminalGuide:
    def __init__(self, prompts: bool, patience_s: float, hands: "Hands | None") -> None:
        self._prompts = prompts
        self._hands = hands
        if hands:
            self.settle_s = 0.1
        elif prompts:
            self.settle_s = 0.5
        else:
            self.settle_s = 3.0
        self.patience_s = 2.0 if prompts or hands else patience_s
        self._progress = ""
        self._told = LONG_AGO

    def begin(self, step: str, number: int, steps: int) -> None:
        self._say(Text(f"\nStep {number} of {steps}: {step}", "bold"))

    def ask(self, setup: Arrangement) -> None:
        self._say(Text(setup))
        if self._prompts:
            self._choose("Enter: done    s: skip this step    q: quit", ENTER)
        if self._hands:
            self._hands.lay_out(setup)

    def watching(self) -> None:
        self._say(Text("Watching: go ahead.", "bold"))
        if self._hands:
            self._hands.feed()

    def tell(self, progress: str) -> None:
        """One line that changes, or in a log one line for each kind of news."""
        is_news = re.sub(r"[\d.]+", "", progress) != re.sub(r"[\d.]+", "", self._progress)
        if not err.is_terminal and is_news:
            err.print(f"{progress.rstrip('.')}...")
        elif err.is_terminal and (is_news or now() - self._told > REDRAW_S):
            self._told = now()
            err.file.write(f"\r{progress[: err.width - 1]}\033[K")
            err.file.flush()
        self._progress = progress
        if self._hands:
            self._hands.keep_feeding()

    def watch(self, views: Iterator[LiveView]) -> None:
        if not self._prompts:
            return
        keys = Text(self._hands.keys if self._hands else "")
        pressed = now()
        self._clear()
        with single_keys(), Live(console=err, auto_refresh=False, transient=True) as live:
            for view in views:
                hint = Text("Enter: this is good    s: skip this step    q: quit", "cyan")
                live.update(Group(*_live_lines(view), keys, hint), refresh=True)
                if (key := _key(REDRAW_S, pressed)) == ENTER:
                    return
                if key:
                    pressed = now()
                if key and self._hands:
                    self._hands.press(key)

    def review(self, findings: Findings) -> Decision:
        self._clear()
        if not self._prompts:
            return Decision.ACCEPT
        self._say(_checks_table(findings.checks))
        if findings.passed:
            return Decision.ACCEPT
        choices = "Enter: try again    c: carry on, saving nothing    s: skip this step    q: quit"
        return Decision.TRY_AGAIN if self._choose(choices, ENTER + "c") == ENTER else Decision.CARRY_ON

    def _choose(self, choices: str, keys: str) -> str:
        asked = now()
        with single_keys(), Live(Text(choices, "cyan"), console=err, auto_refresh=False, transient=True):
            while True:
                key = _key(IDLE_S, asked)
                if key and key in keys:
                    return key

    def _say(self, what: RenderableType) -> None:
        self._clear()
        err.print(what, soft_wrap=False)

    def _clear(self) -> None:
        if self._progress and err.is_terminal:
            err.file.write("\r\033[K")
        self._progress = ""


def run(request: CalibrationRequest, hands: "Hands | None") -> None:
    config = load_config(request.config_file)
    check_reason(request.reason)
    history = History(config.calibration)
    result = runs.Run(name_of(os.getuid(), os.getpid()), request.reason)
    if request.only_checks:
        load_calibrated(config)
    guide = TerminalGuide(request.prompts and sys.stdin.isatty(), request.patience_s, hands)
    with ExitStack() as stack:
        stack.enter_context(history.locked())
        stack.enter_context(_stoppable())
        lease = stack.enter_context(borrowed(config, request.reason))
        report = history.report_path(result.taken)
        try:
            _measure(request, result, config, guide, history, lease)
            lease.disproved = runs.disproved_drifts(result, is_check=request.only_checks)
        finally:
            _ignore_stops()
            if result.findings:
                write_whole(report, report_page(result, request.config_file.stem))
    if request.as_json:
        print_json(summary(result) | {"report": str(report), "daemon": lease.outcome})
    else:
        out.print("", _result_table(result.findings), "", sep="\n", soft_wrap=False)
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
    tell_of_daemon(lease, request.as_json)


def _measure(
    request: CalibrationRequest,
    result: runs.Run,
    config: Config,
    guide: TerminalGuide,
    history: History,
    lease: DeviceLease,
) -> None:
    site = site_of(config)
    active = history.active()
    if request.only_checks:
        assert active
        runs.check(result, site, guide, request.steps, active)
        return

    def save(new: Calibration) -> None:
        fitted(config, new)
        _ignore_stops()
        lease.confirm()
        history.activate(new, active)

    runs.calibrate(
        result,
        site,
        guide,
        request.steps,
        active,
        history.next_version(active),
        save if request.saves else None,
    )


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


@contextmanager
def single_keys() -> Iterator[None]:
    """Keys pressed beforehand are dropped: an impatient Enter must not answer the next prompt."""
    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin, termios.TCSAFLUSH)
        yield
    finally:
        with suppress(termios.error):  # the terminal has gone
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def _key(wait_s: float, last_pressed: float) -> str:
    if not select.select([sys.stdin], [], [], wait_s)[0]:
        if now() - last_pressed >= IDLE_S:
            raise CheckFailed(f"No key was pressed for {IDLE_S // 60} minutes. Nothing was changed.")
        return ""
    key = os.read(sys.stdin.fileno(), 1).decode(errors="replace").lower().replace("\r", ENTER)
    if key in ("", "q", "\x04"):
        raise KeyboardInterrupt
    if key == "s":
        raise Skipped
    return key


def _live_lines(view: LiveView) -> Iterator[RenderableType]:
    yield ""
    if view.profile:
        blocks = BLOCKS if _has_blocks() else "    #####"
        for line in reversed(range(PROFILE_LINES)):
            span = (1 - PROFILE_FLOOR) / PROFILE_LINES
            fills = ((share - PROFILE_FLOOR) / span - line for share in view.profile)
            chart = "".join(blocks[round(8 * min(max(fill, 0), 1))] for fill in fills)
            yield Text(f"{PROFILE_FLOOR + (line + 1) * span:11.0%}  {chart}")
        yield Text(f"{'':13}left{'right':>{len(view.profile) - 4}}", "dim")
    for meter in view.meters:
        yield Text.assemble(
            f"{meter.name:13}", (_bar(meter), "green" if meter.is_good else "red"), f"  {meter.shown}"
        )
    yield Text(f"\n{view.advice}")


def _bar(meter: Meter) -> str:
    full, empty = "█·" if _has_blocks() else "#."
    cells = [full if cell < round(BAR * meter.fill) else empty for cell in range(BAR)]
    if meter.peak:
        cells[min(BAR - 1, round(BAR * meter.peak))] = "|"
    return "".join(cells)


def _has_blocks() -> bool:
    return err.encoding.startswith("utf")


def _checks_table(checks: Iterable[Check]) -> Group:
    rows: list[RenderableType] = []
    for check in checks:
        if check.passed:
            verdict, style = "pass" if check.limit else "", "green"
        else:
            verdict, style = "FAIL", "bold red"
        measured = f"{check.name:19}{check.shown:23} {check.limit}".rstrip()
        rows.append(Text.assemble("  ", (f"{verdict:6}", style), measured))
        if check.advice:
            rows.append(
                Padding(Text(check.advice, "" if check.passed else "red"), (0, 0, 0, 8), expand=False)
            )
    return Group(*rows)


def _result_table(steps: Iterable[Findings]) -> Table:
    """A line for each step, and under it each failure with its advice."""
    table = Table.grid(padding=(0, 2))
    for findings in steps:
        failures = [check for check in findings.checks if not check.passed]
        if failures:
            verdict = Text("FAIL", "bold red")
        elif findings.skipped:
            verdict = Text("-")
        else:
            verdict = Text("pass", "green")
        lines = [f"{one.name} {one.shown}: {one.advice}" if one.shown else one.advice for one in failures]
        limited = sum(bool(check.limit) for check in findings.checks)
        facts = "; ".join(f"{one.name.lower()} {one.shown}" for one in findings.checks if not one.limit)
        summary = "skipped" if findings.skipped else facts or f"{limited} checks"
        table.add_row(Text(findings.step, "bold"), verdict, Text("\n".join(lines) or summary))
    return table
