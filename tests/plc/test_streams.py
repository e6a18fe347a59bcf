"""The reference gate on whole streams of tablets, with a PC and a belt that are modelled in millimetres."""

import random
from dataclasses import dataclass, replace

import pytest

from pillgate.plc.protocol import LATCH_FLAGS, Code, Request, State, Verdict
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs

COUNTS_PER_MM = 20
TABLET_MM = 18
CHUTE_MM = 40
SPEED_MM_MS = 0.4


@dataclass(frozen=True)
class Line:
    jet: bool = False
    valve_ms: float = 3
    scan_ms: int = 5
    error: float = 2
    gaps: tuple = (3, 5)

    @property
    def opening(self):
        return self.valve_ms * SPEED_MM_MS + self.error / 2

    @property
    def closing(self):
        return (self.valve_ms + self.scan_ms) * SPEED_MM_MS

    @property
    def settings(self):
        """As docs/plc.md tells a user to choose them."""
        slip = self.error + self.scan_ms * SPEED_MM_MS + 1
        slip, closing, confirm = (int(mm * COUNTS_PER_MM) for mm in (slip, self.closing, CHUTE_MM + 12))
        return GateSettings(1, 200, slip=slip, closing=closing, confirm=confirm, jet=self.jet)


LINES = {
    "jet": Line(jet=True),
    "jet, mixed gaps": Line(jet=True, gaps=(0, 3, 5.3, 8, 90)),
    "diverter": Line(),
    "diverter, mixed gaps": Line(gaps=(0, 3, 5.3, 8, 90)),
    "slow scan": Line(jet=True, scan_ms=10, error=3),
    "slow diverter": Line(valve_ms=60),
    "slow diverter, mixed gaps": Line(valve_ms=60, gaps=(0, 3, 5, 30, 90)),
}


def lay(line, rng, count):
    """Where each tablet's front is."""
    fronts = [200.0]
    while len(fronts) < count:
        at = rng.randrange(len(line.gaps) - 1)
        gap = rng.uniform(*line.gaps[at : at + 2]) if len(line.gaps) == 2 else rng.choice(line.gaps)
        fronts.append(fronts[-1] + TABLET_MM + gap)
    return fronts


def windows_for(line, fronts, bad):
    """The PC's windows, as code, start and end."""

    def reached(start, end):
        first, last = start - line.error, end + line.closing + line.error
        return {at for at, front in enumerate(fronts) if front < last and front + TABLET_MM > first}

    windows, neighbours = [], set()
    for at, front in enumerate(fronts):
        start, tail = front - line.opening, front + TABLET_MM
        clear_from = fronts[at - 1] + TABLET_MM + line.error if at else 100
        if reached(start, tail) & bad:
            end = front - line.closing - line.error
            if line.jet and end > clear_from:
                windows.append((Code.EMPTY, clear_from, end))
            continue
        if line.jet:
            start = min(start, clear_from if at - 1 in bad else clear_from - line.error - line.closing)
        windows.append((Code.PASS, start, tail))
        neighbours |= reached(start, tail) - {at}
    return windows + [
        (Code.NEIGHBOUR, fronts[at] - line.opening, fronts[at] + TABLET_MM) for at in neighbours
    ]


def run(line, windows, objects, in_chute, offset=0.0):
    """Objects are spans of belt that meet the gate `offset` late. The run ends at the first alarm."""
    plc = GateController(line.settings, 7, 0)
    waiting = sorted(windows, key=lambda window: window[1])
    for scan in range(int((objects[-1][1] + 100) / SPEED_MM_MS / line.scan_ms)):
        mm = scan * line.scan_ms * SPEED_MM_MS
        at_gate = any(front <= mm - offset <= tail for front, tail in objects)
        fallen = any(front <= mm - offset - CHUTE_MM <= tail for front, tail in in_chute)
        inputs = Inputs(round(mm * COUNTS_PER_MM), gate_beams=at_gate, chute_beams=fallen, air_ok=True)
        plc.scan(inputs, scan * line.scan_ms / 1000)
        if plc.reply().state & LATCH_FLAGS:
            break
        verdicts = []
        while waiting and waiting[0][1] < mm + 40:
            code, start, end = waiting.pop(0)
            first = round(start * COUNTS_PER_MM)
            verdicts.append(Verdict(0, code, first, round(end * COUNTS_PER_MM) - first - 1))
        plc.hear(Request(1, plc.reply().plc_run, scan + 1, scan % 256, tuple(verdicts)))
        assert not verdicts or State.TAKEN in plc.reply().state
    return plc.reply()


def spans(fronts):
    return [(front, front + TABLET_MM) for front in fronts]


def tablets_with(code, windows, fronts):
    tails = {end for one, _, end in windows if one is code}
    return {at for at, front in enumerate(fronts) if front + TABLET_MM in tails}


@pytest.mark.parametrize("name", LINES)
def test_a_sound_stream_latches_nothing_whichever_bin_the_neighbours_fall_into(name, seeds=range(3)):
    line = LINES[name]
    for seed in seeds:
        rng = random.Random(seed)
        fronts = lay(line, rng, 30)
        windows = windows_for(line, fronts, set(rng.sample(range(30), 4)))
        passed = tablets_with(Code.PASS, windows, fronts)
        admitted = {at for at in tablets_with(Code.NEIGHBOUR, windows, fronts) if rng.random() < 0.5}
        fallen = [front for at, front in enumerate(fronts) if at not in passed | admitted]
        reply = run(line, windows, spans(fronts), spans(fallen), line.error * (seed % 3 - 1) * 0.99)
        assert (seed, reply.state & LATCH_FLAGS, reply.counts.opened) == (seed, State.NONE, len(passed))


@pytest.fixture(params=["jet", "diverter", "slow diverter"])
def stream(request):
    """Twelve tablets, of which the seventh is bad."""
    line = replace(LINES[request.param], gaps=(3, 3))
    fronts = lay(line, random.Random(0), 12)
    windows = windows_for(line, fronts, {6})
    kept = tablets_with(Code.PASS, windows, fronts) | tablets_with(Code.NEIGHBOUR, windows, fronts)
    return line, windows, spans(fronts), [span for at, span in enumerate(spans(fronts)) if at not in kept]


def test_every_tablet_of_a_dense_stream_is_sensed_once(stream):
    reply = run(*stream)
    assert (reply.state & LATCH_FLAGS, reply.counts.sensed) == (State.NONE, 12)


def test_a_reject_that_stays_on_the_belt_between_its_neighbours_latches(stream):
    assert run(*stream[:3], in_chute=[]).state & LATCH_FLAGS == State.REJECT_NOT_CONFIRMED


def test_a_tablet_that_is_missing_from_a_stream_latches(stream):
    line, windows, objects, in_chute = stream
    assert run(line, windows, objects[:2] + objects[3:], in_chute).state & LATCH_FLAGS


@pytest.mark.parametrize("offset", [-8, 8])
def test_a_stream_that_has_slipped_latches_at_its_first_tablet(stream, offset):
    reply = run(*stream, offset)
    assert reply.state & LATCH_FLAGS
    assert reply.counts.opened <= 1


def test_a_tablet_in_reach_that_nobody_vouched_for_latches(stream):
    line, windows, objects, in_chute = stream
    passes = [window for window in windows if window[0] is Code.PASS]
    assert run(line, passes, objects, in_chute, -line.error).state & LATCH_FLAGS == State.PASS_MET_TWO
