import os
import select
from contextlib import closing

import pytest

from pillgate.core.clock import now
from pillgate.core.errors import BadInput
from pillgate.plc.messages import Reply, Request
from pillgate.plc.serial_link import SerialLink
from pillgate.plc.text import decode_request, encode_reply
from pillgate.rig.devices import Cable
from tests.kit import wait_for

REQUEST, REPLY = Request(1, 2, 3, 4), Reply(1, 2, 3, 500, True)


@pytest.fixture
def cable(tmp_path):
    return Cable(tmp_path / "port")


@pytest.fixture
def link(cable, tmp_path):
    with closing(SerialLink(tmp_path / "port", 9600)) as link:
        yield link


def heard(cable):
    return select.select([cable.end], [], [], 0.05)[0] and decode_request(os.read(cable.end, 999).rstrip())


def test_an_exchange_brackets_the_counter_even_on_a_port_that_outruns_its_baud_rate(cable, link):
    link.send(REQUEST)
    assert wait_for(lambda: heard(cable)) == REQUEST
    read_at = now()
    os.write(cable.end, b"noise\n" + encode_reply(REPLY))
    [(reply, moment)] = wait_for(link.receive)
    assert (reply, link.bad_messages) == (REPLY, 1)
    assert moment.earliest <= read_at <= moment.latest


def test_a_pulled_port_raises_nothing_and_is_opened_again(cable, link, tmp_path):
    cable.pull()
    link.send(REQUEST)
    assert link.receive() == []
    assert link.fileno() is None
    cable = Cable(tmp_path / "port")
    assert wait_for(lambda: link.send(REQUEST) or heard(cable)) == REQUEST


def test_a_plc_that_stops_reading_never_blocks_the_sender(link):
    for _ in range(20_000):
        link.send(REQUEST)
    assert link.receive() == []


@pytest.mark.parametrize(
    ("name", "cause"), [("gone", "does not exist"), ("port", "in use"), ("file", "not a working")]
)
def test_a_port_that_does_not_open_says_why(link, tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match=cause):
        SerialLink(tmp_path / name, 9600)
