"""Leads a technician through calibrating, with prompts and single keys."""

import os
import re
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from pillgate.calibration.findings import Findings
from pillgate.calibration.guide import LiveView, Setup, Skipped, ends_run
from pillgate.cli.meters import checks_table, live_lines
from pillgate.cli.output import aside
from pillgate.core.clock import LONG_AGO, now
from pillgate.core.errors import CheckFailed

if TYPE_CHECKING:
    from pillgate.rig.practice import Hands

IDLE_S = 15 * 60  # a dropped connection can leave a prompt waiting for hours
REDRAW_S = 0.1
ENTER = "\n"


class TerminalGuide:
    def __init__(
        self,
        prompts: bool,
        patience_s: float,
        hands: "Hands | None",
        keep_failure: Callable[[Findings], None],
    ) -> None:
        """`keep_failure` gets the findings of a step that is given up, so that they still fail the run."""
        self._prompts, self._hands, self._keep_failure = prompts, hands, keep_failure
        self.settle_s = 0.1 if hands else 0.5 if prompts else 3.0
        self.patience_s = 2.0 if prompts or hands else patience_s
        self._progress, self._told = "", LONG_AGO

    def begin(self, step: str, number: int, steps: int) -> None:
        self._say(Text(f"\nStep {number} of {steps}: {step}", "bold"))

    def ask(self, setup: Setup) -> None:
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
        if not aside.is_terminal and is_news:
            aside.print(f"{progress.rstrip('.')}...")
        elif aside.is_terminal and (is_news or now() - self._told > REDRAW_S):
            self._told = now()
            aside.file.write(f"\r{progress[: aside.width - 1]}\033[K")
            aside.file.flush()
        self._progress = progress
        if self._hands:
            self._hands.keep_feeding()

    def watch(self, views: Iterator[LiveView]) -> None:
        if not self._prompts:
            return
        keys = Text(self._hands.keys if self._hands else "")
        pressed = now()
        self._clear()
        with _single_keys(), Live(console=aside, auto_refresh=False, transient=True) as live:
            for view in views:
                hint = Text("Enter: this is good    s: skip this step    q: quit", "cyan")
                live.update(Group(*live_lines(view), keys, hint), refresh=True)
                if (key := _key(REDRAW_S, pressed)) == ENTER:
                    return
                pressed = now() if key else pressed
                if key and self._hands:
                    self._hands.press(key)

    def tries_again(self, findings: Findings) -> bool:
        self._clear()
        if not self._prompts:
            return False
        self._say(checks_table(findings.checks))
        choices = "Enter: try again    c: carry on, saving nothing    s: skip this step    q: quit"
        if findings.passed:
            return False
        if self._choose(choices, ENTER + "c") == ENTER:
            return True
        if ends_run(findings):  # later steps cannot build on it, but they can do without it
            self._keep_failure(findings)
            raise Skipped
        return False

    def _choose(self, choices: str, keys: str) -> str:
        asked = now()
        with _single_keys(), Live(Text(choices, "cyan"), console=aside, auto_refresh=False, transient=True):
            while not (key := _key(IDLE_S, asked)) or key not in keys:
                pass
        return key

    def _say(self, what: RenderableType) -> None:
        self._clear()
        aside.print(what, soft_wrap=False)

    def _clear(self) -> None:
        if self._progress and aside.is_terminal:
            aside.file.write("\r\033[K")
        self._progress = ""


@contextmanager
def _single_keys() -> Iterator[None]:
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
