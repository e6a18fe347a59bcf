"""Why tablets were late: the step at which each ran out of time, and what held it up."""

import os
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from pillgate.core.processes import cpu_clock
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.cores import fast_cores
from pillgate.daemon.logs import log
from pillgate.tracking.part import Part

STALL_S = 0.02
BLAMED_READINGS = 3  # they span a tablet's way to the gate
AVERAGED_READINGS = 50
LOG_S = 2.0
FULL_PROCESS, FULL_PC = 0.85, 0.7  # shares of the time; the rest goes to bursts, or to other programs
# A process's name, less its number, and the part that it belongs to.
PARTS = {
    "main": "main loop",
    "acquisition": "grabber",
    "inference": "workers",
    "verifier": "stage 2",
    "records": "recorder",
    "page": "page",
}
TIMED = "main loop", "grabber", "workers", "stage 2"


class LateStep(StrEnum):
    CAMERA = "camera"  # frames came late
    QUEUE = "queue"  # no worker was free, so it was shed
    WORKER = "worker"
    STAGE_2 = "stage 2"
    COUNTER = "counter"  # it was proven good, but the PLC's replies came too unevenly to place it
    LINK = "link"  # it was proven good


class LateCause(StrEnum):
    OVERLOAD = "overload"
    MACHINE = "machine"
    OWN = "own"


ADVICE = {
    LateCause.OVERLOAD: "More came than this PC holds. Feed fewer; `pillgate bench` gives each part's limit.",
    LateCause.MACHINE: "Something else held the processor. Stop it, or give a virtual PC cores of its own.",
    LateCause.OWN: "The processor was free. If `pillgate check` shows time to spare, report this as a fault.",
}


@dataclass(frozen=True)
class Reading:
    """The kernel's accounts, in seconds. Processes are known by name and pid, so a new one starts afresh."""

    time: HostTime
    ran: dict[tuple[str, int], float] = field(default_factory=dict)
    waited: dict[tuple[str, int], float] = field(default_factory=dict)  # for a core
    idle: float = 0.0
    stolen: float = 0.0  # by the host of a virtual machine
    cores: int = 1


def _read(path: str) -> bytes:
    """For a third of the time that pathlib takes."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16)
    finally:
        os.close(descriptor)


def read_accounts(now: HostTime, pids: Mapping[str, int | None]) -> Reading:
    """A kernel may keep only some of them."""
    ran, waited, idle, stolen = {}, {}, 0, 0
    for name, pid in pids.items():
        if pid:
            with suppress(OSError):
                ran[name, pid] = time.clock_gettime(cpu_clock(pid))
                waited[name, pid] = int(_read(f"/proc/{pid}/schedstat").split()[1]) / 1e9
    names = {b"cpu%d" % core for core in fast_cores()}
    with suppress(OSError):
        for words in map(bytes.split, _read("/proc/stat").partition(b"\nintr")[0].splitlines()):
            if words[0] in names:
                idle += int(words[4]) + int(words[5])
                stolen += int(words[8])
    tick_s = 1 / os.sysconf("SC_CLK_TCK")
    return Reading(now, ran, waited, idle * tick_s, stolen * tick_s, len(names))


class Usage:
    """Where the processor's time went between two readings."""

    def __init__(self, before: Reading, after: Reading) -> None:
        self.seconds, self._cores = max(after.time - before.time, 1e-3), after.cores
        self.ran, self.waited = _by_part(before.ran, after.ran), _by_part(before.waited, after.waited)
        self.own_s = sum(map(sum, self.ran.values()))
        self.stolen_s = after.stolen - before.stolen
        busy_s = self._cores * self.seconds - (after.idle - before.idle) - self.stolen_s
        self.others_s = max(0.0, busy_s - self.own_s)

    @property
    def is_full(self) -> bool:
        """With pillgate's own work: the whole PC, or every process of one timed part."""
        has_full_part = any(min(self.ran.get(part, [0])) > FULL_PROCESS * self.seconds for part in TIMED)
        return has_full_part or self.own_s > FULL_PC * self._cores * self.seconds

    @property
    def waited_s(self) -> float:
        return max(max(self.waited.get(part, [0])) for part in TIMED)

    @property
    def taken_s(self) -> float:
        """The most for which others can have kept a timed process from its work."""
        return self.stolen_s + min(self.others_s, self.waited_s)

    def cores_used(self) -> dict[str, float]:
        seconds = {part: sum(each) for part, each in self.ran.items()}
        seconds |= {"other programs": self.others_s, "stolen": self.stolen_s}
        return {part: round(taken / self.seconds, 3) for part, taken in seconds.items()}


