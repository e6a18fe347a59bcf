"""The sketch as docs/gateway.md sets it up, compiled for real chips and run on a simulated Mega 2560."""

import random
import re
from itertools import groupby
from pathlib import Path

import pytest
import yaml

from pillgate.config.model import parse_config
from pillgate.plc.protocol import LATCH_FLAGS, Code, Command, State, Verdict
from tests.kit import STATION
from tests.plc.avr_board import Mega, build_firmware, sketch_with, variable_sizes
from tests.plc.test_streams import COUNTS_PER_MM, LINES, SPEED_MM_MS, lay, spans, tablets_with, windows_for

pytestmark = pytest.mark.toolchain

# Port A has the outputs, port C the beams, and port L the switches.
GATEWAY = {
    "LANES": 4,
    "JET": True,
    "SLIP": 100,
    "CLOSING": 64,
    "GATE_PINS": [22, 23, 24, 25],
    "READY_PIN": 26,
    "GATE_BEAM_PINS": [37, 36, 35, 34],
    "CHUTE_BEAM_PINS": ["NO_PIN"] * 4,
    "AIR_OK_PIN": 49,
    "ACKNOWLEDGE_PIN": 48,
}
BAD = {3, 4}
ALL_LANES, READY = 0x0F, 0x10
NO_AIR, RELEASED = 0b01, 0b10
ALLOWED = {name: int(size) for name, size in re.findall(r"(\w+_BYTES\w*) = (\d+)", sketch_with())}


def exchange(board, *verdicts, **fields):
    board.send(*verdicts, **fields)
    board.run(15)
    return board.reply.state


def started(folder, **settings):
    """Its inputs float at first, which reads as low air."""
    board = Mega(folder, build_firmware(folder, "mega", **GATEWAY | settings))
    board.run(30)
    board.set_port("C", 0)
    board.set_port("L", RELEASED)
    exchange(board)
    assert (exchange(board) & LATCH_FLAGS, board.outputs("A") & READY) == (State.LOW_AIR, 0)
    board.set_port("L", 0)
    assert State.ACK_PRESSED in exchange(board)
    assert State.READY in exchange(board, command=Command.ACKNOWLEDGE)
    return board


def carry(board, windows, objects):
    """Every lane has the same tablets. Gives the outputs of each millisecond, by the belt's position."""
    waiting, outputs = sorted(windows, key=lambda window: window[1]), {}
    for ms in range(int((objects[-1][1] + 30) / SPEED_MM_MS)):
        mm = ms * SPEED_MM_MS
        board.set_port("C", ALL_LANES * any(front <= mm <= tail for front, tail in objects))
        if board.is_answered:
            assert State.TAKEN in board.reply.state
            due, waiting = waiting[:3], waiting[3:]
            counts = [
                (code, int(start * COUNTS_PER_MM), int((end - start) * COUNTS_PER_MM))
                for code, start, end in due
            ]
            board.send(*(Verdict(lane, *window) for window in counts for lane in range(4)))
        board.run(1, round(SPEED_MM_MS * COUNTS_PER_MM))
        outputs[mm] = board.outputs("A")
    return outputs


@pytest.fixture
def stream():
    """Eight tablets, 3 to 5 mm apart, of which the fourth and the fifth are bad."""
    fronts = lay(LINES["jet"], random.Random(0), 8)
    windows = windows_for(LINES["jet"], fronts, BAD)
    assert tablets_with(Code.PASS, windows, fronts) == {0, 1, 6, 7}
    return windows, spans(fronts), tablets_with(Code.PASS, windows, fronts)


