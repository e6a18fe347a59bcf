"""The reference gate alone, at the edges of each of its rules."""

from functools import partial

import pytest

from pillgate.plc.protocol import LATCH_FLAGS, Code, Command, Counts, Request, State, Verdict
from pillgate.plc.reference.gate import (
    DeadReckoning,
    DropOutWatch,
    GateController,
    GateSettings,
    Inputs,
)

AT_REST = State.AT_SPEED | State.STREAMS
SENSORS = {"slip": 10, "closing": 20, "confirm": 50}


def window(start=100, length=100, lane=1, code=Code.PASS):
    return Verdict(lane, code, start, length)


def latched(alarm):
    return partial(GateController, latched=alarm)


class Gate:
    """Three lanes, and a PC that answers every scan with a heartbeat."""

    def __init__(self, *passes, make=GateController, **settings):
        self.plc = make(GateSettings(**{"lanes": 3, "most_step": 300} | settings), 7, 0)
        self.ms, self.sequence = 5000, 0
        self.scan(0)
        self.scan(0)
        self.run = self.plc.reply().plc_run
        assert not passes or self.tell(*passes)

    def tell(self, *verdicts, command=Command.NONE):
        self.sequence += 1
        run = self.plc.reply().plc_run
        self.plc.hear(Request(1, run, self.sequence, self.sequence % 256, verdicts, command))
        return State.TAKEN in self.plc.reply().state

    def scan(self, counter, ms=0, **inputs):
        """The lanes whose gates are energised."""
        self.ms += ms
        gates = self.plc.scan(Inputs(counter % 2**32, **{"air_ok": True} | inputs), self.ms / 1000)
        self.tell()
        return [lane for lane, is_open in enumerate(gates) if is_open]

    def carry(self, *objects, to, lane=1):
        """Each object breaks the gate's beam from one count to another."""
        for start, end in objects:
            self.scan(start, gate_beams=1 << lane)
            self.scan(end)
        self.scan(to)
        return self.alarms

    def run_up(self):
        """To 300, at 10 counts a millisecond."""
        for counter in 100, 200, 300:
            self.scan(counter, ms=10)
        return self

    @property
    def alarms(self):
        return self.plc.reply().state & LATCH_FLAGS

    @property
    def counts(self):
        return self.plc.reply().counts

    @property
    def is_void(self):
        return self.plc.reply().plc_run != self.run


def reckoning_after(*strides, stall_ms=20):
    """Each stride is counts and milliseconds. The last ends at time 0."""
    reckoning, now_ms = DeadReckoning(stall_ms), -sum(ms for _, ms in strides)
    reckoning.follow(1, now_ms)
    for counts, ms in strides:
        now_ms += ms
        reckoning.follow(counts, now_ms)
    return reckoning


def test_a_gate_is_open_from_the_first_count_of_its_window_to_the_last():
    gate = Gate(window(), closing=20)
    assert [gate.scan(counter) for counter in (99, 100, 200, 201)] == [[], [1], [1], []]


def test_only_a_window_of_no_length_opens_a_gate_on_a_standing_belt():
    assert Gate(window(0, 0, lane=0), window(0, 1)).scan(0) == [0]


def test_a_window_is_counted_as_used_once_when_the_belt_is_past_it():
    gate = Gate(window(), window(120), closing=30)
    for counter, opened in (200, 0), (201, 1), (202, 1), (221, 2), (400, 2):
        gate.scan(counter)
        assert gate.counts == Counts(opened=opened)


def test_voiding_counts_only_the_unused_windows_as_dropped():
    gate = Gate(window(), window(300), window(300, lane=0), window(300, lane=2), closing=20)
    gate.scan(210)
    gate.scan(0)
    assert gate.counts == Counts(opened=1, dropped=3)


@pytest.mark.parametrize(
    ("verdict", "is_taken"),
    [
        (window(50), True),
        (window(49), False),
        (window(lane=2), True),
        (window(lane=3), False),
        (window(lane=4), False),
        (Verdict(9, Code.DEFECT, 0, 0), True),
    ],
)
def test_a_pass_is_taken_only_for_a_lane_that_exists_and_a_window_not_yet_begun(verdict, is_taken):
    gate = Gate()
    gate.scan(50)
    assert gate.tell(verdict) == is_taken


