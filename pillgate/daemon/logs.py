"""Structured logs that never make the timed path wait."""

import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

MOST_WAITING_LINES = 10_000
CLOSING_S = 1.0
PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3}

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


class LogWriter:
    """Writes from a thread of its own. While the queue is full, new lines are dropped and counted."""

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self._descriptor = descriptor
        self._lines: queue.Queue[str | None] = queue.Queue(MOST_WAITING_LINES)
        self.thread = threading.Thread(target=self._write, name="logs", daemon=True)
        self.thread.start()

    def msg(self, line: str) -> None:
        try:
            self._lines.put_nowait(line)
        except queue.Full:
            self.dropped += 1

    debug = info = warning = error = msg

    def close(self) -> None:
        with suppress(queue.Full):  # nothing reads the log, and that must not hold up the exit
            self._lines.put(None, timeout=CLOSING_S)
        self.thread.join(timeout=CLOSING_S)

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            with suppress(OSError):
                os.write(self._descriptor, f"{line}\n".encode())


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
