import random
from binascii import crc_hqx
from collections import Counter
from fractions import Fraction

import pytest

from pillgate.plc.protocol import Code, Request, State, Verdict
from pillgate.plc.reference.gate import GateSettings, Inputs
from tests.plc.comparing import (
    HOUR_MS,
    SETTINGS,
    STRUCTURED_TEXT,
    WRAP,
    StPlc,
    assert_all_reached,
    compare_gates,
    compare_indexed,
    st_gate,
)
from tests.plc.st_runner import Runtime


@pytest.mark.slow
def test_the_structured_text_parses_and_a_broken_copy_does_not():
    from blark.parse import parse_source_code

    assert parse_source_code(STRUCTURED_TEXT).exception is None
    assert parse_source_code(STRUCTURED_TEXT.replace("END_STRUCT;", "", 1)).exception is not None


def test_the_structured_text_for_a_belt_matches_the_reference():
    seen = Counter()
    for seed, settings in enumerate(SETTINGS):
        seen.update(compare_gates(st_gate, settings, seed, 800))
    assert_all_reached(seen)


def test_the_structured_text_for_an_indexed_machine_matches_the_reference():
    seen, reply = compare_indexed(0, 2000)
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


@pytest.mark.parametrize("length", [0, 50])
def test_the_structured_text_passes_nothing_until_its_most_step_is_set(length):
    plc = StPlc("PG_GateController", 1)
    plc.scan(0, Request(7, 0, 1, 0))
    assert State.TAKEN not in plc.scan(0, Request(7, 2, 2, 1, (Verdict(0, Code.PASS, 0, length),))).state
    for counter in range(3):
        plc.scan(counter, BeltCounter=counter)
        assert not plc.block.Gates


@pytest.mark.parametrize("exact_literals", [False, True])
def test_the_clock_counts_whole_milliseconds_without_drift(exact_literals):
    rng, runtime = random.Random(0), Runtime(STRUCTURED_TEXT, exact_literals=exact_literals)
    clock = runtime.new("PG_Clock")
    while runtime.now_ms < HOUR_MS:
        runtime.invoke(clock)
        assert clock.NowMs == int(runtime.now_ms)
        runtime.now_ms += rng.choice([Fraction(3, 10), 1, 25, 999, 1000, rng.randrange(10_000)])


def test_the_clock_runs_on_through_its_laps_and_wraps_at_32_bits():
    runtime = Runtime(STRUCTURED_TEXT)
    clock = runtime.new("PG_Clock")
    clock.CountedMs = first = WRAP - 26 * HOUR_MS  # as after 48 days; the timer's own limit is 24 hours
    for runtime.now_ms in range(0, 27 * HOUR_MS, HOUR_MS // 3 + 7):
        runtime.invoke(clock)
        assert clock.NowMs == (first + runtime.now_ms) % WRAP


@pytest.mark.parametrize("name", ["PG_GateController", "PG_IndexedController"])
@pytest.mark.parametrize("last_beat_ms", [0, 900, HOUR_MS - 100])
def test_ready_drops_in_the_first_scan_after_250_ms_of_silence(name, last_beat_ms):
    plc = StPlc(name, 1)
    plc.scan(0, Request(7, 0, 1, 0))
    plc.scan(last_beat_ms, Request(7, 2, 2, 1))
    for silent_ms in range(10, 300, 10):
        plc.scan(last_beat_ms + silent_ms)
        assert plc.block.Ready == (silent_ms <= 250), silent_ms


def test_a_dead_encoder_holds_a_gate_open_no_longer_than_the_stall_time():
    """The window is too long, and MostStep too wide, for dead reckoning to shut it first."""
    program = st_gate(GateSettings(1, most_step=1000, stall_ms=20), 1, 0)
    program(Inputs(0), 0, Request(7, 0, 1, 0))
    program(Inputs(0), 0, Request(7, 2, 2, 1, (Verdict(0, Code.PASS, 1, 5000),)))
    open_at = [ms for ms in range(1, 100) if program(Inputs(min(ms, 10)), ms, None)[0] == [True]]
    assert open_at == list(range(1, 10 + 20 + 1))


def test_a_part_with_no_answer_is_rejected_when_its_cycle_time_runs_out():
    plc = StPlc("PG_IndexedController", 1, CycleMs=160)
    assert State.BUSY in plc.scan(0, Trigger=True).state
    assert State.BUSY in plc.scan(160).state
    assert State.OVERRUN | State.RESULT_VALID in plc.scan(161).state
    assert not plc.block.Passes
