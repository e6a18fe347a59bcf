"""What the links put up with, what they say of the rest, and that their advice cures it."""

import random
import re
import struct

import pytest

from pillgate.plc.links.registers import RegisterMap
from pillgate.plc.protocol import Code, Verdict
from tests.plc.links.quirky import LINKS, QuirkyPlc, converse, plain, with_crc

MODES = [*((kind, {}) for kind in LINKS), ("rtu", {"function_23": False}), ("tcp", {"function_23": False})]
TOLERATED = {
    "plain": plain,
    "a byte before": lambda _, reply: [(0, b"\xff" + reply)],
    "the start of a reply before": lambda _, reply: [(0, b"\x01\x03\x18\x01\x17" + reply)],
    "a byte after": lambda _, reply: [(0, reply + b"\0")],
    "a byte between": lambda _, reply: [(0, reply), (1, b"\0")],
    "a gateway's greeting": lambda _, reply: [(0, b"www.example.com!\r\n"), (0, reply)],
    "an echo": lambda request, reply: [(-1, request), (0, reply)],
    "an echo in pieces": lambda request, reply: [(-1, request[:8]), (0, request[8:]), (2, reply)],
    "pieces": lambda _, reply: [(0, reply[:1]), (1, reply[1:7]), (2, reply[7:-1]), (4, reply[-1:])],
    "each reply twice": lambda _, reply: [(0, reply), (0, reply)],
}
TCP_HEADERS = {
    "id 0": lambda reply: bytes(2) + reply[2:],
    "id 1": lambda reply: b"\0\1" + reply[2:],
    "id plus 1": lambda reply: (int.from_bytes(reply[:2]) + 1).to_bytes(2) + reply[2:],
    "id swapped": lambda reply: reply[1::-1] + reply[2:],
    "unit 255": lambda reply: reply[:6] + b"\xff" + reply[7:],
    "the request's length": lambda reply: reply[:5] + b"\6" + reply[6:],
    "a CRC": lambda reply: reply[:5] + bytes([reply[5] + 2]) + with_crc(reply[6:]),
}


def assert_works(link, sent, heard):
    assert (link.errors, link.last_error) == (0, None)
    assert len(heard) >= sent - 2 > 5


@pytest.mark.parametrize(("kind", "keys"), MODES)
@pytest.mark.parametrize("quirk", TOLERATED)
def test_a_quirk_of_the_wire_costs_no_reply(kind, keys, quirk):
    assert_works(*converse(QuirkyPlc(kind, TOLERATED[quirk]), ms=300, **keys))


@pytest.mark.parametrize("header", TCP_HEADERS)
def test_a_wrong_tcp_header_costs_no_reply(header):
    assert_works(*converse(QuirkyPlc("tcp", lambda _, reply: [(0, TCP_HEADERS[header](reply))])))


def test_the_echo_of_a_write_is_not_taken_for_its_reply():
    # At this address the reply's CRC is the write's byte count, and the high byte of its sequence.
    replies = (with_crc(struct.pack(">2B2H", 1, 16, base, 11)) for base in range(65000))
    base, _, high_byte = next(struct.unpack(">2xH2x2B", reply) for reply in replies if reply[6] == 22)
    asked, answered = [], []

    def echo(request, reply):
        asked.append(plc.ms)
        answered.append(plc.ms + 20)
        return [(-1, request[:8]), (1, request[8:]), (20, reply)]

    plc = QuirkyPlc("rtu", echo, base=base, reply_at=base + 110)
    keys = {"register_base": base, "function_23": False, "turnaround_ms": 22}
    _, _, heard = converse(plc, first_sequence=(high_byte << 8) - 2, **keys)
    assert len(heard) > 5
    assert all(request > reply for request, reply in zip(asked[1:], answered, strict=False))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scans_before_reading", [False, True])
@pytest.mark.parametrize(("kind", "keys"), [*MODES, ("tcp", {"ids": False})])
def test_no_mix_of_delay_repeats_loss_and_damage_makes_a_time_wrong(kind, keys, scans_before_reading, seed):
    """`converse` holds each reply's counter against the time that the link gives for it."""
    keys = dict(keys)
    has_ids = keys.pop("ids", True)
    rng, earlier = random.Random(seed), [b""]

    def hostile(_, reply):
        reply = reply if has_ids else bytes(2) + reply[2:]
        earlier.append(reply)
        if plc.ms > 1500 or rng.random() < 0.75:
            return [(0, reply)]
        at = rng.randrange(len(reply))
        return rng.choice(
            [
                [],
                [(rng.randrange(30, 130), reply)],
                [(0, reply), (rng.randrange(4, 14), reply)],
                [(0, earlier[-2]), (rng.randrange(4, 20), reply)],
                [(0, reply[:at]), (rng.randrange(60), reply[at:])],
                [(0, reply[:at] + bytes([reply[at] ^ 1 << rng.randrange(8)]) + reply[at + 1 :])],
                [(0, rng.randbytes(20) + reply)],
            ]
        )

    plc = QuirkyPlc(kind, hostile, scans_before_reading=scans_before_reading)
    link, _, heard = converse(plc, ms=2100, **keys)
    assert link.errors > 3
    assert sum(reply.counter < 1500 for reply in heard) > 5
    assert sum(reply.counter > 1850 for reply in heard) > 8


