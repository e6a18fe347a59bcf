"""A station's timing, and its cycle-time budget: whether it can make its gate and its rate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pillgate.acquisition.finding.marker import lookahead_mm
from pillgate.acquisition.scan import area, stitched
from pillgate.config.model import Config, IndexedMachine, InferenceConfig
from pillgate.core.errors import CheckFailed, naming_camera
from pillgate.core.scanning import Scan
from pillgate.daemon.ipc.pool import pool_cores, pool_size, verifier_count
from pillgate.plc.links.base import LinkTiming
from pillgate.plc.protocol import WINDOWS_PER_LANE
from pillgate.plc.reference.controller import HEARTBEAT_TIMEOUT_S
from pillgate.tracking.pairing import OUTLINE_MM
from pillgate.tracking.timing import CycleTiming, GateTiming

TRIGGER_DELAY_S = 0.002  # of inputs, outputs and their filters
NEIGHBOURS_STEP = "the tablets within its reach are seen"
_CURES = {
    "link": "Raise plc.batch, or a serial port's plc.baud",
    **dict.fromkeys(("grabber", "main loop", "recorder"), "More cores cannot help it. Use faster ones"),
}


def gate_timing(config: Config, frame_rows: int) -> GateTiming:
    distance_mm = config.to_gate_mm + config.camera.view_mm(frame_rows)
    mm_per_ms = config.belt.max_speed_mm_s / 1000
    link = config.plc.timing
    return GateTiming(
        distance_mm=distance_mm,
        max_speed_mm_s=config.belt.max_speed_mm_s,
        mm_per_count=config.plc.mm_per_count,
        opening_mm=_opening_ms(config) * mm_per_ms,
        closing_mm=(config.gate.to_reject_ms + config.plc.scan_ms) * mm_per_ms,
        max_error_mm=config.gate.max_position_error_mm,
        speed_error_mm=config.belt.speed_tolerance * distance_mm if config.plc.counter == "clock" else 0.0,
        notice_s=link.notice_s,
        exchange_s=link.exchange_s,
        batch=link.batch,
        frames_overlap=config.camera.overlaps,
        jet_lanes=config.belt.lanes if config.has_jets else 0,
    )


def _opening_ms(config: Config) -> float:
    """A slow valve is nearly open by then, even a scan late. A quick one would not have begun to move."""
    return max(config.gate.to_pass_ms, config.plc.scan_ms)


def cycle_timing(config: Config) -> CycleTiming:
    exposure_us = max(one.camera.exposure_us for one in config.per_camera)
    link = replace(config.plc.timing, batch=config.belt.lanes)
    idle_s = replace(link, batch=0).exchange_s  # no other verdicts are on the link meanwhile
    return CycleTiming(
        cycle_s=config.belt.cycle_ms / 1000,
        answer_s=config.belt.cycle_ms / 1000 - idle_s - link.notice_s,
        skew_s=link.scan_s + TRIGGER_DELAY_S + exposure_us / 1e6,
        exchange_s=idle_s,
    )


@dataclass(frozen=True)
class Spacing:
    """What it means for tablets in a lane to lie close together."""

    least_gap_mm: float  # with more than this, a reject costs no good tablet
    gap_mm: float  # the configured least gap, or else that of tablets which touch
    pitch_mm: float  # from one to the next with that gap, if they lie across the belt
    lost_per_reject: int  # good tablets, in a stream with that gap
    stream_ms: float  # how much longer a pass waits, if others lie within its reach
    windows: int  # that the PLC must then hold for a lane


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
    spacing: Spacing | None = None  # on a belt

    @property
    def spare_ms(self) -> float:
        return self.available_ms - sum(self.steps_ms.values())

    @property
    def is_stream(self) -> bool:
        """The configuration says that tablets lie within each other's reach, so the steps allow for it."""
        return NEIGHBOURS_STEP in self.steps_ms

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
                "On a serial port, raise plc.baud or lower plc.batch. "
                "On a network, shorten the PLC's scan or its turnaround."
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
        if self.spacing and self.is_stream and self.spacing.windows > WINDOWS_PER_LANE:
            raise CheckFailed(
                f"Tablets this close need {self.spacing.windows} windows a lane in the PLC, which holds "
                f"{WINDOWS_PER_LANE}. Slow the belt, use a faster link, or feed with a wider belt.min_gap_mm."
            )
        for part, capacity in self.capacity_per_s.items():
            if self.needed_per_s and capacity < self.needed_per_s:
                cure = _CURES.get(part, "Use a faster PC")
                raise CheckFailed(
                    f"The {part} can take {capacity:.0f} tablets a second, but belt.max_rate_per_s is "
                    f"{self.needed_per_s:g}. {cure}, or feed fewer."
                )


