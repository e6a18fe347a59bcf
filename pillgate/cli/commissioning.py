"""Proves the link and the gates before production: plc test, fire and watch, and sorting-test."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from pillgate.cli.output import (
    AsJson,
    ConfigFile,
    DaemonConfig,
    daemon_socket,
    err,
    key_values,
    out,
    print_json,
)
from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.time import LONG_AGO

if TYPE_CHECKING:
    from pillgate.config.model import Config
    from pillgate.daemon.bench.link import LinkTrial
    from pillgate.plc.links.base import Link

plc = typer.Typer(
    help="Commission the link and the gates. The daemon must be stopped.",
    epilog="Example: pillgate plc test --config station.yaml",
    no_args_is_help=True,
)
app = typer.Typer()


SHOW_S = 0.2
Ask = Callable[..., dict[str, Any]]
POLL_S = 0.2
UNPAIRED = 3  # tablets; fewer may only have rolled
COUNT_THE_TRAY = "Stop feeding, and let the belt clear. How many tablets are in the tray? "
ROUNDS = {
    "pass": "Round 1 of 2. Good tablets pass, and all of those must reach the tray.",
    "eject": "Round 2 of 2. Every tablet is ejected, and none may reach the tray.",
}


def _config_of_stopped_daemon(config_file: Path) -> "Config":
    from pillgate.config.loader import load_config
    from pillgate.daemon.control.server import check_no_daemon

    config = load_config(config_file)
    check_no_daemon(config.control_socket)
    return config


@contextmanager
def _linked(config_file: Path) -> Iterator[tuple["Config", "Link"]]:
    from pillgate.daemon.devices import open_link

    config = _config_of_stopped_daemon(config_file)
    link = open_link(config)
    with closing(link.port):
        yield config, link


@plc.command(epilog="Example: pillgate plc programs plc")
def programs(folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to put them.")]) -> None:
    """Write the PLC programs as Structured Text, Siemens SCL and PLCopen XML, and the Arduino sketch."""
    from pillgate.plc.export.files import write_programs

    for path in write_programs(folder):
        out.print(Text(str(path)))


@plc.command(epilog="Example: pillgate plc test --config station.yaml --seconds 30")
def test(
    config_file: ConfigFile,
    seconds: Annotated[float, typer.Option(min=0.5, max=3600, help="How long to measure.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Measure the link with full batches of rejects. The status is 1 if the station cannot rely on it."""
    from pillgate.daemon.bench.link import try_link

    _config_of_stopped_daemon(config_file)
    with err.status("Measuring"):
        trial = try_link(config_file, seconds)
    if as_json:
        print_json(
            {
                **asdict(trial.report),
                "turnaround_ms": trial.turnaround_ms,
                "allowed_doubt_ms": round(1000 * trial.config.plc.timing.counter_doubt_s, 1),
                "belt_speed_mm_s": trial.belt_speed_mm_s,
                "position_error_mm": trial.budget.position_error_mm,
                "faults": trial.faults,
            }
        )
    else:
        out.print(key_values(_test_rows(trial)))
    try:
        trial.keep()
    except (BadInput, OSError) as error:
        err.print(f"`check` cannot use this measurement. {error}", style="yellow", soft_wrap=False)
    if trial.faults:
        raise CheckFailed("\n".join(trial.faults))


def _test_rows(trial: "LinkTrial") -> Iterator[tuple[str, object]]:
    report, settings, budget = trial.report, trial.config.plc, trial.budget
    yield "Requests", f"{report.requests} of {trial.batch} verdicts; {report.answered} acknowledged"
    yield "Round trip", "{p50} ms median, {p99} ms p99, {max} ms at most".format(**report.round_trip_ms)
    yield "Turnaround", f"{trial.turnaround_ms:g} ms p90; {settings.turnaround_ms:g} ms allowed"
    doubt = "{p50} ms median, {p90} ms p90, {max} ms at most".format(**report.counter_doubt_ms)
    yield "Counter's doubt", f"{doubt}; {1000 * settings.timing.counter_doubt_s:.1f} ms allowed"
    if budget.position_error_mm:
        yield "Position", f"within {budget.position_error_mm:.1f} mm; {budget.allowed_error_mm:g} mm allowed"
    if trial.belt_speed_mm_s == 0:
        yield "Belt", "standing, so the counter was not tested. Test again with the belt running."
    elif trial.belt_speed_mm_s is not None:
        yield "Belt", f"{trial.belt_speed_mm_s:.0f} mm/s, by the counter"
    only_if = ", if every request answered a part" if trial.config.is_indexed else ""
    yield "Rate", f"{report.verdicts_per_s} verdicts a second{only_if}"
    yield "Errors", report.errors