@pytest.mark.parametrize(("more", "is_taken"), [(3, True), (4, False)])
def test_a_lane_holds_sixteen_windows_counting_those_of_the_request(more, is_taken):
    assert Gate(*[window()] * 13).tell(*[window()] * more, window(lane=0)) == is_taken


@pytest.mark.parametrize(
    ("settings", "counter", "has_room"),
    [({"closing": 20}, 220, False), ({"closing": 20}, 221, True), ({}, 201, True)],
)
def test_a_window_is_kept_until_its_gate_has_closed(settings, counter, has_room):
    gate = Gate(*[window()] * 16, **settings)
    gate.scan(counter)
    assert gate.tell(window(400)) == has_room


@pytest.mark.parametrize(
    ("settings", "step", "is_void"),
    [
        ({}, 300, False),
        ({}, 301, True),
        ({}, -1, True),
        ({"rollback": 10}, -10, False),
        ({"rollback": 10}, -11, True),
    ],
)
def test_a_step_that_no_belt_could_make_voids_the_passes(settings, step, is_void):
    gate = Gate(window(400), **settings)
    gate.scan(step)
    assert (gate.is_void, gate.counts.dropped) == (is_void, is_void)
    assert gate.plc.reply().counter == (step % 2**32 if is_void else max(0, step))


def test_a_jump_of_the_counter_is_no_sign_that_the_belt_moves():
    gate = Gate()
    gate.scan(1000)
    assert gate.tell(window(1000))
    assert (gate.scan(1000), gate.scan(1001)) == ([], [1])


def test_a_change_of_speed_voids_the_passes_once_each_way():
    gate = Gate()
    for at_speed in False, True:
        gate.tell(window())
        gate.scan(0, at_speed=at_speed)
        assert (State.AT_SPEED in gate.plc.reply().state) == at_speed
    gate.tell(window())
    assert (gate.scan(150), gate.counts.dropped) == ([1], 2)


def test_the_first_scan_keeps_the_run_and_senses_what_is_already_in_a_gate():
    plc = GateController(GateSettings(1, 300, **SENSORS), 7, 5000)
    plc.scan(Inputs(5000, gate_beams=1), 0)
    assert (plc.reply().plc_run, plc.reply().state, plc.reply().counts.sensed) == (7, AT_REST, 1)


def test_a_latch_kept_over_a_power_cut_keeps_the_gates_shut():
    gate = Gate(make=latched(State.BELT_SLIP))
    assert (gate.tell(window()), gate.alarms) == (False, State.BELT_SLIP)


def test_a_gate_shuts_in_the_very_scan_that_latches_an_alarm():
    gate = Gate(window(), window(lane=0), **SENSORS)
    assert gate.scan(120, gate_beams=0b10) == [0, 1]
    assert gate.scan(130) == []


def test_a_gate_shuts_when_the_belt_would_have_left_its_window_though_the_encoder_died():
    gate = Gate(window(250)).run_up()
    assert (gate.scan(300, ms=5), gate.scan(300, ms=1)) == ([1], [])


@pytest.mark.parametrize(("most_step", "is_void"), [(723, True), (724, False)])
def test_a_stop_too_sudden_for_a_belt_voids_the_passes_even_with_the_drive_stopped(most_step, is_void):
    gate = Gate(window(900), most_step=most_step).run_up()
    gate.scan(300, ms=21, drive_stopped=True)
    assert gate.is_void == is_void


@pytest.mark.parametrize(
    ("ms", "inputs", "is_void"), [(20, {}, False), (21, {}, True), (21, {"drive_stopped": True}, False)]
)
def test_a_counter_that_stands_under_a_running_drive_voids_the_passes(ms, inputs, is_void):
    gate = Gate(window())
    gate.scan(1)
    gate.scan(1, ms, **inputs)
    assert gate.is_void == is_void


@pytest.mark.parametrize(("ms", "is_void"), [(4000, False), (4001, True)])
def test_a_long_stall_is_timed_to_the_millisecond_too(ms, is_void):
    gate = Gate(stall_ms=4000)
    gate.scan(1)
    gate.scan(1, ms)
    assert gate.is_void == is_void


