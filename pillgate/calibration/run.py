"""A run of steps, from the active calibration to the next. Nothing changes unless every step passes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pillgate.acquisition.camera import Controls, Identity
from pillgate.calibration.belt import measure_belt
from pillgate.calibration.findings import Check, Findings, Refused
from pillgate.calibration.flat import measure_flat
from pillgate.calibration.focus import measure_focus
from pillgate.calibration.gate import measure_gate
from pillgate.calibration.geometry import measure_geometry
from pillgate.calibration.guide import Guide, Skipped, Step
from pillgate.calibration.inheriting import Inheritance
from pillgate.calibration.lanes import measure_lanes
from pillgate.calibration.light import measure_light
from pillgate.calibration.session import CalibrationSession, Site
from pillgate.calibration.stored import Calibration
from pillgate.calibration.verifying import check_flat, check_geometry
from pillgate.core.alarms import Alarm

Work = Callable[[CalibrationSession, Findings], None]
MEASURING: dict[Step, Work] = {
    Step.LIGHT: measure_light,
    Step.FOCUS: measure_focus,
    Step.FLAT: measure_flat,
    Step.BELT: measure_belt,
    Step.GEOMETRY: measure_geometry,
    Step.LANES: measure_lanes,
    Step.GATE: measure_gate,
}
CHECKING: dict[Step, Work] = {Step.FLAT: check_flat, Step.GEOMETRY: check_geometry}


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
        inheritance = Inheritance(session, active)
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
    """What it has shown to be well. The daemon reads the light for itself."""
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
        is_measurable = _take_step(run, session, step, work)
        run.controls = session.settings.controls
        if not is_measurable:
            break
    run.is_complete = True


def _take_step(run: Run, session: CalibrationSession, step: Step, work: Work) -> bool:
    """Whether later steps can still be measured. A step that is tried again or skipped leaves no trace."""
    before = dict(session.measured), session.field
    run.findings.append(Findings(step))
    try:
        while True:
            run.findings[-1] = findings = Findings(step)
            session.measured, session.field = dict(before[0]), None if step is Step.LIGHT else before[1]
            was_refused = False
            try:
                work(session, findings)
            except Refused as refusal:
                findings.checks.append(Check("Refused", None, "", "", False, str(refusal)))
                was_refused = True
            if not session.guide.tries_again(findings):
                return not was_refused and (findings.passed or step is not Step.FLAT)
    except Skipped:
        run.findings[-1] = Findings(step, skipped=True)
        session.measured, session.field = before
        return True
