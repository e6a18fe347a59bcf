"""The Modbus links against libmodbus, which shares no code with pillgate or pymodbus."""

import os
import select
import socket
import struct
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.plc.commissioning import Conversation, fire, measure_link
from pillgate.plc.links.base import LinkKind, ModbusTiming, SerialLine
from pillgate.plc.links.modbus import ModbusLink
from pillgate.plc.links.ports import SerialPort, TcpPort
from pillgate.plc.links.registers import MAP_WORDS, REPLY_OFFSET, RegisterMap
from pillgate.plc.protocol import MOST_VERDICTS, Reply, Request, State
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs
from pillgate.rig.links import LOOPBACK, ModbusSlave, Pty
from tests.compilers import run_compiler

UNIT, COUNTER = 9, 0x1234_5678
REGISTERS = struct.Struct(f"={MAP_WORDS}H")
KINDS = [LinkKind.MODBUS_RTU, LinkKind.MODBUS_TCP]


@pytest.fixture(scope="module")
def slave_program(tmp_path_factory, toolchain):
    if not Path("/usr/include/modbus/modbus.h").exists():
        pytest.skip("libmodbus-dev is not installed")
    program = tmp_path_factory.mktemp("slave") / "slave"
    run_compiler("cc", Path(__file__).with_name("libmodbus_slave.c"), "-lmodbus", "-o", program)
    return program


def run_program(slave, layout, seen):
    controller = GateController(GateSettings(lanes=4, most_step=1), 7, COUNTER)
    with suppress(BrokenPipeError):
        while len(data := slave.stdout.read(REGISTERS.size)) == REGISTERS.size:
            words = list(REGISTERS.unpack(data))
            seen.gates.append(controller.scan(Inputs(COUNTER), now()))
            if (request := layout.decode_request(words)) and controller.hear(request):
                seen.requests.append(request)
            words[REPLY_OFFSET:] = layout.encode_reply(controller.reply())
            os.write(slave.stdin.fileno(), REGISTERS.pack(*words))


def null_modem(one, other, stop):
    """As a poor RS-485 adapter: it echoes the PC, and adds a byte each time that the line turns round."""
    while not stop.is_set():
        select.select(one.filenos() + other.filenos(), [], [], 0.05)
        other.write(request := one.read())
        reply = other.read()
        one.write(request + (b"\xff" + reply + b"\0" if reply else b""))


