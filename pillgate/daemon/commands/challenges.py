"""Known defective tablets, run with every gate shut."""

from typing import Any

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.daemon.callers import Caller, check_reason, is_reason
from pillgate.daemon.commands.desk import CommandContext
from pillgate.daemon.interlocks import may_end
from pillgate.records.batches import check_tablets, last_batch
from pillgate.records.challenges import ENDED, FAILED, STARTED, challenge_result, is_all_caught
from pillgate.records.database import reading


class Challenges:
    def __init__(self, context: CommandContext) -> None:
        self._context, self._daemon = context, context.daemon

    def start_challenge(self, caller: Caller) -> dict[str, Any]:
        """It outlasts a restart: only the caller knows when the last defective tablet has gone.

        One that failed only for want of verdicts may be run again, with the gates still shut.
        """
        daemon = self._daemon

        def start() -> None:
            daemon.line.reject_undecided()
            daemon.ledger.challenge = daemon.challenges = number = daemon.challenges + 1
            daemon.audit(caller.name, STARTED, new=number, challenges=(number, number))

        with self._context.changing():
            running = daemon.ledger.challenge and self._result(daemon.ledger.challenge)
            if not running or running["missed"] or not running["failed_attempts"]:
                self._context.check_no_challenge()
            with self._context.holding():
                daemon.call(start)
        return {"challenge": daemon.challenges}

    def end_challenge(self, caller: Caller, fed: int | None = None, reason: str = "") -> dict[str, Any]:
        """It ends if all were caught, or for a technician with a reason. Any other attempt is recorded."""
        check_reason(reason)
        daemon = self._daemon

        def end(summary: dict[str, Any]) -> None:
            daemon.line.reject_undecided()
            daemon.ledger.challenge = None
            daemon.audit(caller.name, ENDED, number, summary, reason, challenges=(number, None))

        with self._context.changing():
            if not (number := daemon.ledger.challenge):
                raise BadInput("No challenge is running. Start one with `pillgate challenge start`.")
            result = self._result(number)
            # Once stated, tablets that have not been seen cannot be taken back.
            result["fed"] = max(fed or 0, result["fed"] or 0) or None
            summary = {key: result[key] for key in ("fed", "caught", "missed", "unjudged")}
            is_overridden = is_reason(reason) and may_end(Reason.CHALLENGE, self._context.role_of(caller))
            if has_ended := is_all_caught(summary) or is_overridden:
                daemon.call(lambda: end(summary))
            else:
                daemon.call(lambda: daemon.audit(caller.name, FAILED, number, summary, reason))
            return self._result(number) | {"has_ended": has_ended}

    def _result(self, number: int) -> dict[str, Any]:
        if self._daemon.ledger.challenge:
            self._daemon.call(self._daemon.line.reject_undecided)
        self._context.wait_for_records()
        with reading(self._context.records) as database:
            if batch := last_batch(database):
                check_tablets(database, batch)
            return challenge_result(database, batch, number)
