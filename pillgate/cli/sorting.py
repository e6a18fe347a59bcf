"""sorting-test."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any

import typer
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from pillgate.cli.output import AsJson, DaemonConfig, aside, daemon_socket, out, print_json
from pillgate.core.control import ask
from pillgate.core.errors import CheckFailed

app = typer.Typer()
Ask = Callable[..., dict[str, Any]]
POLL_S = 0.2
ROUNDS = {
    "pass": "Round 1 of 2. Good tablets pass, and all of those must reach the tray.",
    "eject": "Round 2 of 2. Every tablet is ejected, and none may reach the tray.",
}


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
    aside.print("The gates will be live. Stop the feeder, and put an empty tray in place of the good bin.")
    how = "one to a cycle, in every pocket" if test["is_indexed"] else "a hand apart, in every lane"
    with _keeping_alive(tell):
        for about in ROUNDS.values():
            aside.print(f"\n{about}", style="bold", soft_wrap=False)
            _feed_round(tell, f"Run at production speed. Feed good tablets one at a time, {how}.")
            result = tell("count_sorting_round", in_good_bin=_count())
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
def _keeping_alive(tell: Ask) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        with suppress(CheckFailed):  # the next request says so
            while not done.wait(5 * POLL_S):
                tell("watch_sorting_test")

    threading.Thread(target=renew, name="lease", daemon=True).start()
    try:
        yield
    except (KeyboardInterrupt, EOFError):
        raise CheckFailed("Stopped. Nothing passes until the sorting test has.") from None
    finally:
        done.set()


def _feed_round(tell: Ask, instruction: str) -> None:
    while True:
        _prompt("Press Enter when the belt is clear and the tray is empty. ")
        tell("start_sorting_round")
        aside.print(instruction, soft_wrap=False)
        first = state = tell("watch_sorting_test")
        with Live(console=aside, auto_refresh=False, transient=True) as live:
            while state["progress"] in ("feeding", "clearing"):
                live.update(_progress(first, state), refresh=True)
                time.sleep(POLL_S)
                state = tell("watch_sorting_test")
        if state["progress"] == "countable":
            return
        aside.print(f"{state['trouble']} This round must be taken again.", style="yellow", soft_wrap=False)
        for alarm in state["alarms"]:
            aside.print(alarm["advice"], style="red", soft_wrap=False)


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
    return Group(lanes, *notes, *(Text(f"{one['alarm']}: {one['advice']}", "red") for one in state["alarms"]))


def _count() -> int:
    """It is asked blind, so that nobody types the number that is wanted."""
    answer = _prompt("Stop feeding, and let the belt clear. How many tablets are in the tray? ")
    while not (answer.isdecimal() and len(answer) < 6):
        answer = _prompt("Type a whole number, such as 0 or 12: ")
    return int(answer)


def _prompt(words: str) -> str:
    aside.print(words, end="")
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()
