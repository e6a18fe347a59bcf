"""The cycle-time budget: whether a station can make its gate and its rate."""

from dataclasses import dataclass, replace

from pillgate.acquisition.scan import area
from pillgate.acquisition.scan import stitched as thin_windows
from pillgate.config.model import Config
from pillgate.core.errors import CheckFailed
from pillgate.core.scanning import Scan
from pillgate.plc.reference.controller import HEARTBEAT_TIMEOUT_S
from pillgate.tracking.timing import GateTiming


@dataclass(frozen=True)
class Budget:
    """From a tablet's leading edge passing the camera to its reaching the gate, at top speed.

    On an indexed machine, from a trigger to the end of its cycle time.
    """

    available_ms: float
    steps_ms: dict[str, float]
    capacity_per_s: dict[str, float]
    needed_per_s: float | None
    exchange_ms: float
    position_error_mm: float | None = None
    allowed_error_mm: float | None = None
    frames_per_s: float | None = None  # where frames overlap
    needed_frames_per_s: float | None = None

    @property
    def spare_ms(self) -> float:
        return self.available_ms - sum(self.steps_ms.values())

    def check(self) -> None:
        if self.frames_per_s and self.needed_frames_per_s and self.frames_per_s < self.needed_frames_per_s:
            raise CheckFailed(
                f"The belt is too fast for the camera's window: it needs {self.needed_frames_per_s:.0f} "
                f"frames a second, but camera.frame_rate_hz is {self.frames_per_s:g}. "
                "Raise that or camera.height, or slow the belt."
            )
        if self.spare_ms < 0:
            cure = (
                "Move the gate back (gate.distance_mm), slow the belt"
                if self.allowed_error_mm
                else "Raise belt.cycle_ms"
            )
            raise CheckFailed(
                f"No verdict can reach the gate in time: {-self.spare_ms:.0f} ms are missing. "
                f"{cure} or use a faster link."
            )
        if self.exchange_ms > 1000 * HEARTBEAT_TIMEOUT_S / 2:
            raise CheckFailed(
                f"A full exchange with the PLC takes {self.exchange_ms:.0f} ms, too long for its heartbeat. "
                "Raise plc.baud or lower plc.batch."
            )
        if (
            self.position_error_mm
            and self.allowed_error_mm
            and self.position_error_mm > self.allowed_error_mm
        ):
            raise CheckFailed(
                f"This station places tablets within {self.position_error_mm:.1f} mm, which is over "
                "gate.max_position_error_mm. Raise that, shorten the PLC's scan or slow the belt."
            )
        for part, capacity in self.capacity_per_s.items():
            if self.needed_per_s and capacity < self.needed_per_s:
                cure = "Raise plc.baud or plc.batch" if part == "link" else "Use a faster PC"
                raise CheckFailed(
                    f"The {part} can take {capacity:.0f} tablets a second, but belt.max_rate_per_s is "
                    f"{self.needed_per_s:g}. {cure}, or feed fewer."
                )


def reckon(
    config: Config, tablet_px: float, frame_rows: int, cropping_s: float = 0, inference_s: float = 0
) -> Budget:
    """Without the last two, it is a floor that needs no measuring."""
    camera, pace = config.camera, config.plc.pace
    at_once = config.belt.lanes if config.is_indexed else 1
    steps = {
        "exposure": camera.exposure_us / 1000,
        "transfer": camera.max_delay_ms,
        "cropping": 1000 * cropping_s * at_once,
        "inference": 1000 * inference_s * at_once,
        "the link comes free": 1000 * pace.exchange_s,
        "wire time": 1000 * pace.request_s,
        "PLC scan": config.plc.scan_ms,
    }
    seconds_each = {"link": pace.exchange_s / pace.batch, "cropping": cropping_s, "detector": inference_s}
    capacity = {part: 1 / seconds for part, seconds in seconds_each.items() if seconds}
    budget = Budget(config.belt.cycle_ms, steps, capacity, config.belt.max_rate_per_s, 1000 * pace.exchange_s)
    return budget if config.is_indexed else _on_a_belt(budget, config, tablet_px, frame_rows)


def _on_a_belt(budget: Budget, config: Config, tablet_px: float, frame_rows: int) -> Budget:
    camera, gate, timing = config.camera, config.gate, GateTiming.of(config, frame_rows)
    ms_per_mm = 1000 / config.belt.max_speed_mm_s
    ms_per_row, error_ms = camera.mm_per_px * ms_per_mm, gate.max_position_error_mm * ms_per_mm
    is_area, rate = camera.scan is Scan.AREA, camera.frame_rate_hz if camera.overlaps else None
    # The belt behind the tablet goes by, and the counter is read again, while it is being scored.
    scoring_ms = budget.steps_ms["cropping"] + budget.steps_ms["inference"]
    behind_ms = 0 if is_area else gate.close_ms + config.plc.scan_ms + error_ms
    steps = {
        "the tablet passes the camera": tablet_px * ms_per_row / (2 if is_area else 1),
        "its frame comes": 1000 / rate if rate else frame_rows * ms_per_row,
        **budget.steps_ms,
        "the rest of the belt behind it is seen": max(0, behind_ms - scoring_ms),
        "the valve opens": gate.open_ms,
        "position error": error_ms,
    }
    step_rows = area.usual_step(frame_rows, tablet_px) if is_area else thin_windows.USUAL_STEP * frame_rows
    doubt_ms = 1000 * config.plc.pace.counter_doubt_s + camera.max_delay_ms - camera.min_delay_ms
    return replace(
        budget,
        available_ms=timing.distance_mm * ms_per_mm,
        steps_ms=steps,
        position_error_mm=doubt_ms / 2 / ms_per_mm + timing.speed_error_mm,
        allowed_error_mm=gate.max_position_error_mm,
        frames_per_s=rate,
        needed_frames_per_s=rate and 1000 / (step_rows * ms_per_row),
    )
