"""The rig's fixed facts, the motion of its belt, and how its cameras look at it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from pillgate.core.errors import BadInput
from pillgate.core.position import Span
from pillgate.core.scanning import Direction, Scan, Sees
from pillgate.core.time import HostTime
from pillgate.rig.description import MM_PER_PX, RIPPLE, STANDARD_LINE, LineDescription, RigCamera
from pillgate.rig.faults import Fault

WIDTH_PX = 2448
VIEW_MM = WIDTH_PX * MM_PER_PX
BLOCK_ROWS = 128
BLOCK_MM = BLOCK_ROWS * MM_PER_PX
TICKS_PER_S = 69_400_000  # no round unit: the daemon must find it
WRAPS_AFTER_S = 15  # the encoder and the camera's ticks start just below their wrap
CLEAR_MM = STANDARD_LINE.least_gap_mm
LANE_CLEARANCE_MM = 0.9  # on each side of a tablet

RIPPLE_HZ = 1.3
RAMP_S = 0.3
ROLLBACK_MM = 1.5
CRAWL = 0.1  # of its speed

MM_PER_COUNT = 0.05
LEAST_ERROR_MM = 5.0  # of position, that a station is allowed

FRAME_ROWS = {Scan.LINE: BLOCK_ROWS, Scan.AREA: 2048, Scan.TRIGGERED: 512}
THIN_WINDOW_ROWS, THIN_WINDOW_HZ = 256, 150
JITTER = 0.08  # of a free-running camera's period
PHASE = 0.38  # of that period, by which each such camera lags the one before
LONGEST_PITCH_MM = 250.0
FULL_POCKETS = 6 / 7  # of a row, on average
CYCLE_SHARE = 0.9  # of the time between triggers


@dataclass(frozen=True)
class Motion:
    """A function of the wall clock alone, so that the belt waits for nobody.

    A place on the belt is named by the travel at which it leaves the first camera's view.
    """

    started: HostTime
    stop: tuple[float, float] = (math.inf, math.inf)  # when it begins to slow, and is back at speed
    crawl: float = math.inf  # when it begins to slow for good
    stood_s: float = 0.0  # in earlier stops
    speed_mm_s: float = STANDARD_LINE.speed_mm_s

    def stopping(self, slows: float, runs: float) -> "Motion":
        """Earlier stops are merged into `stood_s`, so the result is right only from now on."""
        last_s = self.stop[1] - self.stop[0] - RAMP_S if self.stop[1] < slows else 0
        return replace(self, stop=(slows, runs), stood_s=self.stood_s + last_s)

    def travel_at(self, time: float) -> float:
        """The furthest that the belt has been."""
        slows, runs = self.stop
        lost_s = _ramp(time - slows) - _ramp(time - runs + RAMP_S) + (1 - CRAWL) * _ramp(time - self.crawl)
        elapsed = time - self.started - self.stood_s - lost_s
        turn = 2 * math.pi * RIPPLE_HZ
        return self.speed_mm_s * (elapsed + RIPPLE * math.sin(turn * elapsed) / turn)

    def encoder_at(self, time: float) -> float:
        """While it stands, the belt settles back a little and is then taken up again."""
        stands, starts = self.stop[0] + RAMP_S, self.stop[1] - RAMP_S
        settled = math.sin(math.pi * (time - stands) / (starts - stands)) if stands < time < starts else 0
        return self.travel_at(time) - ROLLBACK_MM * settled

    def time_at(self, travel_mm: float) -> HostTime:
        steady = self.started + self.stood_s + travel_mm / self.speed_mm_s
        early, late = steady - 0.01, steady + 0.01
        if late > self.stop[0]:
            late += self.stop[1] - self.stop[0]
        late += max(0, late - self.crawl) / CRAWL
        while late - early > 1e-6:
            middle = (early + late) / 2
            early, late = (middle, late) if self.travel_at(middle) < travel_mm else (early, middle)
        return HostTime(late)


def _ramp(seconds: float) -> float:
    """The integral of a share that climbs from 0 to 1 over a ramp."""
    return max(0, seconds) ** 2 / (2 * RAMP_S) if seconds < RAMP_S else seconds - RAMP_S / 2


@dataclass(frozen=True)
class CameraView:
    """How a line is scanned. `cameras` gives each camera's own view of it, which may differ."""

    scan: Scan = Scan.LINE
    thin_window: bool = False
    belt_runs: Direction = Direction.UP
    pitch_mm: float = 200.0
    area_hz: float = 30.0
    line: LineDescription = STANDARD_LINE
    link_blur_s: float = 0.0  # what the link adds to the doubt of each reading of the counter
    number: int = 0  # of its camera

    @cached_property
    def cameras(self) -> tuple["CameraView", ...]:
        return tuple(self._of(number, camera) for number, camera in enumerate(self.line.cameras.values()))

    def _of(self, number: int, camera: RigCamera) -> "CameraView":
        scan = camera.scan or (Scan.LINE if camera.thin_window else self.scan)
        has_own_way = camera.scan is not None or camera.thin_window is not None
        thin_window = bool(camera.thin_window) if has_own_way else self.thin_window
        belt_runs = camera.belt_runs or self.belt_runs
        return replace(self, scan=scan, thin_window=thin_window, belt_runs=belt_runs, number=number)

    @cached_property
    def camera_name(self) -> str:
        return list(self.line.cameras)[self.number]

    @property
    def at_mm(self) -> float:
        return self.line.cameras[self.camera_name].at_mm

    @property
    def sees(self) -> Sees:
        return self.line.cameras[self.camera_name].sees

    @property
    def is_mirrored(self) -> bool:
        return self.line.cameras[self.camera_name].is_mirrored

    @property
    def faults(self) -> list[Fault]:
        """Those that this line can suffer."""
        can_slide = len(self.cameras) > 1 and not self.is_indexed
        return [fault for fault in Fault if can_slide or fault is not Fault.TABLET_SLIDE]

    def check_fault(self, fault: Fault) -> None:
        if fault not in self.faults:
            raise BadInput(f"{fault} happens between two cameras on a belt. Name `cameras` in a rig file.")

    def paced(self, rate_per_s: float) -> "CameraView":
        pitch_mm = FULL_POCKETS * self.line.lanes * self.line.speed_mm_s / rate_per_s
        return replace(self, pitch_mm=min(LONGEST_PITCH_MM, pitch_mm))

    def check(self) -> None:
        """Refuses a line that cannot be built round its cameras."""
        line = self.line
        room_mm = line.tablet_mm + 2 * LANE_CLEARANCE_MM
        if room_mm > VIEW_MM / line.lanes:
            raise BadInput(
                f"The camera sees {VIEW_MM:.0f} mm, too little for {line.lanes} lanes of "
                f"{line.tablet_mm:g} mm tablets. In the rig file, set lanes to {VIEW_MM // room_mm:g}."
            )
        if self.is_indexed:
            self._check_pockets(room_mm)
        else:
            self._check_places()

    def _check_places(self) -> None:
        first, last = self.cameras[0], self.cameras[-1]
        if first.at_mm:
            raise BadInput(f"Places count from the first camera. Remove cameras.{first.camera_name}.at_mm.")
        for before, camera in pairwise(self.cameras):
            key = f"cameras.{camera.camera_name}.at_mm"
            if "at_mm" not in self.line.cameras[camera.camera_name].model_fields_set:
                raise BadInput(f"The rig file lacks {key}. Give its distance from the first camera.")
            if camera.at_mm < before.at_mm:
                raise BadInput(
                    f"{key} is less than that of {before.camera_name}. "
                    "List the cameras in the order in which the belt meets them."
                )
        if self.gate_mm <= last.at_mm:
            raise BadInput(
                f"The gate must come after the camera {last.camera_name}. Raise gate.distance_mm, "
                "which counts from the first camera."
            )

    def _check_pockets(self, room_mm: float) -> None:
        line = self.line
        if any(camera.at_mm or not camera.is_indexed for camera in self.cameras):
            raise BadInput(
                "An indexed machine triggers all its cameras together. Remove their at_mm, scan and "
                "thin_window from the rig file, or choose another --scan."
            )
        if line.gap_mm or line.gate != STANDARD_LINE.gate:
            raise BadInput(
                "An indexed machine has pockets, and no gaps or gates. "
                "Remove gap_mm and gate from the rig file, or choose another --scan."
            )
        if room_mm > self.length_mm:
            raise BadInput(f"A pocket is {self.length_mm:.0f} mm long. Lower tablet_mm in the rig file.")
        if self.pitch_mm < self.length_mm:
            raise BadInput("The pockets would overlap. Lower --rate, or raise speed_mm_s in the rig file.")

    @cached_property
    def position_error_mm(self) -> float:
        """What its station is allowed. A large frame's delay blurs its time."""
        line = self.line
        has_large_frames = any(camera.scan is Scan.AREA for camera in self.cameras)
        blur_s = line.scan_s / 2 + (0.0035 if has_large_frames else 0.0025) + self.link_blur_s
        return min(20, max(LEAST_ERROR_MM, round(blur_s * line.speed_mm_s, 1)))

    @property
    def reach_mm(self) -> tuple[float, float]:
        """The most belt that a pass may admit ahead of its tablet, and behind it."""
        line, error_mm = self.line, self.position_error_mm
        valve_mm, scan_mm = line.valve_s * line.top_speed_mm_s, line.scan_s * line.top_speed_mm_s
        return max(valve_mm, scan_mm) + 1.5 * error_mm, valve_mm + scan_mm + error_mm

    @property
    def name(self) -> str:
        return "thin-window" if self.thin_window else self.scan.value

    @property
    def is_indexed(self) -> bool:
        return self.scan is Scan.TRIGGERED

    @cached_property
    def machine(self) -> "SimulatedBelt | SimulatedIndexer":
        return SimulatedIndexer(self) if self.is_indexed else SimulatedBelt(self)

    @property
    def is_line_sensor(self) -> bool:
        return self.scan is Scan.LINE and not self.thin_window

    @property
    def rows(self) -> int:
        return THIN_WINDOW_ROWS if self.thin_window else FRAME_ROWS[self.scan]

    @property
    def length_mm(self) -> float:
        return self.rows * MM_PER_PX

    @property
    def frame_rate_hz(self) -> float | None:
        if self.thin_window:
            return THIN_WINDOW_HZ
        return self.area_hz if self.scan is Scan.AREA else None

    @property
    def cycle_s(self) -> float:
        return CYCLE_SHARE * self.pitch_mm / self.line.speed_mm_s

    @property
    def gate_mm(self) -> float:
        return self.machine.gate_mm

    @property
    def in_view_mm(self) -> float:
        """The furthest upstream that any of the cameras sees."""
        return max(camera.length_mm - camera.at_mm for camera in self.cameras)

    def shown_at_mm(self, span: Span) -> float:
        """The travel at which every camera has exposed all of an object."""
        return max(camera.machine.shown_at_mm(span) for camera in self.cameras)

    def number_at(self, motion: Motion, time: float) -> int:
        """The frame that is due at about this time."""
        if self.frame_rate_hz:
            return int((time - motion.started) * self.frame_rate_hz)
        return int(motion.travel_at(time) / self.machine.trigger_mm)

    def shot(self, motion: Motion, number: int, jitter: float) -> tuple[int, HostTime]:
        """A frame's first row on the belt, and when it is exposed. `jitter` is from -1 to 1."""
        if self.frame_rate_hz:
            periods = number + self.number * PHASE % 1 + JITTER * jitter
            exposed = HostTime(motion.started + periods / self.frame_rate_hz)
            return round((motion.encoder_at(exposed) - self.at_mm) / MM_PER_PX), exposed
        return self.machine.triggered_shot(motion, number)


