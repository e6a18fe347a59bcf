"""The PLC's end of its cable. Each keeps its name when it is pulled and plugged in again."""

import os
import socket
import tty
from contextlib import suppress
from pathlib import Path

LOOPBACK = "127.0.0.1"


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
