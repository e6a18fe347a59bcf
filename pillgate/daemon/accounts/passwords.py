"""Argon2id hashes of passwords, in a folder that only the daemon's user can read.

Operators may read the records, and archives leave the station. So the audit trail holds only the SHA-256 of
each hash, which is also its file's name. A file that is swapped or edited therefore opens no account.
"""

import hashlib
import unicodedata
from contextlib import suppress
from pathlib import Path

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from pillgate.core.errors import BadInput

FOLDER = "passwords"
SHORTEST, LONGEST = 10, 200
FEWEST_DIFFERENT = 5
# OWASP's setting for one thread. The library's own takes four, which the line needs.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


def _as_bytes(password: str) -> bytes:
    """A terminal and a touch screen may spell an accent differently."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


def check_strength(password: str, account: str) -> None:
    if not SHORTEST <= len(password) <= LONGEST or not password.isprintable():
        raise BadInput(f"A password is one line of {SHORTEST} to {LONGEST} characters. Choose another.")
    if len(set(password.casefold().replace(account, ""))) < FEWEST_DIFFERENT:
        raise BadInput(
            f"That password is too easy to guess. Use at least {FEWEST_DIFFERENT} different characters, "
            "besides the account's name."
        )


def hash_of(password: str) -> bytes:
    return _HASHER.hash(_as_bytes(password)).encode()


def matches(hashed: bytes | None, password: str) -> bool:
    """With no hash it takes as long, so that the time does not tell which accounts exist."""
    if hashed is None:
        hash_of(password)
        return False
    with suppress(VerifyMismatchError):
        return _HASHER.verify(hashed, _as_bytes(password))
    return False


def digest_of(hashed: bytes) -> str:
    return hashlib.sha256(hashed).hexdigest()


def read_hash(records: Path, digest: str) -> bytes | None:
    """None if it is gone or altered."""
    with suppress(FileNotFoundError):
        if digest_of(hashed := (records / FOLDER / digest).read_bytes()) == digest:
            return hashed
    return None