@pytest.fixture
def connect(slave_program, tmp_path, wall_clock):
    def start(target, *arguments):
        thread = threading.Thread(target=target, args=arguments)
        thread.start()
        stack.callback(thread.join)

    def connect(kind, layout, function_23=True, plc_base=None):
        if kind is LinkKind.MODBUS_TCP:
            with socket.create_server((LOOPBACK, 0)) as probe:
                number = probe.getsockname()[1]
            port, end = TcpPort(LOOPBACK, number), ["tcp", number]
        else:
            start(null_modem, Pty(tmp_path / "pc"), Pty(tmp_path / "plc"), stop := threading.Event())
            stack.callback(stop.set)
            port, end = SerialPort(tmp_path / "pc", 115_200), ["rtu", tmp_path / "plc"]
        stack.enter_context(closing(port))
        command = map(str, [slave_program, *end, layout.base if plc_base is None else plc_base])
        slave = stack.enter_context(
            subprocess.Popen(list(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert slave.stdout.read(1) == b"!"
        start(run_program, slave, layout, seen := SimpleNamespace(gates=[], requests=[]))
        stack.callback(slave.kill)
        line = SerialLine(115_200) if kind is LinkKind.MODBUS_RTU else None
        timing = ModbusTiming(0.005, MOST_VERDICTS, 0.03, line, bool(line), function_23)
        return ModbusLink(port, timing, layout, UNIT), seen

    with ExitStack() as stack:
        yield connect


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("function_23", "layout"),
    [
        (True, RegisterMap(4000, high_word_first=False)),
        (False, RegisterMap()),
        (False, RegisterMap(reply_base=0, reply_in_inputs=True)),
    ],
    ids=["23 moved", "16 and 3", "16 and 4"],
)
def test_full_batches_and_a_pass_get_through(connect, kind, function_23, layout):
    link, seen = connect(kind, layout, function_23)
    assert Conversation(link, 1).first_answer().position_mm == COUNTER
    assert measure_link(link, 1, MOST_VERDICTS, seconds=0.5).answered > 0
    assert len(seen.requests[-1].verdicts) == MOST_VERDICTS
    assert not any(map(any, seen.gates))

    fire(link, 1, lane=2, seconds=0.5)
    assert {tuple(gates) for gates in seen.gates} == {(False,) * 4, (False, False, True, False)}
    assert Conversation(link, 1).first_answer().counts.dropped == 1
    assert not any(seen.gates[-1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_register_base_is_named(connect, kind):
    link, _ = connect(kind, RegisterMap(), plc_base=4000)
    with pytest.raises(CheckFailed, match=r"plc\.register_base"):
        Conversation(link, 1).first_answer()


def test_firing_a_lane_that_the_plc_lacks_fails(connect):
    link, seen = connect(LinkKind.MODBUS_TCP, RegisterMap())
    with pytest.raises(CheckFailed, match="lane 5"):
        fire(link, 1, lane=5, seconds=0.3)
    assert not any(map(any, seen.gates))


@pytest.mark.parametrize("function_23", [True, False])
@pytest.mark.parametrize("behind", [1, 2, 3])
def test_a_late_reply_is_never_taken_for_a_fresh_counter(function_23, behind):
    """From some point on, a slave answers each frame with its reply to an earlier one."""
    face, queue, clock = ModbusSlave(LinkKind.MODBUS_RTU), [], SimpleNamespace(ms=0)

    def write(frame):
        queue.append(face.arrive(frame))
        for request in face.requests():
            face.publish(Reply(1, 1, request.sequence, clock.ms, State.NONE), asked=True)

    def read():
        return queue.pop(0) if len(queue) > (behind if clock.ms > 300 else 0) else b""

    heard = converse(SimpleNamespace(write=write, read=read), clock, function_23)
    assert len(heard) > 10
    assert all(moment.earliest - 0.003 <= reply.counter / 1000 <= moment.latest for reply, moment in heard)


@pytest.mark.parametrize("function_23", [True, False])
@pytest.mark.parametrize("stall_ms", [60, 80, 150, 300])
def test_the_link_gets_back_in_step_after_a_slave_stalls_and_answers_its_backlog(function_23, stall_ms):
    face, queue, clock = ModbusSlave(LinkKind.MODBUS_RTU), [], SimpleNamespace(ms=0)

    def write(frame):
        begins = 300 + stall_ms if 300 <= clock.ms < 300 + stall_ms else clock.ms
        queue.append((max([begins, *(due for due, _ in queue)]) + 16, face.arrive(frame)))
        for request in face.requests():
            face.publish(Reply(1, 1, request.sequence, clock.ms, State.NONE), asked=True)

    def read():
        return queue.pop(0)[1] if queue and queue[0][0] <= clock.ms else b""

    heard = converse(SimpleNamespace(write=write, read=read), clock, function_23)
    assert sum(reply.counter > 1500 for reply, _ in heard) > 10


def test_noise_ahead_of_a_reply_neither_loses_it_nor_narrows_the_time_of_its_counter():
    face, queue, clock = ModbusSlave(LinkKind.MODBUS_RTU), [], SimpleNamespace(ms=0)

    def write(frame):
        for request in face.requests():
            face.publish(Reply(1, 1, request.sequence, clock.ms + 12, State.NONE), asked=True)
        queue.append((clock.ms + 15, bytes(60) + face.arrive(frame)))

    def read():
        return queue.pop(0)[1] if queue and queue[0][0] <= clock.ms else b""

    heard = converse(SimpleNamespace(write=write, read=read), clock, function_23=True)
    assert len(heard) > 10
    assert all(reply.counter / 1000 <= moment.latest for reply, moment in heard)


def converse(port, clock, function_23):
    pace = ModbusTiming(0.005, 8, 0.01, SerialLine(115_200), True, function_23)
    link = ModbusLink(port, pace, RegisterMap(), 1, lambda: clock.ms / 1000)
    heard, sequence = [], 0
    while clock.ms < 2000:
        clock.ms += 1
        heard += link.receive()
        if link.is_free:
            link.send(Request(1, 1, sequence := sequence + 1, 0))
    return heard
