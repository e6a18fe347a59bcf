"""Long work, which is the command line's own commands in child processes. It goes on with no browser open."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from pillgate.core.clock import now
from pillgate.core.control import SESSION_VARIABLE
from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole
from pillgate.core.progress import COUNTS_ALOUD
from pillgate.web import launch

LINES_KEPT = 20
LONGEST_LINE = 4000
_COUNTED = re.compile(r"(.+)\.\.\. (\d+)/(\d+)")
_REFUSAL = "pillgate: "


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class JobStep:
    """One command, which is given `--json`."""

    title: str
    command: Sequence[str]  # its words and options. An option holds its value, as in `--name=VALUE`
    arguments: Sequence[object] = ()  # never taken for options, whatever they begin with
    is_prompt: bool = False  # it works through the daemon, does little, and must keep up with the line
    saves: Path | None = None  # a file for what it prints
    counted: Callable[[], tuple[int, int]] | None = None  # for one that does not count aloud


@dataclass
class ConsoleJob:
    """Its thread changes it, and screens only read it."""

    subject: str  # the batch, recipe or product that it works on
    account: str
    steps: Sequence[JobStep]
    typed: dict[str, str] = field(default_factory=dict)  # the form that started it
    state: JobState = JobState.RUNNING
    answers: list[dict[str, Any]] = field(default_factory=list)  # what each step printed
    failure: str = ""
    phase: str = "Starting"
    started: float = field(default_factory=now)
    count: tuple[int, int] | None = None
    is_cancelled: bool = False
    process: subprocess.Popen[str] | None = None

    @property
    def is_running(self) -> bool:
        return self.state is JobState.RUNNING

    @property
    def step(self) -> JobStep:
        return self.steps[min(len(self.answers), len(self.steps) - 1)]

    @property
    def progress(self) -> tuple[int, int] | None:
        return self.step.counted() if self.step.counted else self.count

    @property
    def seconds(self) -> float:
        return now() - self.started


class Jobs:
    """The last job of each screen. A screen runs one at a time, which bounds them all."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._last: dict[str, ConsoleJob] = {}
        self._threads: dict[str, threading.Thread] = {}
        self._tokens: dict[str, str | None] = {}

    def last(self, screen: str) -> ConsoleJob | None:
        return self._last.get(screen)

    def acts_with(self, token: str) -> bool:
        with self._lock:
            acting = (screen for screen, job in self._last.items() if job.is_running and job.step.is_prompt)
            return any(self._tokens[screen] == token for screen in acting)

    def check_free(self, screen: str) -> None:
        if (job := self.last(screen)) and job.is_running:
            raise BadInput(f"{job.account}'s work on {job.subject} is still running. Wait, or cancel it.")

    def start(self, screen: str, job: ConsoleJob, environment: Mapping[str, str]) -> None:
        with self._lock:
            self.check_free(screen)
            self._last[screen], self._tokens[screen] = job, environment.get(SESSION_VARIABLE)
            # A child dies with the thread that started it, so that thread must be its own.
            thread = threading.Thread(target=self._run, args=(job, environment), name="job", daemon=True)
            self._threads[screen] = thread
            thread.start()

    def cancel(self, screen: str) -> None:
        with self._lock:
            if not (job := self.last(screen)):
                return
            job.is_cancelled, thread = True, self._threads[screen]
            if job.process and job.process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(job.process.pid, signal.SIGKILL)  # each command survives being cut short
        thread.join(timeout=5)

    def forget(self, screen: str) -> None:
        with self._lock:
            self.check_free(screen)
            self._last.pop(screen, None)

    def close(self) -> None:
        for screen in list(self._last):
            self.cancel(screen)

    def _run(self, job: ConsoleJob, environment: Mapping[str, str]) -> None:
        try:
            for step in job.steps:
                job.phase, job.count = step.title, None
                job.answers.append(self._run_step(job, step, environment))
            job.state = JobState.DONE
        except (BadInput, OSError, ValueError) as error:
            job.failure = str(error)
            job.state = JobState.CANCELLED if job.is_cancelled else JobState.FAILED

    def _run_step(self, job: ConsoleJob, step: JobStep, environment: Mapping[str, str]) -> dict[str, Any]:
        priority = launch.PROMPT if step.is_prompt else launch.IDLE
        words = [*step.command, "--json", "--", *map(str, step.arguments)]
        with tempfile.TemporaryFile() as output:
            with self._lock:
                if job.is_cancelled:
                    raise BadInput("It was cancelled.")
                job.process = process = subprocess.Popen(
                    [sys.executable, "-P", "-m", launch.__name__, priority, *words],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    errors="replace",
                    process_group=0,
                    # A card has no priorities, so it is left to the line.
                    env={**os.environ, **environment, COUNTS_ALOUD: "1", "CUDA_VISIBLE_DEVICES": ""},
                )
            with process:
                said = _follow(job, process)
            if process.returncode:
                raise BadInput(_cause(process.returncode, said))
            output.seek(0)
            answer = output.read()
        if step.saves:
            write_whole(step.saves, answer)
        return dict(json.loads(answer))


def _follow(job: ConsoleJob, process: subprocess.Popen[str]) -> list[str]:
    """Until it ends. Gives the last lines that were not progress."""
    assert process.stderr
    said: deque[str] = deque(maxlen=LINES_KEPT)
    while line := process.stderr.readline(LONGEST_LINE):
        if counted := _COUNTED.fullmatch(line.strip()):
            job.phase, job.count = counted[1], (int(counted[2]), int(counted[3]))
        elif line.strip():
            said.append(line.strip())
    return list(said)


def _cause(status: int, said: list[str]) -> str:
    if status < 0:
        return "The work was killed, most likely for want of memory. Try again between batches."
    _, refusal, words = "\n".join(said).rpartition(_REFUSAL)
    if refusal:
        return words
    return said[-1] if said else f"The command ended with status {status}. Run it in a terminal to see why."
