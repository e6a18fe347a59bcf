import errno
import os
from contextlib import closing

import pytest

from pillgate.core.clock import now
from pillgate.core.errors import BadInput
from pillgate.plc.links.base import SerialLine, TextTiming
from pillgate.plc.links.ports import PortUnavailable, SerialPort, TcpPort
from pillgate.plc.links.serial import TextLink
from pillgate.plc.links.text import encode_reply, encode_request
from pillgate.plc.protocol import Reply, Request, State
from pillgate.rig.links import LOOPBACK, Loopback, Pty
from tests.kit import wait_for


@pytest.fixture(params=[Pty, Loopback])
def plugged(request, tmp_path):
    def plug_in():
        cables.append(request.param(path))
        return cables[-1]

    path, cables = tmp_path / "port", []
    cable = plug_in()
    with closing(
        SerialPort(path, 9600) if request.param is Pty else TcpPort(LOOPBACK, int(path.read_text()))
    ) as port:
        wait_for(lambda: port.write(b"?") or cable.read())
        yield cable, port, plug_in
    cables[-1].pull()


def test_an_exchange_brackets_the_counter_even_on_a_port_that_outruns_its_baud_rate(plugged):
    cable, port, _ = plugged
    link = TextLink(port, TextTiming(scan_s=0.005, batch=8, line=SerialLine(1200)))
    request, reply = Request(1, 2, 3, 4), Reply(1, 2, 3, 500, State.TAKEN)
    link.send(request)
    wait_for(lambda: cable.read().endswith(encode_request(request)))
    read_at = now()
    cable.write(b"noise\n" + encode_reply(reply))
    [(heard, moment)] = wait_for(link.receive)
    assert (heard, link.errors) == (reply, 0)
    assert moment.earliest <= read_at <= moment.latest


def test_a_pulled_port_raises_nothing_and_is_opened_again(plugged):
    cable, port, plug_in = plugged
    cable.pull()
    wait_for(lambda: port.write(b"lost") or port.read() or port.fileno() is None)
    cable = plug_in()
    assert b"back" in wait_for(lambda: port.write(b"back") or cable.read())


def test_a_plc_that_stops_reading_never_blocks_the_sender(plugged):
    _, port, _ = plugged
    for _ in range(20_000):
        port.write(bytes(1000))
    assert port.read() == b""


@pytest.mark.parametrize(
    ("name", "rs485", "cause"),
    [
        ("gone", False, "does not exist"),
        ("busy", False, "in use"),
        ("file", False, "not a working"),
        ("free", True, "RS-485"),
    ],
)
def test_a_serial_port_that_does_not_open_says_why(tmp_path, name, rs485, cause):
    (tmp_path / "file").touch()
    Pty(tmp_path / "busy"), Pty(tmp_path / "free")
    with closing(SerialPort(tmp_path / "busy", 9600)), pytest.raises(BadInput, match=cause):
        SerialPort(tmp_path / name, 9600, rs485=rs485)


@pytest.mark.parametrize(("code", "cause"), [(errno.EBUSY, "in use"), (errno.ENODEV, "does not exist")])
def test_a_port_that_the_kernel_holds_back_may_come_back(monkeypatch, tmp_path, code, cause):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch, pytest.raises(PortUnavailable, match=cause):
        patch.setattr(os, "open", refuse)
        SerialPort(tmp_path / "port", 9600)
