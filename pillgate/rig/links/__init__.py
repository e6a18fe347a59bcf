"""The PLC's end of each link: its cable, and a free port or a server of its memory."""

import os
import socket
import tty
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from pymodbus.exceptions import ModbusException
from pymodbus.pdu import ExceptionResponse, ModbusPDU
from pymodbus.pdu import register_message as pdus

from pillgate.plc.links.base import LinkKind, LinkTiming, ModbusTiming, SerialLine, TextTiming
from pillgate.plc.links.modbus import framer_for
from pillgate.plc.links.text import LineBuffer, decode_request, encode_reply
from pillgate.plc.protocol import Reply, Request
from pillgate.rig.links import ethernet_ip, s7
from pillgate.rig.links.memory import MemorySlave

LOOPBACK = "127.0.0.1"
TURNAROUND_MS = 2
ILLEGAL_FUNCTION, ILLEGAL_ADDRESS = 1, 2  # Modbus exception codes


class Pty:
    """`path` is a link to the port."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._end, self._far_end = os.openpty()
        tty.setraw(self._far_end)
        os.set_blocking(self._end, False)
        path.symlink_to(os.ttyname(self._far_end))

    def filenos(self) -> list[int]:
        return [self._end]

    def read(self) -> bytes:
        with suppress(BlockingIOError):
            return os.read(self._end, 4096)
        return b""

    def write(self, data: bytes) -> None:
        with suppress(BlockingIOError):
            os.write(self._end, data)

    def pull(self) -> None:
        self._path.unlink()
        os.close(self._end)
        os.close(self._far_end)


class Loopback:
    """`path` holds the port's number. A new connection replaces the old."""

    def __init__(self, path: Path) -> None:
        self._listener = socket.create_server((LOOPBACK, int(path.read_text()) if path.exists() else 0))
        self._listener.setblocking(False)
        self._connection: socket.socket | None = None
        path.write_text(str(self._listener.getsockname()[1]))

    def filenos(self) -> list[int]:
        return [end.fileno() for end in (self._listener, self._connection) if end]

    def read(self) -> bytes:
        with suppress(BlockingIOError):
            connection, _ = self._listener.accept()
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._hang_up()
            self._connection = connection
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                if self._connection and (data := self._connection.recv(4096)):
                    return data
            self._hang_up()
        return b""

    def write(self, data: bytes) -> None:
        if self._connection:
            with suppress(OSError):
                self._connection.send(data)

    def pull(self) -> None:
        self._hang_up()
        self._listener.close()

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


class SlaveLink(Protocol):
    def arrive(self, data: bytes) -> bytes:
        """Between scans. Returns what is answered without the program."""
        ...

    def requests(self) -> list[Request]: ...

    def publish(self, reply: Reply, *, asked: bool) -> bytes: ...


class TextSlave:
    def __init__(self) -> None:
        self._buffer = LineBuffer()
        self._lines: list[bytes] = []

    def arrive(self, data: bytes) -> bytes:
        self._lines += self._buffer.feed(data)
        return b""

    def requests(self) -> list[Request]:
        lines, self._lines = self._lines, []
        return [request for request in map(decode_request, lines) if request]

    def publish(self, reply: Reply, *, asked: bool) -> bytes:
        return encode_reply(reply) if asked else b""


class ModbusSlave(MemorySlave):
    def __init__(self, kind: LinkKind) -> None:
        super().__init__()
        self._framer = framer_for(kind, is_server=True)

    def arrive(self, data: bytes) -> bytes:
        try:
            _, request = self._framer.handleFrame(data, 1, 0)
        except ModbusException:
            return b""
        if request is None:
            return b""
        response = self._serve(request)
        response.dev_id, response.transaction_id = request.dev_id, request.transaction_id
        return self._framer.buildFrame(response)

    def _serve(self, request: ModbusPDU) -> ModbusPDU:
        if isinstance(request, pdus.ReadWriteMultipleRegistersRequest):
            written = self._write(request.write_address, list(request.write_registers))
            if written and (words := self._read(request.read_address, request.read_count)):
                return pdus.ReadWriteMultipleRegistersResponse(registers=words)
        elif isinstance(request, pdus.WriteMultipleRegistersRequest):
            if self._write(request.address, words := list(request.registers)):
                return pdus.WriteMultipleRegistersResponse(address=request.address, count=len(words))
        elif request.function_code == pdus.ReadHoldingRegistersRequest.function_code:
            if words := self._read(request.address, request.count):
                return pdus.ReadHoldingRegistersResponse(registers=words)
        else:
            return ExceptionResponse(request.function_code, ILLEGAL_FUNCTION)
        return ExceptionResponse(request.function_code, ILLEGAL_ADDRESS)


def slave_for(link: LinkKind) -> SlaveLink:
    return TextSlave() if link is LinkKind.SERIAL else memory_slave_for(link)


def memory_slave_for(link: LinkKind) -> MemorySlave:
    if link is LinkKind.S7:
        return s7.S7Slave()
    return ethernet_ip.LogixSlave() if link is LinkKind.ETHERNET_IP else ModbusSlave(link)


def network_keys(link: LinkKind, tcp_port: int) -> dict[str, object]:
    """Those of the `plc` section that lead to the rig's server."""
    keys: dict[str, object] = {"address": LOOPBACK, "tcp_port": tcp_port, "turnaround_ms": TURNAROUND_MS}
    if link is LinkKind.S7:
        keys |= {"rack": s7.RACK, "slot": s7.SLOT, "db": s7.DB}
    if link is LinkKind.ETHERNET_IP:
        keys |= {"slot": ethernet_ip.SLOT, "tag": ethernet_ip.TAG}
    return keys


def wire_timing(link: LinkKind, baud: int, scan_s: float) -> LinkTiming:
    """For the time that bytes take on the cable, and the gap that ends a frame."""
    if link is LinkKind.SERIAL:
        return TextTiming(scan_s, batch=0, line=SerialLine(baud))
    is_rtu = link is LinkKind.MODBUS_RTU
    return ModbusTiming(scan_s, batch=0, line=SerialLine(baud) if is_rtu else None, rtu_frames=is_rtu)
