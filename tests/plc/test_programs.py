"""What the reference, the C and the Structured Text must all do."""

from functools import partial

import pytest

from pillgate.plc.protocol import Code, Request, State, Verdict
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs
from tests.plc.c_gate import CGate
from tests.plc.comparing import st_gate, step


@pytest.mark.parametrize(("tail", "slipped"), [(26, True), (27, False), (33, False), (34, True)])
def test_both_programs_allow_just_the_set_slip(library, tail, slipped):
    settings = GateSettings(1, 30, slip=3, closing=9)
    for program in (partial(step, CGate(library, settings, 1, 0)), st_gate(settings, 1, 0)):
        program(Inputs(0), 0, Request(7, 0, 1, 0))
        program(Inputs(0), 0, Request(7, 2, 2, 1, (Verdict(0, Code.PASS, 10, 20),)))
        program(Inputs(12, gate_beams=1), 0, None)
        *_, reply = program(Inputs(tail), 0, None)
        assert (State.BELT_SLIP in reply.state) == slipped


@pytest.fixture(params=["reference", pytest.param("c", marks=pytest.mark.toolchain), "structured text"])
def holding(request):
    """Makes each program in turn, with its belt at 0 and one pass taken."""

    def make(start, length):
        arguments = GateSettings(1, most_step=10, rollback=5), 1, 0
        if request.param == "structured text":
            program = st_gate(*arguments)
        elif request.param == "c":
            program = partial(step, CGate(request.getfixturevalue("library"), *arguments))
        else:
            program = partial(step, GateController(*arguments))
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
        assert program(Inputs(counter, drive_stopped=True), now_ms, None)[0] == [is_open], now_ms


@pytest.mark.parametrize("scan_ms", [0.3, 1, 1.9, 2.5, 5, 10])
def test_every_program_keeps_its_passes_through_a_hard_stop_and_start(holding, scan_ms):
    program, counter = holding(5, 5000), 0.0
    for scan in range(1, round(240 / scan_ms)):
        counter += 9 * abs(1 - scan * scan_ms / 120)
        *_, reply = program(Inputs(int(counter), drive_stopped=True), int(scan * scan_ms), None)
    assert reply.counts.dropped == 0


def test_every_program_drops_its_passes_when_a_slow_belts_encoder_drops_out(holding):
    program = holding(500, 24)
    scans = [program(Inputs(min(scan, 10), drive_stopped=True), 5 * scan, None) for scan in range(17)]
    assert [reply.counts.dropped for *_, reply in scans] == [0] * 15 + [1] * 2


@pytest.mark.parametrize("drive_stopped", [False, True])
def test_every_program_keeps_its_passes_through_a_stop_from_a_crawl_only_if_the_drive_vouches_for_it(
    holding, drive_stopped
):
    program = holding(500, 24)
    scans = [
        program(Inputs(min(scan // 3, 5), drive_stopped=drive_stopped), 5 * scan, None) for scan in range(40)
    ]
    assert [reply.plc_run for *_, reply in scans] == [2] * 20 + [2 if drive_stopped else 3] * 20
    assert scans[-1][-1].counts.dropped == (not drive_stopped)


def test_every_program_drops_its_passes_when_the_drive_starts_and_the_counter_does_not(holding):
    program = holding(500, 24)
    scans = [program(Inputs(0, drive_stopped=scan <= 10), 5 * scan, None) for scan in range(17)]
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
