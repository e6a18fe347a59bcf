"""The cycle-time budget: whether a station can make its gate and its rate."""

from dataclasses import dataclass

from pillgate.core.errors import CheckFailed
from pillgate.daemon.config import Config
from pillgate.daemon.timing import GateTiming
from pillgate.plc.controller import HEARTBEAT_TIMEOUT_S


@dataclass(frozen=True)
class Budget:
    """From a tablet's leading edge passing the camera to its reaching the gate, at top speed."""

    available_ms: float
    steps_ms: dict[str, float]
    capacity_per_s: dict[str, float]
    needed_per_s: float | None
    position_error_mm: float
    allowed_error_mm: float
    exchange_ms: float

    @property
    def spare_ms(self) -> float:
        return self.available_ms - sum(self.steps_ms.values())

    def check(self) -> None:
        if self.spare_ms < 0:
            raise CheckFailed(
                f"No verdict can reach the gate in time: {-self.spare_ms:.0f} ms are missing. "
                "Move the gate back (gate.distance_mm), slow the belt or use a faster link."
            )
        if self.exchange_ms > 1000 * HEARTBEAT_TIMEOUT_S / 2:
            raise CheckFailed(
                f"A full exchange with the PLC takes {self.exchange_ms:.0f} ms, too long for its heartbeat. "
                "Raise plc.baud or lower plc.batch."
            )
        if self.position_error_mm > self.allowed_error_mm:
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
    config: Config, tablet_px: float, block_rows: int = 0, cropping_s: float = 0, inference_s: float = 0
) -> Budget:
    """Without the last three, it is a floor that needs no device."""
    camera, gate, pace = config.camera, config.gate, config.plc.pace
    ms_per_mm = 1000 / config.belt.max_speed_mm_s
    error_ms = gate.max_position_error_mm * ms_per_mm
    # The belt behind the tablet goes by, and the counter is read again, while it is being scored.
    scoring_ms = 1000 * (cropping_s + inference_s)
    behind_ms = gate.close_ms + config.plc.scan_ms + error_ms
    steps = {
        "the tablet passes the camera": tablet_px * camera.mm_per_px * ms_per_mm,
        "exposure": camera.exposure_us / 1000,
        "its block fills": block_rows * camera.mm_per_px * ms_per_mm,
        "transfer": camera.max_delay_ms,
        "cropping": 1000 * cropping_s,
        "inference": 1000 * inference_s,
        "the rest of the belt behind it is seen": max(0, behind_ms - scoring_ms),
        "the link comes free": 1000 * pace.exchange_s,
        "wire time": 1000 * pace.request_s,
        "PLC scan": config.plc.scan_ms,
        "the valve opens": gate.open_ms,
        "position error": error_ms,
    }
    seconds_each = {"link": pace.exchange_s / pace.batch, "cropping": cropping_s, "detector": inference_s}
    capacity = {part: 1 / seconds for part, seconds in seconds_each.items() if seconds}
    doubt_ms = 1000 * pace.counter_doubt_s + camera.max_delay_ms
    error_mm = doubt_ms / 2 / ms_per_mm + GateTiming.of(config).speed_error_mm
    return Budget(
        gate.distance_mm * ms_per_mm,
        steps,
        capacity,
        config.belt.max_rate_per_s,
        error_mm,
        gate.max_position_error_mm,
        1000 * pace.exchange_s,
    )
