"""A run of steps, from the active calibration to the next. Nothing changes unless every step passes."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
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
from pillgate.calibration.lanes import measure_lanes
from pillgate.calibration.light import measure_light
from pillgate.calibration.session import Session, Site
from pillgate.calibration.stored import Calibration
from pillgate.calibration.verifying import check_flat, check_geometry
from pillgate.core.errors import PillgateError

Work = Callable[[Session, Findings], None]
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
NO_FIELD = "Nothing can be saved without a flat field for these settings. Do not leave the flat step out."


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
    session = Session(site, guide, active.standing(site.configured) if active else {})
    try:
        _inherit(session, active)
        _take_steps(
            run, session, {step: MEASURING[step] for step in (_planned(steps, session) if save else steps)}
        )
        done = [one.step for one in run.findings if not one.skipped]
        if save and run.passed and done and session.field is None:
            run.findings.append(Findings(Step.FLAT, [Check("Flat field", None, "none", "", False, NO_FIELD)]))
        if save and run.passed and done and session.field and run.camera:
            new = Calibration(
                version=version,
                taken=run.taken,
                who=run.who,
                why=run.why,
                steps=done,
                camera=run.camera,
                controls=session.settings.controls,
                settings=session.measured,
                field=session.field,
            )
            save(new)
            run.calibration = new
    finally:
        with suppress(PillgateError):  # a camera that has gone is set afresh by whoever opens it next
            session.close(restore=run.calibration is None)


def check(run: Run, site: Site, guide: Guide, steps: Collection[Step], active: Calibration) -> None:
    session = Session(site, guide, active.standing(site.configured))
    try:
        active.check_camera(session.identity)
        session.field = active.field
        _take_steps(run, session, {step: work for step, work in CHECKING.items() if step in steps})
    finally:
        with suppress(PillgateError):
            session.close(restore=True)


def _inherit(session: Session, active: Calibration | None) -> None:
    """What was measured for another camera or window is of no use, nor a flat field at other controls."""
    if active is None or active.camera != session.identity:
        session.measured.clear()
        return
    session.last_noise = active.field.noise
    if active.fits(session.settings):
        session.field = active.field


def _planned(steps: Collection[Step], session: Session) -> list[Step]:
    """Other light needs another flat field, and no calibration is whole without one."""
    wanted = set(steps)
    if Step.LIGHT in wanted:
        wanted.add(Step.FLAT)
    if Step.FLAT not in wanted and session.field is None:
        wanted.add(Step.BELT)
    return [step for step in Step if step in wanted]


def _take_steps(run: Run, session: Session, works: Mapping[Step, Work]) -> None:
    run.camera = session.identity
    for number, (step, work) in enumerate(works.items(), start=1):
        session.guide.begin(step, number, len(works))
        is_measurable = _take_step(run, session, step, work)
        run.controls = session.settings.controls
        if not is_measurable:
            break
    run.is_complete = True


def _take_step(run: Run, session: Session, step: Step, work: Work) -> bool:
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