@pytest.mark.parametrize("kind", ["rtu", "gateway"])
def test_a_repeated_reply_does_not_leave_the_link_one_behind(kind):
    replies = []

    def repeat_then_lag(_, reply):
        replies.append(reply)
        return [(0, replies[-2] if 200 < plc.ms < 400 else reply)]

    plc = QuirkyPlc(kind, repeat_then_lag, scans_before_reading=True, turnaround_ms=8)
    assert converse(plc, turnaround_ms=8)[2][-1].counter > 550


def test_an_old_read_does_not_prove_that_no_reply_is_on_its_way():
    """A gateway gives out old replies: a repeat, the very first read, and then the one that it held back."""
    replies = []

    def from_its_store(_, reply):
        replies.append(reply)
        return [(0, replies[{10: 8, 11: 0, 12: 9}.get(len(replies), -1)])]

    plc = QuirkyPlc("rtu", from_its_store, scans_before_reading=True)
    assert converse(plc)[2][-1].counter > 550


@pytest.mark.parametrize("kind", ["rtu", "tcp"])
def test_after_a_lost_reply_a_read_goes_first_and_the_lost_requests_echo_gives_no_counter(kind):
    """The program stops just after that echo, so its counter is a whole time-out old."""
    functions = []

    def lose_one(request, reply):
        functions.append(request[1 if kind == "rtu" else 7])
        return [] if len(functions) == 10 else [(0, reply)]

    def counter(ms):
        plc.runs = len(functions) < 10
        return ms

    plc = QuirkyPlc(kind, lose_one)
    plc.counter = counter
    assert len(converse(plc)[2]) > 5
    assert functions[9:12] == [23, 3, 23]


def test_of_two_different_replies_to_one_request_neither_is_taken():
    replies = []

    def with_an_older_one(_, reply):
        replies.append(reply)
        return [(0, reply + replies[5] if len(replies) == 10 else reply)]

    link, _, _ = converse(QuirkyPlc("rtu", with_an_older_one))
    assert (link.errors, link.last_error.startswith("a reply came after")) == (1, True)


def sends(change):
    return {"quirk": lambda _, reply: [(0, change(reply))]}


def swapped(reply):
    return [word >> 8 | (word & 0xFF) << 8 for word in RegisterMap().encode_reply(reply)]


# The PLC, what must be said of it, and the keys that cure it.
CURABLE = {
    "another unit": ("rtu", {"unit": 7}, "nothing came; .* plc.device_id", {"device_id": 7}),
    "unit 0": ("tcp", {"unit": 0}, "is open, but nothing came; check plc.device_id", {"device_id": 0}),
    "late on RTU": (
        "rtu",
        {"turnaround_ms": 45},
        "after the 40 ms.* plc.turnaround_ms",
        {"turnaround_ms": 46},
    ),
    "late on TCP": (
        "tcp",
        {"turnaround_ms": 45},
        "after the 40 ms.* plc.turnaround_ms",
        {"turnaround_ms": 46},
    ),
    "very late": ("rtu", {"turnaround_ms": 90}, "after the 40 ms.* plc.turnaround_ms", {"turnaround_ms": 91}),
    "late text": (
        "text",
        {"turnaround_ms": 60},
        "after the 47 ms.* plc.turnaround_ms",
        {"turnaround_ms": 61},
    ),
    "refuses 23": (
        "tcp",
        {"functions": {3, 16}},
        "exception 1.* plc.function_23: false",
        {"function_23": False},
    ),
    "ignores 23": (
        "rtu",
        {"functions": {3, 16}, "refuses": False},
        "a read was answered.* plc.function_23: false",
        {"function_23": False},
    ),
    "map moved": (
        "rtu",
        {"base": 40, "reply_at": 150},
        "at 110; check plc.register_base",
        {"register_base": 40},
    ),
    "reply moved": ("tcp", {"reply_at": 400}, "at 110; .* plc.reply_base", {"reply_base": 400}),
    "inputs": (
        "tcp",
        {"reply_function": 4},
        "all zero; .* plc.reply_registers",
        {"reply_registers": "input"},
    ),
    "only inputs": (
        "rtu",
        {"reply_function": 4, "functions": {4, 16}, "reply_at": 0},
        "exception 1.* set plc.reply_registers: input",
        {"reply_registers": "input", "reply_base": 0},
    ),
    "slow scan": ("tcp", {"lag_ms": 15}, "later than one scan of 5 ms; raise plc.scan_ms", {"scan_ms": 20}),
}


