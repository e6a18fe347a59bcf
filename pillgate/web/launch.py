"""Runs one of the command line's commands for the console, so that it takes only what the line leaves over.

Usage: python -m pillgate.web.launch idle|prompt COMMAND...
"""

import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path

from pillgate.core.processes import die_with_parent

IDLE, PROMPT = "idle", "prompt"


def main() -> None:
    die_with_parent()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the daemon's children are born deaf to SIGTERM
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this goes first
    if sys.argv.pop(1) == IDLE:
        os.nice(19)
        with suppress(OSError):  # some sandboxes have only niceness
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))  # the disk serves it last, too
    runpy.run_module("pillgate", run_name="__main__")


if __name__ == "__main__":
    main()
