"""Habits of every process that keeps time."""

import ctypes
import gc
import signal

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 32 << 20


def die_with_parent(how: signal.Signals = signal.SIGKILL) -> None:
    """Ctrl-C is left to the parent, which stops its children in order."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, how)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def cpu_clock(pid: int) -> int:
    """The clock of a process's processor time, as clock_getcpuclockid(3) gives it."""
    return ~pid << 3 | 2


def give_back_memory() -> None:
    """What has been freed goes back to the kernel."""
    ctypes.CDLL(None).malloc_trim(0)


def settle_memory() -> None:
    """Call it once ready. It keeps the collector's pauses short, and the kernel out of the timed path.

    Left alone, glibc gives back each tablet's arrays and faults them in again: a fifth of acquisition's time.
    """
    gc.collect()
    gc.freeze()
    give_back_memory()
    for limit in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(limit, KEPT_BYTES)
