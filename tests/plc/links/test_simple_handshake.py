"""The simple handshake: the manual's Structured Text, run against the PC's own half."""

import itertools
import random
import re
from pathlib import Path

import pytest

from pillgate.core.position import Span
from pillgate.plc.links.registers import MAP_WORDS, REPLY_OFFSET, RegisterMap
from pillgate.plc.links.simple import FROM_PLC_WORDS, PART_IDS, TO_PLC_WORDS, WORD, SimpleCodec, with_check
from pillgate.plc.protocol import Code, Counts, GateCommand, PlcCounters, ProtocolSession, Request, State
from pillgate.plc.reference.simple import SimpleHandshake
from tests.plc.links.outside_plc import SIMPLE_ST
from tests.plc.st_runner import NS_PER_MS, Runtime

SOURCE = SIMPLE_ST.read_text()
MANUAL = Path(__file__).parents[3] / "docs/handshake.md"
SCAN_MS, CYCLE_MS = 7, 100


class Station:
    """Both ends, joined by the PLC's memory, which outlasts a restart of either."""

    def __init__(self):
        self.runtime, self.memory = Runtime(SOURCE), [0] * MAP_WORDS
        self.counters = PlcCounters()
        self.results = []  # what the machine was given: the part's number and its bits
        self.restart_plc()
        self.restart_pc()
        self.settle()

    def restart_plc(self):
        self.plc = self.runtime.new("PG_SimpleHandshake")

    def restart_pc(self):
        self.codec, self.session = SimpleCodec(), ProtocolSession(1, self.counters)

    @property
    def time(self):
        return self.runtime.now_ms / 1000

    @property
    def passes(self):
        return [result for result in self.results if result[1]]

    def scan(self, times=1, trigger=False):
        for _ in range(times):
            self.runtime.now_ms += SCAN_MS
            self.runtime.invoke(self.plc, Trigger=trigger, CycleTime=CYCLE_MS * NS_PER_MS, Link=self.memory)
            assert self.plc.ResultValid or not self.plc.Pass
            if self.plc.ResultValid:
                self.results.append((self.plc.PartId, self.plc.Pass))

    def trigger(self):
        self.scan(trigger=True)
        self.scan()

    def message(self, part=None, lanes=(), healthy=True):
        codes = [Code.PASS if lane in lanes else Code.DEFECT for lane in range(16 if part is not None else 0)]
        commands = [GateCommand(lane, code, Span(part, part)) for lane, code in enumerate(codes)]
        return self.codec.encode_request(self.session.request(commands, self.time, healthy=healthy))

    def deliver(self, words):
        self.memory[: len(words)] = words
        self.scan()
        reply = self.codec.decode_reply(self.memory[REPLY_OFFSET:][:FROM_PLC_WORDS])
        return self.session.accept(reply, self.time)

    def exchange(self, *arguments, **options):
        return self.deliver(self.message(*arguments, **options))

    def settle(self):
        answers = [self.exchange(), self.exchange()]
        assert self.plc.Ready
        return answers


@pytest.fixture
def station():
    return Station()


