"""Runs a program that ships for the PLC beside the Python reference."""

import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import partial

from pillgate.plc.links.registers import MAP_WORDS, REPLY_OFFSET, RegisterMap
from pillgate.plc.protocol import Code, Command, Request, State, Verdict
from pillgate.plc.reference.controller import IndexedController
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs
from tests.plc.c_gate import PROGRAMS, CGate
from tests.plc.st_runner import Runtime

WRAP = 2**32
HOUR_MS = 3_600_000
SETTINGS = [
    GateSettings(1, 6),
    GateSettings(3, 20, rollback=4, slip=6, closing=8, confirm=40, stall_ms=7),
    GateSettings(2, 2**30, rollback=2, slip=25, closing=25, confirm=900),
    GateSettings(16, 20, rollback=4, closing=5, stall_ms=0),
    GateSettings(1, 20, rollback=6, slip=7, closing=3, confirm=30, jet=True),
]
STRUCTURED_TEXT = (PROGRAMS / "pillgate.st").read_text()
BELT_STATES = set(State) - {State.BUSY, State.RESULT_VALID, State.OVERRUN}
INDEXED_ODDS = {"trigger": 0.12, "result_ack": 0.3, "bin_full": 0.003, "low_air": 0.003, "acknowledge": 0.02}


class Pc:
    """Mostly keeps the rules, so that the PLC gets far enough for the lapses to matter."""

    def __init__(self, rng):
        self.rng, self.last = rng, Request(7, 0, 0xFFE0, 0)

    def request(self, reply, verdicts):
        rng, last = self.rng, self.last
        command = Command.ACKNOWLEDGE * (reply.state > 0xFF and rng.random() < 0.6)
        command |= Command.LATCH_DEFECT_RUN * (rng.random() < 0.01)
        self.last = Request(
            last.pc_run + (rng.random() < 0.01),
            reply.plc_run if rng.random() < 0.97 else last.plc_run,
            (last.sequence + rng.choices([1, 0x7FFF], [99, 1])[0]) % 2**16,
            (last.heartbeat + (rng.random() < 0.8)) % 256,
            tuple(verdicts),
            Command(command),
        )
        if rng.random() < 0.05:
            return replace(self.last, sequence=(reply.sequence - rng.choice([0, 1, 0x8000])) % 2**16)
        return self.last


