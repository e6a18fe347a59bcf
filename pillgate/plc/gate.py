"""The PLC's half of the protocol: the reference for a PLC program, and the rig's PLC."""

from pillgate.core.clock import LONG_AGO, HostTime
from pillgate.plc.messages import RUN_BITS, SEQUENCE_BITS, Code, Reply, Request, Verdict, ahead

HEARTBEAT_TIMEOUT_S = 0.25
WINDOWS_PER_LANE = 16


class GateController:
    def __init__(self, lanes: int, run: int) -> None:
        """`run` must differ from one power-up to the next."""
        self._run = run
        self._pc_run: int | None = None
        self._sequence = 0
        self._heartbeat = 0
        self._last_beat = LONG_AGO
        self._windows: list[list[Verdict]] = [[] for _ in range(lanes)]

    def answer(self, request: Request, counter: int, time: HostTime) -> Reply | None:
        """`counter` must have been read after the request arrived."""
        self._watch_heartbeat(time)
        if request.pc_run != self._pc_run:
            self._meet(request)
        elif ahead(request.sequence, self._sequence, SEQUENCE_BITS) <= 0:
            return None  # a repeat, or overtaken by a later request
        self._sequence = request.sequence

        taken = False
        if request.plc_run == self._run:
            if request.heartbeat != self._heartbeat:
                self._heartbeat, self._last_beat = request.heartbeat, time
            taken = self._watch_heartbeat(time) and self._take(request.verdicts, counter)
        return Reply(request.pc_run, self._run, request.sequence, counter, taken)

    def outputs(self, counter: int, time: HostTime) -> list[bool]:
        """Once a scan: which gates to energise."""
        self._watch_heartbeat(time)
        for windows in self._windows:
            windows[:] = [window for window in windows if ahead(counter, window.start) <= window.length]
        return [any(ahead(counter, window.start) >= 0 for window in windows) for windows in self._windows]

    def _meet(self, request: Request) -> None:
        # A new run id of our own makes every earlier message worthless, even one still on its way.
        self._run = self._run % ((1 << RUN_BITS) - 1) + 1
        self._pc_run, self._heartbeat, self._last_beat = request.pc_run, request.heartbeat, LONG_AGO
        self._drop_windows()

    def _watch_heartbeat(self, time: HostTime) -> bool:
        alive = time - self._last_beat <= HEARTBEAT_TIMEOUT_S
        if not alive:
            self._drop_windows()
        return alive

    def _drop_windows(self) -> None:
        for windows in self._windows:
            windows.clear()

    def _take(self, verdicts: tuple[Verdict, ...], counter: int) -> bool:
        """All or none, because close tablets pass only together."""
        passes = [verdict for verdict in verdicts if verdict.code is Code.PASS]
        lanes = [verdict.lane for verdict in passes]
        possible = all(
            verdict.lane < len(self._windows)
            and len(self._windows[verdict.lane]) + lanes.count(verdict.lane) <= WINDOWS_PER_LANE
            and ahead(verdict.start, counter) > 0
            for verdict in passes
        )
        if possible:
            for verdict in passes:
                self._windows[verdict.lane].append(verdict)
        return possible
