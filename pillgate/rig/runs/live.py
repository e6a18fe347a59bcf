"""A rig that stays up: it feeds without end, and is steered meanwhile. It keeps only what is on the belt."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from pillgate.core.clock import now
from pillgate.core.errors import BadInput, PillgateError
from pillgate.core.position import Span
from pillgate.core.time import HostTime
from pillgate.imaging.pixels import Floats
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.faces import FaceDealer
from pillgate.rig.faults import FAULT_S, Fault, Script
from pillgate.rig.feeder import Placement, Stream, crowd, lay_out, mixture, one_at_a_time, slide
from pillgate.rig.layout import CLEAR_MM, CameraView
from pillgate.rig.rig import Rig, running_rig
from pillgate.rig.runs.known_set import FILE, KnownSet
from pillgate.rig.runs.processes import DaemonProcess
from pillgate.rig.runs.simulation import Strike, Trial, fault_strikes
from pillgate.rig.runs.steering import Action
from pillgate.rig.runs.work_folder import WorkFolder

LEAD_S = 0.4  # from the feeder to the camera, at least
HELPING_S = 0.5  # of belt that is filled at a time
DECK = 1000  # tablets that are shuffled together
FATES_KEPT = 2000  # the latency is theirs
FILM_S = 600  # for the film to reach its full thickness
FAULT_LEAD_S = 1.0  # a frozen camera needs frames to repeat, and an overload a load to halve
RESTART_S = 2.0
FEEDS = Action.MIXED, Action.GOOD, Action.DEFECTS, Action.ONE_BY_ONE
BY_HAND = Action.DEFECTS, Action.ONE_BY_ONE
FEED_FAULTS = Fault.TOUCHING, Fault.TABLET_SLIDE
PLC_FAULTS = Fault.PLC_UNPLUG, Fault.PLC_RESTART, Fault.LINE_NOISE


class Hopper:
    """Gives the tablets for one stretch of belt after another."""

    def __init__(self, cutouts: Sequence[Cutout], trial: Trial, view: CameraView) -> None:
        self._cutouts, self._trial, self._view = cutouts, trial, view
        self._rng = np.random.default_rng(trial.seed)
        self._stream = None if view.is_indexed else Stream(cutouts, view.line, trial.rate_per_s, self._rng)
        self.load(Action.MIXED)

    def load(self, feed: Action) -> None:
        self.feed, self._order = feed, self._shuffled(feed)

    def _shuffled(self, feed: Action) -> Iterator[int]:
        truth = Truth.DEFECTIVE if feed is Action.DEFECTS else Truth.GOOD
        alike = [index for index, cutout in enumerate(self._cutouts) if cutout.truth is truth]
        while True:
            if feed is Action.MIXED:
                yield from mixture(self._cutouts, DECK, self._trial.defect_share, self._rng)
            else:
                yield from self._rng.permutation(alike).tolist()

    def helping(self, start_mm: float) -> tuple[list[Placement], float]:
        """The next tablets, and where those after them may begin."""
        view, line = self._view, self._view.line
        length_mm = HELPING_S * line.speed_mm_s
        if self.feed is Action.ONE_BY_ONE:
            length_mm = line.lanes * view.machine.by_hand_mm(line.lanes)
            lying = one_at_a_time(self._cutouts, self._take(line.lanes), range(line.lanes), view, self._rng)
        elif self._stream:
            belt = Span(start_mm, start_mm + length_mm)
            return self._stream.fill(self._order, belt), belt.end
        else:
            rows = math.ceil(length_mm / view.pitch_mm)
            length_mm = rows * view.pitch_mm
            wanted = self._trial.rate_per_s * length_mm / line.speed_mm_s
            count = self._rng.binomial(rows * line.lanes, min(1, wanted / (rows * line.lanes)))
            # A hair short, so that rounding adds no row.
            lying = lay_out(self._cutouts, self._take(count), length_mm - 1, view, self._rng)
        return [one.shifted(start_mm) for one in lying], start_mm + length_mm

    def _take(self, count: int) -> list[int]:
        return [next(self._order) for _ in range(count)]


class LiveLine:
    def __init__(
        self, rig: Rig, daemon: DaemonProcess, cutouts: Sequence[Cutout], trial: Trial, folder: WorkFolder
    ) -> None:
        self.rig, self.daemon = rig, daemon
        self._cutouts, self._trial, self._folder = cutouts, trial, folder
        self._hopper = Hopper(cutouts, trial, rig.view)
        self._known_set = KnownSet(folder.config.with_name(FILE), cutouts, rig.view, trial.seed)
        self._dealer = FaceDealer(cutouts, rig.view.line, trial.seed)
        self._rng = np.random.default_rng(trial.seed)
        self._script = Script()  # what stands: faults, the bin and the air
        self._referee = rig.referee(self._script)
        self._strikes: list[Strike] = []
        self._is_feeding = True
        self._fed_to_mm = 0.0
        self._disturbed = dict.fromkeys(FEED_FAULTS, Span(-math.inf, -math.inf))
        self._daemon_trouble, self._restart_at = "", math.inf
        self._page: str | None = None

    def begin(self) -> None:
        self._page = self.daemon.page(patience_s=10)
        self.steer(Action.CLEAN)

    def step(self) -> None:
        """Takes about a twentieth of a second."""
        self._referee.note(self.rig.observe(wait_s=0.05))
        self._referee.settle(self.rig.motion.travel_at(self.rig.complete_to))
        del self._referee.fates[:-FATES_KEPT]
        while self._strikes and self._strikes[0][0] <= now():
            _, strike = self._strikes.pop(0)
            try:
                strike()
            except PillgateError as error:
                self._daemon_trouble = str(error)
        self._keep_daemon_up()
        if self._feeder == "running":
            self._feed()

    @property
    def _feeder(self) -> str:
        if not self._is_feeding:
            return "stopped"
        # A line with jets has its feeder wired to Ready.
        is_interlocked = self.rig.view.line.has_jets and self._hopper.feed not in BY_HAND
        return "waiting for Ready" if is_interlocked and not self.rig.plc_is_ready else "running"

    def _feed(self) -> None:
        lead_mm = LEAD_S * self.rig.motion.speed_mm_s
        if self._fed_to_mm > self.rig.feed_from(lead_mm):
            return
        # After a pause, the belt that was due next is already too near the camera.
        placements, self._fed_to_mm = self._hopper.helping(
            max(self._fed_to_mm, self.rig.feed_from(lead_mm / 2))
        )
        placements = crowd(self._cutouts, placements, self._disturbed[Fault.TOUCHING], self.rig.view)
        placements = slide(placements, self._disturbed[Fault.TABLET_SLIDE], self.rig.view, self._rng)
        self._play(placements=self._dealer.deal(placements))

    def _play(self, **once: Any) -> None:
        script = replace(self._script, **once)
        self.rig.play(script)
        self._referee.expect(script, self.rig.motion)

    def _keep_daemon_up(self) -> None:
        """As its service would. Each new daemon has a new page."""
        if now() >= self._restart_at:
            self._restart_at = math.inf
            self.daemon.start()
        if self._restart_at < math.inf:
            return
        try:
            self.daemon.check_alive()
        except PillgateError as error:
            self._daemon_trouble, self._restart_at, self._page = str(error), now() + RESTART_S, None
        if not self._page and (page := self.daemon.page(patience_s=0)):
            self._page, self._daemon_trouble = page, ""

    def steer(self, action: Action | Fault) -> dict[str, Any]:
        match action:
            case Fault():
                self._strike(action)
            case Action.STOP | Action.START:
                self._is_feeding = action is Action.START
            case Action.BIN_FULL | Action.BIN_EMPTY:
                self._script = replace(self._script, bin_is_full=action is Action.BIN_FULL)
            case Action.AIR_LOW:
                self._script = replace(self._script, low_air_from=min(self._script.low_air_from, now()))
            case Action.AIR_OK:
                self._script = replace(self._script, low_air_from=math.inf)
            case Action.CLEAN:
                self._play(soiled=Span(0, FILM_S * self.rig.motion.speed_mm_s).shifted(self.rig.feed_from(0)))
            case Action.RESET:
                self._referee.count_anew()
            case Action.KNOWN_GOOD | Action.KNOWN_DEFECTS:
                self._feed_once(self._known_set.laid_out(good=action is Action.KNOWN_GOOD))
            case _ if action in FEEDS:
                self._change_feed(action)
        self._play()
        return self.status()

    def _change_feed(self, feed: Action) -> None:
        self._hopper.load(feed)
        self._is_feeding = True
        clear_mm = self._fed_to_mm + self.rig.view.line.tablet_mm + CLEAR_MM
        self._fed_to_mm = self.rig.view.machine.feed_start_mm(clear_mm)

    def _feed_once(self, placements: list[Placement]) -> None:
        """By hand, behind whatever is on the belt. The feeder stops."""
        view, self._is_feeding = self.rig.view, False
        clear_mm = view.machine.feed_start_mm(self._fed_to_mm + view.line.tablet_mm + CLEAR_MM)
        start_mm = max(clear_mm, self.rig.feed_from(LEAD_S * self.rig.motion.speed_mm_s))
        laid = [one.shifted(start_mm) for one in placements]
        self._fed_to_mm = max((one.span.end for one in laid), default=start_mm)
        self._play(placements=self._dealer.deal(laid))

    def _strike(self, fault: Fault) -> None:
        self.rig.view.check_fault(fault)
        if fault is Fault.DISK_FULL:
            raise BadInput("disk-full hides the records from other commands. Use `simulate --fault` for it.")
        if fault in PLC_FAULTS and self._trial.wiring.own_plc:
            raise BadInput(f"The PLC is your own, so the rig cannot cause {fault}. Do that to your program.")
        if now() < self._script.faults_end:
            raise BadInput(f"{self._fault} is still under way. Wait a few seconds.")
        script = replace(
            self._script,
            faults=frozenset([fault]),
            faults_begin=HostTime(now() + FAULT_LEAD_S),
            struck_camera=int(self._rng.integers(len(self.rig.cameras))),
        )
        self._strikes += fault_strikes(script, now(), self.daemon, None, self._folder.records)
        self._script = script
        if fault in FEED_FAULTS:
            self._disturbed[fault] = Span(0, FAULT_S * self.rig.motion.speed_mm_s).shifted(self._fed_to_mm)
        if fault is Fault.DAEMON_KILL:
            self._strikes.append((script.faults_end, self._forget_page))

    def _forget_page(self) -> None:
        self._page = None

    @property
    def _fault(self) -> Fault | None:
        return min(self._script.faults) if now() < self._script.faults_end else None

    def addresses(self) -> dict[str, Any]:
        return {
            "config": str(self._folder.config),
            "socket": str(self.rig.control_socket),
            "log": str(self._folder.log),
            "set": str(self._known_set.path),
            "page": self._page,
        }

    def status(self) -> dict[str, Any]:
        counts = self._referee.report()
        return {
            **{key: count for key, count in counts.items() if key not in ("recovered_s", "overload")},
            "feed": self._hopper.feed,
            "feeder": self._feeder,
            "on_belt": self._referee.on_belt,
            "bin_full": self._script.bin_is_full,
            "low_air": self._script.low_air_from < math.inf,
            "plc_ready": self.rig.plc_is_ready,
            "fault": self._fault,
            "daemon_trouble": self._daemon_trouble or None,
            **self.addresses(),
        }

    def close(self) -> None:
        """Ends a fault that is under way, as a stopped worker could not end."""
        for time, strike in self._strikes:
            if time == self._script.faults_end and strike != self.daemon.start:
                strike()


@contextmanager
def live_line(
    trial: Trial, cutouts: Sequence[Cutout], belt: Floats, folder: WorkFolder
) -> Iterator[LiveLine]:
    """The rig and its daemon, which have yet to be commissioned."""
    with ExitStack() as stack:
        # Left behind, the link would lead to whichever terminal gets that number next.
        stack.callback(folder.own_plc_port.unlink, missing_ok=True)
        rig = stack.enter_context(running_rig(cutouts, belt, trial.wiring, trial.seed, trial.view))
        rig.write_config(folder.config, verifier=trial.verifier)
        daemon = stack.enter_context(closing(DaemonProcess(folder.config, rig.control_socket, folder.log)))
        yield stack.enter_context(closing(LiveLine(rig, daemon, cutouts, trial, folder)))
