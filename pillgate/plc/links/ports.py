"""Byte pipes to a PLC. None ever waits, and none raises once open: a broken one is opened again."""

import errno
import os
import socket
import termios
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import serial
import serial.rs485

from pillgate.core.clock import now
from pillgate.core.errors import BadInput
from pillgate.core.time import LONG_AGO
from pillgate.plc.links.diagnosis import LINE_KEYS, NOT_CONNECTED, as_sentence, connection_trouble

REOPEN_S = 0.25
TCP_SILENCE_S = 1.0
_ERRORS = (OSError, termios.error)  # a pulled serial port raises either, and the second is no OSError
_ABSENT = errno.ENOENT, errno.ENODEV, errno.ENXIO  # a pulled adapter may leave its node behind
_TAKEN = errno.EAGAIN, errno.EBUSY  # by flock, or by TIOCEXCL as terminal programs do
TTYS = Path("/sys/class/tty")
# Arduino's Uno, Mega and Mega ADK, whose USB chip drives a real UART.
_UART_VENDORS = "2341", "2a03"
_UART_PRODUCTS = "0001", "0010", "003f", "0042", "0043", "0044", "006a", "0210", "0242", "0243"


class PortUnavailable(BadInput):
    """The port is missing or in use. It may come back."""


class Port(Protocol):
    def fileno(self) -> int | None: ...

    def write(self, data: bytes) -> None: ...

    def read(self) -> bytes: ...

    def close(self) -> None: ...


class _Reopening(ABC):
    _handle: serial.Serial | socket.socket | None = None
    _lost = LONG_AGO
    trouble: str | None = None  # why nothing gets through, and the cure

    @abstractmethod
    def _open(self) -> serial.Serial | socket.socket: ...

    @abstractmethod
    def _write(self, descriptor: int, data: bytes) -> None: ...

    @abstractmethod
    def _read(self) -> bytes: ...

    @abstractmethod
    def _explain(self, error: Exception) -> str: ...

    def fileno(self) -> int | None:
        return self._handle.fileno() if self._handle else None

    def write(self, data: bytes) -> None:
        if self._handle is None and now() - self._lost < REOPEN_S:
            return
        try:
            self._handle = self._handle or self._open()
            self._write(self._handle.fileno(), data)
        except _ERRORS as error:
            self._break_off(error)

    def read(self) -> bytes:
        try:
            return self._read() if self._handle else b""
        except BlockingIOError:
            pass
        except _ERRORS as error:
            self._break_off(error)
        return b""

    def _break_off(self, error: Exception) -> None:
        self.trouble = self._explain(error)
        self.close()

    def close(self) -> None:
        handle = self._handle
        self._handle = None
        self._lost = now()
        if isinstance(handle, serial.Serial):
            with suppress(*_ERRORS):
                handle.reset_output_buffer()  # or closing waits for it to drain
        if handle:
            with suppress(*_ERRORS):
                handle.close()


def trouble_of(port: Port) -> str | None:
    return port.trouble if isinstance(port, _Reopening) else None


def may_ignore_baud(path: Path) -> bool:
    """A board with its own USB shows as a CDC ACM modem, and takes its bytes at once at any baud rate."""
    interface = (TTYS / path.resolve().name / "device").resolve()
    if (interface / "driver").resolve().name != "cdc_acm":
        return False
    with suppress(OSError):
        vendor, product = (
            (interface.parent / name).read_text(encoding="ascii").strip()
            for name in ("idVendor", "idProduct")
        )
        return vendor not in _UART_VENDORS or product not in _UART_PRODUCTS
    return True


