"""A belt and an indexed machine that drive a tracker directly. Their numbers are exact in binary."""

from dataclasses import replace

from pillgate.core.band import Band
from pillgate.core.position import Span
from pillgate.core.time import Moment
from pillgate.plc.protocol import Answer, Code, Counts, State
from pillgate.tracking.belt import BeltTracker
from pillgate.tracking.indexed import CycleSeen, IndexedTracker
from pillgate.tracking.part import Detection, Moved, PartState, Place, Result
from pillgate.tracking.sorting import Side, SortingRound
from pillgate.tracking.stretch import BeltSeen
from pillgate.tracking.timing import CycleTiming, GateTiming

GOOD, DOUBTFUL, BAD = 0.5, 0.9, 3.0
BAND = Band(low=0.8, high=1.3, verifier_weight=0.5, limit=1)
TOP_SPEED = 128
FRAME_MM = 8
TIMING = GateTiming(
    distance_mm=160,
    max_speed_mm_s=TOP_SPEED,
    mm_per_count=2,
    opening_mm=8,
    closing_mm=12,
    max_error_mm=4,
    speed_error_mm=0,
    batch=4,
    frames_overlap=True,
    notice_s=0.125,
    exchange_s=0.25,
)
TODAYS_PLC = State.STREAMS, Counts(sensed=1)
OLD_PLC = State.NONE, Counts(opened=1)
OLD_PLC_WITH_SENSORS = State.NONE, Counts(sensed=1)
CYCLE = CycleTiming(cycle_s=1, answer_s=0.5, skew_s=1 / 32, exchange_s=0.125)


def at(time):
    return Moment(time, time)


def lying(start_mm, length_mm=16, lane=0, lanes=1, **detection):
    return Detection(Place(Span(start_mm, start_mm + length_mm), range(lane, lane + lanes)), 7, **detection)


def held(pocket, pockets=1, **detection):
    return lying(0, lane=pocket, lanes=pockets, **detection)


class Driver:
    """Stands in for the workers and the records."""

    def __init__(self, tracker):
        self.tracker, self.time, self._booked = tracker, 0.0, []

    def outcomes(self, kind):
        self._booked += self.tracker.take_outcomes()
        return [outcome for outcome in self._booked if isinstance(outcome, kind)]

    @property
    def parts(self):
        return [moved.part for moved in self.outcomes(Moved) if moved.state is PartState.INSPECTING]

    @property
    def fates(self):
        """Each part's reason if it is rejected, and otherwise its state."""
        return [
            part.reason.value if part.state is PartState.REJECTED else part.state.name.lower()
            for part in self.parts
        ]

    def score(self, *scores):
        for job, score in zip(self.tracker.waiting_for(1)[: len(scores)], scores, strict=True):
            self.tracker.take_result(job, Result(score))
        return self

    def send(self, stop=None):
        commands, self.sent = self.tracker.next_message(self.time, stop)
        return commands

    def passes(self, stop=None):
        return [command for command in self.send(stop) if command.code is Code.PASS]

    def begin_round(self, goal, lanes=2, sides=frozenset(Side)):
        self.tracker.sorting = SortingRound(goal, lanes, sides, Counts())
        return self.tracker.sorting


class Belt(Driver):
    """Its counter begins at 1000, and is read at the instant of each frame."""

    has_strays = False

    def __init__(
        self, *coming, speed=TOP_SPEED, overstated=0.0, band=None, plc=TODAYS_PLC, run_in_mm=0, **timing
    ):
        super().__init__(BeltTracker([replace(TIMING, **timing)], [band]))
        self.tracker.learn_plc(Answer(0, *plc, position_mm=0, restarted=False))
        self.coming, self.speed, self.overstated = list(coming), speed, overstated
        self.travel, self.zero, self.stretch, self.first_row = 0, 1000, 0, 0
        if run_in_mm:
            self.tracker.follow_counter(at(-run_in_mm / speed), self.zero - run_in_mm, restarted=False)
        self.read()

    def read(self, *, restarted=False):
        self.tracker.follow_counter(at(self.time), self.zero + self.travel, restarted=restarted)

    def run_to(self, travel_mm, *, sees=True, stamp_off_s=(0, 0)):
        """`stamp_off_s` moves the bounds of each frame's time."""
        while self.travel < travel_mm:
            self.travel += FRAME_MM
            self.time += FRAME_MM / self.speed
            self.read()
            if sees:
                self._see(at(self.time).moved(*stamp_off_s))
        return self

    def _see(self, exposed):
        length_mm = self.travel - self.first_row
        whole = [one for one in self.coming if one.place.span.end <= length_mm]
        self.coming = [one for one in self.coming if one not in whole]
        unfinished = [one.place for one in self.coming if one.place.span.start < length_mm]
        seen = BeltSeen(1000 + self.stretch, length_mm, exposed, length_mm, whole, unfinished)
        seen = replace(seen, has_strays=self.has_strays)
        if self.overstated is not None:
            seen = replace(seen, steps=((FRAME_MM, FRAME_MM * (1 + self.overstated)),))
        self.tracker.see(seen)

    def lose_a_frame_unnoticed(self):
        self.run_to(self.travel + FRAME_MM, sees=False)
        self.first_row += FRAME_MM
        return self

    def begin_stretch(self):
        self.stretch, self.first_row = self.stretch + 1, self.travel
        return self

    def run_out(self, stop=None):
        """Asks for verdicts after each frame, until all that has come into view is past the gate."""
        commands = []
        for _ in range(20):
            commands += self.run_to(self.travel + FRAME_MM).send(stop)
        return commands

    def exchange(self, taken=True):
        commands = self.send()
        self.tracker.confirm(self.sent, taken=taken)
        return commands

    def work_to(self, travel_mm, bad=()):
        """Scores each part as it comes, and has each request taken. `bad` are where the bad ones begin."""
        commands = []
        while self.travel < travel_mm:
            waiting = self.run_to(self.travel + FRAME_MM).tracker.waiting_for(1)
            commands += self.score(
                *(BAD if job.part.place.span.start in bad else GOOD for job in waiting)
            ).exchange()
        return commands


class Machine(Driver):
    """Cycle 100 + n is triggered at n seconds, and its frame has the number n."""

    def __init__(self, *, opened=0.5, band=None, pockets=3, cameras=1):
        super().__init__(IndexedTracker(CYCLE, [band] * cameras, pockets))
        self.read(0, 100)
        for camera in range(cameras) if opened is not None else ():
            self.tracker.gain_sight(opened, camera)

    def read(self, time, cycle, *, restarted=False):
        self.time = time
        self.tracker.follow_counter(Moment(time, time + 1 / 64), cycle, restarted=restarted)
        return self

    def trigger(self, second, cycle=None):
        """The readings on either side put the trigger between -1/16 and +5/64 s of the second."""
        cycle = 100 + second if cycle is None else cycle
        return self.read(second - 1 / 16, cycle - 1).read(second + 1 / 16, cycle)

    def frame(self, number, *detections, exposed=None, camera=0):
        self.tracker.see(CycleSeen(number, exposed or at(number), list(detections)), camera)
        return self

    def cycle(self, second, *detections):
        return self.trigger(second).frame(second, *detections)

    def answer(self, stop=None):
        """A letter for each pocket."""
        return "".join(command.code for command in self.send(stop))
