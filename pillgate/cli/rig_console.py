"""The terminal of `pillgate rig`: its addresses, its running counts, and the keys that steer it."""

import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table

from pillgate.cli.output import err, key_values
from pillgate.core.clock import now
from pillgate.core.errors import PillgateError
from pillgate.rig.faults import Fault
from pillgate.rig.runs.logins import issue_logins
from pillgate.rig.runs.steering import Action, steering_server

if TYPE_CHECKING:
    from pillgate.rig.description import LineDescription
    from pillgate.rig.plc import Wiring
    from pillgate.rig.runs.live import LiveLine

REDRAW_S, LOG_S = 0.25, 10
KEYS = {
    "m": Action.MIXED,
    "g": Action.GOOD,
    "d": Action.DEFECTS,
    "o": Action.ONE_BY_ONE,
    "c": Action.CLEAN,
    "r": Action.RESET,
}
LEGEND = """
space  stop or start   m  mixed   g  good only   d  defects only   o  one by one
b  full bin   a  low air   c  clean the belt   r  reset the counts   q  quit
f  choose a fault   x  cause {fault}"""


def counts_table(report: dict[str, Any]) -> Table:
    """Of a run that goes on or has ended."""
    latency = report["latency_ms"]
    rows = [
        ("Fed", f"{report['fed']}: {report['passed']} to the good bin, {report['ejected']} ejected"),
        ("Escapes", f"{report['escapes']} of {report['fed_defective']} defective"),
        ("False rejects", f"{report['false_rejects']} of {report['fed_good']} good"),
        *_loss_rows(report),
        ("Unproven passes", report["unproven_passes"]),
        ("Late", report["late"]),
    ]
    if report["jet_duty"] is not None:
        rows.append(("Jets", f"blew {report['jet_duty']:.1%} of the time"))
    if latency["p50"] is not None:
        rows.append(
            ("Latency", "{p50:.0f} ms median, {p99:.0f} ms p99, {max:.0f} ms at most".format(**latency))
        )
    if "rate_per_s" in report:
        rows += _final_rows(report)
    if "feeder" in report:
        rows += _steering_rows(report)
    if report.get("page"):
        rows.append(("Watch it at", report["page"]))
    if "batch" in report:
        rows.append(("Batch", report["batch"]))
    if "picture" in report:
        rows.append(("Rejects", f"drawn with their defects outlined in {report['picture']}"))
    return key_values(rows)


def _loss_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    causes = "{judged_defective} judged defective, {neighbour} as neighbours, {late} late, {other} otherwise"
    rows = (
        [("", causes.format(**report["good_lost"]))]
        if report["false_rejects"] and report["good_lost"]
        else []
    )
    if beyond := report["neighbours_beyond_reach"]:
        rows.append(("", f"{beyond} of those neighbours had no reject within the gate's reach"))
    return rows


def _final_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("Rate", f"{report['rate_per_s']:.1f} tablets a second")]
    for fault, seconds in report["recovered_s"].items():
        rows.append((f"After {fault}", "no pass followed" if seconds is None else f"passing in {seconds} s"))
    if camera := report.get("struck_camera"):
        rows.append(("Camera struck", camera))
    if overload := report.get("overload"):
        rows.append(
            ("Overloaded", "judged {judged_in_time} in time, of {could_score} possible".format(**overload))
        )
    return rows


def _steering_rows(status: dict[str, Any]) -> list[tuple[str, str]]:
    camera = status.get("struck_camera")
    troubles = {
        "the bin is full": status["bin_full"],
        "the air is low": status["low_air"],
        "the PLC is not Ready": not status["plc_ready"],
        f"{status['fault']} at {camera}" if camera else status["fault"]: status["fault"],
        status["daemon_trouble"]: status["daemon_trouble"],
    }
    return [
        ("Feed", f"{status['feed']}, {status['feeder']}"),
        ("Trouble", "; ".join(trouble for trouble, stands in troubles.items() if stands) or "none"),
    ]


