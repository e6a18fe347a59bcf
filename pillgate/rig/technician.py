"""The rig's own technician, who takes the sorting test: feeds tablets by hand, and counts the tray."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pillgate.core.control import ask
from pillgate.core.errors import CheckFailed
from pillgate.rig.bench import Rig
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.faults import Script
from pillgate.rig.feeder import one_at_a_time
from pillgate.rig.referee import Referee

HAND_LEAD_IN_MM, LEAD_OUT_MM = 200, 80
MOST_HANDFULS = 12
ATTEMPTS = 4
HANDFUL = 3  # tablets for each lane that needs more


class Technician:
    def __init__(self, rig: Rig, cutouts: Sequence[Cutout]) -> None:
        self._rig, self._cutouts = rig, cutouts
        self._good = [index for index, cutout in enumerate(cutouts) if cutout.truth is Truth.GOOD]
        self._rng = np.random.default_rng(0)

    def feed(self, lanes: list[int], meanwhile: Callable[[], object] = lambda: None) -> int:
        """A tablet in each of these lanes in turn. Gives how many reached the tray."""
        rig = self._rig
        order = self._rng.choice(self._good, len(lanes)).tolist()
        placements = one_at_a_time(self._cutouts, order, lanes, rig.view, self._rng)
        start_mm = rig.feed_from(HAND_LEAD_IN_MM)
        rig.play(script := Script([one.shifted(start_mm) for one in placements]))
        referee = Referee(script, [cutout.truth for cutout in self._cutouts], rig.motion, rig.view)
        last_mm = max((one.span.end for one in script.placements), default=start_mm)
        while (known_mm := rig.motion.travel_at(rig.complete_to)) < last_mm + rig.view.gate_mm + LEAD_OUT_MM:
            referee.note(rig.observe(wait_s=0.1))
            meanwhile()
        referee.settle(known_mm)
        return sum(fate.passed for fate in referee.fates)


def take_sorting_test(rig: Rig, cutouts: Sequence[Cutout]) -> dict[str, Any]:
    """The daemon's result, whether the test passed or failed."""
    token = ask(rig.control_socket, "start_sorting_test", reason="the rig's own test")["token"]
    technician, tell = Technician(rig, cutouts), partial(ask, rig.control_socket, token=token)
    while True:
        result = tell("count_sorting_round", in_good_bin=_take_round(technician, tell))
        if result["proved"] or result["cure"]:
            return result


def _take_round(technician: Technician, tell: Callable[[str], dict[str, Any]]) -> int:
    watch = partial(tell, "watch_sorting_test")
    for _ in range(ATTEMPTS):
        tell("start_sorting_round")
        in_tray = 0
        for _ in range(MOST_HANDFULS):
            state = watch()
            if state["progress"] == "countable":
                return in_tray
            if state["progress"] == "spoiled":
                break
            wanting = [lane for lane, share in enumerate(state["lanes"]) if share < 1]
            in_tray += technician.feed(wanting * HANDFUL, watch)
    raise CheckFailed(f"The rig could not finish its sorting test. {state['trouble'] or 'Is this PC busy?'}")
