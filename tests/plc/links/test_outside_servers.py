"""The `s7` and `ethernet-ip` links, with their real clients, against servers that nobody here wrote.

The rig's servers stand in only for what those cannot be made to do.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import yaml
from pydantic import TypeAdapter

from pillgate.config.plc import AnyPlcConfig
from pillgate.core.clock import now
from pillgate.core.position import Span
from pillgate.daemon.bench.link import try_link
from pillgate.daemon.devices import open_link
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.plc.links.registers import MAP_WORDS
from pillgate.plc.protocol import MOST_LANES, Code, GateCommand, ProtocolSession, State
from pillgate.rig.links import LOOPBACK, memory_slave_for
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import GateOpened, Readiness
from pillgate.rig.rig import running_rig
from tests.plc.links import outside_plc
from tests.traffic import POCKETS

pytestmark = pytest.mark.wall_clock
LINKS = ["s7", "ethernet-ip"]
PATIENCE_S = 20


def bits_for(part):
    return (part * 40503 + 1) % 2**MOST_LANES


class Pc:
    """Answers each part with its own pattern of passes, and times each call of the link."""

    def __init__(self, link):
        self.link, self._session = link, ProtocolSession(1)
        self.taken, self.answers, self.longest_call_s = [], 0, 0
        self._part = self._answered = None
        self._sent = {}

    def until(self, is_done):
        end = now() + PATIENCE_S
        while not is_done():
            assert now() < end, self.link.last_error
            began = now()
            self._step()
            self.longest_call_s = max(self.longest_call_s, now() - began)
            source = self.link.port.fileno()
            select.select(
                [] if source is None else [source], [], [], min(0.02, max(0, self.link.due - now()))
            )

    def passes(self, parts):
        wanted = len(self.taken) + parts
        self.until(lambda: len(self.taken) >= wanted)

    def trouble(self):
        errors = self.link.errors
        self.until(lambda: self.link.errors > errors)
        return self.link.last_error

    def _step(self):
        for reply, read in self.link.receive():
            assert read.earliest < read.latest <= now()
            if answer := self._session.accept(reply, now()):
                self.answers += 1
                self._part = reply.counter if State.BUSY | State.READY in answer.state else None
                if State.TAKEN in answer.state and answer.sequence in self._sent:
                    self.taken.append(self._sent[answer.sequence])
        if self.link.is_free:
            commands = self._commands() if self._part not in (None, self._answered) else []
            request = self._session.request(commands, now(), healthy=True)
            if commands:
                self._sent[request.sequence] = self._answered = self._part
            self.link.send(request)

    def _commands(self):
        """The longest request, which does not fit one S7 message."""
        here, bits = Span(self._part, self._part), bits_for(self._part)
        codes = [Code.PASS if bits >> lane & 1 else Code.DEFECT for lane in range(MOST_LANES)]
        return 2 * [GateCommand(lane, code, here) for lane, code in enumerate(codes)]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def start_plc(stack, link, handshake="full", words=MAP_WORDS, port=None):
    if link == "s7" and not outside_plc.LIBSNAP7.exists():
        pytest.skip(f"{outside_plc.LIBSNAP7} is not installed; see .ci/run")
    port = port or free_port()
    command = [sys.executable, "-m", outside_plc.__name__, link, handshake, str(port), str(words)]
    plc = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[3])
    stack.enter_context(plc)
    stack.callback(plc.kill)
    assert plc.stdout.readline() == "started\n"
    while not any(one.status == psutil.CONN_LISTEN for one in psutil.Process(plc.pid).net_connections()):
        time.sleep(0.01)
    return plc, port


def connect(stack, link, port, **keys):
    keys = {"link": link, "address": LOOPBACK, "tcp_port": port, "scan_ms": 10, "turnaround_ms": 30} | keys
    plc = TypeAdapter(AnyPlcConfig).validate_python({"db": outside_plc.DB} | keys if link == "s7" else keys)
    opened = open_link(SimpleNamespace(plc=plc))
    stack.enter_context(closing(opened.port))
    return Pc(opened)


def results_of(plc):
    """By part, the bits that the machine was given."""
    time.sleep(0.05)
    assert plc.poll() is None
    plc.kill()
    return {int(part): int(bits) for part, bits in map(str.split, plc.stdout)}


@pytest.mark.parametrize("handshake", ["full", "simple"])
@pytest.mark.parametrize("link", LINKS)
def test_each_part_gets_its_own_passes_before_and_after_the_server_freezes(stack, link, handshake):
    plc, port = start_plc(stack, link, handshake)
    pc = connect(stack, link, port, handshake=handshake)
    pc.passes(3)

    plc.send_signal(signal.SIGSTOP)
    pc.until(lambda: "stopped answering" in (pc.link.last_error or ""))
    answers = pc.answers
    if handshake == "full":  # its kernel still accepts connections
        assert "the connection opened, but no" in pc.trouble()
    assert pc.answers == answers
    plc.send_signal(signal.SIGCONT)
    pc.passes(2)

    results = results_of(plc)
    assert all(results[part] == bits_for(part) for part in pc.taken)
    assert all(bits in (0, bits_for(part)) for part, bits in results.items())
    assert pc.longest_call_s < 0.4  # a call of the client itself is held for 0.74 s


@pytest.mark.parametrize("link", LINKS)
def test_a_frozen_server_does_not_hold_the_exit_and_a_restarted_one_is_found(stack, link):
    plc, port = start_plc(stack, link)
    pc = connect(stack, link, port)
    pc.passes(1)
    plc.kill()
    pc.until(lambda: "the connection was refused; check plc.tcp_port" in (pc.link.last_error or ""))
    plc, _ = start_plc(stack, link, port=port)
    pc.passes(1)

    plc.send_signal(signal.SIGSTOP)
    frozen = now()
    pc.until(lambda: now() > frozen + 0.05)
    client = pc.link.port.pid
    pc.link.port.close()
    assert now() - frozen < 0.6
    assert not psutil.pid_exists(client)


def test_a_killed_client_process_is_replaced(stack):
    _, port = start_plc(stack, "s7")
    pc = connect(stack, "s7", port)
    pc.passes(1)
    os.kill(pc.link.port.pid, signal.SIGKILL)
    pc.passes(1)


@pytest.mark.parametrize(
    ("link", "mistakes"),
    [
        (
            "s7",
            [
                ({"db": 9}, "DB9 does not exist; check plc.db"),
                ({"db_offset": 2}, "outside DB7; switch off the block's 'Optimized block access'"),
                ({"db": outside_plc.OTHER_DB}, "in DB8 fail their check (04D2 "),
                ({"handshake": "simple"}, "check plc.handshake"),
            ],
        ),
        (
            "ethernet-ip",
            [
                ({"tag": "Pilgate"}, "plc.tag"),
                ({"tag": outside_plc.DINT_TAG}, "the tag Wide is of type DINT; make it an INT[122]"),
                ({"tag": outside_plc.OTHER_TAG}, "in the tag Recipe fail their check (04D2 "),
            ],
        ),
    ],
)
def test_a_wrong_key_is_named_and_other_data_is_never_overwritten(stack, link, mistakes):
    plc, port = start_plc(stack, link)
    for keys, said in mistakes:
        pc = connect(stack, link, port, **keys)
        assert said in pc.trouble()
        pc.link.port.close()
    assert not any(results_of(plc).values())


def test_a_short_tag_is_named(stack):
    _, port = start_plc(stack, "ethernet-ip", words=100)
    assert "make it an INT[122]: it may be too short" in connect(stack, "ethernet-ip", port).trouble()


def serve_once(stack, answer):
    """It hangs up after a reply that `answer` cuts short."""
    listener = stack.enter_context(socket.create_server((LOOPBACK, 0)))

    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            while request := connection.recv(4096):
                reply, is_whole = answer(request)
                connection.sendall(reply)
                if not is_whole:
                    return

    thread = threading.Thread(target=serve)
    thread.start()
    stack.callback(thread.join)
    stack.callback(listener.shutdown, socket.SHUT_RDWR)
    return listener.getsockname()[1]


@pytest.mark.parametrize(
    ("link", "said"), [("s7", "rack 0, slot 2; check plc.rack"), ("ethernet-ip", "slot 2; set plc.slot")]
)
def test_a_wrong_slot_is_named(stack, link, said):
    slave = memory_slave_for(LinkKind(link))
    port = serve_once(stack, lambda request: (slave.arrive(request), True))
    assert said in connect(stack, link, port, slot=2).trouble()


def test_a_cpu_that_refuses_put_and_get_is_named(stack):
    slave = memory_slave_for(LinkKind.S7)

    def answer(request):
        is_read = request[5] == 0xF0 and request[17] == 0x04
        refusal = (
            bytes.fromhex("03000013 02f080 3202 0000") + request[11:13] + bytes.fromhex("0000 0000 8104")
        )
        return refusal if is_read else slave.arrive(request), True

    assert "tick 'Permit access with PUT/GET'" in connect(stack, "s7", serve_once(stack, answer)).trouble()


def test_a_connection_that_closes_in_mid_reply_does_not_spin_for_ever(stack):
    slave = memory_slave_for(LinkKind.ETHERNET_IP)

    def answer(request):
        is_tag = request[0] == 0x70
        return slave.arrive(request)[: 30 if is_tag else None], not is_tag

    assert "stopped answering" in connect(stack, "ethernet-ip", serve_once(stack, answer)).trouble()


def test_plc_test_accepts_the_rigs_machine_under_the_simple_handshake(tmp_path):
    wiring = Wiring(LinkKind.ETHERNET_IP, handshake=Handshake.SIMPLE)
    with running_rig([], np.zeros(3), wiring, 0, POCKETS) as rig:
        station = rig.station()
        station["plc"]["turnaround_ms"] = 30  # for a busy PC
        station["belt"]["cycle_ms"] = 500
        (path := tmp_path / "station.yaml").write_text(yaml.safe_dump(station))
        trial = try_link(path, seconds=1)
        assert not any(isinstance(seen, GateOpened | Readiness) for seen in rig.observe(0.2))
    assert trial.faults == []
    assert trial.report.answered > 10
