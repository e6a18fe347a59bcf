"""The programs that ship for the PLC, held against the Python controllers."""

import random
import subprocess
from binascii import crc_hqx
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import partial

import pytest

from pillgate.plc import text
from pillgate.plc.gate import GateController, GateSettings, Inputs
from pillgate.plc.indexed import IndexedController
from pillgate.plc.messages import LATCHED, Code, Command, Request, State, Verdict
from pillgate.plc.registers import MAP_WORDS, REPLY_OFFSET, RegisterMap
from tests.compilers import missing
from tests.plc.c_gate import PROGRAMS, SKETCH, SOURCES, CGate, build, compile_strictly
from tests.plc.st_runner import Runtime

WRAP = 2**32
HOUR_MS = 3_600_000
SETTINGS = [
    GateSettings(1, 6),
    GateSettings(3, 20, rollback=4, slip=6, closing=8, confirm=40, stall_ms=7),
    GateSettings(2, 2**30, rollback=2, slip=25, closing=25, confirm=900),
    GateSettings(16, 20, rollback=4, closing=5, stall_ms=0),
]
STRUCTURED_TEXT = (PROGRAMS / "pillgate.st").read_text()
BELT_STATES = set(State) - {State.BUSY, State.RESULT_VALID, State.OVERRUN}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("c_gate"))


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
    )


def some_verdicts(rng, counter, lanes):
    for _ in range(rng.choices([0, 1, 2, 16, 32], [60, 25, 10, 3, 2])[0]):
        lane = min(rng.randrange(lanes) if rng.random() < 0.98 else lanes, 15)
        code = Code.PASS if rng.random() < 0.8 else rng.choice(list(Code))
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


def test_the_c_controller_matches_the_reference(library):
    def make(*arguments):
        return partial(step, CGate(library, *arguments))

    seen = Counter()
    for seed, settings in enumerate(SETTINGS * 2):
        seen.update(compare_gates(make, settings, seed, 1500))
    assert_all_reached(seen)


def test_a_lost_heartbeat_shuts_the_gate_and_the_clocks_wrap_does_not_revive_it(library):
    gate = CGate(library, GateSettings(1, 10), 1, 0)
    gate.hear(Request(7, 0, 1, 0))
    gate.hear(Request(7, 2, 2, 1, (Verdict(0, Code.PASS, 0, 100),)))
    assert [gate.scan(Inputs(5), ms / 1000) for ms in (250, 251, WRAP)] == [[True], [False], [False]]
    assert State.READY not in gate.reply().state


@pytest.mark.parametrize(
    "wrong", [{"lanes": 0}, {"lanes": 17}, {"most_step": 0}, {"rollback": -1}, {"slip": 1}, {"stall_ms": -1}]
)
def test_the_c_controller_refuses_settings_out_of_range(library, wrong):
    with pytest.raises(ValueError, match="refuses"):
        CGate(library, replace(GateSettings(1, 10), **wrong), 1, 0)


def test_the_c_controller_and_the_reference_start_with_the_latches_they_are_given(library):
    for make in (GateController, partial(CGate, library)):
        assert make(GateSettings(1, 10), 1, 0, State.BELT_SLIP).reply().state & LATCHED == State.BELT_SLIP


def damaged_line(rng):
    bits = rng.getrandbits
    count = rng.choice([0, 1, 2, 3, 32, 33])
    verdicts = tuple(Verdict(bits(4), rng.choice(list(Code)), bits(32), bits(16)) for _ in range(count))
    request = Request(bits(32), bits(32), bits(16), bits(8), verdicts, Command(bits(4)))
    line = bytearray(text.encode_request(request)[:-1])
    for _ in range(rng.choice([0, 1, 1, 3])):
        at = rng.randrange(len(line) + 1)
        noise = bytes([rng.choice(b"$!*,\r\n\0/:@GaP09AF\xff")]) if bits(2) else rng.randbytes(bits(5))
        line[at : at + rng.choice([0, 1, 1, 15])] = noise
    if bits(1):  # a right CRC lets the damage reach the checks behind it
        line[-4:] = b"%04X" % crc_hqx(line[:-5], 0xFFFF)
    before = rng.choice([b"", b"", b"$12", rng.randbytes(20), b"$" + b"0" * 600])
    return before + line + rng.choice([b"\n", b"\n", b"\r\n", b"\r\r\n", b""])


