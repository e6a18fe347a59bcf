"""The commands that take a qualification from step to step. Each reads from the trail where it stands."""

import secrets
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.accounts.people import Runner
from pillgate.daemon.control.context import NOT_YET_RECORDED, PATIENCE_S, CommandContext
from pillgate.daemon.control.operating import OperatorCommands
from pillgate.daemon.control.server import Caller, Report, check_reason, is_reason, require_reason
from pillgate.daemon.qualifying.cables import CablePhase, CableWatch, LineCounts
from pillgate.daemon.qualifying.feeds import read_feed
from pillgate.daemon.qualifying.installation import survey_installation
from pillgate.daemon.station import differences
from pillgate.daemon.traceability import stated_cameras
from pillgate.inference.provenance import describe
from pillgate.records.qualification import evidence
from pillgate.records.qualification.evidence import Ending, Qualification, Reconciliation, TrayFeed
from pillgate.records.qualification.plan import StudyPlan, Tray
from pillgate.records.qualification.verdict import outcome_of

LEASE_S = 4.0
STILL_COMING = "Tablets are still coming. Stop feeding, let the belt clear, and run `pillgate qualify` again."
Counted = Annotated[int, Field(ge=0, le=100_000)]


@dataclass
class _CableTest:
    watch: CableWatch
    renewed: HostTime
    token: str = field(default_factory=secrets.token_hex)
    in_tray: int | None = None
    end: Future[None] = field(default_factory=Future)


def _batch_prefix(qualification: Qualification) -> str:
    return f"qualification-{qualification.name}-"


