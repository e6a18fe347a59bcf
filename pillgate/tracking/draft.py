"""Drafts one request to the PLC. Every window that can open a gate in production is proved here.

A window is sent only if all the belt that it could admit has been seen, and holds nothing but empty belt and
proven tablets. It does not wait for their own passes. The PLC takes a request whole or not at all.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

from pillgate.core.position import Span
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import MOST_LANES, Answer, Code, GateCommand, State
from pillgate.tracking.part import Part, PartState
from pillgate.tracking.survey import BeltSurvey, Placed
from pillgate.tracking.windows import SentWindow, SentWindows


@dataclass
class PlcTraits:
    """What its replies have shown."""

    knows_streams: bool = False
    has_sensors: bool | None = None  # not known until a tablet has gone through a gate
    first_tablet_mm: float | None = None  # when one will have

    def learn(self, answer: Answer, linger_mm: float) -> None:
        self.knows_streams = State.STREAMS in answer.state
        if answer.restarted:
            self.first_tablet_mm = None
        has_gone_by = (
            self.first_tablet_mm is not None and answer.position_mm > self.first_tablet_mm + linger_mm
        )
        if answer.counts.sensed:
            self.has_sensors = True
        elif self.has_sensors is None and (answer.counts.opened or has_gone_by):
            self.has_sensors = False


@dataclass
class _Claim:
    """Windows that go together or not at all, and the parts that they could let through."""

    windows: list[SentWindow] = field(default_factory=list)
    admitted: list[Part] = field(default_factory=list)


class Draft:
    def __init__(self, survey: BeltSurvey, sent: SentWindows, plc: PlcTraits, time: HostTime) -> None:
        self.survey, self.time = survey, time
        self._sent, self._plc = sent, plc
        self.windows: list[SentWindow] = []
        self.admitted: list[Part] = []
        self._full_lanes: set[int] = set()

    def in_lane(self, lane: int) -> list[SentWindow]:
        """Those of earlier requests too."""
        return self._sent.in_lane(lane) + [one for one in self.windows if one.command.lane == lane]

    def room(self, lane: int) -> int:
        """None is left once a window has had to wait, or those behind it would take its place for good."""
        if lane in self._full_lanes:
            return 0
        return self._sent.room(lane) - sum(one.command.lane == lane for one in self.windows)

    def pass_of(self, part: Part) -> SentWindow | None:
        return next((one for one in self.windows if one.part is part and one.command.code is Code.PASS), None)

    def add_pass(self, part: Part, *, is_alone: bool = False) -> Reason | None:
        """Gives what is missing, if anything is. `is_alone` allows no other part abreast of it or near it."""
        if self.room(part.lane) <= 0:
            return part.obstacle  # waiting for room tells nothing new
        claim, group = _Claim(), [part]
        for member in group:
            proof = self._proof(member, is_alone) if member.state is PartState.GOOD else Reason.NEIGHBOUR
            if isinstance(proof, Reason):
                return proof if member is part else Reason.NEIGHBOUR
            window, others = proof
            claim.windows.append(window)
            claim.admitted += others
            if self._passes_groups_only:
                group += [one for one in others if one not in group and not self._is_known_to_plc(one)]
        if not self._cover(claim) or len(claim.windows) > self.survey.timing.batch:
            return Reason.NEIGHBOUR
        return None if self._try_to_add(claim) else Reason.LATE

    def add_neighbour(self, part: Part) -> None:
        """Tells the PLC of a proven part while there is time, so that a later pass may admit it."""
        is_new = all(window.part is not part for window in self.in_lane(part.lane))
        if not (self._plc.knows_streams and is_new and self.room(part.lane) > 0):
            return
        window = self._neighbour_window(part)
        if window and self._is_in_time(window):
            self._try_to_add(_Claim([window]))

    def add_empty(self, lane: int, span: Span, placed: Placed, leads_to: SentWindow | None) -> None:
        """Opens the gate on this belt: in the window of the pass that it leads to, or in one of its own."""
        admitted = self.survey.admitted(span, placed, range(lane, lane + 1))
        if isinstance(admitted, Reason):
            return
        claim, window = _Claim(admitted=admitted), self.survey.window(span, placed)
        if leads_to and leads_to.opens_for and window.overlaps(leads_to.command.window):
            if self._cover(claim) and self._try_to_add(claim):
                own = leads_to.command.window
                longer = Span(min(window.start, own.start), own.end)
                leads_to.command = replace(leads_to.command, window=longer)
                leads_to.opens_for = Span(span.start, leads_to.opens_for.end)
        elif self._plc.knows_streams:
            claim.windows.append(SentWindow(GateCommand(lane, Code.EMPTY, window), opens_for=span))
            if self._cover(claim):
                self._try_to_add(claim)

    @property
    def _passes_groups_only(self) -> bool:
        """Sensors that cannot be told of a neighbour would stop the line for it."""
        return self._plc.has_sensors is not False and not self._plc.knows_streams

    def _proof(self, part: Part, is_alone: bool) -> tuple[SentWindow, list[Part]] | Reason:
        """A good part's window, and the other parts that it admits."""
        survey, span = self.survey, part.place.span
        if not (placed := survey.place(span)):
            return Reason.POSITION_UNSURE
        admitted = survey.admitted(span, placed, range(MOST_LANES) if is_alone else part.place.lanes)
        if isinstance(admitted, Reason):
            return admitted
        others = [one for one in admitted if one is not part]
        if is_alone and others:
            return Reason.NEIGHBOUR
        part.position_mm = survey.position_of(span, placed)
        return SentWindow(GateCommand(part.lane, Code.PASS, survey.window(span, placed)), part, span), others

    def _cover(self, claim: _Claim) -> bool:
        """Adds a notice of each part that it admits and the PLC does not know. False if one can have none."""
        for part in claim.admitted:
            if not part.is_proven:
                return False
            if self._is_known_to_plc(part) or any(one.part is part for one in claim.windows):
                continue
            if self._passes_groups_only or not (window := self._neighbour_window(part)):
                return False
            if self._plc.knows_streams:
                if not self._is_in_time(window):
                    return False
                claim.windows.append(window)
        return True

    def _is_in_time(self, window: SentWindow) -> bool:
        return self.time < self.survey.last_moment_for(window.command.window)

    def _is_known_to_plc(self, part: Part) -> bool:
        return self._sent.has_held_one_for(part) or any(one.part is part for one in self.windows)

    def _neighbour_window(self, part: Part) -> SentWindow | None:
        """None if some of it may have gone by unseen: at the start of the stretch, or unnoticed."""
        survey, span = self.survey, part.place.span
        if span.start <= survey.stretch.settled.start or not (placed := survey.place(span)):
            return None
        return SentWindow(GateCommand(part.lane, Code.NEIGHBOUR, survey.window(span, placed)), part)

    def _try_to_add(self, claim: _Claim) -> bool:
        """False if it does not fit the request, or the PLC's memory."""
        passed = [one.part for one in claim.windows if one.command.code is Code.PASS]
        # A pass says all that the notice of a neighbour does.
        kept = [one for one in self.windows if one.part not in passed]
        windows = kept + claim.windows
        lanes = Counter(one.command.lane for one in windows)
        overfull = {lane for lane, count in lanes.items() if count > self._sent.room(lane)}
        self._full_lanes |= overfull
        if overfull or len(windows) > self.survey.timing.batch:
            return False
        self.windows = windows
        self.admitted += claim.admitted
        return True
