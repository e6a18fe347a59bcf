"""The PLC's half on a moving belt: a gate for each lane, its sensors, and dead reckoning of the belt."""

from dataclasses import dataclass

from pillgate.core.time import HostTime
from pillgate.plc.protocol import WINDOWS_PER_LANE, Code, State, Verdict, ahead
from pillgate.plc.reference.controller import Controller
from pillgate.plc.reference.sensors import ChuteWatch, GateWatch, HeldWindow

# These keep the arithmetic within 32 bits.
MOST_COUNTS = 0xFFFF
LONGEST_MS = 10_000
# A real stop comes from a crawl. Counting ends at a stall, so what was missed by then stands for more.
STALL_WEIGHT = 4


@dataclass
class _Stride:
    counts: int = 0
    ms: int = 1


class DropOutWatch:
    """At a crawl, an encoder that dies looks just like a belt that stops. Only the drive can tell which."""

    def __init__(self, stall_ms: int) -> None:
        self._stall_ms = stall_ms
        self._explained_ms: int | None = None

    def has_dropped_out(self, advance: int, now_ms: int, *, drive_stopped: bool) -> bool:
        """True once, when the counter has stood for too long under a running drive."""
        if advance > 0 or drive_stopped:
            self._explained_ms = now_ms
        elif self._explained_ms is not None and now_ms - self._explained_ms > self._stall_ms:
            self._explained_ms = None
            return True
        return False


class DeadReckoning:
    """Estimates the belt's travel since the counter last moved.

    The speed is that of the stride before last, as a dying encoder cuts the last one short.
    A stride is the counts and the time from one advance of the counter to the next.
    """

    def __init__(self, stall_ms: int) -> None:
        self._stall_ms = stall_ms
        self._advanced_ms = 0
        self.stop()

    def stop(self) -> None:
        self.is_moving = False
        self._earlier = _Stride()
        self._latest = _Stride()

    def follow(self, advance: int, now_ms: int) -> tuple[int, int]:
        """How many counts the belt is ahead of its counter if it has kept its speed: likely, and at least."""
        since = now_ms - self._advanced_ms
        if advance > 0:
            if self.is_moving:
                self._add(advance, since)
            self.is_moving = True
            self._advanced_ms = now_ms
            since = 0
        likely, least = (
            max(0, self._expected(min(since, LONGEST_MS), slack_ms) - self._latest.counts)
            for slack_ms in (0, 1)
        )
        if since > self._stall_ms:
            self.stop()
            least = min(least, MOST_COUNTS) * STALL_WEIGHT
        return likely, least

    def _add(self, advance: int, since: int) -> None:
        # No belt halves its speed in one stride, so such a stride goes on rather than set the speed.
        if since and 2 * self._latest.counts >= self._expected(0, slack_ms=1):
            self._earlier = self._latest
            self._latest = _Stride(0, 0)
        self._latest.counts = min(self._latest.counts + advance, MOST_COUNTS)
        self._latest.ms = min(self._latest.ms + since, LONGEST_MS)

    def _expected(self, since: int, slack_ms: int) -> int:
        """The slack allows for a clock that counts only whole milliseconds."""
        return self._earlier.counts * (self._latest.ms + since) // (self._earlier.ms + slack_ms)


@dataclass(frozen=True)
class GateSettings:
    """Distances are in counts."""

    lanes: int
    most_step: int  # the most that the belt can advance in one scan; more voids the passes
    rollback: int = 0  # how far the belt may roll back without voiding the passes
    slip: int = 0  # how far a tablet's tail may be from its window's end; 0 if the gates have no sensors
    closing: int = 0  # belt that goes by while a gate closes, with one scan
    confirm: int = 0  # belt within which a reject must show in its chute; 0 for no check; needs `slip`
    stall_ms: int = 20  # how long the position may stand before the gates shut
    jet: bool = False  # an output blows a tablet off the belt, where a diverter's lets it pass


@dataclass(frozen=True)
class Inputs:
    counter: int
    at_speed: bool = True
    gate_beams: int = 0  # a bit for each lane, set while an object breaks the beam
    chute_beams: int = 0
    bin_full: bool = False
    low_air: bool = False
    drive_stopped: bool = False  # without it, every stop of the counter voids the passes
    air_ok: bool = False  # jets need it, so that a missing wire means low air
    acknowledge: bool = False  # a push-button, or a bit of the plant's HMI


class _Lane:
    def __init__(self, settings: GateSettings) -> None:
        self.windows: list[HeldWindow] = []
        self.chute = ChuteWatch(settings.confirm)
        self.gate = GateWatch(self.windows, self.chute, settings.slip, settings.closing, settings.jet)


