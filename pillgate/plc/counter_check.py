"""Whether readings of the PLC's counter can be true. Each fault is a sentence with its cure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from pillgate.core.position import SPEED_BASELINE
from pillgate.plc.commissioning import CounterReading
from pillgate.plc.protocol import RUN_BITS, wrapped

JUMP_S = 0.25  # no stall of a working PLC is so long, so this much travel at once is a jump
MOST_TOO_FAST = 0.1  # of the steps in which the counter moved
MOST_NEW_RUNS = 2  # a belt that stops and starts may rightly cause these
WIDTH_CURE = "Check that the program's counter has 32 bits and is never reset, and on Modbus plc.word_order."


@dataclass(frozen=True)
class CounterStep:
    travel: float
    longest_s: float  # that can have passed between its two readings


def _steps(readings: Iterable[CounterReading], apart: int = 1) -> list[CounterStep]:
    """Positions compare only within one run of the PLC."""
    runs = (list(run)[::apart] for _, run in groupby(readings, lambda reading: reading.plc_run))
    return [
        CounterStep(after.position_mm - before.position_mm, after.read.latest - before.read.earliest)
        for run in runs
        for before, after in pairwise(run)
    ]


def speed_mm_s(readings: Sequence[CounterReading]) -> float:
    pairs = [(before, after) for before, after in pairwise(readings) if before.plc_run == after.plc_run]
    seconds = sum(after.read.middle - before.read.middle for before, after in pairs)
    return sum(after.position_mm - before.position_mm for before, after in pairs) / seconds if seconds else 0


def is_word_order_wrong(run_before: int, run_after: int) -> bool:
    """A new PC run adds 1 to the PLC's. Which word gains it shows their order, even on a standing belt."""
    high, low = divmod(wrapped(run_after - run_before, RUN_BITS), 0x10000)
    return high > 0 and low == 0


def belt_fault(readings: Sequence[CounterReading], max_speed_mm_s: float, mm_per_count: float) -> str | None:
    def is_too_fast(step: CounterStep, slack_s: float = 0) -> bool:
        return step.travel > max_speed_mm_s * (step.longest_s + slack_s) + mm_per_count

    def are_too_fast(steps: list[CounterStep]) -> bool:
        return sum(map(is_too_fast, steps)) > MOST_TOO_FAST * sum(step.travel > 0 for step in steps)

    steps = _steps(readings)
    if back := next((step for step in steps if step.travel < 0), None):
        return f"The PLC's counter ran back by {-back.travel / mm_per_count:.0f} counts. {WIDTH_CURE}"
    if jump := next((step for step in steps if is_too_fast(step, JUMP_S)), None):
        return (
            f"The PLC's counter jumped by {jump.travel / mm_per_count:.0f} counts within "
            f"{1000 * jump.longest_s:.0f} ms, which no belt can. {WIDTH_CURE} Check plc.mm_per_count too."
        )
    speed = speed_mm_s(readings)
    if are_too_fast(_steps(readings, SPEED_BASELINE)) or (are_too_fast(steps) and speed > max_speed_mm_s):
        return (
            f"By the PLC's counter the belt runs at {speed:.0f} mm/s, but belt.max_speed_mm_s is "
            f"{max_speed_mm_s:g}, ripple included. Correct that, or plc.mm_per_count."
        )
    if are_too_fast(steps):
        longest_ms = 1000 * max(step.travel for step in steps) / speed
        return (
            f"The PLC's counter moves in jerks, so it is up to {longest_ms:.0f} ms old when it is read. "
            "Have the program read it in every scan, or raise plc.scan_ms."
        )
    return _new_runs_fault(readings)


def part_fault(readings: Sequence[CounterReading], scan_s: float) -> str | None:
    """On an indexed machine, whose PLC counts at most one part in a scan."""
    for step in _steps(readings):
        if not 0 <= step.travel <= step.longest_s / scan_s + 1:
            return (
                f"The PLC's part number changed by {step.travel:+.0f} within {1000 * step.longest_s:.0f} ms. "
                "Check that its program adds 1 for each trigger, and never resets that number."
            )
    return _new_runs_fault(readings)


def _new_runs_fault(readings: Sequence[CounterReading]) -> str | None:
    new_runs = sum(before.plc_run != after.plc_run for before, after in pairwise(readings))
    if new_runs <= MOST_NEW_RUNS:
        return None
    return (
        f"The PLC lost its place {new_runs} times, and would have dropped all passes each time. Check its "
        "encoder, its `MostStep` and `StallMs`, and that no other PC talks to it."
    )
