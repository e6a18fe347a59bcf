"""One run of `calibrate`, which guides a technician at the terminal and ends in saved versions."""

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
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pillgate.calibration import run as runs
from pillgate.calibration.guide import Arrangement, Check, Decision, Findings, LiveView, Meter, Skipped, Step
from pillgate.calibration.report import report_page, summary
from pillgate.calibration.session import Site
from pillgate.calibration.store import Calibration, History
from pillgate.cli.output import chosen_cameras, err, out, print_json
from pillgate.config.loader import load_config
from pillgate.config.model import Config
from pillgate.core.clock import now
from pillgate.core.errors import BadInput, CheckFailed, PillgateError, naming_camera
from pillgate.core.files import write_whole
from pillgate.core.roles import name_of
from pillgate.core.scanning import Sees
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
UNCHANGED = "Nothing was changed."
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

    def turn_to(self, config: Config) -> None:
        self._say(Text(f"\nCamera {config.camera_name}", "bold underline"))
        if config.camera.sees is not Sees.TOP:
            self._say(Text(f"It sees the {config.camera.sees}. Turn the card and the target to face it."))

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
    out.print(_result_table(result.findings), "", sep="\n", soft_wrap=False)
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
            raise CheckFailed(f"No key was pressed for {IDLE_S // 60} minutes. {UNCHANGED}")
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
