"""Open files that outlive the recorder, so that the next one can still read what was deleted meanwhile.

They wait as a message in a pair of sockets, which the main process keeps open and never reads.
"""

import array
import os
import pickle
import secrets
import socket
from collections.abc import Sequence
from contextlib import closing
from typing import Any

Sockets = tuple[int, int]
MOST_FILES = 253  # in one message, on Linux
_TOKEN_BYTES = 16


def open_sockets() -> Sockets:
    sender, receiver = socket.socketpair(type=socket.SOCK_SEQPACKET)
    return sender.detach(), receiver.detach()


def leave(sockets: Sockets, note: object, files: Sequence[int]) -> None:
    """Replaces what was left before. A kill at any moment leaves the one or the other."""
    token = secrets.token_bytes(_TOKEN_BYTES)
    with (
        closing(_borrowed(sockets[0])) as sender,
        closing(_borrowed(sockets[1])) as receiver,
        os.fdopen(os.memfd_create("pillgate-handover"), "wb") as page,
    ):
        pickle.dump(note, page)
        page.flush()
        socket.send_fds(sender, [token], [page.fileno(), *files])
        while receiver.recv(_TOKEN_BYTES, socket.MSG_PEEK) != token:
            receiver.recv(_TOKEN_BYTES)


def take_over(sockets: Sockets) -> tuple[Any, list[int]]:
    """The note and the files, which also stay where they are."""
    files = array.array("i")
    with closing(_borrowed(sockets[1])) as receiver:
        room = socket.CMSG_SPACE(MOST_FILES * files.itemsize)
        _, [(_, _, data)], _, _ = receiver.recvmsg(_TOKEN_BYTES, room, socket.MSG_PEEK)
    files.frombytes(data)
    with os.fdopen(files[0], "rb") as page:
        page.seek(0)
        return pickle.load(page), list(files[1:])


def _borrowed(descriptor: int) -> socket.socket:
    return socket.socket(fileno=os.dup(descriptor))
