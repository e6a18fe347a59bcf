"""Times the main loop and the recorder, which no second core can help, on a made-up belt in real time."""

import os
import pickle
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from pillgate.config.model import RecordsConfig
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.position import Span
from pillgate.core.processes import cpu_clock
from pillgate.core.time import HostTime, Moment
from pillgate.daemon.ipc.messages import Inspected
from pillgate.daemon.ipc.recorder_client import RecorderClient
from pillgate.daemon.ipc.supervisor import Host
from pillgate.daemon.ledger import Ledger
from pillgate.plc.links.text import decode_reply, encode_reply, encode_request
from pillgate.plc.protocol import PlcCounters, ProtocolSession, Reply, State
from pillgate.records.database import open_for_writing
from pillgate.records.entries import Setup
from pillgate.records.store import claim
from pillgate.tracking.belt import BeltTracker
from pillgate.tracking.part import Detection, Place, Result
from pillgate.tracking.stretch import BeltSeen
from pillgate.tracking.timing import GateTiming

# A tablet begins in each frame, lane after lane: 260 a second.
FRAMES, FRAME_MM, LANES, FRAMES_A_TABLET, FRAMES_AN_EXCHANGE = 300, 7.68, 7, 2, 3
SPEED_MM_S = 2000.0
RUN_IN_FRAMES = 40  # of empty belt, on which the tracker checks the counter's scale
PATIENCE_S = 30.0
TIMING = GateTiming(
    distance_mm=240,
    max_speed_mm_s=1.03 * SPEED_MM_S,
    mm_per_count=0.05,
    opening_mm=12,
    closing_mm=18,
    max_error_mm=8,
    speed_error_mm=0,
    batch=16,
    frames_overlap=False,
    notice_s=0.015,
    exchange_s=0.018,
)
SETUP = Setup("bench", "bench", "bench", 0.06)


class _Round:
    """The main loop's work, with its messages packed and unpacked. Every tablet is good.

    Its cameras are all at one place, so each gives the same frames.
    """

    def __init__(self, recorder: RecorderClient, host: Host, cameras: int) -> None:
        self._tracker, self._cameras = BeltTracker([TIMING] * cameras, [None] * cameras), cameras
        self._session = ProtocolSession(TIMING.mm_per_count)
        self._recorder, self.ledger = recorder, Ledger(host, recorder, {})
        self._began, self._scored = now(), pickle.dumps(Inspected([Result(0.5)], 0))

    def frames(self) -> Iterator[bytes]:
        for number in range(RUN_IN_FRAMES + FRAMES):
            length_mm, time = (number + 1) * FRAME_MM, self._time_of(number)
            whole, *begun = (self._place(number - age) for age in range(FRAMES_A_TABLET, -1, -1))
            detections = [Detection(whole, number)] if whole else []
            unfinished = list(filter(None, begun))
            yield pickle.dumps(BeltSeen(1, length_mm, Moment(time, time), length_mm, detections, unfinished))

    def _time_of(self, frame: int) -> HostTime:
        return HostTime(self._began + (frame + 1) * FRAME_MM / SPEED_MM_S)

    @staticmethod
    def _place(frame: int) -> Place | None:
        span, lane = Span(0, FRAMES_A_TABLET * FRAME_MM).shifted(frame * FRAME_MM), frame % LANES
        return Place(span, range(lane, lane + 1)) if frame >= RUN_IN_FRAMES else None

    def take(self, number: int, frame: bytes) -> None:
        tracker, time = self._tracker, self._time_of(number)
        for camera in range(self._cameras):
            tracker.see(pickle.loads(frame), camera)
        for job in tracker.next_jobs(1, time, 0, LANES * self._cameras):
            tracker.take_result(job, *pickle.loads(self._scored).results)
        if number % FRAMES_AN_EXCHANGE == 0:
            self._exchange(time, round((number + 1) * FRAME_MM / TIMING.mm_per_count))

    def _exchange(self, time: HostTime, counter: int) -> None:
        tracker, state = self._tracker, State.TAKEN | State.READY | State.AT_SPEED | State.STREAMS
        commands, windows = tracker.next_message(time, None)
        request = self._session.request(commands, time, healthy=True)
        encode_request(request)
        reply = decode_reply(encode_reply(Reply(request.pc_run, 1, request.sequence, counter, state)).strip())
        answer = self._session.accept(reply, time) if reply else None
        assert answer
        tracker.learn_plc(answer)
        tracker.confirm(windows, taken=True)
        tracker.follow_counter(Moment(time, time), answer.position_mm, restarted=answer.restarted)
        for outcome in tracker.take_outcomes():
            self.ledger.book(outcome, SETUP, None, 0)
        self._recorder.step()


def time_serial_parts(cameras: int) -> tuple[float, float]:
    """Processor seconds a tablet, of the main loop and of the recorder. Pictures are left out."""
    with ExitStack() as stack:
        host, recorder = Host(), _start_recorder(stack)
        recorder.post_counts()
        _wait_for_rows(recorder)
        recorder_clock = cpu_clock(recorder.worker.process.pid or 0)
        loop = _Round(recorder, host, cameras)
        frames = list(loop.frames())
        for number, frame in enumerate(frames[:RUN_IN_FRAMES]):
            loop.take(number, frame)
        main_s, recorder_s = time.thread_time(), time.clock_gettime(recorder_clock)
        for number, frame in enumerate(frames[RUN_IN_FRAMES:], RUN_IN_FRAMES):
            host.wait([], FRAME_MM / SPEED_MM_S)  # code is slower after a pause than in a loop
            loop.take(number, frame)
        main_s = time.thread_time() - main_s
        _wait_for_rows(recorder)
        passed = loop.ledger.totals()["passed"]
        return main_s / passed, (time.clock_gettime(recorder_clock) - recorder_s) / passed


def _start_recorder(stack: ExitStack) -> RecorderClient:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pillgate-bench-")))
    reserve, ring = claim(folder, stack), os.memfd_create("pillgate-images")
    stack.callback(os.close, ring)
    open_for_writing(folder).close()
    config = RecordsConfig.model_construct(path=folder, picture_quota_mb=0)
    return stack.enter_context(closing(RecorderClient(config, PlcCounters(), ring, reserve, Host())))


def _wait_for_rows(recorder: RecorderClient) -> None:
    give_up = now() + PATIENCE_S
    while recorder.written < recorder.posted:
        if now() > give_up:
            raise CheckFailed(
                f"Trial records could not be written. Make room in {tempfile.gettempdir()}, or set TMPDIR."
            )
        recorder.step()
        time.sleep(0.01)