def _by_part(
    before: Mapping[tuple[str, int], float], after: Mapping[tuple[str, int], float]
) -> dict[str, list[float]]:
    parts: dict[str, list[float]] = {}
    for process, seconds in after.items():
        name = process[0].rstrip("0123456789")
        parts.setdefault(PARTS.get(name, name), []).append(seconds - before.get(process, 0))
    return parts


@dataclass
class _Stalls:
    """The longest of each kind, in seconds."""

    working: float = 0.0  # of the main loop
    frozen: float = 0.0  # of the main loop, while it did not run
    frames: float = 0.0  # from an exposure until the main loop heard of it


class LateTrace:
    def __init__(self) -> None:
        self._readings: deque[Reading] = deque(maxlen=AVERAGED_READINGS)
        self._stalls = deque([_Stalls()], maxlen=BLAMED_READINGS - 1)
        self._usual_lag_s = float("inf")
        self._due, self._cpu_s = float("inf"), 0.0
        self._new: Counter[LateStep] = Counter()
        self._by_step: Counter[str] = Counter()
        self._by_cause: Counter[str] = Counter()
        self._unlogged, self._logged = 0, LONG_AGO

    def note_wait(self, now: HostTime, wait_s: float) -> None:
        """The main loop begins to wait, for at most so long."""
        cpu_s = time.process_time()
        if now - self._due > STALL_S:
            stalls, working_s = self._stalls[-1], min(cpu_s - self._cpu_s, now - self._due)
            stalls.working = max(stalls.working, working_s)
            stalls.frozen = max(stalls.frozen, now - self._due - working_s)
        self._due, self._cpu_s = now + max(0, wait_s), cpu_s

    def note_frame(self, lag_s: float) -> None:
        self._usual_lag_s = min(self._usual_lag_s, lag_s)
        self._stalls[-1].frames = max(self._stalls[-1].frames, lag_s - self._usual_lag_s)

    def note_verdict(self, part: Part) -> None:
        if part.reason is Reason.UNVERIFIED:
            self._new[LateStep.STAGE_2] += 1
        elif part.reason is Reason.POSITION_UNSURE and part.score is not None:
            self._new[LateStep.COUNTER] += 1
        elif part.reason is Reason.LATE:
            self._new[self._step_of(part)] += 1

    def _step_of(self, part: Part) -> LateStep:
        if any(stalls.frames > 2 * STALL_S for stalls in self._stalls):
            return LateStep.CAMERA
        if part.score is not None:
            return LateStep.LINK
        return LateStep.WORKER if any(view.is_with_worker for view in part.views) else LateStep.QUEUE

    def review(self, reading: Reading) -> dict[str, Any]:
        """Call it a few times a second. Gives the status."""
        readings = self._readings
        readings.append(reading)
        if self._new:
            self._blame(Usage(readings[-min(BLAMED_READINGS, len(readings))], reading), reading.time)
        self._stalls.append(_Stalls())
        return {
            "late_by_cause": dict(self._by_cause),
            "late_by_step": dict(self._by_step),
            "advice": next((ADVICE[LateCause(cause)] for cause, _ in self._by_cause.most_common(1)), None),
            "cores_used": Usage(readings[0], reading).cores_used(),
        }

    def _blame(self, usage: Usage, now: HostTime) -> None:
        frozen_s = max(stalls.frozen for stalls in self._stalls)
        working_s = max(stalls.working for stalls in self._stalls)
        if usage.is_full:
            cause = LateCause.OVERLOAD
        elif max(usage.taken_s, frozen_s) > max(STALL_S, working_s):
            cause = LateCause.MACHINE
        else:
            cause = LateCause.OWN
        new, self._new = self._new, Counter()
        self._by_step.update({step.value: count for step, count in new.items()})
        self._by_cause[cause.value] += new.total()
        self._unlogged += new.total()
        if now - self._logged < LOG_S:
            return
        seconds = {
            "loop_working_ms": working_s,
            "loop_frozen_ms": frozen_s,
            "frames_late_ms": max(stalls.frames for stalls in self._stalls),
            "waited_for_core_ms": usage.waited_s,
        }
        log.warning(
            "late_tablets",
            tablets=self._unlogged,
            step=new.most_common(1)[0][0].value,
            cause=cause.value,
            advice=ADVICE[cause],
            **{name: round(1000 * taken) for name, taken in seconds.items()},
            cores_used=usage.cores_used(),
        )
        self._unlogged, self._logged = 0, now
