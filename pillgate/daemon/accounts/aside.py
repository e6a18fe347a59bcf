"""Runs a function in a short-lived child of low priority.

A thread would not do for long work: it shares the main loop's priority, and takes turns at its GIL.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from pillgate.core.errors import CheckFailed, PillgateError
from pillgate.core.processes import die_with_parent

NICENESS = 15
T = TypeVar("T")


def aside(work: Callable[[], T]) -> T:
    """It waits, so it is not for the main loop. `work` and its result are pickled."""
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as child:
        with suppress(OSError):  # it has ended already, or has a lower priority still
            os.setpriority(os.PRIO_PROCESS, child.pid, NICENESS)
        answer, _ = child.communicate(pickle.dumps(work))
    if child.returncode:
        raise CheckFailed("A child of the daemon failed. See its log and the free memory, and try again.")
    result = pickle.loads(answer)
    if isinstance(result, Exception):
        raise result
    return cast(T, result)


def _main() -> None:
    die_with_parent()
    try:
        result = pickle.load(sys.stdin.buffer)()
    except (PillgateError, OSError) as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    _main()