def own_plc_table(wiring: "Wiring", line: "LineDescription") -> Table:
    """All that the user's program must know."""
    from pillgate.rig.layout import MM_PER_COUNT
    from pillgate.rig.links import LOOPBACK
    from pillgate.rig.remote_io import OUTPUTS_AT, WATCHDOG_S

    own = wiring.own_plc
    assert own
    end = f"open {own.serial_port} at {line.plc.baud} baud"
    if wiring.link.is_network:
        end = f"listen on {LOOPBACK}:{own.tcp_port}"
    settings = ", ".join(f"{name} {value}" for name, value in asdict(wiring.settings(line)).items())
    return key_values(
        [
            ("Your PLC's link", f"{wiring.link}: {end}"),
            ("Its remote I/O", f"Modbus TCP at {LOOPBACK}:{own.io_port}, holding registers"),
            ("Read 0 and 1", f"the belt's counter, high word first, {MM_PER_COUNT} mm a count"),
            ("Read 2 and 3", "the beams at the gates and in the chutes, a bit for each lane"),
            ("Read 4", "bit 0 drive stopped, 1 bin full, 2 low air, 3 air OK"),
            (
                f"Write {OUTPUTS_AT} and {OUTPUTS_AT + 1}",
                "the valves, a bit for each lane; and Ready, 0 or 1",
            ),
            (
                "Its scan",
                f"{line.plc.scan_ms:g} ms at most; the outputs drop after {WATCHDOG_S:g} s unwritten",
            ),
            ("Its settings", settings),
        ]
    )


class Keyboard:
    def __init__(self, line: "LiveLine") -> None:
        self._line = line
        self._faults = [fault for fault in line.rig.view.faults if fault is not Fault.DISK_FULL]
        self._refusal = ""

    @property
    def legend(self) -> str:
        return LEGEND.format(fault=self._faults[0]) + (f"\n{self._refusal}" if self._refusal else "")

    def poll(self) -> None:
        if select.select([sys.stdin], [], [], 0)[0]:
            self._press(os.read(sys.stdin.fileno(), 1).decode(errors="replace").lower())

    def _press(self, key: str) -> None:
        if key in ("q", ""):  # or the terminal has gone
            raise KeyboardInterrupt
        if key == "f":
            self._faults.append(self._faults.pop(0))
        status = self._line.status()
        actions: dict[str, Action | Fault] = {
            **KEYS,
            " ": Action.START if status["feeder"] == "stopped" else Action.STOP,
            "b": Action.BIN_EMPTY if status["bin_full"] else Action.BIN_FULL,
            "a": Action.AIR_OK if status["low_air"] else Action.AIR_LOW,
            "x": self._faults[0],
        }
        self._refusal = ""
        try:
            self._line.steer(actions.get(key, Action.STATUS))
        except PillgateError as error:
            self._refusal = str(error)


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C, or a script's signal, ends the block quietly. A second one does not spoil the clearing up."""
    stops = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    def stop(*_: object) -> None:
        for number in stops:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in stops:
        signal.signal(number, stop)
    try:
        yield
    except KeyboardInterrupt:
        err.print("Stopping the rig...")


def print_logins(console: Console, control_socket: Path, page: str | None) -> None:
    console.print(f"Log in to the console at {page or 'the address that `pillgate status` gives'} as one of:")
    for name, password in issue_logins(control_socket).items():
        console.print(f"  {name:12} password {password}")


def operate(line: "LiveLine", work: Path, console: Console) -> None:
    """Until it is interrupted."""
    from pillgate.cli.calibrate.terminal import single_keys

    line.begin()
    print_logins(console, line.rig.control_socket, line.addresses()["page"])
    with ExitStack() as stack:
        server = stack.enter_context(steering_server(line.rig.control_socket.with_name("steering"), work))
        rows = [(name.capitalize(), place) for name, place in line.addresses().items()]
        for name, place in [*rows, ("Steer", f"pillgate steer ACTION --work {work}")]:
            console.print(f"{name + ':':8}{place}")
        console.print("The rig is feeding. Ctrl-C ends it.")
        keyboard = Keyboard(line) if console.is_terminal and sys.stdin.isatty() else None
        if keyboard:
            stack.enter_context(single_keys())
        live = stack.enter_context(Live(console=console, auto_refresh=False, transient=True))
        shown = now()
        while True:
            line.step()
            server.answer(line.steer)
            if keyboard:
                keyboard.poll()
            if console.is_terminal and now() - shown > REDRAW_S:
                shown = now()
                live.update(
                    Group(counts_table(line.status()), keyboard.legend if keyboard else ""), refresh=True
                )
            elif now() - shown > LOG_S:
                shown = now()
                console.print(_one_line(line.status()))


def _one_line(status: dict[str, Any]) -> str:
    counts = "{fed} fed, {passed} passed, {escapes} escapes, {false_rejects} false rejects, ".format(**status)
    trouble = f" {status['daemon_trouble']}" if status["daemon_trouble"] else ""
    return counts + "{unproven_passes} unproven; feed {feed}, {feeder}.".format(**status) + trouble