def test_the_c_parser_accepts_just_what_the_reference_does_under_the_sanitizers(tmp_path):
    flags = ["-std=c99", "-DHOST_FILTER", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    compile_strictly("cc", *flags, *SOURCES, "-o", tmp_path / "filter")
    rng = random.Random(0)
    stream = b"".join(damaged_line(rng) for _ in range(5000))
    expected = []
    for one in filter(None, map(text.decode_request, text.LineBuffer().feed(stream))):
        fields = [field for v in one.verdicts for field in (v.lane, v.code is Code.PASS, v.start, v.length)]
        expected.append([one.pc_run, one.plc_run, one.sequence, one.heartbeat, one.command, *fields])
    done = subprocess.run([tmp_path / "filter"], input=stream, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [[int(field) for field in line.split()] for line in done.stdout.splitlines()] == expected
    assert 500 < len(expected) < 2500


ARDUINO_H = """
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <string.h>
enum { LOW, HIGH, OUTPUT, INPUT_PULLUP, CHANGE, WDTO_30MS };
inline uint8_t MCUSR, levels[32];
inline void (*on_edge)();
inline void pinMode(int, int) {}
inline int digitalRead(int pin) { return levels[pin]; }
inline void digitalWrite(int pin, int level) { levels[pin] = level; }
inline int digitalPinToInterrupt(int pin) { return pin; }
inline void attachInterrupt(int, void (*handler)(), int) { on_edge = handler; }
inline void noInterrupts() {}
inline void interrupts() {}
inline void wdt_disable() {}
inline void wdt_enable(int) {}
inline void wdt_reset() {}
inline uint32_t now_ms;
inline uint32_t millis() { return now_ms; }
inline struct Port {
    const char *waiting = "";
    void begin(uint32_t) {}
    int available() { return strlen(waiting); }
    int read() { return *waiting++; }
    int availableForWrite() { return 63; }
    void write(const uint8_t *bytes, size_t size) { fwrite(bytes, 1, size, stdout); }
} Serial;
inline struct Memory {
    uint8_t bytes[8] = {255, 255, 255, 255, 255, 255, 255, 255};
    uint8_t read(int at) { return bytes[at]; }
    void update(int at, uint8_t value) { bytes[at] = value; }
    void get(int at, uint32_t &value) { memcpy(&value, bytes + at, 4); }
    void put(int at, uint32_t value) { memcpy(bytes + at, &value, 4); }
} EEPROM;
"""
BOARD = """
#include "arduino_gate.ino"
int main(int count, char **steps) {
    setup();
    for (int at = 1; at < count; at++) {
        if (!strcmp(steps[at], "reset")) setup();
        else if (!strcmp(steps[at], "A")) levels[ENCODER_A_PIN] ^= 1, on_edge();
        else if (!strcmp(steps[at], "B")) levels[ENCODER_B_PIN] ^= 1, on_edge();
        else if (!strcmp(steps[at], "W")) now_ms += STALL_MS + 1;
        else Serial.waiting = steps[at];
        loop();
        fputc('0' + levels[GATE_PINS[0]], stderr);
    }
}
"""


def test_the_sketch_opens_its_gate_by_the_encoder_and_keeps_its_latches_over_a_reset(tmp_path):
    (tmp_path / "avr").mkdir()
    files = {"Arduino.h": ARDUINO_H, "EEPROM.h": "", "avr/wdt.h": "", "board.cpp": BOARD}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    core, board = tmp_path / "core.o", tmp_path / "board"
    compile_strictly("cc", "-std=c99", "-c", SKETCH / "pillgate_gate.c", "-o", core)
    compile_strictly("g++", "-std=c++17", "-I", tmp_path, tmp_path / "board.cpp", core, "-o", board)
    hello = text.encode_request(Request(7, 0, 1, 0))
    passing = text.encode_request(Request(7, 0x10000, 2, 1, (Verdict(0, Code.PASS, 2, 1),)))
    latching = text.encode_request(Request(7, 0x10000, 3, 2, (), Command.LATCH_DEFECT_RUN))
    steps = [hello, passing, passing, *"ABWABBB", latching, "reset", hello]
    done = subprocess.run([board, *steps], capture_output=True, check=True, timeout=60)
    assert done.stderr == b"0000101000000"
    _, taken, latched, reborn = map(text.decode_reply, done.stdout.splitlines())
    assert State.TAKEN in taken.state
    assert (latched.counter, latched.counts.opened) == (4, 1)
    assert (reborn.plc_run, reborn.state) == (0x20000, State.AT_SPEED | State.DEFECT_RUN)


def test_the_structured_text_parses_and_a_broken_copy_does_not():
    try:
        from blark.parse import parse_source_code
    except ImportError:
        missing("blark is not installed")
    assert parse_source_code(STRUCTURED_TEXT).exception is None
    assert parse_source_code(STRUCTURED_TEXT.replace(" DO\n", "\n", 1)).exception is not None


class StPlc:
    def __init__(self, name, run, high_word_first=True, **settings):
        self.runtime, self.map = Runtime(STRUCTURED_TEXT), RegisterMap(high_word_first=high_word_first)
        self.block, self.registers = self.runtime.new(name), self.runtime.new((MAP_WORDS, "WORD"))
        self._settings = {"RunSeed": run - 65536, "HighWordFirst": high_word_first, **settings}

    def write(self, words):
        for at, word in enumerate(words):
            self.registers[at] = word

    def scan(self, now_ms, request=None, **inputs):
        self.write(self.map.encode_request(request) if request else [])
        self.runtime.now_ms = now_ms
        self.runtime.invoke(self.block, Registers=self.registers, **self._settings, **inputs)
        return self.map.decode_reply(self.registers[REPLY_OFFSET:])


def st_gate(settings, run, counter):
    named = {name.title().replace("_", ""): value for name, value in vars(settings).items()}
    plc, heard = StPlc("PG_GateController", run, high_word_first=settings.lanes % 2 == 1, **named), [(0, 0)]

    def scan(inputs, now_ms, request):
        wires = {name.title().replace("_", ""): value for name, value in vars(inputs).items()}
        reply = plc.scan(now_ms, request, BeltCounter=wires.pop("Counter"), **wires)
        heard.append((reply.pc_run, reply.sequence))
        gates = [bool(plc.block.Gates >> lane & 1) for lane in range(settings.lanes)]
        return gates, heard[-1] != heard[-2], reply

    return scan


def test_the_structured_text_for_a_belt_matches_the_reference():
    seen = Counter()
    for seed, settings in enumerate(SETTINGS):
        seen.update(compare_gates(st_gate, settings, seed, 800))
    assert_all_reached(seen)


def test_the_structured_text_for_an_indexed_machine_matches_the_reference():
    rng, seen, now_ms = random.Random(0), Counter(), 0
    pc, reference = Pc(rng), IndexedController(Fraction(30, 1000), 5)
    plc = StPlc("PG_IndexedController", 5, CycleMs=30)
    for scan in range(2000):
        now_ms += rng.choices([rng.randrange(12), 251], [99, 1])[0]
        trigger, ack, bin_full, low_air = (rng.random() < odds for odds in (0.12, 0.3, 0.003, 0.003))
        reference.scan(
            Fraction(now_ms, 1000), trigger=trigger, result_ack=ack, bin_full=bin_full, low_air=low_air
        )
        request, before = None, reference.reply()
        if rng.random() < 0.4:
            lanes = rng.choices(range(17), k=rng.randrange(5))
            part = (before.counter - (rng.random() < 0.1)) % WRAP
            request = pc.request(before, [Verdict(lane, rng.choice(list(Code)), part, 0) for lane in lanes])
            reference.hear(request)
        reply = plc.scan(now_ms, request, Trigger=trigger, ResultAck=ack, BinFull=bin_full, LowAir=low_air)
        assert reply == reference.reply(), scan
        # The block shows a result in the scan that hears it; the reference's `scan`, in the next.
        block = plc.block
        assert (block.Passes, block.Ready) == (reference._passes, reference.is_ready)
        assert (block.Busy, block.ResultValid) == (reference.busy, reference.result_valid)
        assert block.Overrun == reference.overrun
        seen.update(reply.state)
    assert set(seen) >= {State.BUSY, State.RESULT_VALID, State.OVERRUN, State.TAKEN, State.DEFECT_RUN}
    assert min(reply.counts.opened, reply.counts.dropped) > 5


def test_the_structured_text_hears_only_a_whole_request():
    plc = StPlc("PG_GateController", 1, MostStep=10)
    before = plc.scan(0, Request(7, 0, 1, 0))
    words = plc.map.encode_request(Request(7, 2, 2, 1, (Verdict(0, Code.PASS, 5, 9),)))
    for at in range(len(words)):
        plc.write([word ^ 0x8000 * (place == at) for place, word in enumerate(words)])
        assert plc.scan(0) == before
    torn = [*words[:-2], 1]  # the last request's sequence, under a check word that happens to hold
    plc.write([*torn, crc_hqx(b"".join(word.to_bytes(2) for word in torn), 0xFFFF)])
    assert plc.scan(0) == before
    plc.write(words)
    assert State.TAKEN in plc.scan(0).state


@pytest.mark.parametrize("name", ["PG_GateController", "PG_IndexedController"])
def test_the_structured_text_keeps_its_latches_and_leaves_its_run_behind_over_a_power_cut(name):
    plc = StPlc(name, 65536)
    before = plc.scan(0, Request(7, 0, 1, 0), LowAir=True)
    plc.block = plc.runtime.restarted(plc.block)
    after = plc.scan(0)
    assert State.LOW_AIR in after.state
    assert after.plc_run - before.plc_run >= 65536


@pytest.mark.parametrize(("tail", "slipped"), [(26, True), (27, False), (33, False), (34, True)])
def test_both_programs_allow_just_the_set_slip(library, tail, slipped):
    settings = GateSettings(1, 30, slip=3, closing=9)
    for program in (partial(step, CGate(library, settings, 1, 0)), st_gate(settings, 1, 0)):
        program(Inputs(0), 0, Request(7, 0, 1, 0))
        program(Inputs(0), 0, Request(7, 2, 2, 1, (Verdict(0, Code.PASS, 10, 20),)))
        program(Inputs(12, gate_beams=1), 0, None)
        *_, reply = program(Inputs(tail), 0, None)
        assert (State.BELT_SLIP in reply.state) == slipped


@pytest.fixture(params=["reference", "c", "structured text"])
def holding(request, library):
    """Makes each program in turn, with its belt at 0 and one pass taken."""

    def make(start, length):
        arguments = GateSettings(1, most_step=10, rollback=5), 1, 0
        if request.param == "structured text":
            program = st_gate(*arguments)
        else:
            gate = CGate(library, *arguments) if request.param == "c" else GateController(*arguments)
            program = partial(step, gate)
        program(Inputs(0), 0, Request(7, 0, 1, 0))
        *_, reply = program(Inputs(0), 0, Request(7, 2, 2, 1, (Verdict(0, Code.PASS, start, length),)))
        assert State.TAKEN in reply.state
        return program

    return make


@pytest.mark.parametrize(("counter", "is_lost"), [(10, False), (11, True)])
def test_every_program_allows_just_the_set_step(holding, counter, is_lost):
    gates, _, reply = holding(5, 50)(Inputs(counter), 1, None)
    assert gates == [not is_lost]
    assert (reply.counter, reply.plc_run, reply.counts.dropped) == (counter, 2 + is_lost, is_lost)


def test_every_program_shuts_its_gate_in_a_stall_even_if_the_encoder_chatters(holding):
    program = holding(5, 50)
    scans = [(8, 1, True), (8, 21, True), (8, 22, False), (7, 23, False), (8, 24, False), (9, 25, True)]
    for counter, now_ms, is_open in scans:
        assert program(Inputs(counter), now_ms, None)[0] == [is_open], now_ms


@pytest.mark.parametrize("scan_ms", [0.3, 1, 1.9, 2.5, 5, 10])
def test_every_program_keeps_its_passes_through_a_hard_stop_and_start(holding, scan_ms):
    program, counter = holding(5, 5000), 0.0
    for scan in range(1, round(240 / scan_ms)):
        counter += 9 * abs(1 - scan * scan_ms / 120)
        *_, reply = program(Inputs(int(counter)), int(scan * scan_ms), None)
    assert reply.counts.dropped == 0


def test_every_program_drops_its_passes_when_a_slow_belts_encoder_drops_out(holding):
    program = holding(500, 24)
    scans = [program(Inputs(min(scan, 10)), 5 * scan, None) for scan in range(17)]
    assert [reply.counts.dropped for *_, reply in scans] == [0] * 15 + [1] * 2


def test_every_program_reckons_where_a_dying_encoder_leaves_off(holding):
    program = holding(5, 24)
    scans = [program(Inputs(counter), 5 * scan, None) for scan, counter in enumerate([0, 8, 16, 24, 25, 25])]
    assert [gates[0] for gates, *_ in scans] == [False, True, True, True, False, False]
    assert [reply.counts.dropped for *_, reply in scans] == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("now_ms", [1, 100])
@pytest.mark.parametrize("length", [0, 1])
def test_every_program_opens_on_a_standing_belt_only_for_a_window_of_no_length(holding, length, now_ms):
    assert holding(0, length)(Inputs(0), now_ms, None)[0] == [length == 0]


@pytest.mark.parametrize("length", [0, 50])
def test_the_structured_text_passes_nothing_until_its_most_step_is_set(length):
    plc = StPlc("PG_GateController", 1)
    plc.scan(0, Request(7, 0, 1, 0))
    assert State.TAKEN not in plc.scan(0, Request(7, 2, 2, 1, (Verdict(0, Code.PASS, 0, length),))).state
    for counter in range(3):
        plc.scan(counter, BeltCounter=counter)
        assert not plc.block.Gates