class Qualifying:
    def __init__(self, context: CommandContext, operator: OperatorCommands, run: Runner) -> None:
        self._context, self._daemon, self._production = context, context.daemon, context.production
        self._operator, self._run = operator, run
        self._test: _CableTest | None = None

    async def qualification_step(self, caller: Caller) -> Report:
        """What comes next. `step` is None if no qualification is open."""
        known = await self._context.read_records(evidence.qualifications)
        if not known or known[-1].ending:
            return {"step": None}
        one = known[-1]
        tray, run = one.next_feed or (None, None)
        pull = one.next_cable
        return {
            "qualification": one.name,
            "step": one.step,
            "cable": pull and pull.cable,
            "camera": pull and pull.camera,
            "tray": tray,
            "run": run,
            "holds_gates": one.holds_gates,
            "is_feeding": one.feeding is not None,
            "plan": one.plan.model_dump(mode="json"),
            "changed": self._changed_since(one),
        }

    async def start_qualification(self, caller: Caller, plan: StudyPlan, reason: str = "") -> Report:
        check_reason(reason)
        context, daemon = self._context, self._daemon
        installation = await context.in_thread(partial(self._run, survey_installation))
        give_up = context.now() + PATIENCE_S  # the daemon may be starting
        await context.until(lambda: not self._alarms() or context.now() > give_up)
        async with context.changing():
            context.check_between_batches()
            daemon.register.check_sound()
            known = await context.read_records(evidence.qualifications)
            if known and not known[-1].ending:
                raise BadInput(f"Qualification {known[-1].name} is open. Finish it, or abandon it.")
            if alarms := self._alarms():
                raise CheckFailed(f"The alarm {alarms[0]} stands. Clear it first; see `pillgate status`.")
            name = f"Q{len(known) + 1}"
            daemon.publish_status()
            started = {"plan": plan.model_dump(mode="json"), "installation": installation | self._station()}
            context.audit(caller.name, evidence.STARTED, name, started, reason)
        return {"qualification": name}

    def _alarms(self) -> list[Alarm]:
        """Those that would spoil the first test."""
        return sorted(self._daemon.health.alarms.keys() - {Alarm.SORTING_UNPROVEN})

    def _station(self) -> Report:
        station, status = self._context.station, self._daemon.status
        name = station.recipe_path.name
        approval = self._daemon.register.approval(name, station.recipe.digest)
        return {
            "station": status["station"],
            "recipe": describe(station.recipe.settings.provenance)
            | {"name": name, "approval": asdict(approval) if approval else None},
            "cameras": [
                stated.model_dump(mode="json", exclude={"limits"}) | {"scan": camera.config.camera.scan.value}
                for stated, camera in zip(stated_cameras(station), station.cameras, strict=True)
            ],
            "engines": status["engines"],
            "caution": station.caution,
            "settings": station.facts,
        }

    def _changed_since(self, qualification: Qualification) -> list[str]:
        return list(differences(qualification.installation["settings"], self._context.station.facts)[1])

    async def _open(self, step: str | None = None) -> Qualification:
        """To take a `step`, it must be the next, and the station the same as at the start."""
        known = await self._context.read_records(evidence.qualifications)
        if not known or known[-1].ending:
            raise BadInput("No qualification is open. Start one with `pillgate qualify --set FILE`.")
        one = known[-1]
        if step and (changed := self._changed_since(one)):
            raise CheckFailed(
                f"{changed[0]} has changed since qualification {one.name} began. "
                "Put it back, or run `pillgate qualify abandon`."
            )
        if step and one.step != step:
            raise BadInput(f"That is not the next step of {one.name}. Run `pillgate qualify` again.")
        return one

    async def start_cable_test(self, caller: Caller) -> Report:
        """Its own batch keeps its tablets apart, and lets a station pass that needs a batch."""
        context = self._context
        await context.until(lambda: not self._test, "A cable test is under way. Wait for it to end.")
        async with context.changing():
            one = await self._open("cable")
            await self._end_leftover_batch(caller, one)
            context.check_between_batches()
            assert one.next_cable
            watch = CableWatch(one.next_cable, context.now(), self._counts())
            batch = f"{_batch_prefix(one)}{one.next_cable.cable}-{secrets.token_hex(3)}"
            await self._operator.change_batch(caller, batch)
            self._test = test = _CableTest(watch, context.now())
            test.end = self._daemon.tasks.submit(self._see_out(caller, one.name, batch, test))
        return {"token": test.token}

    async def _end_leftover_batch(self, caller: Caller, one: Qualification) -> None:
        """That of a cable test during which the daemon was stopped."""
        if not self._test and (self._production.batch or "").startswith(_batch_prefix(one)):
            await self._operator.change_batch(caller, None)

    def _counts(self) -> LineCounts:
        totals = self._daemon.ledger.totals()
        maybe_passed = totals["unconfirmed"] + totals["rejected"].get(Reason.NEIGHBOUR, 0)
        return LineCounts(totals["passed"], sum(totals["rejected"].values()), maybe_passed)

    def _lost_cameras(self) -> list[str]:
        time = self._context.now()
        return [one.viewpoint.name for one in self._daemon.pipeline.cameras if one.is_lost(time)]

    async def _see_out(self, caller: Caller, name: str, batch: str, test: _CableTest) -> None:
        """A test whose terminal falls silent is forgotten, unless it has failed."""
        context, watch = self._context, test.watch

        def is_over() -> bool:
            watch.follow(context.now(), self._counts(), set(self._daemon.health.alarms), self._lost_cameras())
            is_silent = context.now() - test.renewed > LEASE_S
            return is_silent or test.in_tray is not None or self._production.batch != batch

        def record() -> None:
            result = watch.result(test.in_tray)
            remembered = self._void_sorting_proof() if result.fault else {}
            context.audit(caller.name, evidence.CABLE_TESTED, name, result.as_audited(), **remembered)

        await context.until(lambda: is_over() or watch.has_failed)
        if watch.has_failed:  # at once, or a restart before the tray's count would undo it
            record()
            await context.until(is_over)
        self._test = None
        async with context.alone():
            if test.in_tray is not None:
                record()
            if self._production.batch == batch:
                await self._operator.change_batch(caller, None)

    def _void_sorting_proof(self) -> Report:
        """A station whose gates have failed a test must not go back to production. Gives what to remember."""
        self._production.proved = None
        return {"sorting": None}

    def _current(self, token: str) -> _CableTest:
        if self._test is None or self._test.token != token:
            raise CheckFailed("The cable test has lapsed. Run `pillgate qualify` again.")
        self._test.renewed = self._context.now()
        return self._test

    async def watch_cable_test(self, caller: Caller, token: str) -> Report:
        watch = self._current(token).watch
        return {"phase": watch.phase, "advice": watch.advice, "alarms": self._daemon.status["alarms"]}

    async def count_cable_test(self, caller: Caller, token: str, in_tray: Counted) -> Report:
        test = self._current(token)
        if test.watch.phase is not CablePhase.COUNT:
            raise BadInput("The cable test is not over. Go on as `pillgate qualify` says.")
        test.in_tray = in_tray
        await self._context.until(test.end.done)
        test.end.result()
        return test.watch.result(in_tray).as_audited()

    async def start_feed(self, caller: Caller) -> Report:
        """From the first on, a challenge holds the gates shut. It outlasts the terminal and the daemon."""
        context, production = self._context, self._production
        async with context.changing():
            one = await self._open("feed")
            if one.feeding:
                raise BadInput("The last feed has not been counted. Run `pillgate qualify` again.")
            if not one.holds_gates:
                context.check_between_batches()
            if Alarm.SORTING_UNPROVEN in self._daemon.health.alarms:
                raise CheckFailed("The gates are not proved. Run `pillgate sorting-test` first.")
            async with context.holding():
                production.challenge = production.challenges = number = production.challenges + 1
                remembered: dict[str, Any] = {"challenges": (number, number), evidence.STUDY_KEY: number}
                context.audit(
                    caller.name, evidence.FEED_STARTED, one.name, {"challenge": number}, **remembered
                )
        return {"challenge": number}

    async def count_feed(self, caller: Caller) -> Report:
        """It tells no verdict, so that nobody can choose which feeds count."""
        async with self._context.changing():
            if not (one := await self._open()).feeding:
                raise BadInput("No feed is under way. Run `pillgate qualify` again.")
            feed = await self._count(caller, one)
        return {"seen": feed.seen, "void": feed.void}

    async def _count(self, caller: Caller, one: Qualification) -> TrayFeed:
        context = self._context
        await context.until(lambda: not self._daemon.ledger.totals()["in_flight"], STILL_COMING)
        feed = await context.read_records(partial(read_feed, qualification=one))
        if changed := self._changed_since(one):  # by hand, while the daemon was stopped
            feed = feed.model_copy(update={"void": f"{changed[0]} was changed.", "inspections": []})
        context.audit(caller.name, evidence.FEED_COUNTED, one.name, feed.as_audited())
        return feed

    async def release_gates(
        self, caller: Caller, defective_back: Counted, in_good_bin: Counted, reason: str = ""
    ) -> Report:
        """Only once every known defect is back in hand, or on a technician's word, which fails the study."""
        check_reason(reason)
        context, production = self._context, self._production
        async with context.changing():
            if not (one := await self._open()).holds_gates:
                raise BadInput(f"Qualification {one.name} does not hold the gates shut.")
            size = len(one.plan.on_tray(Tray.DEFECTIVE))
            releases = (defective_back == size and not in_good_bin) or is_reason(reason)
            counts = Reconciliation(
                defective_back=defective_back, in_good_bin=in_good_bin, has_released=releases
            ).as_audited()
            if not releases:
                then = "If the count stands, add --reason; that fails the qualification."
                if in_good_bin:  # a lost tablet may yet be found, but no second count undoes this
                    context.audit(
                        caller.name, evidence.RECONCILED, one.name, counts, **self._void_sorting_proof()
                    )
                    await context.until_recorded(NOT_YET_RECORDED)
                    then = "The qualification has failed, and the sorting test must be taken again."
                raise CheckFailed(
                    f"{defective_back} of {size} defective tablets are back, and {in_good_bin} tablets were "
                    "in the good bin. The gates stay shut. Clear the line, and run `pillgate qualify pause`. "
                    f"{then}"
                )
            if one.feeding:
                await self._count(caller, one)
            async with context.holding():
                production.challenge = None
                remembered = {"challenges": (production.challenges, None), evidence.STUDY_KEY: None}
                remembered |= self._void_sorting_proof() if in_good_bin else {}
                context.audit(caller.name, evidence.RECONCILED, one.name, counts, reason, **remembered)
        return {}

    async def end_qualification(self, caller: Caller, reason: str = "") -> Report:
        """Before its last step, that takes a reason."""
        check_reason(reason)
        context = self._context
        async with context.changing():
            one = await self._open()
            if one.holds_gates or self._test:
                raise BadInput("A test or the study is under way. End it, or run `pillgate qualify pause`.")
            if one.step != "end":
                require_reason(reason)
            await self._end_leftover_batch(caller, one)
            ending = Ending.model_validate({"outcome": await context.in_thread(partial(outcome_of, one))})
            context.audit(caller.name, evidence.ENDED, one.name, ending.as_audited(), reason)
        return {"qualification": one.name, "outcome": ending.outcome}
