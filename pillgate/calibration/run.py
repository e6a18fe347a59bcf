"""A run of steps, from the active calibration to the next. Nothing changes unless every step passes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pillgate.acquisition.camera import Identity
from pillgate.calibration.guide import Check, Decision, Findings, Guide, Refused, Skipped, Step
from pillgate.calibration.session import CalibrationSession, Site
from pillgate.calibration.steps.flat import check_flat, measure_belt, measure_flat
from pillgate.calibration.steps.focus import measure_focus
from pillgate.calibration.steps.gate import measure_gate
from pillgate.calibration.steps.geometry import check_geometry, measure_geometry
from pillgate.calibration.steps.lanes import measure_lanes
from pillgate.calibration.steps.light import measure_light
from pillgate.calibration.steps.place import measure_place
from pillgate.calibration.store import Calibration, Key
from pillgate.config.camera import Controls
from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput

# These place tablets, so none may fall back to the configuration's guess.
PLACING: dict[Key, Step] = {
    "camera.mm_per_px": Step.GEOMETRY,
    "camera.line_rate_hz": Step.GEOMETRY,
    "camera.encoder_divider": Step.GEOMETRY,
    "camera.belt_runs": Step.GEOMETRY,
    "belt.lanes_from_px": Step.LANES,
    "belt.lanes_to_px": Step.LANES,
    "gate.distance_mm": Step.GATE,
    "camera.at_mm": Step.PLACE,
}
NO_FIELD = "Nothing can be saved without a flat field for these settings. Do not leave the flat step out."
OUTDATED = "{} was measured for another view. Take the {} step in the same run, or edit that key."

Work = Callable[[CalibrationSession, Findings], None]
MEASURING: dict[Step, Work] = {
    Step.LIGHT: measure_light,
    Step.FOCUS: measure_focus,
    Step.FLAT: measure_flat,
    Step.BELT: measure_belt,
    Step.GEOMETRY: measure_geometry,
    Step.LANES: measure_lanes,
    Step.GATE: measure_gate,
    Step.PLACE: measure_place,
}
CHECKING: dict[Step, Work] = {Step.FLAT: check_flat, Step.GEOMETRY: check_geometry}


class _Inheritance:
    """What a run keeps of the active calibration. Another camera, window or exposure outdates it."""

    def __init__(self, session: CalibrationSession, active: Calibration | None) -> None:
        self._session = session
        self._was = session.settings
        self._dropped: list[Key] = []
        if active is None:
            return
        session.needs_card = active.field.evened_by == "card"
        if active.camera != session.identity:
            self._dropped = [key for key in PLACING if key in session.measured]
            session.measured.clear()
            return
        session.last_noise = active.field.noise
        if active.fits(session.settings):
            session.field = active.field

    def plan(self, steps: Collection[Step]) -> list[Step]:
        """Other light needs another flat field, and no calibration is whole without one."""
        session = self._session
        wanted = set(steps)
        for key in self._dropped:
            if PLACING[key] not in wanted:
                raise BadInput(OUTDATED.format(key, PLACING[key]))
        if Step.LIGHT in wanted:
            wanted.add(Step.FLAT)
        if not wanted & {Step.FLAT, Step.BELT} and session.field is None:
            wanted.add(Step.FLAT if session.needs_card else Step.BELT)
        return [step for step in Step if step in wanted]

    def lacking(self, done: Collection[str]) -> Iterator[Findings]:
        """A failure for each thing that a calibration saved now would lack."""
        if self._session.field is None:
            yield Findings(Step.FLAT, [Check("Flat field", None, "none", passed=False, advice=NO_FIELD)])
        outdated = [self._session.site.distance_key] if self._has_moved_the_view() else self._dropped
        for step, key in {PLACING[key]: key for key in outdated if PLACING[key] not in done}.items():
            advice = OUTDATED.format(key, step)
            yield Findings(step, [Check("Outdated", None, "", passed=False, advice=advice)])

    def _has_moved_the_view(self) -> bool:
        """Distances are reckoned by where the belt leaves it, which moves with the scale and direction."""
        session, was = self._session, self._was
        if self._dropped or session.site.distance_key not in session.measured:
            return False
        moved_mm = abs(session.view_mm - was.view_mm(session.identity.height))
        return moved_mm > session.limits.gate_doubt_mm or session.settings.belt_runs != was.belt_runs


@dataclass
class Run:
    """It is filled in as it goes, so that one cut short still has its report."""

    who: str
    why: str
    taken: datetime = field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    camera: Identity | None = None
    controls: Controls | None = None
    findings: list[Findings] = field(default_factory=list)
    is_complete: bool = False
    calibration: Calibration | None = None  # the new one

    @property
    def done(self) -> list[str]:
        return [one.step for one in self.findings if not one.skipped]

    @property
    def passed(self) -> bool:
        return self.is_complete and all(one.passed for one in self.findings)


def steps_for(site: Site, steps: Collection[Step]) -> list[Step]:
    """The gate is measured from the first camera, and so is the place of each other."""
    others = {Step.GATE, Step.PLACE} - {PLACING[site.distance_key]}
    return [step for step in steps if step not in others]


def calibrate(
    run: Run,
    site: Site,
    guide: Guide,
    steps: Collection[Step],
    active: Calibration | None,
    version: int,
    save: Callable[[Calibration], None] | None,
) -> None:
    """Leaves the camera as it was, unless a new calibration has been saved."""
    session = CalibrationSession(site, guide, active.standing(site.configured) if active else {})
    try:
        inheritance = _Inheritance(session, active)
        if save:
            steps = inheritance.plan(steps)
        _take_steps(run, session, {step: MEASURING[step] for step in steps})
        if not (save and run.passed and run.done):
            return
        run.findings += inheritance.lacking(run.done)
        if run.passed and session.field and run.camera:
            new = Calibration(
                version=version,
                taken=run.taken,
                who=run.who,
                why=run.why,
                steps=run.done,
                camera=run.camera,
                controls=session.settings.controls,
                settings=session.measured,
                field=session.field,
            )
            save(new)
            run.calibration = new
    finally:
        session.close(restore=run.calibration is None)


def check(run: Run, site: Site, guide: Guide, steps: Collection[Step], active: Calibration) -> None:
    session = CalibrationSession(site, guide, active.standing(site.configured))
    try:
        active.check_camera(session.identity)
        session.field = active.field
        _take_steps(run, session, {step: work for step, work in CHECKING.items() if step in steps})
    finally:
        session.close(restore=True)


def disproved_drifts(run: Run, *, is_check: bool) -> list[Alarm]:
    """The drift alarms that this run clears. The daemon measures the light for itself."""
    if not run.passed:
        return []
    has_seen_focus = (Step.GEOMETRY if is_check else Step.FOCUS) in run.done
    has_seen_flat = Step.FLAT in run.done and (is_check or run.calibration is not None)
    proofs = {Alarm.FOCUS_DRIFT: has_seen_focus, Alarm.SCORE_DRIFT: has_seen_focus and has_seen_flat}
    return [drift for drift, is_disproved in proofs.items() if is_disproved]


def _take_steps(run: Run, session: CalibrationSession, works: Mapping[Step, Work]) -> None:
    run.camera = session.identity
    for number, (step, work) in enumerate(works.items(), start=1):
        session.guide.begin(step, number, len(works))
        can_go_on = _take_step(run, session, step, work)
        run.controls = session.settings.controls
        if not can_go_on:
            break
    run.is_complete = True


def _take_step(run: Run, session: CalibrationSession, step: Step, work: Work) -> bool:
    """Whether later steps can still be measured. A step that is tried again or skipped leaves no trace."""
    measured, flat_field = session.measured, session.field
    run.findings.append(Findings(step))
    decision = Decision.TRY_AGAIN
    try:
        while decision is Decision.TRY_AGAIN:
            run.findings[-1] = findings = Findings(step)
            session.measured = dict(measured)
            session.field = None if step is Step.LIGHT else flat_field
            try:
                work(session, findings)
                is_usable = findings.passed or step is not Step.FLAT
            except Refused as refusal:
                findings.checks.append(Check("Refused", None, "", passed=False, advice=str(refusal)))
                is_usable = False
            decision = session.guide.review(findings)
        if is_usable or decision is Decision.ACCEPT:
            return is_usable
    except Skipped:
        run.findings[-1] = Findings(step, skipped=True)
    # It was skipped, or the person carries on: later steps do without what it measured.
    session.measured, session.field = measured, flat_field
    return True
