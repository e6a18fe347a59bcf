"""Signatures, as the audit trail holds them. Each names its record by a hash, so it fits no other."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import StrictStr

from pillgate.core.roles import Meaning, Subject
from pillgate.records import audit
from pillgate.records.database import check_cell
from pillgate.records.entries import Change


@dataclass(frozen=True)
class SignedEntry:
    subject: Subject
    name: StrictStr
    hash: StrictStr  # the seal of a batch or a qualification, or the SHA-256 of a recipe's manifest
    meaning: Meaning
    full_name: StrictStr
    role: StrictStr
    account: str
    time: str  # ISO 8601, in UTC
    comment: str


def signature_in(entry: audit.AuditEntry | Change) -> SignedEntry:
    stated = {key: entry.new.get(key) for key in ("subject", "name", "hash", "meaning", "full_name", "role")}
    time = datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="seconds")
    signature = SignedEntry(**stated, account=entry.who, time=time, comment=entry.why)
    check_cell(vars(signature), SignedEntry, f"The signature of {time}")
    return signature


def read_signatures(database: sqlite3.Connection, subject: str, name: str | None = None) -> list[SignedEntry]:
    """Oldest first."""
    signatures = map(signature_in, audit.entries(database, "WHERE action = ?", audit.SIGNED))
    return [one for one in signatures if one.subject == subject and name in (None, one.name)]


def approval_of(signatures: Iterable[SignedEntry], name: str, digest: str) -> SignedEntry | None:
    """The approval that stands for a recipe. It is of that content under that name, so no copy has it."""
    approval = None
    for one in signatures:
        if one.subject == Subject.RECIPE and one.hash == digest:
            if one.meaning == Meaning.APPROVED and one.name == name:
                approval = one
            elif one.meaning == Meaning.WITHDRAWN:
                approval = None
    return approval