@pytest.mark.parametrize("inverted", [False, True])
def test_the_gateway_rejects_the_bad_tablets_and_drops_ready_when_it_must(tmp_path, stream, inverted):
    board, (windows, objects, passed) = started(tmp_path, INVERTED=inverted), stream
    passing, rejecting = (ALL_LANES, 0) if inverted else (0, ALL_LANES)
    outputs = carry(board, windows, objects)
    for at in passed | BAD:
        front, tail = objects[at]
        levels = {level for mm, level in outputs.items() if front < mm < tail - 1}
        assert levels == {READY | (passing if at in passed else rejecting)}, at
    assert board.reply.counts.opened == 4 * len(passed)
    assert board.stack_bytes <= ALLOWED["STACK_BYTES"] * 0.6
    assert board.longest_loop_ms <= 7  # of the chip's time; it is the manual's plc.scan_ms
    board.run(260)
    assert board.outputs("A") == rejecting
    exchange(board)
    exchange(board)
    assert board.outputs("A") == READY | rejecting
    board.set_port("L", NO_AIR)
    board.run(5)
    assert board.outputs("A") == rejecting


@pytest.mark.parametrize("touch", [False, True])
def test_the_gateway_gives_one_pulse_for_each_reject_that_its_beam_can_tell_apart(tmp_path, stream, touch):
    board, (windows, objects, passed) = started(tmp_path, PULSE_MS=20), stream
    if touch:  # the first tablet that has no pass touches the last that has one
        objects[1] = objects[1][0], objects[2][0]
    outputs = carry(board, windows, objects)
    runs = [
        (level, [mm for mm, _ in some]) for level, some in groupby(outputs.items(), lambda one: one[1] & 1)
    ]
    pulses = [millimetres for level, millimetres in runs if level]
    rejects = [span for at, span in enumerate(objects) if at not in passed]
    assert len(pulses) == len(rejects)
    for pulse, (front, _) in zip(pulses, rejects, strict=True):
        assert 0 <= pulse[0] - front < 4
        assert 18 <= len(pulse) <= 23


@pytest.mark.parametrize(
    ("board", "lanes", "memory"), [("mega", 16, 8192), ("leonardo", 4, 2560), ("uno", 2, 2048)]
)
def test_a_board_that_the_sketch_accepts_has_the_stack_that_it_counts_on(tmp_path, board, lanes, memory):
    pins = {name: [4] * lanes for name in ("GATE_PINS", "GATE_BEAM_PINS", "CHUTE_BEAM_PINS")}
    settings = GATEWAY | pins | {"LANES": lanes, "PULSE_MS": 20}
    total, large = variable_sizes(build_firmware(tmp_path, board, f"-DPG_MOST_LANES={lanes}", **settings))
    assert total - large <= ALLOWED["OTHER_BYTES"] + ALLOWED["OTHER_BYTES_PER_LANE"] * lanes
    assert total + ALLOWED["STACK_BYTES"] <= memory


@pytest.mark.parametrize(
    ("board", "settings", "cure"),
    [
        ("uno", {}, "Lower PG_MOST_LANES"),
        ("mega", {"JET": True, "READY_PIN": 5}, "Set AIR_OK_PIN"),
        ("mega", {"JET": True, "AIR_OK_PIN": 5}, "stop the feeder by READY_PIN"),
        ("mega", {"PULSE_MS": 20}, "needs JET"),
        ("mega", {"INVERTED": True}, "only for JET"),
    ],
)
def test_the_compiler_refuses_too_little_memory_and_jets_that_could_fail_unseen(
    tmp_path, board, settings, cure
):
    with pytest.raises(AssertionError, match=cure):
        build_firmware(tmp_path, board, **settings)


def test_the_manuals_settings_compile_and_agree_with_its_station(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/gateway.md").read_text()
    settings = dict(re.findall(r"(?m)^const \w+ (\w+)(?:\[\])? = (.*);", manual))
    assert build_firmware(tmp_path, "mega", **settings).exists()
    values = yaml.safe_load(STATION) | yaml.safe_load(re.search(r"```yaml(.*?)```", manual, re.DOTALL)[1])
    config = parse_config(values, tmp_path)
    counts_per_ms = config.belt.max_speed_mm_s / 1000 / config.plc.mm_per_count
    error = config.gate.max_position_error_mm / config.plc.mm_per_count
    assert int(settings["SLIP"]) == round(error + config.plc.scan_ms * counts_per_ms)
    assert int(settings["CLOSING"]) == round((config.plc.scan_ms + config.gate.valve_ms) * counts_per_ms)
