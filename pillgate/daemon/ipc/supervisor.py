"""One supervisor for every worker process. The main loop feeds, hears and replaces them, and never waits."""

import json
import math
import mmap
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pillgate.core.clock import now
from pillgate.core.errors import PillgateError
from pillgate.core.processes import die_with_parent
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.ipc.messages import Ended, Failed
from pillgate.daemon.ipc.packing import Packed, unpack
from pillgate.daemon.logs import log

START_S = 60.0
RESTART_S = 0.5
LONGEST_MESSAGE = 1 << 17


class Process:
    """A module run as a child. Every start gets the same job, whatever has changed on disk since."""

    def __init__(self, module: str, job: int, descriptors: tuple[int, ...]) -> None:
        """`job` is a file with the packed job. The first of `descriptors` is the image ring."""
        self._module, self._job, self._descriptors = module, job, descriptors
        self.cores: frozenset[int] | None = None  # unless it keeps to its parent's
        self._changes: dict[str, int] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None

    def twin(self, **changes: int) -> "Process":
        """It shares the job's memory, and has these of the job's fields changed."""
        twin = Process(self._module, os.dup(self._job), self._descriptors)
        twin.cores, twin._changes = self.cores, self._changes | changes
        return twin

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child and self._socket else None

    def fileno(self) -> int | None:
        return self._socket.fileno() if self._socket else None

    def start(self) -> bool:
        """False while the last child is still ending."""
        if self._child and self._child.poll() is None:
            return False
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        with theirs, _sigterm_blocked():
            descriptors = theirs.fileno(), self._job, *self._descriptors
            self._child = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    self._module,
                    *map(str, descriptors[:3]),
                    json.dumps(self._changes),
                ],
                pass_fds=descriptors,  # they keep their numbers, so the job can name them
                process_group=0,  # out of Ctrl-C's reach even while it starts
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"},
            )
        if self.cores:
            with suppress(OSError):
                os.sched_setaffinity(self._child.pid, self.cores)
        return True

    def send(self, message: object) -> None:
        """A child that cannot be reached shows up as silent or gone."""
        if self._socket:
            with suppress(OSError):
                self._socket.send(pickle.dumps(message))

    def receive(self) -> Iterator[object]:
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
                self.kill()

    def kill(self) -> None:
        if self._child and self._socket:
            self._child.kill()
            self._socket.close()
            self._socket = None

    def dismiss(self, patience_s: float) -> bool:
        """Hangs up, as the parent's death would. True if the child then finished its work."""
        if not self._child or not self._socket:
            return False
        self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(patience_s)
        return self._child.returncode == 0

    def close(self) -> None:
        self.kill()
        if self._child:
            self._child.wait()
        os.close(self._job)


@contextmanager
def _sigterm_blocked() -> Iterator[None]:
    """systemd signals every process of the service. A child inherits the block, and so is safe from birth."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Host:
    """The main loop's clocks and its factory of processes. A test can give it others."""

    now = staticmethod(now)
    wall_time = staticmethod(time.time)

    def wait(self, sources: Iterable[int | None], seconds: float) -> list[int]:
        """Until some of these descriptors can be read, or at most this long. Gives those that can."""
        return select.select([source for source in sources if source is not None], [], [], max(0, seconds))[0]

    def process(self, module: str, job: object, *descriptors: int) -> Process:
        memory = os.memfd_create("pillgate-job")
        packed = Packed(job)
        os.ftruncate(memory, packed.size)
        with mmap.mmap(memory, 0) as mapped, memoryview(mapped) as room:
            packed.write(room)
        return Process(module, memory, descriptors)


class Worker:
    """Keeps a process running. One that ends, or is silent for too long, is replaced."""

    def __init__(self, name: str, process: Process, silence_s: float = math.inf) -> None:
        self.process, self._name, self._silence_s = process, name, silence_s
        self.is_wanted = True
        self.trouble = ""  # the last that was logged; its client clears it when all is well again
        self._is_running = False
        self._due = self._ended = LONG_AGO

    def step(self, time: HostTime) -> Iterator[object]:
        """Its messages, and `Ended` once for each process that has gone."""
        for message in self.process.receive():
            self.expect(time, self._silence_s)
            yield message
        if time > self._due:
            self.process.kill()
        if self._is_running and self.process.pid is None:
            self._is_running, self._ended = False, time
            yield Ended()
        is_due = self.is_wanted and not self._is_running and time - self._ended >= RESTART_S
        if is_due and self.process.start():
            self._is_running = True
            self.expect(time, START_S)

    def expect(self, time: HostTime, within_s: float) -> None:
        """Its next message must come by then."""
        self._due = HostTime(time + within_s)

    def complain(self, cause: object, **detail: object) -> None:
        if str(cause) != self.trouble:
            self.trouble = str(cause)
            log.error(f"{self._name}_failed", **detail, cause=self.trouble)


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


def _job_in(descriptor: int, changes: dict[str, int]) -> Any:
    """Its arrays are shared with the other children, unless one writes to them."""
    mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    job = unpack(memoryview(mapped))
    return replace(job, **changes) if changes else job


def serve(work: Callable[[Any, int, Parent], None], *, outlives_parent: bool = False) -> None:
    """A child's main function: runs `work(job, image ring, parent)`."""
    if not outlives_parent:
        die_with_parent()
    channel, job, ring = map(int, sys.argv[1:4])
    parent = Parent(channel)
    with suppress(ConnectionError, EOFError):
        try:
            work(_job_in(job, json.loads(sys.argv[4])), ring, parent)
        except PillgateError as error:
            parent.send(Failed(error))
