"""Every alarm, warning and hold in one table: what ends it, who may, and whether it outlasts a restart."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

from pillgate.core.verdicts import Reason


class Alarm(StrEnum):
    CAMERA_LOST = "camera_lost"
    CAMERA_FROZEN = "camera_frozen"
    FRAMES_OVERDUE = "frames_overdue"
    INFERENCE_DOWN = "inference_down"
    PLC_LOST = "plc_lost"
    RECORDS_DOWN = "records_down"
    BATCH_DISTURBED = "batch_disturbed"
    SORTING_UNPROVEN = "sorting_unproven"
    BELT_MOTION = "belt_motion"
    BELT_SCALE = "belt_scale"
    BELT_OFF_SPEED = "belt_off_speed"
    CALIBRATION_REFUSED = "calibration_refused"
    RECIPE_MISFIT = "recipe_misfit"
    RECIPE_UNAPPROVED = "recipe_unapproved"

    # Each of these is a warning first.
    LIGHT_DRIFT = "light_drift"
    COLOUR_DRIFT = "colour_drift"
    FOCUS_DRIFT = "focus_drift"
    SCORE_DRIFT = "score_drift"
    BELT_ROUGH = "belt_rough"

    RECORDS_LOST = "records_lost"
    DEFECT_RUN = "defect_run"
    REJECT_NOT_CONFIRMED = "reject_not_confirmed"
    PASS_MET_NOTHING = "pass_met_nothing"
    PASS_MET_TWO = "pass_met_two"
    BELT_SLIP = "belt_slip"
    BIN_FULL = "bin_full"
    LOW_AIR = "low_air"

    # Only ever warnings.
    WORKER_DOWN = "worker_down"
    VERIFIER_DOWN = "verifier_down"
    NO_YIELD = "no_yield"
    LOW_YIELD = "low_yield"
    PICTURES_LOST = "pictures_lost"
    BELT_DIRTY = "belt_dirty"


Cause = Alarm | Reason  # a hold goes by the reason that its tablets are rejected for


class Role(IntEnum):
    """Each may end the stops that those before it may. `core.roles` says what else each may do."""

    OPERATOR = 1
    QA = 2
    TECHNICIAN = 3

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Rule:
    by_evidence: bool  # it ends when its cause is seen to have gone
    by_person: Role | None  # who may end it without that
    is_stored: bool  # a restart could not find it again, so it is kept in the records


FOUND = Rule(by_evidence=True, by_person=None, is_stored=False)
DRIFTED = Rule(by_evidence=True, by_person=None, is_stored=True)
OVERRIDABLE = Rule(by_evidence=True, by_person=Role.TECHNICIAN, is_stored=True)
LATCHED = Rule(by_evidence=False, by_person=Role.OPERATOR, is_stored=True)

# fmt: off
_TABLE: list[tuple[Cause, Rule, str]] = [
    (Alarm.CAMERA_LOST, FOUND, "The camera does not answer. Check its cable and power."),
    (Alarm.CAMERA_FROZEN, FOUND,
     "The camera repeats old pictures. Switch it off and on, and check its driver."),
    (Alarm.FRAMES_OVERDUE, FOUND, "Tablets move, but no usable frames come. Check trigger, lamp and belt."),
    (Alarm.INFERENCE_DOWN, FOUND,
     "The detector is starting or has stalled. If this lasts, run `pillgate check`."),
    (Alarm.PLC_LOST, FOUND, "The PLC does not answer."),
    (Alarm.RECORDS_DOWN, FOUND, "The records cannot be written. Free some space on their disk, or check it."),
    (Alarm.BATCH_DISTURBED, FOUND,
     "The batch began under other settings. End it, or put them back and restart."),
    (Alarm.SORTING_UNPROVEN, FOUND,
     "The gates have not been proved with tablets. A technician must run `pillgate sorting-test`."),
    (Alarm.BELT_MOTION, FOUND,
     "The belt ran backwards or too fast. Check belt.max_speed_mm_s and plc.mm_per_count."),
    (Alarm.BELT_SCALE, FOUND,
     "Camera and encoder disagree. Check the wheel, plc.mm_per_count and camera.mm_per_px."),
    (Alarm.BELT_OFF_SPEED, FOUND, "The belt is not at its fixed speed. Start it, or check its drive."),
    (Alarm.CALIBRATION_REFUSED, FOUND,
     "The new calibration cannot be used. Mend it and run `pillgate reload`, or roll back."),
    (Alarm.RECIPE_MISFIT, FOUND,
     "The recipe does not fit the new calibration. Roll back, or capture and teach anew."),
    (Alarm.RECIPE_UNAPPROVED, FOUND,
     "The recipe is not approved. QA must approve it, or a technician change over to one that is."),

    (Alarm.LIGHT_DRIFT, DRIFTED,
     "The brightness has changed. Check lamps and belt, or run `pillgate calibrate`."),
    (Alarm.COLOUR_DRIFT, DRIFTED,
     "The colour has changed. Check lamps and belt, or run `pillgate calibrate`."),
    (Alarm.FOCUS_DRIFT, DRIFTED, "Tablets look blurred. Clean the lens, and run `pillgate calibrate focus`."),
    (Alarm.SCORE_DRIFT, OVERRIDABLE,
     "Good tablets score unlike those taught. Check the product, then `calibrate check`."),
    (Alarm.BELT_ROUGH, DRIFTED,
     "The belt's texture or dirt could hide a faint or clear object. Clean the belt, or fit a smoother one."),

    (Alarm.RECORDS_LOST, LATCHED, "The records' file was taken away while the line ran. Tell QA."),
    (Alarm.DEFECT_RUN, LATCHED,
     "Too many defects came in a row. Look at the rejects, the product fed and the lens."),
    (Alarm.REJECT_NOT_CONFIRMED, LATCHED,
     "A reject did not reach its chute. Hold the good bin, and check the gate."),
    (Alarm.PASS_MET_NOTHING, LATCHED,
     "A gate opened for no tablet. Hold the good bin, and check gate.distance_mm."),
    (Alarm.PASS_MET_TWO, LATCHED,
     "A second object met an open gate. Hold the good bin, and look for rolling tablets."),
    (Alarm.BELT_SLIP, LATCHED,
     "A tablet met its gate out of place. Hold the good bin; check belt and encoder wheel."),
    (Alarm.BIN_FULL, LATCHED, "The reject bin is full. Empty it."),
    (Alarm.LOW_AIR, LATCHED, "The air pressure is too low for the valves. Restore it."),

    (Alarm.WORKER_DOWN, FOUND, "A worker is not running, so the line holds a lower rate. The log says why."),
    (Alarm.VERIFIER_DOWN, FOUND, "Stage 2 has failed, so doubtful tablets are rejected. The log says why."),
    (Alarm.NO_YIELD, FOUND, "No tablet passes."),
    (Alarm.LOW_YIELD, FOUND, "Under half of the tablets pass."),
    (Alarm.BELT_DIRTY, FOUND, "Powder is building up, and will soon cost good tablets. Clean the belt."),
    (Alarm.PICTURES_LOST, FOUND,
     "Pictures of tablets could not be saved. Check their folder, and the disk's room and speed."),

    # Holds. Where several stand, the first names the rejects.
    (Reason.CALIBRATION, FOUND, "Being calibrated"),
    (Reason.CHALLENGE, OVERRIDABLE, "Challenge running"),
    (Reason.CAPTURE, FOUND, "Capturing pictures"),
    (Reason.CHANGEOVER, FOUND, "Changing over"),
    (Reason.SORTING_TEST, FOUND, "Sorting test"),
    (Reason.NO_BATCH, FOUND, "No batch is open"),
]
# fmt: on
RULES = {cause: rule for cause, rule, _ in _TABLE}
WORDS = {cause: words for cause, _, words in _TABLE}
HOLDS = [cause for cause in RULES if isinstance(cause, Reason)]
DRIFTS = Alarm.LIGHT_DRIFT, Alarm.COLOUR_DRIFT, Alarm.FOCUS_DRIFT, Alarm.SCORE_DRIFT
WARNINGS = (
    *DRIFTS,
    Alarm.CAMERA_FROZEN,
    Alarm.WORKER_DOWN,
    Alarm.VERIFIER_DOWN,
    Alarm.NO_YIELD,
    Alarm.LOW_YIELD,
    Alarm.PICTURES_LOST,
    Alarm.BELT_DIRTY,
    Alarm.BELT_ROUGH,
)


def advice(alarm: Alarm, detail: str = "") -> str:
    return f"{WORDS[alarm]} {detail}".strip()
