"""The accounts and the signatures as they stand: the sum of the audit trail's entries about them."""

import sqlite3
from typing import Any, Protocol, Self

from pydantic import BaseModel, ConfigDict

from pillgate.core.alarms import Alarm, Role
from pillgate.core.errors import CheckFailed
from pillgate.core.roles import role_named
from pillgate.daemon.station import Station
from pillgate.records import audit
from pillgate.records.database import Altered
from pillgate.records.entries import Change
from pillgate.records.signatures import SignedEntry, approval_of, signature_in

ADDED = "account_added"
CHANGED = "account_changed"
LOCKED = "account_locked"
REFUSED = "password_refused"
ACCEPTED = "password_accepted"  # at a signature, after wrong ones
LOGGED_IN = "logged_in"
# In each, `new` holds the account's name and the fields that have changed.
_ACCOUNT_ACTIONS = ADDED, CHANGED, LOCKED, REFUSED, ACCEPTED, LOGGED_IN


class Account(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    full_name: str
    role: str
    unix_user: str | None = None  # the same person's, if that has another name
    password: str  # the digest of its hash
    is_disabled: bool = False
    failures: int = 0  # wrong passwords since the last right one, or the last lock-out
    locked_until: float = 0.0
    revision: int = 0  # a session ends when this moves on

    @property
    def rank(self) -> Role:
        return role_named(self.role)


class Register:
    """Only the daemon's main loop changes it. Other threads may read it, as no value changes in place."""

    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        self.signatures: tuple[SignedEntry, ...] = ()
        self.trouble: str | None = None
        self._approvals: dict[tuple[str, str], SignedEntry | None] = {}

    @classmethod
    def read(cls, database: sqlite3.Connection) -> Self:
        """A trail that was tampered with proves nothing, so it gives no account and no approval."""
        register, actions = cls(), (*_ACCOUNT_ACTIONS, audit.SIGNED)
        try:
            faults = audit.trail_faults(database)
            for entry in audit.entries(
                database, f"WHERE action IN (?{', ?' * (len(actions) - 1)})", *actions
            ):
                register.apply(entry)
        except (Altered, ValueError, LookupError, TypeError, sqlite3.OperationalError):
            faults = ["An entry about an account or a signature cannot be read."]
        if faults:
            register = cls()
            register.trouble = (
                f"{faults[0]} So no account or approval can be trusted. "
                "Keep the records for QA, and restore a backup or name a new records.path."
            )
        return register

    def apply(self, entry: audit.AuditEntry | Change) -> None:
        if entry.action == audit.SIGNED:
            self.signatures = (*self.signatures, one := signature_in(entry))
            keys = {*self._approvals, (one.name, one.hash)} if one.subject == "recipe" else ()
            changed = {key: approval_of(self.signatures, *key) for key in keys if key[1] == one.hash}
            self._approvals = self._approvals | changed
        elif entry.action in _ACCOUNT_ACTIONS:
            name = entry.new["name"]
            values: dict[str, Any] = {} if entry.action == ADDED else self.accounts[name].model_dump()
            if entry.action in (CHANGED, LOCKED):
                values["revision"] += 1
            self.accounts = self.accounts | {name: Account(**values | entry.new)}

    def check_sound(self) -> None:
        if self.trouble:
            raise CheckFailed(self.trouble)

    def approval(self, name: str, digest: str) -> SignedEntry | None:
        return self._approvals.get((name, digest))

    def may_run(self, station: Station) -> bool:
        return not station.config.require_approval or bool(
            self.approval(station.recipe_path.name, station.recipe.digest)
        )

    def alarms(self, station: Station) -> dict[Alarm, str]:
        return {} if self.may_run(station) else {Alarm.RECIPE_UNAPPROVED: self.trouble or ""}


class Trail(Protocol):
    """The audit trail of a running daemon, or of a stopped one. Each method waits for the disk."""

    register: Register

    def wall_time(self) -> float: ...

    def check_writable(self) -> None: ...

    def add(self, who: str, action: str, old: Any = None, new: Any = None, why: str = "") -> None:
        """The register follows it."""
