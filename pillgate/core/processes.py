"""Habits of every process that keeps time."""

import ctypes
import gc
import signal

_PR_SET_PDEATHSIG = 1


def die_with_parent(how: signal.Signals = signal.SIGKILL) -> None:
    """Ctrl-C is left to the parent, which stops its children in order."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, how)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def settle_memory() -> None:
    """Takes all that start-up made out of the collector's sight, so that its pauses stay short."""
    gc.collect()
    gc.freeze()