def check_cameras(budgets: Mapping[str, Budget]) -> None:
    """Each camera's budget, by its name; and that their views of a stream can be told apart."""
    for name, budget in budgets.items():
        with naming_camera(name):
            budget.check()
    pitches = [one.spacing.pitch_mm for one in budgets.values() if one.spacing and one.is_stream]
    errors_mm = sorted(one.position_error_mm or 0 for one in budgets.values())
    if pitches and len(budgets) > 1 and min(pitches) <= (slack_mm := sum(errors_mm[-2:]) + OUTLINE_MM):
        raise CheckFailed(
            f"Tablets may follow each other at {min(pitches):.1f} mm, but two cameras agree on a place only "
            f"within {slack_mm:.1f} mm, so their views could not be paired. "
            "Feed with a wider belt.min_gap_mm, slow the belt or shorten the PLC's scan."
        )


@dataclass(frozen=True)
class Effort:
    """What a tablet takes of this PC, with all its views."""

    cropping_s: float = 0
    inference_s: float = 0  # on a card, for a whole batch
    card_batch: int = 0  # its size; 0 on a CPU
    grabber_s: float = 0
    main_loop_s: float = 0
    recorder_s: float = 0
    stage2_s: float = 0  # shared out over all tablets, of which only the doubtful need it
    views: int = 1
    busiest_grabber_s: float = 0  # of several, which run side by side

    @classmethod
    def of_views(cls, views: Sequence["Effort"]) -> "Effort":
        """The main loop and the recorder work on whole tablets, and are left out."""
        return cls(
            cropping_s=sum(view.cropping_s for view in views),
            inference_s=sum(view.inference_s for view in views),
            card_batch=views[0].card_batch,
            grabber_s=sum(view.grabber_s for view in views),
            stage2_s=sum(view.stage2_s for view in views),
            views=len(views),
            busiest_grabber_s=max(view.grabber_s for view in views),
        )

    @property
    def by_part(self) -> dict[str, float]:
        return {
            "grabber": self.grabber_s,
            "main loop": self.main_loop_s,
            "cropping": self.cropping_s,
            "stage 1": self.inference_s / (self.card_batch or 1),
            "stage 2": self.stage2_s,
            "recorder": self.recorder_s,
        }

    def ceilings_per_s(self, settings: InferenceConfig, link: LinkTiming) -> dict[str, float]:
        """The rate at which each part that was timed is full. `processor` is all of them together."""
        cores, scoring_s = len(pool_cores(settings)), self.by_part["stage 1"]
        workers = min(pool_size(settings), cores)
        serial_s = self.grabber_s + self.main_loop_s + self.recorder_s
        # While a card scores, the core is free for another process.
        cpu_s = self.cropping_s + (0 if self.card_batch else settings.threads * (scoring_s + self.stage2_s))
        seconds_each = {
            "link": link.exchange_s / link.batch,
            "grabber": self.busiest_grabber_s or self.grabber_s,
            "main loop": self.main_loop_s,
            "cropping": self.cropping_s / workers,
            "detector": (self.cropping_s + scoring_s) / workers,  # each worker crops what it scores
            "card": scoring_s if self.card_batch else 0,  # the workers take turns on it
            "stage 2": self.stage2_s / verifier_count(settings),
            "recorder": self.recorder_s,
            "processor": (serial_s + cpu_s) / cores if serial_s else 0,
        }
        return {part: 1 / seconds for part, seconds in seconds_each.items() if seconds}


NO_EFFORT = Effort()  # gives a floor that needs no measuring


def cycle_budget(
    config: Config, tablet_px: float, frame_rows: int, effort: Effort = NO_EFFORT, width_px: float = 0
) -> Budget:
    """Without `width_px`, the tablet is round."""
    if isinstance(config, IndexedMachine):
        return _budget(config, config.belt.cycle_ms, config.belt.lanes, effort)
    return _belt_budget(config, tablet_px, width_px or tablet_px, frame_rows, effort)


