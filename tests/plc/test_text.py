import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from pillgate.plc.messages import Code, Reply, Request, Verdict
from pillgate.plc.text import LineBuffer, decode_reply, decode_request, encode_reply, encode_request


def bits(count):
    return st.integers(0, 2**count - 1)


verdicts = st.builds(Verdict, bits(4), st.sampled_from(Code), bits(32), bits(16))
requests = st.builds(
    Request, bits(32), bits(32), bits(16), bits(8), st.lists(verdicts, max_size=8).map(tuple)
)
replies = st.builds(Reply, bits(32), bits(32), bits(16), bits(32), st.booleans())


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


def test_the_manuals_examples_are_valid_lines():
    manual = (Path(__file__).parents[2] / "docs/plc.md").read_bytes()
    examples = re.findall(rb"^(?:PC|PLC) +([$!]\S+)", manual, re.MULTILINE)
    assert len(examples) >= 4
    assert all(decode_request(line) or decode_reply(line) for line in examples)
