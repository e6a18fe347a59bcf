"""What a technician sees at the terminal during `calibrate`, and the keys that answer it."""

import os
import re
import select
import sys
import termios
import tty
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pillgate.calibration.guide import Arrangement, Check, Decision, Findings, LiveView, Meter, Skipped
from pillgate.cli.output import err
from pillgate.config.model import Config
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.scanning import Sees
from pillgate.core.time import LONG_AGO

if TYPE_CHECKING:
    from pillgate.rig.runs.practice import Hands

BAR = 24
BLOCKS = " ▁▂▃▄▅▆▇█"
PROFILE_LINES = 5
PROFILE_FLOOR = 0.5
IDLE_S = 15 * 60  # a dropped connection can leave a prompt waiting for hours
REDRAW_S = 0.1
ENTER = "\n"
UNCHANGED = "Nothing was changed."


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


def result_table(steps: Iterable[Findings]) -> Table:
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