def test_a_drop_out_is_told_once_and_only_of_a_belt_that_has_moved():
    watch = DropOutWatch(stall_ms=20)
    scans = [(0, 100), (1, 200), (-1, 210), (0, 220), (0, 221), (0, 300), (2, 400), (0, 810)]
    assert [ms for advance, ms in scans if watch.has_dropped_out(advance, ms, drive_stopped=False)] == [
        221,
        810,
    ]


def test_the_belt_is_reckoned_to_keep_its_speed_until_it_has_stalled():
    reckoning = reckoning_after((100, 10), (100, 10))
    assert [reckoning.follow(0, ms) for ms in (0, 5, 20)] == [(0, 0), (50, 36), (200, 172)]
    assert reckoning.is_moving
    assert [reckoning.follow(0, ms) for ms in (21, 22)] == [(210, 4 * 181), (0, 0)]
    assert not reckoning.is_moving


def test_rolling_back_is_not_moving():
    reckoning = DeadReckoning(20)
    assert (reckoning.follow(-1, 5), reckoning.is_moving) == ((0, 0), False)


def test_no_speed_is_reckoned_from_a_single_stride():
    assert reckoning_after((100, 10)).follow(0, 15) == (0, 0)


def test_a_last_stride_cut_short_by_a_dying_encoder_does_not_lower_the_speed():
    reckoning = reckoning_after((100, 10))
    assert [reckoning.follow(counts, ms)[0] for counts, ms in ((30, 10), (0, 15))] == [70, 120]


@pytest.mark.parametrize(("counts", "lead"), [(45, 39), (44, 156)])
def test_a_stride_at_under_half_the_speed_goes_on_and_does_not_set_the_speed(counts, lead):
    assert reckoning_after((100, 10), (counts, 10), (10, 6)).follow(0, 5)[0] == lead


def test_counts_within_one_millisecond_are_one_stride():
    assert reckoning_after((60, 10), (40, 0), (100, 10)).follow(0, 5) == (50, 36)
    assert reckoning_after((10, 0), (10, 1)).follow(0, 5) == (50, 20)


def test_the_reckoning_is_bounded_so_that_it_fits_32_bits():
    reckoning = reckoning_after((10**6, 10**5), (10**6, 10**5), stall_ms=10**6)
    assert reckoning.follow(0, 10**5)[0] == 0xFFFF
    assert reckoning_after((60_000, 10**5), (60_000, 5000), stall_ms=10**6).follow(0, 10**5)[0] == 30_000
    assert reckoning_after((60_000, 1), (60_000, 1)).follow(0, 21)[1] == 4 * 0xFFFF


@pytest.mark.parametrize(
    ("objects", "alarm"),
    [
        ([(100, 190)], State.NONE),
        ([(200, 210)], State.NONE),
        ([(120, 189)], State.BELT_SLIP),
        ([(120, 211)], State.BELT_SLIP),
        ([(99, 200)], State.PASS_MET_NOTHING),
        ([(201, 205)], State.PASS_MET_TWO),
        ([(120, 192), (195, 205)], State.PASS_MET_TWO),
        ([(120, 200), (220, 230)], State.PASS_MET_TWO),
        ([(120, 200), (221, 230)], State.NONE),
        ([(50, 60), (120, 200)], State.NONE),
    ],
)
@pytest.mark.parametrize("lane", [0, 2])
def test_a_pass_must_meet_one_object_whose_tail_is_at_the_windows_end(objects, alarm, lane):
    gate = Gate(window(lane=lane), slip=10, closing=20)
    assert gate.carry(*objects, to=400, lane=lane) == alarm
    assert gate.counts.sensed == len(objects)


def test_an_object_that_is_still_in_the_gate_well_after_its_window_has_slipped():
    gate = Gate(window(), **SENSORS)
    for counter, alarm in (120, State.NONE), (210, State.NONE), (211, State.BELT_SLIP):
        gate.scan(counter, gate_beams=0b10)
        assert (gate.alarms, gate.counts.sensed) == (alarm, 1)


def test_windows_that_overlap_are_met_in_the_order_in_which_they_began():
    gate = Gate(window(140), window(100), **SENSORS)
    assert gate.carry((150, 200), (205, 240), to=400) == State.NONE