def next_inputs(rng, last, lanes):
    def flips():
        return sum((rng.random() < 0.12) << lane for lane in range(lanes))

    moves = [rng.randrange(7), -rng.randrange(7), rng.choice([7, 20, 21]), WRAP // 2]
    return Inputs(
        (last.counter + rng.choices(moves, [964, 29, 6, 1])[0]) % WRAP,
        last.at_speed ^ (rng.random() < (0.003 if last.at_speed else 0.2)),
        last.gate_beams ^ flips(),
        last.chute_beams ^ flips(),
        rng.random() < 0.002,
        rng.random() < 0.002,
        last.drive_stopped ^ (rng.random() < (0.02 if last.drive_stopped else 0.1)),
        rng.random() > 0.002,
        last.acknowledge ^ (rng.random() < 0.05),
    )


def some_verdicts(rng, counter, lanes):
    for _ in range(rng.choices([0, 1, 2, 16, 32], [60, 25, 10, 3, 2])[0]):
        lane = min(rng.randrange(lanes) if rng.random() < 0.98 else lanes, 15)
        code = Code.PASS if rng.random() < 0.5 else rng.choice(list(Code))
        length = rng.randrange(30) if rng.random() < 0.99 else 0xFFFF
        yield Verdict(lane, code, (counter + rng.randrange(-1, 50)) % WRAP, length)


def step(gate, inputs, now_ms, request):
    gates = gate.scan(inputs, Fraction(now_ms, 1000))  # exact at the timeout's edge
    return gates, bool(request) and gate.hear(request), gate.reply()


def compare_gates(make, settings, seed, scans):
    """Runs a program beside the reference, and counts what the two went through."""
    rng, seen = random.Random(seed), Counter()
    pc, inputs, now_ms = Pc(rng), Inputs(WRAP - 150), WRAP - 1500
    reference, program = (one(settings, WRAP - 2, inputs.counter) for one in (GateController, make))
    for scan in range(scans):
        before = reference.reply()
        now_ms += rng.choices([rng.randrange(12), 250, 251, HOUR_MS - 99], [978, 10, 10, 2])[0]
        inputs = next_inputs(rng, inputs, settings.lanes) if scan else inputs
        request = None
        if rng.random() < 0.5:
            request = pc.request(before, some_verdicts(rng, inputs.counter, settings.lanes))
        gates, is_news, after = step(reference, inputs, now_ms, request)
        assert program(inputs, now_ms, request) == (gates, is_news, after), scan
        seen["old request"] += bool(request) and not is_news
        seen["refused"] += is_news and after.state & (State.READY | State.TAKEN) == State.READY
        seen.update(after.state)
        seen["open gate"] += any(gates)
        seen["small roll-back"] += after.counter != inputs.counter
        seen["jump"] += settings.most_step < after.counter - before.counter < 100
        seen["counter wrap"] += before.counter - after.counter > WRAP - 100
        seen["run wrap"] += after.plc_run < before.plc_run
        seen["new pc"] += before.pc_run not in (0, after.pc_run)
        seen["off speed"] += State.AT_SPEED not in after.state
        seen["silence"] += State.READY in before.state and after.state & 0xFF04 == 0
        seen["acknowledged"] += before.state > 0xFF >= after.state
        seen["opened"] += after.counts.opened > before.counts.opened
        seen["dropped"] += after.counts.dropped > before.counts.dropped
    return seen


def assert_all_reached(seen):
    assert set(seen) >= BELT_STATES
    assert all(seen.values()), seen


class StPlc:
    def __init__(self, name, run, high_word_first=True, source=STRUCTURED_TEXT, **settings):
        self.runtime, self.map = Runtime(source), RegisterMap(high_word_first=high_word_first)
        self.block, self.registers = self.runtime.new(name), [0] * MAP_WORDS
        self._settings = {"RunSeed": run - 65536, "HighWordFirst": high_word_first, **settings}

    def write(self, words):
        for at, word in enumerate(words):
            self.registers[at] = word

    def scan(self, now_ms, request=None, **inputs):
        self.write(self.map.encode_request(request) if request else [])
        self.runtime.now_ms = now_ms
        self.runtime.invoke(self.block, Registers=self.registers, **self._settings, **inputs)
        return self.map.decode_reply(self.registers[REPLY_OFFSET:])


def in_title_case(values):
    return {name.title().replace("_", ""): value for name, value in values.items()}


def st_gate(settings, run, counter, source=STRUCTURED_TEXT):
    named = in_title_case(vars(settings))
    plc, heard = StPlc("PG_GateController", run, settings.lanes % 2 == 1, source, **named), [(0, 0)]

    def scan(inputs, now_ms, request):
        wires = in_title_case(vars(inputs))
        reply = plc.scan(now_ms, request, BeltCounter=wires.pop("Counter"), **wires)
        heard.append((reply.pc_run, reply.sequence))
        gates = [bool(plc.block.Gates >> lane & 1) for lane in range(settings.lanes)]
        return gates, heard[-1] != heard[-2], reply

    return scan


class Shadowed(GateController):
    """The reference, with a program held to it in whatever a test does."""

    def __init__(self, make, settings, run, counter):
        super().__init__(settings, run, counter)
        self._reference, self._program = GateController(settings, run, counter), make(settings, run, counter)
        self._scanned = None

    def scan(self, inputs, time):
        self._scanned = inputs, round(time * 1000)
        return super().scan(inputs, time)

    def hear(self, request):
        """A program hears only within a scan, so it does both here."""
        assert self._program(*self._scanned, request) == step(self._reference, *self._scanned, request)
        return super().hear(request)


def c_gate(library, *arguments):
    return partial(step, CGate(library, *arguments))


def compare_indexed(seed, scans, source=STRUCTURED_TEXT):
    """Runs the indexed block beside the reference. Gives the states seen, and the last reply."""
    rng, seen, now_ms = random.Random(seed), Counter(), 0
    pc, reference = Pc(rng), IndexedController(Fraction(30, 1000), 5)
    plc = StPlc("PG_IndexedController", 5, source=source, CycleMs=30)
    for scan in range(scans):
        now_ms += rng.choices([rng.randrange(12), 250, 251, HOUR_MS - 99], [988, 5, 5, 2])[0]
        wires = {name: rng.random() < odds for name, odds in INDEXED_ODDS.items()}
        reference.scan(Fraction(now_ms, 1000), **wires)
        request, before = None, reference.reply()
        if rng.random() < 0.4:
            lanes = rng.choices(range(17), k=rng.randrange(5))
            part = (before.counter - (rng.random() < 0.1)) % WRAP
            request = pc.request(before, [Verdict(lane, rng.choice(list(Code)), part, 0) for lane in lanes])
            reference.hear(request)
        reply = plc.scan(now_ms, request, **in_title_case(wires))
        assert reply == reference.reply(), scan
        # The block shows a result in the scan that hears it; the reference's `scan`, in the next.
        block = plc.block
        assert (block.Passes, block.Ready) == (reference._passes, reference.is_ready)
        assert (block.Busy, block.ResultValid) == (reference.busy, reference.result_valid)
        assert block.Overrun == reference.overrun
        seen.update(reply.state)
    return seen, reply