class SimulatedBelt:
    practice_feed_mm = 240.0
    target_offset_mm = 0.0
    lost_share = 0.1  # of the frames, during `frame-loss`
    frozen_loop_s = 0.4  # one frozen picture would show tablets that stand still

    def __init__(self, view: CameraView) -> None:
        self._view = view
        self.trigger_mm, self.gate_mm = view.length_mm, view.line.gate.distance_mm

    def by_hand_mm(self, lanes: int) -> float:
        """Between tablets that are fed singly to so many lanes in turn.

        No pass reaches from one to the next, and between two of one lane there is room for another's.
        """
        tablet_mm, reach_mm = self._view.line.tablet_mm, self._view.reach_mm
        return max(2 * tablet_mm + max(reach_mm), 2 * (tablet_mm + sum(reach_mm)) / lanes)

    def triggered_shot(self, motion: Motion, number: int) -> tuple[int, HostTime]:
        view = self._view
        top = number * view.rows - 2 * round(view.at_mm / MM_PER_PX / 2)  # an even row
        return top, motion.time_at((top + view.rows) * MM_PER_PX + view.at_mm)

    def shown_at_mm(self, span: Span) -> float:
        """The travel at which all of an object has been exposed."""
        view = self._view
        return view.at_mm + (span.end if view.is_line_sensor else span.end - view.length_mm)

    def feed_start_mm(self, earliest_mm: float) -> float:
        return math.ceil(earliest_mm / BLOCK_MM) * BLOCK_MM


class SimulatedIndexer:
    """A belt with a row of pockets every `pitch_mm`, and a trigger for each row."""

    target_offset_mm = -100.0  # the camera sees only what lies on the pockets
    lost_share = 0.5  # it takes few frames
    frozen_loop_s = 0.0

    def __init__(self, view: CameraView) -> None:
        self.trigger_mm = self.gate_mm = view.pitch_mm
        self.practice_feed_mm = 5 * view.pitch_mm

    def by_hand_mm(self, lanes: int) -> float:
        return self.trigger_mm

    def triggered_shot(self, motion: Motion, number: int) -> tuple[int, HostTime]:
        return round(number * self.trigger_mm / MM_PER_PX), motion.time_at(number * self.trigger_mm)

    def shown_at_mm(self, span: Span) -> float:
        return span.start // self.trigger_mm * self.trigger_mm

    def feed_start_mm(self, earliest_mm: float) -> float:
        return math.ceil(earliest_mm / self.trigger_mm + 1) * self.trigger_mm


LINE_SCAN = CameraView()
