import random
import subprocess
from binascii import crc_hqx
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from pillgate.plc.links import text
from pillgate.plc.protocol import LATCH_FLAGS, Code, Command, Request, State, Verdict
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs
from tests.plc.c_gate import SOURCES, CGate, compile_strictly
from tests.plc.comparing import (
    SETTINGS,
    WRAP,
    assert_all_reached,
    c_gate,
    compare_gates,
)

C_CODES = {Code.PASS: 1, Code.EMPTY: 2, Code.NEIGHBOUR: 3}


def test_the_c_controller_matches_the_reference(library):
    seen = Counter()
    for seed, settings in enumerate(SETTINGS * 2):
        seen.update(compare_gates(partial(c_gate, library), settings, seed, 1500))
    assert_all_reached(seen)


def test_a_lost_heartbeat_shuts_the_gate_and_the_clocks_wrap_does_not_revive_it(library):
    gate = CGate(library, GateSettings(1, 10), 1, 0)
    gate.hear(Request(7, 0, 1, 0))
    gate.hear(Request(7, 2, 2, 1, (Verdict(0, Code.PASS, 0, 100),)))
    assert [gate.scan(Inputs(5), ms / 1000) for ms in (250, 251, WRAP)] == [[True], [False], [False]]
    assert State.READY not in gate.reply().state


@pytest.mark.parametrize(
    "wrong", [{"lanes": 0}, {"lanes": 17}, {"most_step": 0}, {"rollback": -1}, {"slip": -1}, {"stall_ms": -1}]
)
def test_the_c_controller_refuses_settings_out_of_range(library, wrong):
    with pytest.raises(ValueError, match="refuses"):
        CGate(library, replace(GateSettings(1, 10), **wrong), 1, 0)


def test_the_c_controller_and_the_reference_start_with_the_latches_they_are_given(library):
    for make in (GateController, partial(CGate, library)):
        assert make(GateSettings(1, 10), 1, 0, State.BELT_SLIP).reply().state & LATCH_FLAGS == State.BELT_SLIP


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


@pytest.mark.toolchain
def test_the_c_parser_accepts_just_what_the_reference_does_under_the_sanitizers(tmp_path):
    flags = ["-std=c99", "-DHOST_FILTER", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    compile_strictly("cc", *flags, *SOURCES, "-o", tmp_path / "filter")
    rng = random.Random(0)
    stream = b"".join(damaged_line(rng) for _ in range(5000))
    expected = []
    for one in filter(None, map(text.decode_request, text.LineBuffer().feed(stream))):
        fields = [
            field for v in one.verdicts for field in (v.lane, C_CODES.get(v.code, 0), v.start, v.length)
        ]
        expected.append([one.pc_run, one.plc_run, one.sequence, one.heartbeat, one.command, *fields])
    done = subprocess.run([tmp_path / "filter"], input=stream, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [[int(field) for field in line.split()] for line in done.stdout.splitlines()] == expected
    assert 500 < len(expected) < 2500