def test_the_manual_shows_the_whole_program_and_it_is_short():
    assert SOURCE in re.findall(r"```iecst\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(SOURCE.splitlines()) < 50


def test_a_part_gets_its_bits_once_and_both_ends_count_them(station):
    station.trigger()
    assert station.exchange().state == State.AT_SPEED | State.READY | State.BUSY
    assert State.TAKEN in station.exchange(1, lanes=[0, 7, 8, 15]).state
    assert State.TAKEN not in station.exchange(1, lanes=[1]).state
    station.scan(30)
    assert station.results == [(1, 0x8181)]
    assert station.counters.totals == Counts(opened=4, sensed=1)


@pytest.mark.parametrize("part", [0, 1, 3, 2 + WORD, 2 + PART_IDS])
def test_an_answer_for_another_part_passes_nothing(station, part):
    station.trigger()
    station.trigger()
    assert station.plc.Overrun
    assert State.TAKEN not in station.exchange(part, lanes=[0]).state
    assert not station.passes


def test_a_late_answer_passes_nothing_and_the_machine_gets_a_reject_in_time(station):
    station.trigger()
    station.scan(CYCLE_MS // SCAN_MS)
    assert (station.results, station.plc.Overrun) == ([(1, 0)], True)
    assert State.TAKEN not in station.exchange(1, lanes=[0]).state
    assert not station.passes


def test_a_pc_that_is_not_healthy_is_not_ready_and_passes_nothing(station):
    station.trigger()
    answer = station.exchange(1, lanes=[0], healthy=False)
    assert not answer.state & (State.TAKEN | State.READY)
    assert not station.plc.Ready and not station.passes


def test_the_last_answer_of_a_killed_daemon_serves_no_later_part_even_after_a_wrap(station):
    station.trigger()
    station.exchange(1, lanes=[0])
    station.scan(250 // SCAN_MS + 2)
    assert not station.plc.Ready
    station.plc.PartId = PART_IDS - 1
    for _ in range(3):
        station.trigger()
        station.scan(CYCLE_MS // SCAN_MS)
    assert station.results == [(1, 1), (0, 0), (1, 0), (2, 0)]

    station.restart_pc()
    station.settle()
    station.trigger()
    station.exchange(3, lanes=[1])
    assert station.passes == [(1, 1), (3, 2)]
    assert (station.counters.totals.opened, station.counters.power_ups) == (2, 0)


@pytest.mark.parametrize("is_written", [True, False], ids=["left in memory", "still on its way"])
@pytest.mark.parametrize("keeps_memory", [True, False])
def test_a_restarted_plc_reuses_a_number_but_not_its_answer(station, is_written, keeps_memory):
    station.trigger()
    answer = station.message(1, lanes=[0])
    station.memory[:TO_PLC_WORDS] = answer if is_written else station.memory[:TO_PLC_WORDS]
    station.restart_plc()
    station.memory = station.memory if keeps_memory else [0] * MAP_WORDS
    station.trigger()
    assert station.plc.PartId == 1 and not station.plc.Ready
    assert station.deliver(answer).restarted  # so the tracker forgets the old part 1
    assert not station.passes and not station.plc.Ready
    assert station.counters.power_ups == 1

    station.settle()
    station.trigger()
    station.exchange(2, lanes=[3])
    assert station.passes == [(2, 8)]


def test_no_beat_can_be_taken_for_the_plcs_old_run_or_for_a_stopped_plcs_echo(station):
    request = station.session.request([], station.time, healthy=True)
    beats = {station.codec.encode_request(request)[0] for _ in range(WORD)}
    assert beats == set(range(1, WORD)) - {station.plc.Run, station.plc.Beat}


def mixtures(old, new):
    for mixed in itertools.product(*({one, other} for one, other in zip(old, new, strict=True))):
        if list(mixed) not in (old, new):
            yield list(mixed)


def test_no_mixture_of_two_answers_passes_anything(station):
    run, beat = station.plc.Run, station.plc.Beat % 30_000
    old = with_check([beat + 1, 1, run, 0, 1, 255, 255, beat + 1])
    new = with_check([beat + 2, 1, run, 0, 2, 0, 1, beat + 2])
    station.trigger()
    station.deliver(old)
    station.trigger()
    station.runtime.now_ms -= SCAN_MS
    for mixed in mixtures(old, new):
        station.memory[:TO_PLC_WORDS] = mixed
        station.scan()
        station.runtime.now_ms -= SCAN_MS  # so the cycle does not end meanwhile
    assert station.plc.Busy
    station.deliver(new)
    assert station.results == [(1, 0xFFFF), (2, 1)]


def test_no_mixture_of_two_replies_is_read():
    old, new = with_check([5, 9, 0, 32767, 0, 255, 6]), with_check([6, 9, 1, 0, 1, 3, 3])
    codec = SimpleCodec()
    assert codec.decode_reply(old) and codec.decode_reply(new)
    assert not any(map(codec.decode_reply, [*mixtures(old, new), [0] * FROM_PLC_WORDS]))


def test_the_full_handshakes_requests_are_not_taken(station):
    beat = station.plc.Beat
    for sequence in range(100):
        words = RegisterMap().encode_request(Request(0x1234ABCD, 0, sequence, sequence))
        station.memory[: len(words)] = [word - 0x10000 * (word >= WORD) for word in words]
        station.scan()
    assert station.plc.Beat == beat and not station.plc.Ready


@pytest.mark.parametrize("seed", range(3))
def test_the_python_reference_does_as_the_structured_text(station, seed):
    rng, reference = random.Random(seed), SimpleHandshake(CYCLE_MS / 1000)
    station.restart_plc()
    station.plc.PartId = reference.part_id = PART_IDS - 20
    station.plc.Passed = reference._passed = 65_500
    silent = 0
    for _ in range(1200):
        silent = 45 if rng.random() < 0.005 else max(0, silent - 1)
        if not silent and rng.random() < 0.4:
            part = rng.choice([None, reference.part_id, reference.part_id, reference.part_id - 1])
            words = station.message(part, rng.sample(range(16), 5), healthy=rng.random() < 0.9)
            size = rng.choice([TO_PLC_WORDS] * 9 + [5])
            station.memory[:size] = words[:size]
        station.scan(trigger=(trigger := rng.random() < 0.08))
        reply = reference.scan(station.time, station.memory, trigger=trigger)
        assert reply == station.memory[REPLY_OFFSET:][:FROM_PLC_WORDS]
        assert (reference.result_valid, reference.passes) == (station.plc.ResultValid, station.plc.Pass)
        station.session.accept(station.codec.decode_reply(reply), station.time)
    assert 20 < len(station.passes) < len(station.results)
