"""Which cores run the timed work. A hybrid processor's slow cores would make tablets late."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

DEVICES = Path("/sys/devices")
FAST_SHARE = 0.85  # of the best core's rating; like cores differ by less
FEWEST_FAST = 2


@cache
def allowed_cores() -> frozenset[int]:
    """As at the start, before any were given up."""
    return frozenset(os.sched_getaffinity(0))


def fast_among(cores: frozenset[int], devices: Path = DEVICES) -> frozenset[int]:
    """All of them, unless the kernel tells of two kinds and enough are of the faster."""
    fast = _performance_cores(devices) & cores or _best_rated(cores, devices)
    return fast if len(fast) >= FEWEST_FAST else cores


@cache
def fast_cores() -> frozenset[int]:
    return fast_among(allowed_cores())


def keep_to_fast_cores() -> None:
    """For this thread, and the threads and processes that it starts."""
    os.sched_setaffinity(0, fast_cores())


def _performance_cores(devices: Path) -> frozenset[int]:
    """Intel's, which the kernel lists as in `0-7,16`."""
    with suppress(OSError, ValueError):
        runs = [run.split("-") for run in (devices / "cpu_core/cpus").read_text("ascii").split(",")]
        return frozenset(core for run in runs for core in range(int(run[0]), int(run[-1]) + 1))
    return frozenset()


def _best_rated(cores: frozenset[int], devices: Path) -> frozenset[int]:
    for rating in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        with suppress(OSError, ValueError):
            rated = {core: int((devices / f"system/cpu/cpu{core}" / rating).read_bytes()) for core in cores}
            best = frozenset(core for core in cores if rated[core] >= FAST_SHARE * max(rated.values()))
            if best != cores:
                return best
    return cores
