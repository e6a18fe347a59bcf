"""Structured logs that never make the timed path wait."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

MOST_WAITING_LINES = 10_000
CLOSING_S = 1.0
REST_S = (
    0.05  # between two writes; waking the thread for each line would cost the main loop more than the line
)
PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3}

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


class LogWriter:
    """Writes from a thread of its own. While the queue is full, new lines are dropped and counted."""

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self._descriptor = descriptor
        self._lines: deque[str] = deque()
        self._has_news, self._is_closing = threading.Event(), False
        self.thread = threading.Thread(target=self._write, name="logs", daemon=True)
        self.thread.start()

    def msg(self, line: str) -> None:
        if len(self._lines) >= MOST_WAITING_LINES:
            self.dropped += 1
            return
        self._lines.append(line)
        if not self._has_news.is_set():
            self._has_news.set()

    debug = info = warning = error = msg

    def close(self) -> None:
        self._is_closing = True
        self._has_news.set()
        self.thread.join(timeout=CLOSING_S)  # if nothing reads the log, that must not hold up the exit

    def _write(self) -> None:
        while self._has_news.wait():
            self._has_news.clear()
            is_last = self._is_closing
            data = "".join(f"{self._lines.popleft()}\n" for _ in range(len(self._lines))).encode()
            with suppress(OSError):
                while data:
                    data = data[os.write(self._descriptor, data) :]
            if is_last:
                return
            time.sleep(REST_S)


def _renderer() -> structlog.typing.Processor:
    if sys.stderr.isatty():
        return structlog.dev.ConsoleRenderer()
    as_json, stream = structlog.processors.JSONRenderer(), os.fstat(sys.stderr.fileno())
    if os.environ.get("JOURNAL_STREAM") != f"{stream.st_dev}:{stream.st_ino}":
        return as_json
    # The journal takes the prefix off, as the line's priority.
    return lambda logger, level, event: f"<{PRIORITIES[level]}>{as_json(logger, level, event)!s}"


@contextmanager
def logging_to_stderr(level: str) -> Iterator[LogWriter]:
    """Readable on a terminal, and one JSON object a line anywhere else."""
    writer = LogWriter(sys.stderr.fileno())
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            _renderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: writer,
        cache_logger_on_first_use=True,
    )
    try:
        yield writer
    finally:
        writer.close()


def silence_log() -> None:
    """For a command that runs the daemon's parts, and reports for itself."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("critical"))
