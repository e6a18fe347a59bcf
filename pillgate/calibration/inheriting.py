"""What a run keeps of the active calibration, and what it must therefore measure again."""

from collections.abc import Collection, Iterator

from pillgate.calibration.findings import Check, Findings
from pillgate.calibration.guide import Step
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.stored import Calibration, Key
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
}
NO_FIELD = "Nothing can be saved without a flat field for these settings. Do not leave the flat step out."
OUTDATED = "{} was measured for another view. Take the {} step in the same run, or edit that key."


class Inheritance:
    """What was measured for another camera or window is of no use, nor a flat field at other controls."""

    def __init__(self, session: CalibrationSession, active: Calibration | None) -> None:
        self._session, self._was = session, session.settings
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
        session, wanted = self._session, set(steps)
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
        outdated: list[Key] = ["gate.distance_mm"] if self._has_moved_the_gate() else self._dropped
        for step, key in {PLACING[key]: key for key in outdated if PLACING[key] not in done}.items():
            advice = OUTDATED.format(key, step)
            yield Findings(step, [Check("Outdated", None, "", passed=False, advice=advice)])

    def _has_moved_the_gate(self) -> bool:
        """Its distance is from where the belt leaves the view, which moves with the scale and direction."""
        session, was = self._session, self._was
        if self._dropped or "gate.distance_mm" not in session.measured:
            return False
        settings, rows = session.settings, session.identity.height
        moved_mm = abs(settings.view_mm(rows) - was.view_mm(rows))
        return moved_mm > session.limits.gate_doubt_mm or settings.belt_runs != was.belt_runs
