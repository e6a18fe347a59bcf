import re
from binascii import crc_hqx
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from pillgate.plc.links.text import LineBuffer, decode_reply, decode_request, encode_reply, encode_request
from tests.plc.strategies import replies, requests


@given(requests, replies, st.binary(max_size=300), st.integers(1, 50))
def test_messages_survive_leading_noise_and_any_chopping(request, reply, noise, size):
    stream, buffer = (
        noise + encode_request(request) + encode_reply(reply).replace(b"\n", b"\r\n"),
        LineBuffer(),
    )
    lines = [line for at in range(0, len(stream), size) for line in buffer.feed(stream[at : at + size])]
    assert list(filter(None, map(decode_request, lines))) == [request]
    assert list(filter(None, map(decode_reply, lines))) == [reply]


@given(requests)
def test_no_flipped_bit_and_no_lost_byte_goes_unnoticed(request):
    line = encode_request(request)[:-1]
    for at, byte in enumerate(line):
        for damage in [b"", *(bytes([byte ^ 1 << bit]) for bit in range(8))]:
            assert decode_request(line[:at] + damage + line[at + 1 :]) is None


@settings(max_examples=600)
@given(
    requests, st.lists(st.tuples(st.integers(0, 200), st.integers(0, 4), st.binary(max_size=4)), max_size=3)
)
def test_fuzzed_lines_with_a_right_crc_decode_to_exactly_what_they_say_or_to_nothing(request, edits):
    body = encode_request(request)[:-6]
    for at, cut, patch in edits:
        body = body[:at] + patch + body[at + cut :]
    line = b"%s*%04X" % (body, crc_hqx(body, 0xFFFF))
    assert decode_reply(line) is None
    if decoded := decode_request(line):
        assert encode_request(decoded) == line + b"\n"


def test_the_manuals_examples_are_valid_lines():
    manual = (Path(__file__).parents[2] / "docs/reference/protocol.md").read_bytes()
    examples = re.findall(rb"^(?:PC|PLC) +([$!]\S+)", manual, re.MULTILINE)
    assert len(examples) >= 4
    assert all(decode_request(line) or decode_reply(line) for line in examples)
