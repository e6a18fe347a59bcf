"""Runs a maker's blocking client in a process of its own, where it cannot hold the daemon's loop.

A thread would not do. python-snap7 ignores its time-outs, and pylogix spins for ever, with the GIL, on a
connection that closes in mid-reply. Here a timer's signal ends either, and so does a kill.
"""

import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import ClassVar, Protocol

from pillgate.core.clock import now
from pillgate.core.errors import BadInput, extra_cure
from pillgate.core.processes import die_with_parent, settle_memory
from pillgate.core.time import HostTime, Moment

LONGEST_MESSAGE = 8192
HUNG_S = 10.0  # with a job and no result, the process itself is stuck; even a slow PC starts it sooner
REAP_S = 1.0


class PlcTrouble(Exception):
    """Its text is "what did arrive; the cure, with its key"."""


class OutOfTime(BaseException):
    """Not an `Exception`, because the libraries swallow those."""


class BlockClient(Protocol):
    """Reads and writes one block of 16-bit words. It is pickled before it has connected.

    A failure raises `PlcTrouble`. It is then dropped, so a late reply is never taken for the next one.
    """

    library: ClassVar[str]  # the module that it imports
    place_keys: ClassVar[str]  # those that choose the block

    @property
    def place(self) -> str:
        """The block, as a message names it."""
        ...

    def connect(self) -> None: ...

    def write(self, words: list[int]) -> None:
        """From the block's first word on."""
        ...

    def read(self, first: int, count: int) -> list[int]: ...

    def drop(self) -> None:
        """Closes its socket, and waits for no farewell."""
        ...

    def silence(self) -> str:
        """The trouble, when its last call ran out of time."""
        ...


@dataclass(frozen=True)
class BlockJob:
    """Write these words, if any; pause; read those."""

    words: list[int]
    pause_s: float
    first: int
    count: int


@dataclass(frozen=True)
class JobDone:
    """Stamped beside the calls, so that a busy loop does not widen the times."""

    words: list[int]
    write: Moment
    read: Moment


def require_extra(module: str, link: str) -> None:
    """Each such link has an extra of its own name."""
    if find_spec(module) is None:
        raise BadInput(f"`plc.link: {link}` needs {module}, from the extra `{link}`. {extra_cure(link)}")


class ClientPort:
    """The daemon's end. For each pickled `BlockJob` it gives a pickled `JobDone` or `PlcTrouble`.

    Like the other ports it never waits, and a broken one is opened again.
    """

    def __init__(self, client: BlockClient, limit_s: float) -> None:
        """No call of the client may last longer than `limit_s`."""
        self._setup = pickle.dumps((client, limit_s))
        self._child: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None
        self._asked: HostTime | None = None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child and self._socket else None

    def fileno(self) -> int | None:
        return self._socket.fileno() if self._socket else None

    def write(self, data: bytes) -> None:
        self._asked = now()
        with suppress(OSError):  # `read` reports it
            (self._socket or self._start()).send(data)

    def read(self) -> bytes:
        data = b""
        try:
            data = self._socket.recv(LONGEST_MESSAGE) if self._socket else b""
        except BlockingIOError:
            if self._asked is None or now() - self._asked < HUNG_S:
                return b""
        except OSError:
            pass
        was_asked, self._asked = self._asked is not None, None
        if data:
            return data
        self._kill()
        trouble = PlcTrouble("the link's own process stopped; if that recurs, reinstall pillgate's extra")
        return pickle.dumps(trouble) if was_asked else b""

    def close(self) -> None:
        self._kill()
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(REAP_S)

    def _kill(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        if self._child:
            self._child.kill()

    def _start(self) -> socket.socket:
        if self._child and self._child.poll() is None:
            raise BlockingIOError("the last one is still ending")
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                pass_fds=[theirs.fileno()],
                process_group=0,  # out of Ctrl-C's reach even while it starts
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self._socket.send(self._setup)
        return self._socket


def serve(descriptor: int) -> None:
    """The process's own loop."""
    die_with_parent()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a daemon that is stopping still needs its last answers
    signal.signal(signal.SIGALRM, _run_out_of_time)
    logging.disable()  # the libraries log every failure, and a full pipe would block them
    with socket.socket(fileno=descriptor) as daemon, suppress(ConnectionError):
        client, limit_s = pickle.loads(daemon.recv(LONGEST_MESSAGE))
        import_module(client.library)
        settle_memory()
        is_connected = False
        while data := daemon.recv(LONGEST_MESSAGE):
            result = _attempt(client, pickle.loads(data), limit_s, is_connected=is_connected)
            is_connected = isinstance(result, JobDone)
            daemon.send(pickle.dumps(result))


def _attempt(
    client: BlockClient, job: BlockJob, limit_s: float, *, is_connected: bool
) -> JobDone | PlcTrouble:
    try:
        if not is_connected:
            with _limited_to(limit_s):
                client.connect()
        with _limited_to(limit_s + job.pause_s):
            began = now()
            if job.words:
                client.write(job.words)
            write = Moment(began, now())
            time.sleep(job.pause_s)
            asked = now()
            words = client.read(job.first, job.count)
            return JobDone(words, write, Moment(asked, now()))
    except PlcTrouble as error:
        trouble = str(error)
    except OutOfTime:
        trouble = client.silence()
    except Exception as error:  # a library that stumbles over a malformed reply may raise anything
        trouble = f"the reply could not be read ({error!r:.80}); check plc.link and plc.tcp_port"
    client.drop()
    return PlcTrouble(trouble)


def _run_out_of_time(*_: object) -> None:
    raise OutOfTime


@contextmanager
def _limited_to(seconds: float) -> Iterator[None]:
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
