"""What can stop the line from passing tablets, and what to do about each."""

from enum import StrEnum


class Alarm(StrEnum):
    CAMERA_LOST = "camera_lost"
    CAMERA_FROZEN = "camera_frozen"
    FRAMES_OVERDUE = "frames_overdue"
    INFERENCE_DOWN = "inference_down"
    PLC_LOST = "plc_lost"
    RECORDS_DOWN = "records_down"
    BATCH_DISTURBED = "batch_disturbed"
    BELT_MOTION = "belt_motion"
    BELT_SCALE = "belt_scale"
    BELT_OFF_SPEED = "belt_off_speed"
    CALIBRATION_REFUSED = "calibration_refused"
    RECIPE_MISFIT = "recipe_misfit"

    VERIFIER_DOWN = "verifier_down"  # only ever a warning: stage 1's clear passes need no second look

    # Each of these is a warning first.
    LIGHT_DRIFT = "light_drift"
    COLOUR_DRIFT = "colour_drift"
    FOCUS_DRIFT = "focus_drift"
    SCORE_DRIFT = "score_drift"

    # Latched: these stand until a person has looked, and acknowledged them.
    DEFECT_RUN = "defect_run"
    REJECT_NOT_CONFIRMED = "reject_not_confirmed"
    PASS_MET_NOTHING = "pass_met_nothing"
    PASS_MET_TWO = "pass_met_two"
    BELT_SLIP = "belt_slip"
    BIN_FULL = "bin_full"
    LOW_AIR = "low_air"

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_ADVICE = {
    Alarm.CAMERA_LOST: "The camera does not answer. Check its cable and power.",
    Alarm.CAMERA_FROZEN: "The camera repeats old pictures. Switch it off and on, and check its driver.",
    Alarm.FRAMES_OVERDUE: "Tablets move, but no usable frames come. Check trigger, lamp and belt.",
    Alarm.INFERENCE_DOWN: "The detector is starting or has stalled. If this lasts, run `pillgate check`.",
    Alarm.PLC_LOST: "The PLC does not answer. Check its cable, its program and the plc settings.",
    Alarm.RECORDS_DOWN: "The records cannot be written. Free some space on their disk, or check it.",
    Alarm.BATCH_DISTURBED: "The batch began under another recipe or calibration. End it, or put that back.",
    Alarm.BELT_MOTION: "The belt ran backwards or too fast. Check belt.max_speed_mm_s and plc.mm_per_count.",
    Alarm.BELT_SCALE: "Camera and encoder disagree. Check the wheel, plc.mm_per_count and camera.mm_per_px.",
    Alarm.BELT_OFF_SPEED: "The belt is not at its fixed speed. Start it, or check its drive.",
    Alarm.CALIBRATION_REFUSED: "The new calibration cannot be used. `pillgate reload` says why.",
    Alarm.RECIPE_MISFIT: "The recipe does not fit the new calibration. Roll back, or capture and teach anew.",
    Alarm.VERIFIER_DOWN: "Stage 2 has failed, so doubtful tablets are rejected. The log says why.",
    Alarm.LIGHT_DRIFT: "The brightness has changed. Check lamps and belt, or run `pillgate calibrate`.",
    Alarm.COLOUR_DRIFT: "The colour has changed. Check lamps and belt, or run `pillgate calibrate`.",
    Alarm.FOCUS_DRIFT: "Tablets look blurred. Clean the lens, and run `pillgate calibrate focus`.",
    Alarm.SCORE_DRIFT: "Good tablets score unlike those taught. Check the product, then `calibrate check`.",
    Alarm.DEFECT_RUN: "Too many defects came in a row. Look at the rejects, the product fed and the lens.",
    Alarm.REJECT_NOT_CONFIRMED: "A reject did not reach its chute. Hold the good bin, and check the gate.",
    Alarm.PASS_MET_NOTHING: "A gate opened for no tablet. Hold the good bin, and check gate.distance_mm.",
    Alarm.PASS_MET_TWO: "A second object met an open gate. Hold the good bin, and look for rolling tablets.",
    Alarm.BELT_SLIP: "A tablet met its gate out of place. Hold the good bin; check belt and encoder wheel.",
    Alarm.BIN_FULL: "The reject bin is full. Empty it.",
    Alarm.LOW_AIR: "The air pressure is too low for the valves. Restore it.",
}
