"""The rules for a signature: who may give it, on what, and when. Each takes a user name and a password."""

import re
import threading
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from pillgate.config.model import Config
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.roles import MEANINGS, Meaning, Subject, check_may
from pillgate.daemon.accounts.people import People, Runner
from pillgate.daemon.accounts.register import Account, Trail
from pillgate.daemon.accounts.subjects import Examined, examine_batch, examine_qualification, examine_recipe
from pillgate.daemon.control.server import Caller, Report, check_reason, is_reason
from pillgate.inference.provenance import is_same_label
from pillgate.records import audit
from pillgate.records.signatures import SignedEntry

SHORTEST_HASH = 12  # a recipe's id
_EXAMINERS = {
    Subject.RECIPE: examine_recipe,
    Subject.BATCH: examine_batch,
    Subject.QUALIFICATION: examine_qualification,
}


class Signing:
    def __init__(self, trail: Trail, people: People, config: Callable[[], Config], run: Runner) -> None:
        self._trail, self._register, self._people = trail, trail.register, people
        self._config, self._run = config, run
        self._turn, self._examining = threading.Lock(), threading.Lock()

    def sign(
        self,
        caller: Caller,
        subject: Subject,
        name: str,
        meaning: Meaning,
        user: str,
        password: str,
        comment: str = "",
        hash: str | None = None,
    ) -> Report:
        """`hash` is that of the record which the signer was shown, or its start."""
        subject, meaning = Subject(subject), Meaning(meaning)
        _check_wording(subject, meaning, comment)
        hash = _as_hash(hash) if hash else None
        signer = self._people.identify_signer(caller, user, password)
        check_may(signer.name, signer.rank, MEANINGS[subject][meaning])
        if meaning is not Meaning.WITHDRAWN:
            with self._examining:  # a large batch takes long, and a withdrawal must not wait for it
                records = [self._run(partial(_EXAMINERS[subject], self._config(), name))]
        with self._turn:
            if meaning is Meaning.WITHDRAWN:
                records = self._approved_as(Path(name).name, hash)
            else:
                self._check_signable(subject, records[0], meaning, signer, hash)
                _check_excused(records[0], meaning, comment)
            if self._register.accounts[signer.name].revision != signer.revision:
                raise BadInput(f"The account {signer.name} was changed meanwhile. Sign again.")
            self._trail.check_writable()
            for record in records:
                stated: Report = {
                    "subject": subject,
                    "name": record.name,
                    "hash": record.hash,
                    "meaning": meaning,
                }
                stated |= {"full_name": signer.full_name, "role": signer.role}
                stated |= {"fault": record.fault} if record.fault else {}
                stated |= {"failed_checks": record.failed_checks} if record.failed_checks else {}
                self._trail.add(signer.name, audit.SIGNED, None, stated, comment)
            return asdict(self._register.signatures[-1])

    def _approved_as(self, name: str, shown: str | None) -> list[Examined]:
        """From the trail alone, as the folder may be gone, or hold another recipe by now."""
        digests = {
            one.hash: None for one in self._register.signatures if self._register.approval(name, one.hash)
        }
        if found := [Examined(name, one) for one in digests if one.startswith(shown or "")]:
            return found
        raise BadInput(f"No approval of {name} stands. See `pillgate recipe list`.")

    def _check_signable(
        self, subject: Subject, record: Examined, meaning: Meaning, signer: Account, shown: str | None
    ) -> None:
        what = f"The {subject} {record.name}"
        if shown and not record.hash.startswith(shown):
            raise CheckFailed(f"{what} is not the one that you were shown. Look at it again.")
        if record.fault and meaning is not Meaning.REJECTED:
            raise CheckFailed(f"{what} can only be signed as rejected. {record.fault}")
        if record.has_failed and meaning is Meaning.APPROVED:
            raise CheckFailed(f"{what} did not pass, so it cannot be approved. Sign it as rejected.")
        earlier = [one for one in self._register.signatures if one.hash == record.hash]
        if subject is Subject.RECIPE:
            self._check_recipe(record, meaning, signer, earlier)
            return
        own = [one for one in earlier if one.account == signer.name]
        if earlier and own[-1:] == earlier[-1:] and own[-1].meaning == meaning:
            raise BadInput(f"{what} was signed so by {signer.name} already, at {own[-1].time}.")

    def _check_recipe(
        self, record: Examined, meaning: Meaning, signer: Account, earlier: list[SignedEntry]
    ) -> None:
        adopters = [one.account for one in earlier if one.meaning == Meaning.ADOPTED]
        authors = [record.provenance.author] if record.provenance else adopters
        if meaning is Meaning.ADOPTED:
            if authors:
                raise BadInput(f"{record.name} has an author already: {authors[0]}. QA can approve it.")
            return
        if not authors:
            raise BadInput(
                f"{record.name} is from before recipes named their author, so nobody is known to be a second "
                "person. A technician must first stand for it, with `pillgate recipe adopt`."
            )
        names = filter(None, (signer.name, signer.unix_user))
        if any(is_same_label(name, author) for name in names for author in authors):
            raise BadInput(f"{signer.name} is the author of {record.name}. A second person must approve it.")
        if standing := self._register.approval(record.name, record.hash):
            raise BadInput(f"{record.name} was approved already, by {standing.account} at {standing.time}.")


def _check_wording(subject: Subject, meaning: Meaning, comment: str) -> None:
    if meaning not in MEANINGS[subject]:
        raise BadInput(f"A {subject} cannot be {meaning}. Choose from: {', '.join(MEANINGS[subject])}.")
    check_reason(comment)
    if meaning in (Meaning.WITHDRAWN, Meaning.REJECTED) and not is_reason(comment):
        raise BadInput(f"Say why it is {meaning}, for the audit trail, with --reason.")


def _check_excused(record: Examined, meaning: Meaning, comment: str) -> None:
    if meaning is Meaning.RELEASED and record.failed_checks and not is_reason(comment):
        raise CheckFailed(
            f"The report of {record.name} fails these checks: {', '.join(record.failed_checks)}. "
            "To release it all the same, give a reason."
        )


def _as_hash(typed: str) -> str:
    digits = "".join(typed.split()).lower()
    if not re.fullmatch(f"[0-9a-f]{{{SHORTEST_HASH},64}}", digits):
        raise BadInput(f"That is no seal or hash. Give at least its first {SHORTEST_HASH} characters.")
    return digits
