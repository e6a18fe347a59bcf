"""The technician's commands that mark stored tablets. They change no verdict until a recipe is tuned."""

from pillgate.core.errors import BadInput
from pillgate.core.marks import Label
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller, Report, check_reason
from pillgate.records import marks


class Marking:
    def __init__(self, context: CommandContext) -> None:
        self._context = context

    async def mark_tablet(
        self, caller: Caller, tablet: int, label: Label, kind: str | None = None, reason: str = ""
    ) -> Report:
        context = self._context
        check_reason(reason)
        async with context.changing():
            old = (await context.read_records(marks.standing_marks)).get(tablet)
            new = await context.read_records(
                lambda database: marks.prepare_mark(database, tablet, label, kind)
            )
            context.audit(caller.name, marks.MARKED, marks.as_audited(old), marks.as_audited(new), reason)
        signed = {"who": caller.name, "time": context.daemon.host.wall_time(), "why": reason}
        return new.model_dump(mode="json") | signed

    async def unmark_tablet(self, caller: Caller, tablet: int, reason: str = "") -> Report:
        context = self._context
        check_reason(reason)
        async with context.changing():
            old = (await context.read_records(marks.standing_marks)).get(tablet)
            if not old:
                raise BadInput(f"Tablet {tablet} has no mark. See `pillgate rejects marks`.")
            context.audit(caller.name, marks.WITHDRAWN, marks.as_audited(old), why=reason)
        return old.model_dump(mode="json")
