"""Who is at the other end of the control socket, as the kernel tells it."""

import grp
import os
import pwd
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pillgate.core.alarms import Role
from pillgate.core.errors import BadInput

SO_PEERGROUPS = 59
NO_LOGIN = 2**32 - 1
LONGEST_REASON = 500


@dataclass(frozen=True)
class Caller:
    """Anyone who can open the socket is an operator."""

    name: str
    groups: frozenset[int] = frozenset()
    is_privileged: bool = False  # root or the daemon's own user, who could change the files anyway

    def role(self, technicians: str) -> Role:
        try:
            is_member = grp.getgrnam(technicians).gr_gid in self.groups
        except KeyError:
            is_member = False
        return Role.TECHNICIAN if is_member or self.is_privileged else Role.OPERATOR

    def check_technician(self, group: str, reason: str) -> None:
        if self.role(group) is not Role.TECHNICIAN:
            raise BadInput(
                f"{self.name} is not in the group {group}. Ask a technician, or join it and log in again."
            )
        if not is_reason(reason):
            raise BadInput("This needs a reason for the audit trail. Give one in words, with --reason.")
        check_reason(reason)


def is_reason(text: str) -> bool:
    return any(map(str.isalnum, text))


def check_reason(reason: str) -> None:
    if len(reason) > LONGEST_REASON or not reason.isprintable():
        raise BadInput(f"A reason is one line of at most {LONGEST_REASON} characters.")


def caller_of(connection: socket.socket) -> Caller:
    pid, user, group = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    groups = {group}
    with suppress(OSError):  # over 256 groups
        groups |= set(memoryview(connection.getsockopt(socket.SOL_SOCKET, SO_PEERGROUPS, 1024)).cast("I"))
    return Caller(name_of(user, pid), frozenset(groups), user in (0, os.geteuid()))


def name_of(user: int, pid: int) -> str:
    with suppress(OSError, ValueError):  # sudo changes the user, but not who logged in
        if (login := int(Path(f"/proc/{pid}/loginuid").read_text())) not in (user, NO_LOGIN):
            return f"{user_name(login)} as {user_name(user)}"
    return user_name(user)


def user_name(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return f"user {user}"