@pytest.mark.parametrize("case", CURABLE)
def test_a_fault_is_named_and_its_advice_cures_it(case):
    kind, traits, said, cure = CURABLE[case]
    link, sent, heard = converse(QuirkyPlc(kind, **traits), ms=900)
    assert re.search(said, link.last_error)
    assert len(heard) < sent / 2 or link.errors > sent / 2
    assert_works(*converse(QuirkyPlc(kind, **traits), ms=1200, **cure))


@pytest.mark.parametrize(("plc", "configured"), [("gateway", "tcp"), ("tcp", "gateway")])
def test_silence_after_the_wrong_framing_names_its_key(plc, configured):
    assert "plc.rtu_over_tcp" in converse(QuirkyPlc(plc), configured)[0].last_error


def test_a_batch_that_is_too_long_for_the_plc_is_named():
    verdicts = (Verdict(0, Code.UNPROVEN, 0, 0),) * 8
    assert "lower plc.batch" in converse(QuirkyPlc("tcp", most_written=32), verdicts=verdicts)[0].last_error
    assert_works(*converse(QuirkyPlc("tcp", most_written=32), verdicts=verdicts[:7]))


NAMED = [
    ("rtu", sends(lambda reply: with_crc(b"\7" + reply[1:-2])), "from unit 7, not 1; set plc.device_id: 7"),
    ("rtu", sends(lambda reply: reply[:-2] + reply[:-3:-1]), "29 bytes came (01 03 18 "),
    ("rtu", sends(lambda reply: reply[:-1] + bytes([reply[-1] ^ 1])), "a wrong CRC; check the cable"),
    ("rtu", sends(lambda reply: reply[:17]), "only the start of a reply"),
    ("rtu", sends(lambda _: b"\x00\xf8\x80\xfe"), "(00 F8 80 FE) that are not Modbus; check plc.baud"),
    ("rtu", {"quirk": lambda request, _: [(0, request)]}, "only the echo of the request came"),
    ("rtu", {"runs": False}, "all zero; check that the PLC runs its program"),
    ("rtu", {"encode": swapped}, "bytes swapped"),
    ("rtu", {"encode": lambda reply: [*RegisterMap().encode_reply(reply)[1:], 0]}, "counts from 0"),
    ("tcp", sends(lambda _: b"HTTP/1.1 400 Bad Request\r\n"), '("HTTP/1.1 400 Bad Request") that are not'),
    ("tcp", sends(lambda reply: with_crc(reply[6:])), "set plc.rtu_over_tcp: true"),
    ("tcp", sends(lambda reply: reply[:4] + b"\0\3\1\x83\x0b"), "exception 11, no reply behind the gateway"),
    ("gateway", sends(lambda reply: b"\1\0\0\0\0\x1b" + reply[:-2]), "remove plc.rtu_over_tcp"),
    ("text", sends(lambda _: b""), "nothing came; check the cable"),
    ("text", sends(lambda _: b"Grbl 1.1h ['$' for help]\r\n"), '("Grbl 1.1h'),
    ("text", sends(lambda reply: reply.lower()), "a wrong CRC or form"),
    ("text", sends(lambda reply: reply[:30]), "only the start of a reply"),
    ("text", sends(lambda reply: reply[:-1] + b"\r"), "no line feed"),
    ("text", {"quirk": lambda request, _: [(0, request)]}, "only the echo of the request came"),
]


@pytest.mark.parametrize(("kind", "traits", "said"), NAMED, ids=[said for *_, said in NAMED])
def test_what_came_in_place_of_a_reply_is_named(kind, traits, said):
    link, _, heard = converse(QuirkyPlc(kind, **traits), ms=200)
    assert said in link.last_error
    assert not heard


@pytest.mark.parametrize("function_23", [True, False])
def test_a_program_that_stops_behind_a_working_server_is_named_before_the_alarm(function_23):
    def stop(_, reply):
        plc.runs = plc.ms < 200
        return [(0, reply)]

    plc = QuirkyPlc("tcp", stop)
    link, _, heard = converse(plc, ms=440, function_23=function_23)
    assert "its program takes no request; check that the PLC is in RUN" in link.last_error
    assert 180 < heard[-1].counter < 215


def test_an_old_fault_does_not_explain_a_new_silence():
    def garble_then_die(_, reply):
        return [(0, b"\xfe" * 9 if plc.ms < 50 else reply)] if plc.ms < 300 else []

    plc = QuirkyPlc("rtu", garble_then_die)
    assert converse(plc, ms=500)[0].last_error.startswith("nothing came")
