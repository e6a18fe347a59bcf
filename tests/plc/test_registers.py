from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from pillgate.plc.links.registers import MAP_WORDS, REPLY_OFFSET, RegisterMap, request_words
from pillgate.plc.protocol import MOST_VERDICTS, Code, Reply, Request, State, Verdict
from tests.plc.strategies import replies, requests_across_the_wrap

MAP = RegisterMap()


def in_registers(words):
    return [*words, *[0] * (MAP_WORDS - len(words))]


@given(requests_across_the_wrap, replies, st.builds(RegisterMap, high_word_first=st.booleans()))
def test_messages_survive_the_registers(request, reply, layout):
    assert layout.decode_request(in_registers(layout.encode_request(request))) == request
    assert layout.decode_reply(layout.encode_reply(reply)) == reply


@given(requests_across_the_wrap, requests_across_the_wrap)
def test_a_scan_never_sees_half_a_write(old, new):
    new = replace(new, sequence=(old.sequence + 1) % 2**16)
    before, words = in_registers(MAP.encode_request(old)), MAP.encode_request(new)
    for written in range(len(words)):
        assert MAP.decode_request(words[:written] + before[written:]) in (None, old, new)


def test_empty_registers_are_no_message():
    assert MAP.decode_request([0] * MAP_WORDS) is MAP.decode_reply([0] * 12) is None


def test_word_order_is_a_setting():
    reply = Reply(0, 0, 0, 0x12345678, State.NONE)
    assert MAP.encode_reply(reply)[5:7] == [0x1234, 0x5678]
    assert RegisterMap(high_word_first=False).encode_reply(reply)[5:7] == [0x5678, 0x1234]


def test_a_pass_out_of_reach_is_not_moved_to_another_place():
    far_apart = Request(1, 1, 1, 1, (Verdict(0, Code.PASS, 5, 9), Verdict(0, Code.PASS, 90_000, 9)))
    decoded = MAP.decode_request(in_registers(MAP.encode_request(far_apart)))
    assert [verdict.code for verdict in decoded.verdicts] == [Code.LATE, Code.PASS]


def test_the_largest_request_fits_modbus_and_the_map():
    assert request_words(MOST_VERDICTS) <= min(121, REPLY_OFFSET)