class SerialPort(_Reopening):
    def __init__(
        self,
        path: Path,
        baud: int,
        parity: str = "none",
        *,
        stop_bits: int = 1,
        rs485: bool = False,
        boot_s: float = 0,
        usb_uart: bool = False,
        waits: bool = False,
    ) -> None:
        """If it `waits`, it is opened only when first written to, and nothing is raised."""
        self._path, self._baud, self._parity, self._rs485 = path, baud, parity, rs485
        self._stop_bits, self._usb_uart = stop_bits, usb_uart
        self.keeps_baud = True  # of the device that was opened last
        self.boot_s = boot_s
        self._opened = LONG_AGO
        try:
            self._handle = None if waits else self._open()
        except _ERRORS as error:
            kind = PortUnavailable if error.args[0] in _ABSENT + _TAKEN else BadInput
            fault, cure = _open_failure(error)
            raise kind(f"The PLC's port {path} {fault}. {as_sentence(cure)}") from None

    def _open(self) -> serial.Serial:
        parity = self._parity[0].upper()
        try:
            port = serial.Serial(
                str(self._path),
                self._baud,
                parity=parity,
                stopbits=self._stop_bits,
                timeout=0,
                exclusive=True,
            )
        except ValueError:
            raise OSError(errno.EINVAL, "no such speed") from None
        if self._rs485:
            try:
                port.rs485_mode = serial.rs485.RS485Settings()
            except ValueError:
                port.close()
                raise OSError(errno.EOPNOTSUPP, "no RS-485 mode") from None
        with suppress(ValueError):  # few drivers have it, but without it FTDI's holds a reply for 16 ms
            port.set_low_latency_mode(True)
        self.keeps_baud = self._usb_uart or not may_ignore_baud(self._path)
        self._opened = now()
        return port

    def _write(self, descriptor: int, data: bytes) -> None:
        # Opening the port restarts some boards, and bytes may keep their boot loader from ending.
        if now() - self._opened < self.boot_s:
            self.trouble = f"the board is given {self.boot_s:g} s to start; wait, or lower plc.boot_s"
            return
        self.trouble = None
        # pyserial's own write waits while the buffer is full. A torn message fails its check.
        with suppress(BlockingIOError):
            os.write(descriptor, data)

    def _read(self) -> bytes:
        assert isinstance(self._handle, serial.Serial)
        return self._handle.read(4096)

    def _explain(self, error: Exception) -> str:
        if self._handle:
            return f"the port {self._path} has gone; check its adapter, and that no other program reads it"
        fault, cure = _open_failure(error)
        return f"the port {self._path} {fault}; {cure}"


def _open_failure(error: Exception) -> tuple[str, str]:
    return {
        **dict.fromkeys(_ABSENT, ("does not exist", "plug the PLC in, or correct plc.port")),
        **dict.fromkeys(_TAKEN, ("is in use", "stop the daemon or program that has it")),
        errno.EACCES: ("is not open to this user", "add the user to the port's group, usually dialout"),
        errno.EINVAL: ("refuses these settings", f"correct {LINE_KEYS}"),
        errno.EOPNOTSUPP: ("cannot switch RS-485 by RTS", "remove plc.rs485_rts"),
    }.get(error.args[0], ("is not a working serial port", "correct plc.port"))


class TcpPort(_Reopening):
    """Takes an address and not a name, because looking a name up can wait."""

    def __init__(self, address: str, port: int) -> None:
        self._target = address, port
        self._heard = now()

    def write(self, data: bytes) -> None:
        # A pulled cable sends no error, and TCP's own retries grow to minutes apart.
        if self._handle and now() - self._heard > TCP_SILENCE_S:
            self.close()
        super().write(data)

    def _open(self) -> socket.socket:
        connection = socket.socket(socket.AF_INET6 if ":" in self._target[0] else socket.AF_INET)
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if (code := connection.connect_ex(self._target)) not in (0, errno.EINPROGRESS):
            connection.close()
            raise OSError(code, os.strerror(code))
        self._heard = now()
        return connection

    def _write(self, descriptor: int, data: bytes) -> None:
        try:
            os.write(descriptor, data)
            self.trouble = None
        except BlockingIOError:  # it is still connecting
            self.trouble = self.trouble or NOT_CONNECTED

    def _read(self) -> bytes:
        assert isinstance(self._handle, socket.socket)
        if not (data := self._handle.recv(4096)):
            raise ConnectionResetError
        # A server that writes a reply in two parts holds the second until the first is acknowledged.
        # The kernel would delay that by 40 ms, and forgets this option by itself.
        self._handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        self._heard = now()
        return data

    def _explain(self, error: Exception) -> str:
        assert isinstance(error, OSError)
        return connection_trouble(error)