def test_a_beam_tells_of_its_own_lane_only():
    gate = Gate(**SENSORS)
    gate.scan(10, gate_beams=0b010)
    gate.scan(20, chute_beams=0b101)
    assert (gate.counts.sensed, gate.carry(to=61)) == (1, State.REJECT_NOT_CONFIRMED)


def test_gates_without_sensors_heed_no_beam():
    gate = Gate(window())
    assert (gate.carry((120, 130), (140, 150), to=400), gate.counts.sensed) == (State.NONE, 0)


def test_a_beam_is_heeded_on_a_standing_belt_but_not_while_it_is_rolled_back():
    gate = Gate(rollback=10, **SENSORS)
    gate.scan(50)
    for counter, sensed in (49, 0), (50, 1):
        gate.scan(counter, gate_beams=0b10)
        assert gate.counts.sensed == sensed


def test_a_reject_must_show_in_its_chute_within_the_distance():
    gate = Gate(**SENSORS)
    assert gate.carry((100, 110), (130, 140), to=150) == State.NONE
    assert gate.carry(to=151) == State.REJECT_NOT_CONFIRMED


@pytest.mark.parametrize("lane", [0, 2])
@pytest.mark.parametrize(
    ("chute", "alarm"),
    [
        ([1, 0, 1], State.NONE),
        ([1, 1, 1], State.REJECT_NOT_CONFIRMED),
        ([0, 0, 1], State.REJECT_NOT_CONFIRMED),
    ],
)
def test_each_object_in_the_chute_confirms_the_oldest_reject_and_no_other(chute, alarm, lane):
    gate = Gate(**SENSORS)
    gate.carry((100, 110), (130, 140), to=140, lane=lane)
    for beam in chute:
        gate.scan(145, chute_beams=beam << lane)
    assert (gate.carry(to=180), gate.carry(to=181)) == (State.NONE, alarm)


@pytest.mark.parametrize(("confirmed", "alarm"), [(15, State.REJECT_NOT_CONFIRMED), (16, State.NONE)])
def test_a_lane_waits_for_sixteen_rejects_at_most(confirmed, alarm):
    gate = Gate(**SENSORS)
    gate.carry(*[(100, 100)] * 17, to=100)
    for beams in [0b10, 0] * confirmed:
        gate.scan(100, chute_beams=beams)
    assert gate.carry(to=200) == alarm


def test_an_object_that_was_in_the_chute_before_a_reject_confirms_nothing_by_leaving():
    gate = Gate(**SENSORS)
    gate.scan(90, chute_beams=0b10)
    gate.scan(100, gate_beams=0b10, chute_beams=0b10)
    gate.scan(110)
    assert gate.carry(to=151) == State.REJECT_NOT_CONFIRMED


def test_a_later_reject_keeps_its_own_distance_once_a_missing_one_has_been_acknowledged():
    gate = Gate(**SENSORS)
    assert gate.carry((100, 110), (130, 140), to=151) == State.REJECT_NOT_CONFIRMED
    gate.tell(command=Command.ACKNOWLEDGE)
    assert (gate.carry(to=180), gate.carry(to=181)) == (State.NONE, State.REJECT_NOT_CONFIRMED)


@pytest.mark.parametrize(
    ("beams_before", "counter", "beams", "alarms"),
    [
        (0b001, 215, 0b010, State.BELT_SLIP | State.PASS_MET_TWO),
        (0b010, 215, 0b001, State.PASS_MET_TWO | State.BELT_SLIP),
        (0b001, 221, 0b001, State.BELT_SLIP | State.PASS_MET_NOTHING),
    ],
)
def test_alarms_of_two_lanes_in_one_scan_are_both_latched(beams_before, counter, beams, alarms):
    gate = Gate(window(lane=0), window(lane=1), **SENSORS)
    gate.scan(120, gate_beams=beams_before)
    gate.scan(counter, gate_beams=beams)
    assert gate.alarms == alarms


def test_a_missing_reject_does_not_wipe_an_earlier_alarm():
    gate = Gate(make=latched(State.DEFECT_RUN), **SENSORS)
    assert gate.carry((100, 110), to=151) == State.DEFECT_RUN | State.REJECT_NOT_CONFIRMED
