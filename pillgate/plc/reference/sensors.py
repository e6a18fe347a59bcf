"""Holds the beams at one lane's gate and in its reject chute against the windows that the PC sent.

A window tells where its tablet's tail is, but not its front: a slow gate opens early, and a jet rests
over empty belt. So an object is taken for the next tablet that is due, and its tail proves that right or not.
"""

from dataclasses import dataclass

from pillgate.plc.protocol import COUNTER_BITS, LONGEST_WINDOW, Code, State, ahead, wrapped

REJECTS_PER_LANE = 16
# Touching tablets break the beam only once, but so does a cut wire.
MOST_WITHOUT_A_GAP = 64


@dataclass
class HeldWindow:
    code: Code
    start: int
    length: int
    used: bool = False
    met: bool = False  # its tablet has gone through the gate's beam

    @property
    def end(self) -> int:
        return wrapped(self.start + self.length, COUNTER_BITS)

    @property
    def opens(self) -> bool:
        return self.code is not Code.NEIGHBOUR

    @property
    def awaits_tablet(self) -> bool:
        return self.code is not Code.EMPTY and not self.met


@dataclass
class _Reject:
    front: int  # where it met the gate
    pitch: int  # from the front of an object close ahead of it; 0 if there was none


class ChuteWatch:
    """Each reject must show in the chute within `confirm` counts."""

    def __init__(self, confirm: int) -> None:
        self._confirm = confirm
        self._rejects: list[_Reject] = []
        self._beam = False
        self._since = 0  # where the latest object broke the beam
        self.has_spare = False  # something came while no reject was awaited

    def expect(self, front: int, pitch: int) -> None:
        if self._confirm and len(self._rejects) < REJECTS_PER_LANE:
            self._rejects.append(_Reject(front, pitch))

    def watch(self, beam: bool, position: int) -> State:
        came = beam and not self._beam
        self._beam = beam
        if came:
            self._since = position
        if not self._rejects:
            self.has_spare |= came
            return State.NONE
        oldest = self._rejects[0]
        if came:
            del self._rejects[0]
        elif beam and 0 < oldest.pitch <= ahead(position, self._since) <= self._confirm:
            # The beam is broken for too long for the object ahead alone, but not for as long as by a jam.
            self._since = wrapped(self._since + oldest.pitch, COUNTER_BITS)
            del self._rejects[0]
        elif ahead(position, oldest.front) > self._confirm:
            del self._rejects[0]
            return State.REJECT_NOT_CONFIRMED
        return State.NONE


class GateWatch:
    """Whatever breaks the gate's beam within a window's reach must be a proven tablet, in its place."""

    def __init__(
        self, windows: list[HeldWindow], chute: ChuteWatch, slip: int, closing: int, jet: bool
    ) -> None:
        self._windows, self._chute = windows, chute
        self._slip, self._closing, self._jet = slip, closing, jet
        self._near = slip // 2
        self._beam = False
        self._cleared: int | None = None  # where the beam last cleared
        self._without_a_gap = 0
        self.sensed = 0
        # The object in the beam:
        self._front = self._pitch = 0
        self._tail: int | None = None  # of the tablet that it is taken for
        self._has_pass = False
        self._was_in_reach = False
        self._is_booked = False  # the chute awaits it
        self.may_be_blown_off = False  # it stood in front of a jet

    def watch(self, beam: bool, position: int) -> State:
        came, went = beam and not self._beam, self._beam and not beam
        self._beam = beam
        if went:
            self._cleared = position
            return self._leave(position)
        if not beam:
            return State.NONE
        if came:
            self._without_a_gap = 0
            is_close = self._cleared is not None and 0 <= ahead(position, self._cleared) <= self._slip
            self._begin_object(position, is_close=is_close)
            self._take_for_tablet(position, position, is_touching=False)
        elif self._tail is None:
            # A neighbour may touch a reject. A tablet with a pass may not.
            self._take_for_tablet(position, position, is_touching=False)
            if self._has_pass:
                self._tail, self._has_pass = None, False
        elif ahead(position, self._tail) > self._slip and not self._run_on(self._tail, position):
            self.forget()
            return State.BELT_SLIP
        return self._follow(position)

    def retire(self, window: HeldWindow) -> State:
        is_missing = window.code is Code.PASS and not window.met and not self._is_in_beam(window)
        return State.PASS_MET_NOTHING if is_missing else State.NONE

    def forget(self) -> None:
        """The object in the beam has lost its window, and may land in either bin."""
        self._tail, self._has_pass, self._is_booked = None, False, True

    def _begin_object(self, front: int, *, is_close: bool) -> None:
        self.sensed += 1
        pitch = ahead(front, self._front)
        self._front, self._pitch = front, pitch if is_close and 0 < pitch <= LONGEST_WINDOW else 0
        self._was_in_reach = self._is_booked = self.may_be_blown_off = self._chute.has_spare = False

    def _take_for_tablet(self, front: int, position: int, *, is_touching: bool) -> None:
        """Of the tablets whose windows have begun, the one whose tail comes first."""
        tails = []
        for window in self._windows:
            # A quick valve leaves less room before the front than the position error needs.
            early = self._near if is_touching or self._jet or not window.opens else 0
            if (
                window.awaits_tablet
                and ahead(front, window.start) >= -early
                and ahead(position, window.end) <= 0
            ):
                tails.append(window.end)
        self._tail = min(tails, key=lambda tail: ahead(tail, position), default=None)
        self._has_pass = self._is_passed()

    def _run_on(self, tail: int, position: int) -> bool:
        """No gap came after the tablet, so another object touches it. False if that cannot be."""
        had_pass = self._has_pass
        self._mark_met()
        self._take_for_tablet(tail, position, is_touching=True)
        self._without_a_gap += 1
        if (had_pass and self._tail is None) or self._without_a_gap >= MOST_WITHOUT_A_GAP:
            return False
        self._begin_object(tail, is_close=True)
        self._was_in_reach = had_pass
        return True

    def _follow(self, position: int) -> State:
        is_in_reach = any(
            window.opens and 0 <= ahead(position, window.start) <= window.length + self._closing
            for window in self._windows
        )
        self._was_in_reach |= is_in_reach
        if self._tail is not None:
            self._has_pass |= self._is_passed()  # a pass may come after its tablet was called a neighbour
        elif is_in_reach:
            self._is_booked = True
            return State.PASS_MET_TWO
        else:
            self._book()
        return State.NONE

    def _leave(self, position: int) -> State:
        if self._tail is None:
            return State.NONE
        late, alarm = ahead(position, self._tail), State.NONE
        if late >= -self._slip or (self.may_be_blown_off and self._was_in_reach):
            self._mark_met()
            if late > self._slip and self._has_pass:
                alarm = State.BELT_SLIP
        elif self._was_in_reach:
            alarm = State.BELT_SLIP if self._has_pass else State.PASS_MET_TWO
        elif not self._chute.has_spare:  # it was a reject, just ahead of that tablet
            self._book()
        self.forget()
        return alarm

    def _book(self) -> None:
        if not self._is_booked:
            self._is_booked = True
            self._chute.expect(self._front, self._pitch)

    def _is_in_beam(self, window: HeldWindow) -> bool:
        """One tablet may have two windows: as a neighbour, and its own pass."""
        return self._tail is not None and abs(ahead(window.end, self._tail)) <= self._near

    def _is_passed(self) -> bool:
        return any(one.code is Code.PASS and not one.met and self._is_in_beam(one) for one in self._windows)

    def _mark_met(self) -> None:
        for window in self._windows:
            window.met |= self._is_in_beam(window)
