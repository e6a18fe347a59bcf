"""What can stop the line from passing tablets, and what to do about each."""

from enum import StrEnum


class Alarm(StrEnum):
    CAMERA_LOST = "camera_lost"
    FRAMES_OVERDUE = "frames_overdue"
    INFERENCE_DOWN = "inference_down"
    PLC_LOST = "plc_lost"
    BELT_MOTION = "belt_motion"
    BELT_SCALE = "belt_scale"

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_ADVICE = {
    Alarm.CAMERA_LOST: "The camera does not answer. Check its cable and power.",
    Alarm.FRAMES_OVERDUE: "The belt moves, but no usable frames come. Check trigger, lamp and belt.",
    Alarm.INFERENCE_DOWN: "The detector is starting or has stalled. If this lasts, run `pillgate check`.",
    Alarm.PLC_LOST: "The PLC does not answer. Check its cable, its program, plc.port and plc.baud.",
    Alarm.BELT_MOTION: "The belt ran backwards or too fast. Check belt.max_speed_mm_s and plc.mm_per_count.",
    Alarm.BELT_SCALE: "Camera and encoder disagree. Check the wheel, plc.mm_per_count and camera.mm_per_px.",
}
