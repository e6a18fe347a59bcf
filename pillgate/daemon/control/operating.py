"""The operator's commands: status, alarms, capture, batches and challenges."""

import base64
import sqlite3

from pillgate.core.alarms import LATCHED, RULES, Alarm
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.clients import origins_of
from pillgate.daemon.control.context import NOT_YET_RECORDED, CommandContext
from pillgate.daemon.control.server import Caller, Report, check_reason, is_reason, require_reason
from pillgate.daemon.ipc.ring import SLOTS, ImageRing, camera_of
from pillgate.daemon.logs import log
from pillgate.imaging.compiled import compile_all
from pillgate.imaging.files import encode_picture
from pillgate.inference.provenance import clean_label, is_same_label
from pillgate.plc.client import ACKNOWLEDGE_S
from pillgate.records import audit
from pillgate.records.batches import check_new_name, check_tablets, find_batch, last_batch
from pillgate.records.database import recall
from pillgate.records.entries import BatchChange
from pillgate.records.qualification.evidence import STUDY_KEY
from pillgate.records.report.challenges import challenge_result, is_all_caught
from pillgate.tracking.holds import may_end

CAPTURE_LEASE_S = 3.0
PICTURES_AN_ANSWER = 32


class OperatorCommands:
    def __init__(self, context: CommandContext) -> None:
        self._context, self._daemon, self._production = context, context.daemon, context.production
        self._ring = ImageRing(context.daemon.ring)

    def status(self, caller: Caller) -> Report:
        return self._daemon.status

    async def acknowledge(self, caller: Caller, reason: str = "") -> Report:
        check_reason(reason)
        context, health = self._context, self._daemon.health
        async with context.changing():
            context.check_not_lent()
            if latched := sorted(alarm.value for alarm in health.alarms if RULES[alarm] is LATCHED):
                context.audit(caller.name, "alarms_acknowledged", latched, why=reason)
                health.interlocks.end([Alarm.RECORDS_LOST], caller.role)
                # The others end once the PLC's copies have.
                self._daemon.pipeline.plc.acknowledge(context.now())
            answered = context.now() + 2 * ACKNOWLEDGE_S
            await context.until(lambda: context.now() > answered)
        return self._daemon.status

    async def capture(self, caller: Caller, after: int | None = None) -> Report:
        """The patches since that image id, from its camera. Nothing passes until the caller stops asking."""
        context, production = self._context, self._production
        if after is None:
            async with context.changing():
                context.check_between_batches()
                async with context.holding():
                    await context.in_thread(compile_all)  # their first use could outlast the lease
                    context.audit(caller.name, "capture_started")
                    production.captures_until = HostTime(context.now() + CAPTURE_LEASE_S)
                    starts = self._capture_starts()
            production.captures_until = HostTime(context.now() + CAPTURE_LEASE_S)
            return {**starts[0], "pictures": [], "cameras": starts}
        if context.now() > production.captures_until:
            raise CheckFailed(
                "The capture was interrupted, and the line has passed since. Check the good bin."
            )
        starts = self._capture_starts()
        if not 0 <= camera_of(after) < len(starts):
            raise BadInput("`after` is no camera's image id. Give the `last` of the answer before.")
        production.captures_until = HostTime(context.now() + CAPTURE_LEASE_S)
        origin, last = (starts[camera_of(after)][key] for key in ("origin", "last"))
        image_ids = range(max(after, last - SLOTS) + 1, last + 1)[:PICTURES_AN_ANSWER]
        return {
            "origin": origin,
            "last": image_ids[-1] if image_ids else last,
            "pictures": await context.in_thread(lambda: self._encoded(image_ids)),
        }

    def _capture_starts(self) -> list[Report]:
        origins = origins_of([(one.config, one.calibration) for one in self._context.station.cameras])
        return [
            {
                "origin": origin.model_dump(mode="json", exclude_none=True),
                "last": self._ring.last_image_id(number),
            }
            for number, origin in enumerate(origins)
        ]

    def _encoded(self, image_ids: range) -> list[str]:
        patches = (patch for patch in map(self._ring.patch, image_ids) if patch is not None)
        return [base64.b64encode(encode_picture(patch, ".png")).decode() for patch in patches]

    async def start_batch(
        self, caller: Caller, name: str, product: str = "", lot: str = "", order: str = ""
    ) -> Report:
        """With no product, it is of the recipe's."""
        context = self._context
        typed = {"product": product, "lot": lot, "order": order}
        description = {key: clean_label(text, key) for key, text in typed.items()}
        async with context.changing():
            context.check_between_batches()
            description["product"], caution = self._check_product(description["product"])
            await context.read_records(lambda database: check_new_name(database, name))
            await self.change_batch(caller, name, description if any(description.values()) else None)
        return {"batch": name, **description, "caution": caution}

    def _check_product(self, product: str) -> tuple[str, str | None]:
        """The batch's product as the recipe spells it, and a caution if the recipe cannot tell."""
        station = self._context.station
        recipe, provenance = station.recipe_path.name, station.recipe.settings.provenance
        if not provenance or not provenance.product:
            caution = f"The recipe {recipe} names no product, so check yourself that it is for {product}."
            return product, caution if product else None
        if product and not is_same_label(product, provenance.product):
            raise BadInput(
                f"The recipe {recipe} is for {provenance.product}, not for {product}. "
                "Correct the product, or have a technician change over to its recipe."
            )
        return provenance.product, None

    async def end_batch(self, caller: Caller, name: str | None = None) -> Report:
        """With a name it ends no other, as a screen that was left open would."""
        async with self._context.changing():
            if not (batch := self._production.batch):
                raise BadInput("No batch is open. Start one with `pillgate batch start`.")
            if name not in (None, batch):
                raise BadInput(f"Batch {name} has already ended. {batch} is open now.")
            self._context.check_no_test()
            await self.change_batch(caller, None)

        def summary(database: sqlite3.Connection) -> Report:
            counts, seal = find_batch(database, batch).counts, audit.seals(database)[batch].hash
            return {"batch": batch, "counts": counts, "seal": seal}

        return await self._context.read_records(summary, NOT_YET_RECORDED)

    async def change_batch(self, caller: Caller, name: str | None, description: Report | None = None) -> None:
        daemon, production = self._daemon, self._production
        async with self._context.holding():
            daemon.recorder.post_counts()
            # The last counts of a silent PLC will fall into the next batch.
            is_unheard = Alarm.PLC_LOST in daemon.health.alarms
            if is_unheard:
                daemon.ledger.event("plc_unheard", {})
            facts = self._context.station.facts
            daemon.recorder.post(BatchChange(daemon.host.wall_time(), caller.name, name, facts))
            if description:
                self._context.audit(caller.name, audit.DESCRIBED, name, description)
            if is_unheard:
                daemon.ledger.event("plc_unheard", {})
            log.info(
                "batch_started" if name else "batch_ended", batch=name or production.batch, who=caller.name
            )
            production.batch, production.batch_facts = name, facts
            daemon.record_engines()
            daemon.ledger.batch_counts.clear()

    async def forget_batch(
        self, caller: Caller, name: str, archive: str, reason: str, is_copied: bool
    ) -> Report:
        """The caller makes and verifies the archive with their own rights, and asks once before that."""
        context = self._context
        require_reason(reason)

        def check(database: sqlite3.Connection) -> None:
            if find_batch(database, name).ended is None or name in audit.archived(database):
                raise BadInput(f"Batch {name} is still open, or already archived. See `pillgate batch list`.")

        async with context.changing():
            await context.read_records(check)
            if is_copied:
                context.audit(caller.name, audit.ARCHIVED, name, archive, reason)
        return {"records": str(context.records)}

    async def start_challenge(self, caller: Caller) -> Report:
        """It outlasts a restart: only the caller knows when the last defective tablet has gone.

        One that failed only for want of verdicts may be run again, with the gates still shut.
        """
        context, production = self._context, self._production
        async with context.changing():
            running = await self._challenge(production.challenge) if production.challenge else None
            if not running or running["missed"] or not running["failed_attempts"]:
                context.check_no_test()
            async with context.holding():
                production.challenge = production.challenges = number = production.challenges + 1
                context.audit(caller.name, audit.CHALLENGE_STARTED, new=number, challenges=(number, number))
        return {"challenge": number}

    async def end_challenge(self, caller: Caller, fed: int | None = None, reason: str = "") -> Report:
        """It ends if all were caught, or for a technician with a reason. Any other attempt is recorded."""
        check_reason(reason)
        context, production = self._context, self._production
        async with context.changing():
            if not (number := production.challenge):
                raise BadInput("No challenge is running. Start one with `pillgate challenge start`.")
            self._daemon.pipeline.reject_undecided()
            is_overridden = is_reason(reason) and may_end(Reason.CHALLENGE, caller.role)
            summary = await self._counted(number, fed)
            if is_overridden or is_all_caught(summary):
                # Tablets that were judged during that count belong to it too. None joins this one.
                async with context.holding():
                    production.challenge = None
                    try:
                        summary = await self._counted(number, fed)
                    finally:
                        production.challenge = number
                    if is_overridden or is_all_caught(summary):
                        production.challenge, ended = None, (number, None)
                        context.audit(
                            caller.name, audit.CHALLENGE_ENDED, number, summary, reason, challenges=ended
                        )
            if production.challenge:
                context.audit(caller.name, audit.CHALLENGE_FAILED, number, summary, reason)
            return await self._challenge(number) | {"has_ended": not production.challenge}

    async def _counted(self, number: int, fed: int | None) -> Report:
        result = await self._challenge(number)
        # Once stated, tablets that have not been seen cannot be taken back.
        result["fed"] = max(fed or 0, result["fed"] or 0) or None
        return {key: result[key] for key in ("fed", "caught", "missed", "unjudged")}

    async def _challenge(self, number: int) -> Report:
        def result(database: sqlite3.Connection) -> Report:
            if recall(database, STUDY_KEY) == number:
                raise BadInput(
                    "A qualification holds the gates shut, as its known defects may be on the line. "
                    "A technician must finish it, or run `pillgate qualify pause`."
                )
            if batch := last_batch(database):
                check_tablets(database, batch)
            return challenge_result(database, batch, number)

        return await self._context.read_records(result)
