"""Slows a process from outside, by stopping it whenever it has had its share of processor time."""

import os
import signal
import threading
import time
from contextlib import suppress

from pillgate.core.clock import now

TURN_S = 0.002


class Throttle:
    """It learns what the process needs between `watch` and `tighten`."""

    def __init__(self, pid: int, share: float) -> None:
        self._process, self._share = os.pidfd_open(pid), share
        self._clock = ~pid << 3 | 2  # what clock_getcpuclockid(3) gives
        self._released = threading.Event()
        self._holding = threading.Thread(target=self._hold, name="throttle", daemon=True)

    def watch(self) -> None:
        self._since = now(), time.clock_gettime(self._clock)

    def tighten(self) -> None:
        self._holding.start()

    def _hold(self) -> None:
        with suppress(OSError):  # the process has been replaced
            began, used = now(), time.clock_gettime(self._clock)
            allowance = self._share * (used - self._since[1]) / (began - self._since[0])
            while not self._released.wait(TURN_S):
                is_ahead = time.clock_gettime(self._clock) - used > allowance * (now() - began)
                signal.pidfd_send_signal(self._process, signal.SIGSTOP if is_ahead else signal.SIGCONT)
            signal.pidfd_send_signal(self._process, signal.SIGCONT)

    def release(self) -> None:
        self._released.set()
        if self._holding.is_alive():
            self._holding.join()
        os.close(self._process)