def _budget(config: Config, available_ms: float, tablets: int, effort: Effort) -> Budget:
    """The steps that every machine has, for so many tablets that are seen at once."""
    link, batch = config.plc.timing, effort.card_batch or 1
    share = 1 if config.is_indexed else 1 / effort.views  # on a belt, each view comes at its own time
    cropping_s, inference_s = share * effort.cropping_s, share * effort.inference_s
    steps = {
        "exposure": config.camera.exposure_us / 1000,
        "transfer": config.camera.max_delay_ms,
        "cropping": 1000 * cropping_s * tablets,
        "inference": 1000 * inference_s * math.ceil(tablets / batch),
        "the link comes free": 1000 * link.exchange_s,
        "wire time": 1000 * link.request_s,
        **({"the PLC's turnaround": 1000 * link.turnaround_s} if link.turnaround_s else {}),
        "PLC scan": config.plc.scan_ms,
    }
    capacity = effort.ceilings_per_s(config.inference, link)
    return Budget(available_ms, steps, capacity, config.belt.max_rate_per_s, 1000 * link.exchange_s)


def _belt_budget(
    config: Config, tablet_px: float, width_px: float, frame_rows: int, effort: Effort
) -> Budget:
    camera, gate = config.camera, config.gate
    timing = gate_timing(config, frame_rows)
    ms_per_mm = 1000 / config.belt.max_speed_mm_s
    ms_per_row = camera.mm_per_px * ms_per_mm
    error_ms = gate.max_position_error_mm * ms_per_mm
    budget = _budget(config, timing.distance_mm * ms_per_mm, 1, effort)

    if camera.scan is Scan.AREA:
        passing_ms = tablet_px * ms_per_row / 2
        behind_ms = 0.0
        step_rows = area.usual_step(frame_rows, tablet_px)
    else:
        passing_ms = tablet_px * ms_per_row
        behind_ms = gate.to_reject_ms + config.plc.scan_ms + error_ms
        behind_ms += lookahead_mm(config.belt.shadow_mm) * ms_per_mm
        step_rows = stitched.USUAL_STEP * frame_rows
    frames_per_s = camera.frame_rate_hz if camera.overlaps else None
    # The belt behind the tablet goes by, and the counter is read again, while it is being scored.
    scoring_ms = budget.steps_ms["cropping"] + budget.steps_ms["inference"]
    steps = {
        "the tablet passes the camera": passing_ms,
        "its frame comes": 1000 / frames_per_s if frames_per_s else frame_rows * ms_per_row,
        **budget.steps_ms,
        "the rest of the belt behind it is seen": max(0, behind_ms - scoring_ms),
        "the valve opens": _opening_ms(config),
        "position error": error_ms,
    }
    doubt_ms = 1000 * config.plc.timing.counter_doubt_s + camera.max_delay_ms - camera.min_delay_ms
    error_mm = doubt_ms / 2 / ms_per_mm + timing.speed_error_mm
    gap_mm, capacity = config.belt.min_gap_mm, dict(budget.capacity_per_s)
    spacing = _spacing(
        timing, error_mm, tablet_px * camera.mm_per_px, width_px * camera.mm_per_px, gap_mm or 0
    )
    if camera.scan is Scan.AREA:  # a lone tablet's frame already shows the belt behind it
        spacing = replace(spacing, stream_ms=spacing.stream_ms + timing.reach(error_mm)[1] * ms_per_mm)
    if gap_mm is not None and spacing.lost_per_reject:
        steps[NEIGHBOURS_STEP] = spacing.stream_ms
        capacity["link"] /= 2  # each pass goes with the notice of a neighbour
    return replace(
        budget,
        steps_ms=steps,
        capacity_per_s=capacity,
        spacing=spacing,
        position_error_mm=error_mm,
        allowed_error_mm=gate.max_position_error_mm,
        frames_per_s=frames_per_s,
        needed_frames_per_s=1000 / (step_rows * ms_per_row) if frames_per_s else None,
    )


def _spacing(
    timing: GateTiming, error_mm: float, tablet_mm: float, width_mm: float, gap_mm: float
) -> Spacing:
    ahead_mm, behind_mm = timing.reach(error_mm)
    pitch_mm = width_mm + gap_mm  # at worst, they lie across the belt
    lost = sum(math.floor((reach_mm - gap_mm) / pitch_mm) + 1 for reach_mm in (ahead_mm, behind_mm))
    # A window is held from its sending until the PC has heard that it is gone. A tablet has two, its pass
    # and a notice, and the notices run ahead of the passes by the gate's reach.
    most_ahead_mm, most_behind_mm = timing.reach(timing.max_error_mm)
    held_mm = timing.on_the_link_mm + most_ahead_mm + width_mm + timing.linger_mm
    return Spacing(
        least_gap_mm=max(ahead_mm, behind_mm),
        gap_mm=gap_mm,
        pitch_mm=pitch_mm,
        lost_per_reject=lost,
        stream_ms=1000 * tablet_mm / timing.max_speed_mm_s,
        windows=2 * math.ceil(held_mm / pitch_mm) + math.ceil(most_behind_mm / pitch_mm),
    )
