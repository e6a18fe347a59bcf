"""Who is calling, and whether they may: sessions of named accounts, and the check before every command."""

import grp
import secrets
import threading
from dataclasses import dataclass, replace
from typing import Any, Literal

from pillgate.core.alarms import Role
from pillgate.core.errors import BadInput, SessionEnded
from pillgate.core.roles import Job, check_may, may
from pillgate.core.time import HostTime
from pillgate.daemon.accounts.people import People
from pillgate.daemon.accounts.register import Account
from pillgate.daemon.control.context import NOT_YET_RECORDED, CommandContext
from pillgate.daemon.control.server import Caller, Report, check_reason
from pillgate.records.entries import Change

SESSION_S = 12 * 3600.0  # a long shift; the console ends an idle one much sooner
MOST_SESSIONS = 200
_NOTED = {"tuning_started": Job.TUNE, "teaching_started": Job.TEACH}


class LiveTrail:
    """For the control socket's threads. It hands each entry to the main loop, and waits."""

    def __init__(self, context: CommandContext) -> None:
        self._context, self._tasks = context, context.daemon.tasks
        self.register, self.wall_time = context.daemon.register, context.daemon.host.wall_time

    def check_writable(self) -> None:
        self._tasks.submit(self._context.until_recorded()).result()

    def add(self, who: str, action: str, old: Any = None, new: Any = None, why: str = "") -> None:
        async def add() -> None:
            self.register.apply(Change(self.wall_time(), who, action, old, new, why))
            self._context.audit(who, action, old, new, why)
            await self._context.until_recorded(NOT_YET_RECORDED)
            self._context.daemon.publish_status()

        self._tasks.submit(add()).result()


@dataclass(frozen=True)
class _LoggedIn:
    account: str
    revision: int
    ends: HostTime


class Access:
    """It runs in the control socket's threads, since looking a group up may ask a directory server."""

    def __init__(self, context: CommandContext, trail: LiveTrail, people: People) -> None:
        self._context, self._trail, self._people = context, trail, people
        self._sessions: dict[str, _LoggedIn] = {}
        self._lock = threading.Lock()

    def admit(self, caller: Caller, job: Job) -> Caller:
        """The caller as the command is to know them. With a session they are that account, and no more."""
        if caller.session is not None:
            account = self._account_of(caller)
            check_may(account.name, account.rank, job)
            return Caller(account.name, session=caller.session, role=account.rank)
        if job is Job.ADMINISTER:
            if not caller.is_privileged:
                raise BadInput(f"{caller.name} may not manage accounts. Put `sudo` before this command.")
            return caller
        if job is Job.VIEW:  # a status must not wait for a directory server
            return caller
        return as_unix_user(caller, self._context.station.config.technicians, job)

    def log_in(self, caller: Caller, name: str, password: str) -> Report:
        account, token = self._people.log_in(caller, name, password), secrets.token_urlsafe()
        with self._lock:
            ends = HostTime(self._context.now() + SESSION_S)
            self._sessions[token] = _LoggedIn(account.name, account.revision, ends)
            if len(self._sessions) > MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
        return {"session": token} | _described(account)

    def who_am_i(self, caller: Caller) -> Report:
        return _described(self._account_of(caller))

    def log_out(self, caller: Caller, why: str = "") -> Report:
        check_reason(why)
        self._account_of(caller)
        with self._lock:
            self._sessions.pop(caller.session or "", None)
        self._trail.add(caller.name, "logged_out", why=why)
        return {}

    def note(
        self,
        caller: Caller,
        action: Literal["tuning_started", "teaching_started"],
        detail: dict[str, Any],
        reason: str = "",
    ) -> Report:
        """For work that is done outside the daemon."""
        check_reason(reason)
        check_may(caller.name, caller.role, _NOTED[action])
        self._trail.check_writable()
        self._trail.add(caller.name, action, None, detail, reason)
        return {}

    def _account_of(self, caller: Caller) -> Account:
        session = self._sessions.get(caller.session or "")
        if session and self._context.now() < session.ends:
            account = self._trail.register.accounts[session.account]
            if account.revision == session.revision:
                return account
        raise SessionEnded("The session has ended. Log in again.")


def as_unix_user(caller: Caller, technicians: str, job: Job) -> Caller:
    """Anyone who can open the socket is an operator. Nobody is QA without an account."""
    try:
        is_technician = caller.is_privileged or grp.getgrnam(technicians).gr_gid in caller.groups
    except KeyError:
        is_technician = False
    role = Role.TECHNICIAN if is_technician else Role.OPERATOR
    if not may(role, job) and may(Role.TECHNICIAN, job):
        raise BadInput(
            f"{caller.name} is not in the group {technicians}. Ask a technician, or join it and log in again."
        )
    check_may(caller.name, role, job)
    return replace(caller, role=role)


def _described(account: Account) -> Report:
    return {"name": account.name, "full_name": account.full_name, "role": account.role}
