"""The belt's gates, their chutes and their beams: what a PLC's outputs do, and what its inputs show."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from pillgate.core.position import Span
from pillgate.rig.description import LineDescription
from pillgate.rig.faults import Script
from pillgate.rig.layout import Motion
from pillgate.rig.referee import GateOpened, JetsBlew, Observation

CHUTE_MM = 50.0  # travel from a reject's meeting the gate until it breaks the chute's beam
LONGEST_FALL_MM = 10.0  # travel during which it keeps that beam broken
AIR_RESERVE_S = 3.0  # from the pressure switch's tripping until the jets are too weak


@dataclass
class _Gate:
    coming: deque[Span] = field(default_factory=deque)  # objects that have yet to leave the gate's beam
    unsorted: deque[Span] = field(default_factory=deque)  # those whose middle has yet to reach it
    falling: deque[Span] = field(default_factory=deque)  # the belt at the gate while each is in the chute
    is_open: bool = False
    shut_from_mm: float = float("-inf")


class Gates:
    """Places are those of the belt that is at the gate. A jet counts as open while it does not blow."""

    def __init__(self, line: LineDescription, motion: Motion) -> None:
        self._line, self._motion = line, motion
        self._gates = [_Gate() for _ in range(line.lanes)]
        self._air_fails_at = float("inf")

    def play(self, script: Script, motion: Motion) -> None:
        self._motion = motion
        self._air_fails_at = script.low_air_from + AIR_RESERVE_S
        for placement in script.placements:
            self._gates[placement.lane].coming.append(placement.span)
            self._gates[placement.lane].unsorted.append(placement.span)

    def beams(self, time: float) -> tuple[int, int]:
        """At the gates and in the chutes, with a bit for each lane. A gap between two scans goes unseen."""
        at_gate_mm = self._at_gate_mm(time)
        gate_beams = chute_beams = 0
        for lane, gate in enumerate(self._gates):
            gate_beams |= _is_broken(gate.coming, at_gate_mm) << lane
            chute_beams |= _is_broken(gate.falling, at_gate_mm) << lane
        return gate_beams, chute_beams

    def hold(self, energised: Sequence[bool] | None, begins: float, ends: float) -> list[Observation]:
        """The outputs, by lane, for this time. None if the PLC is off."""
        line = self._line
        observations: list[Observation] = []
        at_gate_mm = self._at_gate_mm(begins)
        if not line.has_jets:
            are_open = list(energised or [False] * line.lanes)
        else:
            blowing = energised or [line.gate.blows_unpowered] * line.lanes
            are_open = [not blows or ends > self._air_fails_at for blows in blowing]
            observations.append(JetsBlew(at_gate_mm, ends - begins, share=1 - sum(are_open) / line.lanes))
        # A gate is not shut until its valve has moved back, and a jet has reached full blast.
        shut_from_mm = self._motion.travel_at(ends + line.valve_s) - line.gate.distance_mm
        for lane, (gate, is_open) in enumerate(zip(self._gates, are_open, strict=True)):
            if is_open:
                observations.append(GateOpened(lane, Span(at_gate_mm, shut_from_mm), goes_on=gate.is_open))
                gate.shut_from_mm = shut_from_mm
            gate.is_open = is_open
            self._sort(gate, at_gate_mm)
        return observations

    def _sort(self, gate: _Gate, at_gate_mm: float) -> None:
        """An object that meets a gate partly shut must go one way, and goes as its middle does."""
        while gate.unsorted and gate.unsorted[0].middle <= at_gate_mm:
            span = gate.unsorted.popleft()
            if span.middle > gate.shut_from_mm:
                # Falling tablets draw apart, and the beam's amplifier holds a short pulse for one scan.
                pulse_mm = max(min(span.length / 2, LONGEST_FALL_MM), self._line.most_step_mm)
                gate.falling.append(Span(0, pulse_mm).shifted(span.start + CHUTE_MM))

    def _at_gate_mm(self, time: float) -> float:
        return self._motion.encoder_at(time) - self._line.gate.distance_mm


def _is_broken(spans: deque[Span], at_mm: float) -> bool:
    """Forgets those that have gone by."""
    while spans and spans[0].end < at_mm:
        spans.popleft()
    return bool(spans) and spans[0].start <= at_mm
