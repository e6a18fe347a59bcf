"""The links as a configuration opens them, on real sockets and terminals, and against pymodbus's server."""

import asyncio
import socket
import termios
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest
import yaml
from pymodbus import FramerType
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from pillgate.config.model import parse_config
from pillgate.core.errors import CheckFailed
from pillgate.daemon.devices import open_link
from pillgate.plc import commissioning
from pillgate.plc.commissioning import Conversation, measure_link
from pillgate.plc.links import text
from pillgate.plc.links.registers import RegisterMap
from pillgate.plc.protocol import Reply, State
from pillgate.rig.links import LOOPBACK, Pty
from tests.kit import STATION
from tests.plc.links.quirky import QuirkyPlc

pytestmark = pytest.mark.wall_clock
COUNTER = 0x1234_5678


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def opened(stack, waits=False, **keys):
    values = yaml.safe_load(STATION)
    values["plc"] = {"scan_ms": 5, "mm_per_count": 0.05, **keys}
    link = open_link(parse_config(values), waits=waits)
    stack.enter_context(closing(link.port))
    return link


def tcp_link(stack, listener, **keys):
    return opened(stack, link="modbus-tcp", address=LOOPBACK, tcp_port=listener.getsockname()[1], **keys)


def in_thread(stack, step):
    """Repeats the step until the test ends."""

    def repeat():
        while not stop.is_set():
            with suppress(OSError):
                step()

    stop, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop.set)


def reply_to(request):
    return Reply(request.pc_run, 1, request.sequence, COUNTER, State.AT_SPEED)


@pytest.mark.parametrize(
    "keys",
    [
        {"device_id": 0},
        {"rtu_over_tcp": True},
        {"rtu_over_tcp": True, "function_23": False, "reply_base": 300},
        {"reply_registers": "input", "reply_base": 0},
    ],
    ids=str,
)
def test_pymodbus_serves_every_way_of_reading(stack, keys):
    replies, address = [], keys.get("reply_base", 110)

    async def program(function, _start, _address, _count, registers, written):
        if written:
            replies.append(RegisterMap().encode_reply(reply_to(RegisterMap().decode_request(written))))
        elif replies and (function == 4) == ("reply_registers" in keys):
            registers[address : address + 12] = replies[-1]

    async def start():
        bits = [SimData(0, count=16, values=False, datatype=DataType.BITS)]
        words = [SimData(0, count=400, values=0, datatype=DataType.REGISTERS)]
        device = SimDevice(keys.get("device_id", 1), (bits, bits, words, words), action=program)
        framer = FramerType.RTU if "rtu_over_tcp" in keys else FramerType.SOCKET
        server = ModbusTcpServer(device, framer=framer, address=(LOOPBACK, 0))
        await server.serve_forever(background=True)
        return server

    runner = stack.enter_context(asyncio.Runner())
    server = runner.run(start())
    stack.callback(lambda: runner.run(server.shutdown()))
    in_thread(stack, lambda: runner.get_loop().run_until_complete(asyncio.sleep(0.02)))
    link = tcp_link(stack, server.transport.sockets[0], turnaround_ms=50, **keys)
    assert Conversation(link, 1).first_answer().position_mm == COUNTER
    report = measure_link(link, 1, batch=32, seconds=0.3)
    assert report.errors == 0
    assert report.answered >= report.requests - 1 > 1


def test_a_server_that_writes_header_and_body_apart_is_not_kept_waiting(stack):
    def serve():
        with listener.accept()[0] as connection:
            while request := connection.recv(4096):
                plc.write(request)
                for _ in range(5):
                    plc.tick()
                reply = plc.read()
                connection.sendall(reply[:7])
                connection.sendall(reply[7:])

    plc, listener = QuirkyPlc("tcp"), stack.enter_context(socket.create_server((LOOPBACK, 0)))
    listener.settimeout(0.05)
    in_thread(stack, serve)
    report = measure_link(tcp_link(stack, listener, turnaround_ms=50), 1, batch=8, seconds=0.5)
    assert report.counter_doubt_ms["p50"] < 40  # the kernel's delay


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(commissioning, "PATIENCE_S", 0.4)
    monkeypatch.setattr(commissioning, "BOOT_S", 0)


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ("none", "connection was refused; check plc.tcp_port"),
        ("hangs up", "closed the connection; .* no other client"),
        ("mute", "is open, but nothing came; check plc.device_id"),
        ("unreachable", "Nothing answers at this address; .* plc.address"),
    ],
)
def test_each_failure_of_a_connection_has_its_own_words(stack, impatient, server, said):
    listener = stack.enter_context(socket.socket())
    listener.bind((LOOPBACK, 0))
    listener.settimeout(0.05)
    if server != "none":
        listener.listen(0)
    if server == "hangs up":
        in_thread(stack, lambda: listener.accept()[0].close())
    if server == "unreachable":  # with its backlog full, the kernel drops each new connection's first packet
        stack.enter_context(socket.create_connection(listener.getsockname()))
    with pytest.raises(CheckFailed, match=said):
        Conversation(tcp_link(stack, listener), 1).first_answer()


def test_a_port_that_is_awaited_says_why_it_is_not_there(stack, impatient, tmp_path):
    with pytest.raises(CheckFailed, match=r"gone does not exist; plug the PLC in, or correct plc\.port"):
        Conversation(opened(stack, waits=True, port=tmp_path / "gone"), 1).first_answer()


@pytest.mark.parametrize("stop_bits", [1, 2])
def test_the_stop_bits_reach_the_port(stack, tmp_path, stop_bits):
    stack.callback(Pty(tmp_path / "plc").pull)
    link = opened(stack, link="modbus-rtu", port=tmp_path / "plc", stop_bits=stop_bits)
    assert bool(termios.tcgetattr(link.port.fileno())[2] & termios.CSTOPB) == (stop_bits == 2)


def board(stack, path, boot_s, *, bytes_delay_it):
    def step():
        nonlocal runs_at
        time.sleep(0.001)
        data = cable.read()
        if time.monotonic() < runs_at:
            runs_at = time.monotonic() + boot_s if data and bytes_delay_it else runs_at
            return
        for request in filter(None, map(text.decode_request, lines.feed(data))):
            cable.write(b"Gate ready!\r\n" + text.encode_reply(reply_to(request)))

    cable, lines, runs_at = Pty(path), text.LineBuffer(), time.monotonic() + boot_s
    stack.callback(cable.pull)
    in_thread(stack, step)


def test_a_board_that_takes_three_seconds_to_start_needs_no_key(stack, tmp_path):
    board(stack, tmp_path / "plc", 3, bytes_delay_it=False)
    assert Conversation(opened(stack, port=tmp_path / "plc"), 1).first_answer().position_mm == COUNTER


def test_a_boot_loader_that_bytes_keep_busy_is_cured_by_the_advised_key(stack, impatient, tmp_path):
    board(stack, tmp_path / "plc", 0.3, bytes_delay_it=True)
    link = opened(stack, port=tmp_path / "plc")
    with pytest.raises(CheckFailed, match=r"set plc\.boot_s"):
        Conversation(link, 1).first_answer()
    link.port.close()
    assert (
        Conversation(opened(stack, port=tmp_path / "plc", boot_s=0.6), 1).first_answer().position_mm
        == COUNTER
    )