class GateController(Controller):
    def __init__(self, settings: GateSettings, run: int, counter: int, latched: State = State.NONE) -> None:
        super().__init__(run, latched)
        self._settings = settings
        self._position = counter
        self._at_speed = True
        self._lanes = [_Lane(settings) for _ in range(settings.lanes)]
        self._reckoning = DeadReckoning(settings.stall_ms)
        self._drop_outs = DropOutWatch(settings.stall_ms)

    def scan(self, inputs: Inputs, time: HostTime) -> list[bool]:
        """Which outputs to energise: a diverter's to pass, and a jet's to blow."""
        low_air = inputs.low_air or (self._settings.jet and not inputs.air_ok)
        self._begin_scan(time, bin_full=inputs.bin_full, low_air=low_air, acknowledge=inputs.acknowledge)
        # The position is the furthest that the belt has been, so a little roll-back changes nothing.
        advance = ahead(inputs.counter, self._position)
        now_ms = round(time * 1000)
        lead, missed = self._reckoning.follow(advance, now_ms)
        has_dropped_out = self._drop_outs.has_dropped_out(advance, now_ms, drive_stopped=inputs.drive_stopped)
        # A jump either way, or a stop too sudden for a belt, would move the held passes on to other tablets.
        has_jumped = advance < -self._settings.rollback or max(advance, missed) > self._settings.most_step
        is_lost = has_jumped or has_dropped_out or inputs.at_speed != self._at_speed
        if is_lost:
            self._at_speed = inputs.at_speed
            self._reckoning.stop()
            self._begin_run()
        is_at_furthest = is_lost or advance >= 0
        if is_at_furthest:
            self._position = inputs.counter
        if self._settings.slip:
            self._watch_beams(inputs, is_at_furthest=is_at_furthest)
        for lane in self._lanes:
            self._retire(lane)
        are_open = [self.is_ready and self._is_open(lane, lead) for lane in self._lanes]
        # A jet blows on a standing belt too, as a reject may stand in front of it.
        return [not is_open for is_open in are_open] if self._settings.jet else are_open

    def _is_open(self, lane: _Lane, lead: int) -> bool:
        """A dead encoder must not hold a gate open. A pass of length 0 fires one on a standing belt."""
        return any(
            window.opens
            and 0 <= ahead(self._position, window.start) <= window.length - lead
            and (self._reckoning.is_moving or (window.code is Code.PASS and not window.length))
            for window in lane.windows
        )

    def _watch_beams(self, inputs: Inputs, *, is_at_furthest: bool) -> None:
        for number, lane in enumerate(self._lanes):
            lane.gate.may_be_blown_off |= self._settings.jet and not self._reckoning.is_moving
            if is_at_furthest:
                self._latched |= lane.gate.watch(bool(inputs.gate_beams >> number & 1), self._position)
            self._latched |= lane.chute.watch(bool(inputs.chute_beams >> number & 1), self._position)
        self._sensed = sum(lane.gate.sensed for lane in self._lanes)

    def _retire(self, lane: _Lane) -> None:
        for window in list(lane.windows):
            beyond = ahead(self._position, window.start) - window.length
            if beyond > 0 and not window.used:
                window.used = True
                self._opened += window.code is Code.PASS
            if beyond > self._settings.closing:
                lane.windows.remove(window)
                if self._settings.slip:
                    self._latched |= lane.gate.retire(window)

    def _take(self, verdicts: tuple[Verdict, ...]) -> bool:
        """All or none, because a window may admit a tablet that only another one tells of."""
        windows = [verdict for verdict in verdicts if verdict.code.is_window]
        lanes = [verdict.lane for verdict in windows]
        possible = all(
            verdict.lane < len(self._lanes)
            and len(self._lanes[verdict.lane].windows) + lanes.count(verdict.lane) <= WINDOWS_PER_LANE
            and ahead(verdict.start, self._position) >= 0
            for verdict in windows
        )
        if possible:
            for verdict in windows:
                self._lanes[verdict.lane].windows.append(
                    HeldWindow(verdict.code, verdict.start, verdict.length)
                )
        return possible

    def _void(self) -> None:
        for lane in self._lanes:
            self._dropped += sum(window.code is Code.PASS and not window.used for window in lane.windows)
            lane.windows.clear()
            lane.gate.forget()

    def _state(self) -> State:
        return State.STREAMS | (State.AT_SPEED if self._at_speed else State.NONE)
