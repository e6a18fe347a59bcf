"""A part is one object on its way to the gate. It has a view for each camera, and one state."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from pillgate.core.band import Scores
from pillgate.core.position import Span
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.core.verdicts import Measurement, Reason

StageNumber = Literal[1, 2]


class PartState(Enum):
    INSPECTING = auto()
    GOOD = auto()  # every view is good; the belt round it has yet to be proven
    SENT = auto()
    PASSED = auto()  # the PLC holds its pass
    UNCONFIRMED = auto()  # its pass was sent, and no answer came
    REJECTED = auto()


TRANSITIONS = {
    PartState.INSPECTING: {PartState.GOOD, PartState.REJECTED},
    PartState.GOOD: {PartState.SENT, PartState.REJECTED},
    PartState.SENT: {PartState.PASSED, PartState.UNCONFIRMED, PartState.REJECTED},
}


@dataclass(frozen=True)
class Place:
    span: Span  # along the belt, from the start of the stretch
    lanes: range


@dataclass(frozen=True)
class Detection:
    """An object that a camera has found."""

    place: Place
    image_id: int | None  # of its raw patch
    fault: Reason | None = None  # why there is no whole picture of it to inspect
    is_within_lanes: bool = True
    across_mm: float = 0  # its breadth across the belt, which no slip distorts


@dataclass(frozen=True)
class Result:
    """What a worker made of a view: an anomaly score, or the reason that there is none."""

    score: float | None = None
    fault: Reason = Reason.INFERENCE_LOST
    edge_width_px: float | None = None  # measured on a sample, to watch the focus
    shade_gain: float | None = None  # on the same sample: over the recipe's shade; NaN if far from it
    measurement: Measurement | None = None  # from stage 1; its fault rejects the view, whatever the score
    face_up: int | None = None  # which of two unlike faces lies uppermost, if this view can tell
    is_marred_by_cut: bool = False  # it stands out only where it was split from a neighbour
    camera: int = 0


@dataclass(eq=False)
class View:
    """One camera's picture of a part."""

    image_id: int | None
    scores: Scores | None = None
    measurement: Measurement | None = None
    face_up: int | None = None
    is_marred_by_cut: bool = False
    camera: int = 0
    fault: Reason | None = None  # why it cannot be inspected, or why a worker made nothing of it
    is_with_worker: bool = False

    @property
    def next_stage(self) -> StageNumber | None:
        if self.scores is None:
            return 1
        return 2 if self.scores.needs_stage2 else None

    @property
    def score(self) -> float | None:
        """The final one."""
        return None if self.scores is None or self.scores.needs_stage2 else self.scores.score


@dataclass(eq=False)
class Part:
    place: Place  # as the camera `placed_by` has it
    views: list[View]  # in the order of the cameras
    exposed: HostTime
    cameras: int = 1  # that must each give a view
    placed_by: int = 0
    deadline: HostTime = LONG_AGO
    state: PartState = PartState.INSPECTING
    reason: Reason = Reason.GOOD  # for the records; it means nothing until `state` is a verdict
    objection: Reason | None = None  # it is rejected for this once inspected, however good it is
    is_whole: bool = False  # a worker has found it to be one whole tablet
    is_proven: bool = False  # it was judged good and nothing has cast doubt on that, so a pass may admit it
    is_admitted: bool = False  # another's window has been sent that could let it through
    obstacle: Reason = Reason.LATE  # why it is rejected if its deadline comes now
    position_mm: float | None = None  # by the PLC's counter
    cycle: int | None = None  # on an indexed machine
    sent: HostTime | None = None

    def move_to(self, state: PartState) -> None:
        """The only way in which a part's state changes."""
        if state not in TRANSITIONS.get(self.state, ()):
            raise ValueError(f"A part cannot go from {self.state.name} to {state.name}.")
        self.state = state

    def add_view(self, camera: int, detection: Detection) -> None:
        self.views.append(View(detection.image_id, camera=camera, fault=detection.fault))
        self.views.sort(key=lambda view: view.camera)
        if len(detection.place.lanes) > 1 or not detection.is_within_lanes:
            self.objection = self.obstacle = Reason.ACROSS_LANES

    @property
    def has_every_view(self) -> bool:
        return len(self.views) == self.cameras

    @property
    def fault(self) -> Reason | None:
        return next((view.fault for view in self.views if view.fault), None)

    @property
    def is_cut_off(self) -> bool:
        return any(view.fault is Reason.CUT_OFF for view in self.views)

    @property
    def lane(self) -> int:
        return self.place.lanes[0]

    @property
    def is_undecided(self) -> bool:
        return self.state in (PartState.INSPECTING, PartState.GOOD)

    @property
    def is_test_reject(self) -> bool:
        """A tablet that the sorting test ejects. A crumb would prove nothing."""
        return self.is_whole and self.reason is Reason.SORTING_TEST

    @property
    def score(self) -> float | None:
        """Its worst view's. None until every camera has given one, unless one is over the threshold."""
        scores = [view.score for view in self.views if view.score is not None]
        return max(scores) if len(scores) == self.cameras or max(scores, default=0) > 1 else None


@dataclass(frozen=True)
class Moved:
    part: Part
    state: PartState


@dataclass(frozen=True)
class Admitted:
    """From now on it may reach the good bin, even if it gets no pass of its own."""

    part: Part


@dataclass(frozen=True)
class UnseenBelt:
    span: Span


@dataclass(frozen=True)
class UnseenCycles:
    first: int
    last: int


@dataclass(frozen=True)
class EmptyPockets:
    count: int


# All that a tracker has to put on record.
Outcome = Moved | Admitted | UnseenBelt | UnseenCycles | EmptyPockets
