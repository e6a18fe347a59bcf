"""Tells the technician what to do at each step of a qualification. The daemon judges, and records."""

import sys
import time
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pillgate.cli.commissioning import (
    COUNT_THE_TRAY,
    POLL_S,
    Ask,
    ask_number,
    keeping_alive,
    prompt,
    sorting_test,
)
from pillgate.cli.output import err
from pillgate.core.errors import CheckFailed

Step = dict[str, Any]

CABLES = {"camera": "the camera's cable", "plc": "the PLC's cable"}
PHASES = {
    "passing": "Feed good tablets one at a time, in any lanes, and keep feeding.",
    "pull": "Now pull {cable}, and keep feeding.",
    "out": "The line has stopped passing. Feed ten more tablets, then plug {cable} in again.",
    "recovering": "Keep feeding, until tablets pass again.",
}
UNPROVED = "Find the cause. Nothing passes until the sorting test has been taken again."
SHUT = "The gates stay shut until the known defects are counted: run `pillgate qualify`, or `qualify pause`."


def take_steps(tell: Ask, config_file: Path | None) -> None:
    while (step := tell("qualification_step"))["step"] not in ("end", None):
        match step["step"]:
            case "sorting":
                _sort(tell, step, config_file)
            case "cable":
                camera = step["camera"]
                _pull_cable(tell, f"the cable of camera {camera}" if camera else CABLES[step["cable"]])
            case "feed":
                _feed(tell, step)
            case "reconcile":
                _reconcile(tell, "")
    tell("end_qualification")


def _heading(words: str) -> None:
    err.print(f"\n{words}", style="bold")


def _say(words: str, style: str | None = None) -> None:
    err.print(words, style=style, soft_wrap=False)


def _sort(tell: Ask, step: Step, config_file: Path | None) -> None:
    if step["changed"]:
        raise CheckFailed(
            f"{step['changed'][0]} has changed. Put it back, or run `pillgate qualify abandon`."
        )
    _heading("Safety test: sorting. Keep the known defective tablets away from the line.")
    try:
        with redirect_stdout(sys.stderr):
            sorting_test(f"Qualification {step['qualification']}", config_file)
    except CheckFailed as failure:
        if tell("qualification_step")["step"] == "sorting":  # it was given up
            raise
        _say(str(failure), "red")


def _pull_cable(tell: Ask, cable: str) -> None:
    _heading(f"Safety test: {cable}. The gates will be live.")
    _say("Put an empty tray in place of the good bin. Its tablets are not product.")
    prompt("Press Enter when the belt is clear and the tray is empty. ")
    token = tell("start_cable_test")["token"]
    watch, said = partial(tell, "watch_cable_test", token=token), dict[str, str]()
    with keeping_alive(watch):
        while (state := watch())["phase"] != "count":
            news = {PHASES[state["phase"]].format(cable=cable): "bold", state["advice"]: "yellow"}
            news |= {f"{one['alarm']}: {one['advice']}": "red" for one in state["alarms"]}
            for words in filter(None, news):
                if words not in said:
                    _say(words, news[words])
            said = news
            time.sleep(POLL_S)
        in_tray = ask_number(COUNT_THE_TRAY)
        fault = tell("count_cable_test", token=token, in_tray=in_tray)["fault"]
    if fault:
        _say(f"{fault} {UNPROVED}", "red")
    else:
        _say("The line stopped passing, and recovered.", "green")


def _feed(tell: Ask, step: Step) -> None:
    from pillgate.records.qualification.plan import StudyPlan, Tray

    plan = StudyPlan(**step["plan"])
    labels = [label for label, _ in plan.on_tray(Tray(step["tray"]))]
    if step["is_feeding"]:
        prompt("A feed was interrupted. Press Enter when the belt is clear, and it will be counted. ")
    else:
        if not step["holds_gates"]:
            _heading("The performance study. Every gate will be shut.")
            _say("Stop the feeder. Put an empty tray in place of the good bin, and empty the reject bin.")
            prompt("Press Enter when the line is clear of all other tablets. ")
        tell("start_feed")
        _heading(f"Run {step['run']} of {plan.runs}: the {len(labels)} {step['tray']} tablets")
        _say(f"Feed them one at a time, in the set's order, from {labels[0]} to {labels[-1]}.")
        prompt("Press Enter when the last has left the belt. ")
    if void := tell("count_feed")["void"]:
        _say(f"{void} This feed is void, and must be taken again.", "yellow")


def _reconcile(tell: Ask, reason: str) -> None:
    _heading("Before the gates work again, the known defects must be off the line.")
    in_good_bin = ask_number("How many tablets are in the tray at the good bin? ")
    back = ask_number("Put the defective tablets back in their box. How many are in it? ")
    tell("release_gates", defective_back=back, in_good_bin=in_good_bin, reason=reason)
    if in_good_bin:
        _say(f"A shut gate let a tablet through. {UNPROVED}", "red")
    else:
        _say("The gates work again. Put the good bin back.", "green")


def release_gates(tell: Ask, reason: str) -> None:
    """If the open qualification holds the gates."""
    if tell("qualification_step").get("holds_gates"):
        with suppress(KeyboardInterrupt, EOFError):
            _reconcile(tell, reason)
            return
        raise CheckFailed(f"Stopped. {SHUT}")
