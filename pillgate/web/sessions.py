"""Who is logged in at which browser. The signed cookie only names a visit, so ending one here ends it."""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from pillgate.core.alarms import Role
from pillgate.core.errors import BadInput, PillgateError
from pillgate.core.roles import Job, may

MOST_VISITS = 50
LOG_INS_AT_ONCE = 2  # each holds a thread, and those who are logged in need the others
Ask = Callable[..., dict[str, Any]]  # a command of the control socket, and its arguments


@dataclass(frozen=True)
class ScreenNotice:
    """What the next screen says, once."""

    text: str
    tone: Literal["done", "caution", "refused"] = "done"
    typed: dict[str, str] = field(default_factory=dict)  # so that a refused form need not be typed again


@dataclass
class Visit:
    name: str
    full_name: str
    role: Role
    token: str = field(repr=False)  # the daemon's, with which commands act for the account
    touched: float
    checked: float  # when the daemon last vouched for the account
    id: str = field(default_factory=secrets.token_urlsafe, repr=False)
    tag: str = field(default_factory=lambda: secrets.token_hex(4))  # tells a page that its visit is over
    notice: ScreenNotice | None = None

    def may(self, job: str) -> bool:
        return may(self.role, Job(job))


class Visits:
    def __init__(
        self, ask: Ask, idle_s: float, now: Callable[[], float], is_needed: Callable[[str], bool]
    ) -> None:
        """`is_needed` tells if work that is under way still acts with one of the daemon's tokens."""
        self._ask, self.idle_s, self._now, self._is_needed = ask, idle_s, now, is_needed
        self._lock, self._turns = threading.Lock(), threading.Semaphore(LOG_INS_AT_ONCE)
        self._ended: dict[str, str] = {}  # tokens that the daemon has yet to be told of, and why
        self._visits: dict[str, Visit] = {}

    def begin(self, name: str, password: str) -> Visit:
        self.end_idle()
        if len(self._visits) >= MOST_VISITS:
            raise BadInput(f"{MOST_VISITS} browsers are logged in already. Log one off, or wait.")
        if not self._turns.acquire(blocking=False):
            raise BadInput("Others are logging in. Try again in a moment.")
        try:
            account = self._ask("log_in", name=name, password=password)
        finally:
            self._turns.release()
        role, time = Role[account["role"].upper()], self._now()
        visit = Visit(account["name"], account["full_name"], role, account["session"], time, time)
        with self._lock:
            self._visits[visit.id] = visit
        return visit

    def find(self, visit_id: str | None) -> Visit | None:
        """It does not count as a touch."""
        visit = self._visits.get(visit_id or "")
        return visit if visit and not self._is_idle(visit) else None

    def end(self, visit: Visit, why: str = "") -> None:
        with self._lock:
            if self._visits.pop(visit.id, None):
                self._ended[visit.token] = why
        self._tell_daemon()

    def _tell_daemon(self) -> None:
        """A capture outlasts its visit: ending it would open the gates while a new product is fed."""
        with self._lock:
            due = {one: self._ended.pop(one) for one in list(self._ended) if not self._is_needed(one)}
        for token, why in due.items():
            with suppress(PillgateError):  # nobody else has the token, so it is as good as dead
                self._ask("log_out", session=token, why=why)

    def end_idle(self) -> None:
        with self._lock:
            idle = list(filter(self._is_idle, self._visits.values()))
        for visit in idle:
            self.end(visit, "idle")
        self._tell_daemon()

    def _is_idle(self, visit: Visit) -> bool:
        return self._now() - visit.touched > self.idle_s
