"""The `serial` link: the text protocol on a serial port."""

import errno
import os
import termios
from contextlib import suppress
from pathlib import Path

import serial

from pillgate.core.clock import LONG_AGO, HostTime, Moment, now
from pillgate.core.errors import BadInput
from pillgate.plc.messages import Reply, Request
from pillgate.plc.text import REPLY_SIZE, LineBuffer, decode_reply, encode_request, wire_time_s

REOPEN_S = 0.25
REQUESTS_REMEMBERED = 32
_PORT_ERRORS = (OSError, termios.error)  # a pulled port raises either, and the second is no OSError


class SerialLink:
    def __init__(self, path: Path, baud: int) -> None:
        self.bad_messages = 0
        self._path, self._baud = path, baud
        self._lines = LineBuffer()
        self._sent: dict[int, tuple[HostTime, int]] = {}
        self._has_wire_time = True
        self._lost = LONG_AGO
        try:
            self._port: serial.Serial | None = self._open()
        except _PORT_ERRORS as error:
            cure = {
                errno.ENOENT: "does not exist. Plug the PLC in, or correct plc.port",
                errno.EACCES: "is not open to this user. Add the user to the port's group, usually dialout",
                errno.EAGAIN: "is in use. Stop the daemon or program that has it",
            }.get(error.args[0], "is not a working serial port. Correct plc.port")
            raise BadInput(f"The PLC's port {path} {cure}.") from None

    def _open(self) -> serial.Serial:
        return serial.Serial(str(self._path), self._baud, timeout=0, exclusive=True)

    def fileno(self) -> int | None:
        return self._port.fileno() if self._port else None

    def send(self, request: Request) -> None:
        if self._port is None and now() - self._lost < REOPEN_S:
            return
        line = encode_request(request)
        try:
            self._port = self._port or self._open()
            self._sent[request.sequence] = now(), len(line)
            # pyserial's own write waits while the port's buffer is full. A torn line fails its CRC.
            os.write(self._port.fileno(), line)
        except _PORT_ERRORS:
            self.close()
        if len(self._sent) > REQUESTS_REMEMBERED:
            del self._sent[next(iter(self._sent))]

    def receive(self) -> list[tuple[Reply, Moment]]:
        try:
            data = self._port.read(4096) if self._port else b""
        except _PORT_ERRORS:
            self.close()
            return []
        received = now()
        replies = [decode_reply(line) for line in self._lines.feed(data)]
        self.bad_messages += replies.count(None)
        return [
            (reply, self._counter_read(*self._sent.pop(reply.sequence), received))
            for reply in replies
            if reply and reply.sequence in self._sent
        ]

    def _counter_read(self, sent: HostTime, size: int, received: HostTime) -> Moment:
        earliest = HostTime(sent + wire_time_s(size, self._baud))
        latest = HostTime(received - wire_time_s(REPLY_SIZE, self._baud))
        # A USB device may ignore the baud rate. Once one has outrun it, wire time proves nothing.
        self._has_wire_time &= earliest <= latest
        return Moment(earliest, latest) if self._has_wire_time else Moment(sent, received)

    def close(self) -> None:
        port, self._port, self._lost = self._port, None, now()
        if port:
            with suppress(*_PORT_ERRORS):
                port.reset_output_buffer()  # or closing waits for it to drain
            with suppress(*_PORT_ERRORS):
                port.close()
