"""Child processes that the main loop can feed, hear and replace without ever waiting for one."""

import mmap
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pillgate.core.errors import PillgateError
from pillgate.core.processes import die_with_parent
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.ipc.messages import Failed

START_S = 60.0
RESTART_S = 0.5
LONGEST_MESSAGE = 1 << 16


@contextmanager
def _sigterm_blocked() -> Iterator[None]:
    """systemd signals every process of the service. A child inherits the block, and so is safe from birth."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Worker:
    """The parent's end. Every start gets the same job, whatever has changed on disk since."""

    def __init__(self, module: str, job: object, ring: int, *lent: int) -> None:
        """The descriptors in `lent` keep their numbers in the child, so the job can name them."""
        self._module, self._ring, self._lent = module, ring, lent
        self._job = os.memfd_create("pillgate-job")
        with os.fdopen(self._job, "wb", closefd=False) as file:
            pickle.dump(job, file)
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None
        self.started = self._stopped = LONG_AGO

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._socket else None

    def fileno(self) -> int | None:
        return self._socket.fileno() if self._socket else None

    def keep_running(self, time: HostTime) -> None:
        if (
            self._socket
            or time - self._stopped < RESTART_S
            or (self._process and self._process.poll() is None)
        ):
            return
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        with theirs, _sigterm_blocked():
            descriptors = theirs.fileno(), self._job, self._ring
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module, *map(str, descriptors)],
                pass_fds=(*descriptors, *self._lent),
                process_group=0,  # out of Ctrl-C's reach even while it starts
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"},
            )
        self.started = time

    def send(self, message: object) -> None:
        """A child that cannot be reached shows up as silent or gone."""
        if self._socket:
            with suppress(OSError):
                self._socket.send(pickle.dumps(message))

    def receive(self, time: HostTime) -> Iterator[object]:
        while self._socket:
            try:
                data = self._socket.recv(LONGEST_MESSAGE)
            except BlockingIOError:
                return
            except ConnectionError:
                data = b""
            if data:
                yield pickle.loads(data)
            else:
                self.kill(time)

    def kill(self, time: HostTime) -> None:
        if self._process and self._socket:
            self._process.kill()
            self._socket.close()
            self._socket, self._stopped = None, time

    def dismiss(self, patience_s: float) -> bool:
        """Hangs up, as the parent's death would. True if the child then finished its work."""
        if not self._process or not self._socket:
            return False
        self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)
        return self._process.returncode == 0

    def close(self) -> None:
        self.kill(LONG_AGO)
        if self._process:
            self._process.wait()
        os.close(self._job)


class Parent:
    """The child's end. These calls may wait."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)

    def send(self, message: object) -> None:
        self._socket.send(pickle.dumps(message))

    def receive(self) -> Any:
        return pickle.loads(self._socket.recv(LONGEST_MESSAGE))

    def waiting(self) -> Iterator[Any]:
        """The messages that are already there."""
        with suppress(BlockingIOError):
            while True:
                yield pickle.loads(self._socket.recv(LONGEST_MESSAGE, socket.MSG_DONTWAIT))


def serve(work: Callable[[Any, int, Parent], None], *, outlives_parent: bool = False) -> None:
    """A child's main function: runs `work(job, image ring, parent)`."""
    if not outlives_parent:
        die_with_parent()
    channel, job, ring = map(int, sys.argv[1:])
    parent = Parent(channel)
    with suppress(ConnectionError, EOFError):
        try:
            work(pickle.loads(mmap.mmap(job, 0)), ring, parent)
        except PillgateError as error:
            parent.send(Failed(error))
