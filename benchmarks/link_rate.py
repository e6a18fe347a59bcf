"""Verdicts a second over each link, against the rig's PLC with its wire time at 115,200 baud.

A server in the PLC takes 10 ms to answer unless a case says 5, and the PLC scans every 5 ms. The
status is 1 if a case carries under 300.

Under the simple handshake a verdict counts only if the PLC took it for a part that it had triggered. A
machine of 16 lanes starts at 320 a second, and runs faster until it misses over 5% of its answers. The figure
is what it took at the rate before that, or else at the first. Each rate's count is shown too, because a line
can bear far fewer misses.

Run: python -m benchmarks.link_rate [LINK...]
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from pillgate.config.loader import load_config
from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.daemon.devices import open_link
from pillgate.plc.commissioning import Conversation, measure_link
from pillgate.plc.links.base import Handshake, Link, LinkKind
from pillgate.plc.protocol import MOST_LANES, Code, GateCommand, State
from pillgate.rig.layout import LINE_SCAN, CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.rig import running_rig

SECONDS = 5
WANTED_PER_S = 300
TRIGGERS_PER_S = 20, 22, 25, 30, 40, 50, 60
LEAST_ANSWERED = 0.95


@dataclass(frozen=True)
class Case:
    link: LinkKind
    batch: int
    handshake: Handshake = Handshake.FULL
    function_23: bool = True
    turnaround_ms: float = 10

    def __str__(self) -> str:
        size = f"batch {self.batch}" if self.handshake is Handshake.FULL else "simple handshake"
        functions = "" if self.function_23 else ", functions 16 and 3"
        server = "" if self.link is LinkKind.SERIAL else f", a server of {self.turnaround_ms:g} ms"
        return f"{self.link}, {size}{functions}{server}"


CASES = [
    Case(LinkKind.SERIAL, 8),
    Case(LinkKind.MODBUS_RTU, 8),
    Case(LinkKind.MODBUS_RTU, 32),
    Case(LinkKind.MODBUS_RTU, 32, function_23=False),
    Case(LinkKind.MODBUS_TCP, 32),
    Case(LinkKind.S7, 16),
    Case(LinkKind.S7, 32),
    Case(LinkKind.ETHERNET_IP, 16),
    Case(LinkKind.ETHERNET_IP, 32),
    *(Case(link, MOST_LANES, Handshake.SIMPLE) for link in LinkKind if link is not LinkKind.SERIAL),
    Case(LinkKind.S7, MOST_LANES, Handshake.SIMPLE, turnaround_ms=5),
    Case(LinkKind.ETHERNET_IP, MOST_LANES, Handshake.SIMPLE, turnaround_ms=5),
]


@contextmanager
def linked(case: Case, triggers_per_s: float = 0) -> Iterator[tuple[Link, float]]:
    """With the millimetres of one count."""
    wiring = Wiring(case.link, turnaround_s=case.turnaround_ms / 1000, handshake=case.handshake)
    view = LINE_SCAN
    if triggers_per_s:
        view = CameraView(Scan.TRIGGERED, pitch_mm=view.line.speed_mm_s / triggers_per_s)
    with tempfile.TemporaryDirectory() as folder, running_rig([], np.zeros(3), wiring, 0, view) as rig:
        station = rig.station()
        station["plc"] |= {"batch": case.batch, "turnaround_ms": case.turnaround_ms}
        station["plc"] |= {} if case.function_23 else {"function_23": False}
        (path := Path(folder) / "station.yaml").write_text(yaml.safe_dump(station))
        config = load_config(path)
        link = open_link(config)
        with closing(link.port):
            yield link, config.plc.mm_per_count


def answer_parts(link: Link) -> tuple[int, int]:
    """Answers each part as soon as it is heard of, with rejects. Gives the answers taken, and the parts."""
    talk = Conversation(link, 1)
    first = last = talk.first_answer().position_mm
    waiting: list[GateCommand] = []

    def commands() -> list[GateCommand]:
        return [waiting.pop() for _ in range(len(waiting))]

    taken = settled = 0
    for answer in talk.answers(SECONDS, commands, heartbeat=True):
        taken += State.TAKEN in answer.state
        if answer.position_mm != last:
            last, settled = answer.position_mm, taken
            waiting[:] = [GateCommand(lane, Code.DEFECT, Span(last, last)) for lane in range(MOST_LANES)]
    return settled, round(last - first) - 1  # the last part's time is not over


def fastest_machine(case: Case) -> tuple[int, str]:
    best, steps = 0, []
    for triggers_per_s in TRIGGERS_PER_S:
        with linked(case, triggers_per_s) as (link, _):
            taken, parts = answer_parts(link)
        steps.append(f"{taken} of {parts} at {triggers_per_s}")
        per_s = round(triggers_per_s * MOST_LANES * taken / parts)
        if taken < LEAST_ANSWERED * parts:
            best = best or per_s
            break
        best = per_s
    return best, f"parts answered in time: {', '.join(steps)} a second"


def measure(case: Case) -> tuple[int, str]:
    if case.handshake is Handshake.SIMPLE:
        return fastest_machine(case)
    with linked(case) as (link, mm_per_count):
        report = measure_link(link, mm_per_count, case.batch, SECONDS)
    trip = "round trip {p50} ms, p99 {p99}".format(**report.round_trip_ms)
    return (
        report.verdicts_per_s,
        f"{report.answered} of {report.requests} echoed, {trip}, {report.errors} errors",
    )


def main(links: list[LinkKind]) -> int:
    is_slow = False
    for case in CASES:
        if case.link in (links or LinkKind):
            per_s, told = measure(case)
            is_slow |= per_s < WANTED_PER_S
            print(f"{case}: {per_s:.0f} verdicts a second; {told}", flush=True)
    return int(is_slow)


if __name__ == "__main__":
    sys.exit(main([LinkKind(name) for name in sys.argv[1:]]))
