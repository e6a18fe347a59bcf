"""Known defective tablets, run with every gate shut."""

from typing import Any

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.daemon.callers import Caller, check_reason, is_reason
from pillgate.daemon.commands.desk import Desk
from pillgate.daemon.interlocks import may_end
from pillgate.records.batches import check_tablets, last_batch
from pillgate.records.challenges import ENDED, FAILED, STARTED, challenge_result, is_all_caught
from pillgate.records.database import reading


class Challenges:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._service = desk, desk.service

    def start_challenge(self, caller: Caller) -> dict[str, Any]:
        """It outlasts a restart: only the caller knows when the last defective tablet has gone.

        One that failed only for want of verdicts may be run again, with the gates still shut.
        """
        service = self._service

        def start() -> None:
            service.line.reject_undecided()
            service.ledger.challenge = service.challenges = number = service.challenges + 1
            service.audit(caller.name, STARTED, new=number, challenges=(number, number))

        with self._desk.changing():
            running = service.ledger.challenge and self._result(service.ledger.challenge)
            if not running or running["missed"] or not running["failed_attempts"]:
                self._desk.check_no_challenge()
            with self._desk.holding():
                service.call(start)
        return {"challenge": service.challenges}

    def end_challenge(self, caller: Caller, fed: int | None = None, reason: str = "") -> dict[str, Any]:
        """It ends if all were caught, or for a technician with a reason. Any other attempt is recorded."""
        check_reason(reason)
        service = self._service

        def end(summary: dict[str, Any]) -> None:
            service.line.reject_undecided()
            service.ledger.challenge = None
            service.audit(caller.name, ENDED, number, summary, reason, challenges=(number, None))

        with self._desk.changing():
            if not (number := service.ledger.challenge):
                raise BadInput("No challenge is running. Start one with `pillgate challenge start`.")
            result = self._result(number)
            # Once stated, tablets that have not been seen cannot be taken back.
            result["fed"] = max(fed or 0, result["fed"] or 0) or None
            summary = {key: result[key] for key in ("fed", "caught", "missed", "unjudged")}
            is_overridden = is_reason(reason) and may_end(Reason.CHALLENGE, self._desk.role_of(caller))
            if has_ended := is_all_caught(summary) or is_overridden:
                service.call(lambda: end(summary))
            else:
                service.call(lambda: service.audit(caller.name, FAILED, number, summary, reason))
            return self._result(number) | {"has_ended": has_ended}

    def _result(self, number: int) -> dict[str, Any]:
        if self._service.ledger.challenge:
            self._service.call(self._service.line.reject_undecided)
        self._desk.wait_for_records()
        with reading(self._desk.records) as database:
            if batch := last_batch(database):
                check_tablets(database, batch)
            return challenge_result(database, batch, number)