@plc.command(epilog="Example: pillgate plc fire --config station.yaml --lane 0")
def fire(
    config_file: ConfigFile,
    lane: Annotated[int, typer.Option(min=0, help="Counted from 0.")],
    seconds: Annotated[float, typer.Option(min=0.2, max=30, help="How long to hold it open.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Open one lane's gate, or quieten its jet. The belt must be standing."""
    from pillgate.config.model import IndexedMachine
    from pillgate.plc import commissioning

    with _linked(config_file) as (config, link):
        if isinstance(config, IndexedMachine):
            raise BadInput("An indexed machine moves its own gates. Try them from its PLC.")
        if lane >= config.belt.lanes:
            raise BadInput(f"There is no lane {lane}. Choose from 0 to {config.belt.lanes - 1}.")
        commissioning.fire(link, config.plc.mm_per_count, lane, seconds)
    if as_json:
        print_json({"lane": lane, "seconds": seconds})
        return
    out.print(f"The PLC took a pass for lane {lane}, and held it for {seconds:g} s.")
    if config.has_jets:
        out.print("Only that lane's jet should have gone quiet.")


@plc.command(epilog="Example: pillgate plc watch --config station.yaml")
def watch(
    config_file: ConfigFile,
    seconds: Annotated[float, typer.Option(min=0.5, help="Stop after this long, or at Ctrl-C.")] = 3600,
    as_json: AsJson = False,
) -> None:
    """Show the PLC's counter, state and counts as they change. Every gate stays shut."""
    from pillgate.plc.commissioning import Conversation

    view: dict[str, Any] = {}
    with (
        _linked(config_file) as (config, link),
        Live(console=err, auto_refresh=False, transient=True) as live,
        suppress(KeyboardInterrupt),
    ):
        talk = Conversation(link, config.plc.mm_per_count)
        shown, shown_mm = LONG_AGO, 0.0
        talk.first_answer()
        for answer in talk.answers(seconds):
            if now() - shown > SHOW_S:
                speed_mm_s = (answer.position_mm - shown_mm) / (now() - shown)
                view = {
                    **({"part": round(answer.position_mm)} if config.is_indexed else {}),
                    "position_mm": round(answer.position_mm, 1),
                    "speed_mm_s": None if answer.restarted else round(speed_mm_s),
                    "state": [str(flag.name).lower() for flag in answer.state],
                    **asdict(answer.counts),
                    "link_errors": link.errors,
                }
                shown, shown_mm = now(), answer.position_mm
                live.update(key_values(_watch_rows(view)), refresh=True)
    if as_json:
        print_json(view)
    else:
        out.print(key_values(_watch_rows(view)))


def _watch_rows(view: dict[str, Any]) -> list[tuple[str, object]]:
    hidden = ("position_mm", "speed_mm_s") if "part" in view else ()  # a part's number is no distance
    return [
        (name, ", ".join(value) if isinstance(value, list) else value)
        for name, value in view.items()
        if name not in hidden
    ]


@app.command("sorting-test", epilog='Example: pillgate sorting-test --reason "new valves"')
def sorting_test(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the audit trail.")] = "sorting test",
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Prove each lane's gate and the distance, with tablets and live gates. It says what to do."""
    socket = daemon_socket(config_file)
    test = ask(socket, "start_sorting_test", reason=reason)
    tell = partial(ask, socket, token=test["token"])
    err.print("The gates will be live. Stop the feeder, and put an empty tray in place of the good bin.")
    how = "one to a cycle, in every pocket" if test["is_indexed"] else "a hand apart, in every lane"
    with _given_up(), keeping_alive(partial(tell, "watch_sorting_test")):
        for about in ROUNDS.values():
            err.print(f"\n{about}", style="bold", soft_wrap=False)
            _feed_round(tell, f"Run at production speed. Feed good tablets one at a time, {how}.")
            result = tell("count_sorting_round", in_good_bin=ask_number(COUNT_THE_TRAY))
            if result["cure"]:
                break
    if as_json:
        print_json(result)
    if result["cure"]:
        found = "The tray has {in_good_bin}, and should have {expected}.".format(**result["rounds"][-1])
        raise CheckFailed(f"{found} {result['cure']} Nothing passes until this test does.")
    if not as_json:
        out.print("The gates sort as they should. Put the good bin back.", style="green")


@contextmanager
def _given_up() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, EOFError):
        raise CheckFailed("Stopped. Nothing passes until the sorting test has.") from None


@contextmanager
def keeping_alive(watch: Callable[[], object]) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        with suppress(CheckFailed):  # the next request says so
            while not done.wait(5 * POLL_S):
                watch()

    threading.Thread(target=renew, name="lease", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _feed_round(tell: Ask, instruction: str) -> None:
    while True:
        prompt("Press Enter when the belt is clear and the tray is empty. ")
        tell("start_sorting_round")
        err.print(instruction, soft_wrap=False)
        first = state = tell("watch_sorting_test")
        with Live(console=err, auto_refresh=False, transient=True) as live:
            while state["progress"] in ("feeding", "clearing"):
                live.update(_progress(first, state), refresh=True)
                time.sleep(POLL_S)
                state = tell("watch_sorting_test")
        if state["progress"] == "countable":
            return
        err.print(f"{state['trouble']} This round must be taken again.", style="yellow", soft_wrap=False)
        for alarm in state["alarms"]:
            err.print(alarm["advice"], style="red", soft_wrap=False)


def _progress(first: dict[str, Any], state: dict[str, Any]) -> Group:
    lanes = Table.grid(padding=(0, 2))
    for lane, share in enumerate(state["lanes"]):
        lanes.add_row(f"Lane {lane}", ProgressBar(1, share, width=30), "done" if share == 1 else "feed more")
    before, rejected = first["tablets"]["rejected"], state["tablets"]["rejected"]
    useless = [
        f"{count - before.get(why, 0)} {why}"
        for why, count in rejected.items()
        if count > before.get(why, 0) and why != "sorting_test"
    ]
    notes = [Text(f"Not counted: {', '.join(useless)}")] if useless else []
    if any(
        rejected.get(why, 0) - before.get(why, 0) >= UNPAIRED for why in ("missing_view", "ambiguous_view")
    ):
        notes.append(
            Text("The cameras disagree on where tablets are. Run `pillgate calibrate place`.", "yellow")
        )
    return Group(lanes, *notes, *(Text(f"{one['alarm']}: {one['advice']}", "red") for one in state["alarms"]))


def ask_number(question: str) -> int:
    """It is asked blind, so that nobody types the number that is wanted."""
    answer = prompt(question)
    while not (answer.isdecimal() and len(answer) < 6):
        answer = prompt("Type a whole number, such as 0 or 12: ")
    return int(answer)


def prompt(words: str) -> str:
    err.print(words, end="")
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()
