"""What the two ends say to each other, whatever the wire. docs/plc.md gives the rules."""

from dataclasses import dataclass
from enum import StrEnum

COUNTER_BITS = 32
RUN_BITS = 32
SEQUENCE_BITS = 16
HEARTBEAT_BITS = 8
MOST_VERDICTS = 8
MOST_LANES = 16
LONGEST_WINDOW = 0xFFFF  # counts


class Code(StrEnum):
    """Only a pass moves the gate. The others let the PLC count why not."""

    PASS = "P"
    DEFECT = "D"
    LATE = "L"
    UNPROVEN = "U"


@dataclass(frozen=True)
class Verdict:
    """For a pass: energise this lane's gate while the counter is in [start, start + length]."""

    lane: int
    code: Code
    start: int
    length: int


@dataclass(frozen=True)
class Request:
    pc_run: int
    plc_run: int  # 0 until the PC has learnt it
    sequence: int
    heartbeat: int
    verdicts: tuple[Verdict, ...] = ()


@dataclass(frozen=True)
class Reply:
    pc_run: int
    plc_run: int
    sequence: int
    counter: int
    taken: bool  # all of the request's passes, or none


def wrapped(value: int, bits: int) -> int:
    return value % (1 << bits)


def ahead(value: int, of: int, bits: int = COUNTER_BITS) -> int:
    """How far one wrapping number is past another; negative if it is behind."""
    half = 1 << (bits - 1)
    return wrapped(value - of + half, bits) - half
