"""Known defective tablets, run with every gate shut."""

from typing import Any

from pillgate.core.errors import BadInput
from pillgate.daemon.callers import Caller, check_reason
from pillgate.daemon.commands.desk import Desk
from pillgate.records.batches import last_batch
from pillgate.records.database import reading
from pillgate.records.report import challenge_results, summed_challenge


class Challenges:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._service = desk, desk.service

    def start_challenge(self, caller: Caller) -> dict[str, Any]:
        """It outlasts a restart: only the caller knows when the last defective tablet has gone."""
        service = self._service

        def start() -> None:
            service.line.reject_undecided()
            service.ledger.challenge = service.challenges = number = service.challenges + 1
            service.audit(caller.name, "challenge_started", new=number, challenges=(number, number))

        with self._desk.changing():
            self._desk.check_no_challenge()
            with self._desk.holding():
                service.call(start)
        return {"challenge": service.challenges}

    def end_challenge(self, caller: Caller, fed: int | None = None, reason: str = "") -> dict[str, Any]:
        """One that missed a tablet, or has not seen them all, ends only for a reason."""
        check_reason(reason)
        service = self._service

        def end(summary: dict[str, Any]) -> None:
            service.line.reject_undecided()
            service.ledger.challenge = None
            service.audit(caller.name, "challenge_ended", number, summary, reason, challenges=(number, None))

        with self._desk.changing():
            if not (number := service.ledger.challenge):
                raise BadInput("No challenge is running. Start one with `pillgate challenge start`.")
            service.call(service.line.reject_undecided)
            self._desk.wait_for_records()
            with reading(self._desk.records) as database:
                batch = last_batch(database)
                results = (
                    {one["challenge"]: one for one in challenge_results(database, batch)} if batch else {}
                )
            result: dict[str, Any] = results.get(number, summed_challenge(number, [])) | {"fed": fed}
            has_ended = bool(reason.strip()) or not (result["missed"] or len(result["tablets"]) < (fed or 1))
            if has_ended:
                summary = {key: result[key] for key in ("fed", "caught", "missed", "unjudged")}
                service.call(lambda: end(summary))
        return result | {"has_ended": has_ended}
