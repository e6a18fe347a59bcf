"""Makes and changes accounts, and checks their passwords. All of it waits, so none is for the main loop."""

import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.files import write_whole
from pillgate.core.roles import role_named
from pillgate.daemon.accounts import passwords, register
from pillgate.daemon.accounts.register import Account, Trail
from pillgate.daemon.control.server import Caller, Report, check_reason, require_reason
from pillgate.inference.provenance import clean_label
from pillgate.records.writer import DAEMON

MOST_FAILURES = 5
LOCK_S = 15 * 60
MOST_WAITING = 8
RESERVED = DAEMON, "unknown", "root"  # the audit trail uses these for others
WRONG = "The user name or the password is wrong."
Runner = Callable[[Callable[[], Any]], Any]  # as `aside`


class People:
    def __init__(self, trail: Trail, records: Path, run: Runner) -> None:
        self._trail, self._register, self._records, self._run = trail, trail.register, records, run
        self._turn, self._room = threading.Lock(), threading.Semaphore(MOST_WAITING)

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """One at a time, so that guesses sent together are all counted, and take one core at most."""
        if not self._room.acquire(blocking=False):
            raise CheckFailed("Too many passwords are being tried at once. Try again.")
        try:
            with self._turn:
                self._register.check_sound()
                self._trail.check_writable()
                yield
        finally:
            self._room.release()

    def list_accounts(self, caller: Caller) -> Report:
        self._register.check_sound()
        return {"accounts": [self._describe(one) for _, one in sorted(self._register.accounts.items())]}

    def add_account(
        self,
        caller: Caller,
        name: str,
        role: str,
        full_name: str,
        password: str,
        unix_user: str = "",
        reason: str = "",
    ) -> Report:
        check_reason(reason)
        name = check_name(name)
        with self._in_turn():
            if name in self._register.accounts:
                raise BadInput(f"The name {name} is taken, and no name is ever used again. Choose another.")
            new = {"name": name} | _particulars(role, full_name, unix_user)
            new["password"] = self._store(password, name)
            self._trail.add(caller.name, register.ADDED, None, new, reason)
        return self._describe(self._find(name))

    def change_account(
        self,
        caller: Caller,
        name: str,
        reason: str,
        role: str | None = None,
        full_name: str | None = None,
        unix_user: str | None = None,
        password: str | None = None,
        is_disabled: bool | None = None,
        unlock: bool = False,
    ) -> Report:
        require_reason(reason)
        with self._in_turn():
            account, wanted = self._find(name), _particulars(role, full_name, unix_user)
            if is_disabled is not None:
                wanted["is_disabled"] = is_disabled
            if password is not None:
                wanted["password"] = self._store(password, account.name)
            if unlock or password is not None:
                wanted |= {"failures": 0, "locked_until": 0.0}
            if all(getattr(account, key) == value for key, value in wanted.items()):
                raise BadInput(f"That would change nothing in {account.name}. See `pillgate account list`.")
            self._change(caller.name, register.CHANGED, account, wanted, reason)
        return self._describe(self._find(name))

    def change_password(self, caller: Caller, name: str, password: str, new_password: str) -> Report:
        """One's own."""
        with self._in_turn():
            account = self._authenticate(caller, name, password, "a change of password")
            if new_password == password:
                raise BadInput("The new password is the old one. Choose another.")
            wanted = {"password": self._store(new_password, account.name), "failures": 0}
            self._change(account.name, register.CHANGED, account, wanted, "A new password of their own.")
        return self._describe(self._find(name))

    def log_in(self, caller: Caller, name: str, password: str) -> Account:
        with self._in_turn():
            account = self._authenticate(caller, name, password, "log-in")
            self._change(account.name, register.LOGGED_IN, account, {"failures": 0})
        return account

    def identify_signer(self, caller: Caller, name: str, password: str) -> Account:
        with self._in_turn():
            account = self._authenticate(caller, name, password, "signing")
            if account.failures:
                self._change(account.name, register.ACCEPTED, account, {"failures": 0})
        return account

    def _authenticate(self, caller: Caller, name: str, password: str, occasion: str) -> Account:
        """An unknown name is not recorded, since it may be a password that was typed in the wrong field."""
        account = self._register.accounts.get(_as_typed(name))
        if account:
            self._check_unlocked(account)
        hashed = passwords.read_hash(self._records, account.password) if account else None
        is_right = self._run(partial(passwords.matches, hashed, password))
        if not account:
            raise BadInput(WRONG)
        if not hashed:
            raise CheckFailed(
                f"The password of {account.name} is lost or was altered. "
                "An administrator must set a new one, with `pillgate account reset`."
            )
        if not is_right:
            self._count_failure(caller, account, occasion)
            raise BadInput(WRONG)
        if account.is_disabled:
            raise BadInput(f"The account {account.name} is disabled. Ask an administrator.")
        return account

    def _count_failure(self, caller: Caller, account: Account, occasion: str) -> None:
        why = f"A wrong password at {occasion}."
        if account.failures + 1 < MOST_FAILURES:
            self._change(caller.name, register.REFUSED, account, {"failures": account.failures + 1}, why)
            return
        lock = {"failures": 0, "locked_until": self._trail.wall_time() + LOCK_S}
        self._change(caller.name, register.LOCKED, account, lock, f"{why} That made {MOST_FAILURES}.")
        self._check_unlocked(self._find(account.name))

    def _check_unlocked(self, account: Account) -> None:
        if (left_s := account.locked_until - self._trail.wall_time()) > 0:
            raise BadInput(
                f"The account {account.name} is locked, after {MOST_FAILURES} wrong passwords. "
                f"Wait {math.ceil(left_s / 60)} min, or have an administrator run `pillgate account unlock`."
            )

    def _change(self, who: str, action: str, account: Account, wanted: Report, why: str = "") -> None:
        new = {key: value for key, value in wanted.items() if getattr(account, key) != value}
        old = {key: getattr(account, key) for key in new}
        self._trail.add(who, action, old or None, {"name": account.name} | new, why)
        if "password" in new:
            (self._records / passwords.FOLDER / account.password).unlink(missing_ok=True)

    def _store(self, password: str, name: str) -> str:
        """It counts only once the trail names it."""
        passwords.check_strength(password, name)
        hashed = self._run(partial(passwords.hash_of, password))
        folder, digest = self._records / passwords.FOLDER, passwords.digest_of(hashed)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o700)
        write_whole(folder / digest, hashed)
        return digest

    def _find(self, name: str) -> Account:
        if account := self._register.accounts.get(_as_typed(name)):
            return account
        raise BadInput(f"There is no account {name!r}. See `pillgate account list`.")

    def _describe(self, account: Account) -> Report:
        state, until = "active", None
        if account.locked_until > self._trail.wall_time():
            state = "locked"
            until = datetime.fromtimestamp(account.locked_until, UTC).isoformat(timespec="seconds")
        shown = account.model_dump(include={"name", "full_name", "role", "unix_user"})
        return shown | {"state": "disabled" if account.is_disabled else state, "locked_until": until}


def _as_typed(name: str) -> str:
    """A touch screen's keyboard adds a capital and a space."""
    return name.strip().lower()


def check_name(typed: str) -> str:
    name = _as_typed(typed)
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,31}", name):
        raise BadInput("An account's name is 2 to 32 of the characters a-z 0-9 . _ and -. Choose another.")
    if name in RESERVED:
        raise BadInput(f"The audit trail uses the name {name} for something else. Choose another.")
    return name


def _particulars(role: str | None, full_name: str | None, unix_user: str | None) -> Report:
    """Those that are given, checked."""
    values: Report = {}
    if role is not None:
        values["role"] = role_named(role).label
    if full_name is not None:
        values["full_name"] = clean_label(full_name, "full name")
        if not values["full_name"]:
            raise BadInput("A signature shows the person's full name. Give it, with --full-name.")
    if unix_user is not None:
        values["unix_user"] = clean_label(unix_user, "Unix user") or None
    return values
