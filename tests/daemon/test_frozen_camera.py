"""The acquisition process and the main loop's side of it, joined in memory, behind a camera that repeats."""

import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest

from pillgate.acquisition.blobs import Lanes
from pillgate.acquisition.camera import Frame
from pillgate.acquisition.repeats import FrameHistory, Novelty
from pillgate.acquisition.scene import TabletSize
from pillgate.calibration.guide import Step
from pillgate.config.model import Config
from pillgate.core.alarms import Alarm
from pillgate.core.clock import now
from pillgate.core.scanning import Scan
from pillgate.core.time import Moment
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.camera_client import CameraClient
from pillgate.daemon.ipc.messages import CounterRead, Flush
from pillgate.daemon.workers.acquisition import Acquirer, AcquirerJob
from pillgate.rig.layout import LINE_SCAN, WIDTH_PX, CameraView
from pillgate.tracking.belt import BeltTracker
from pillgate.tracking.indexed import IndexedTracker
from tests.calibration.workbench import Workbench
from tests.kit import OVAL

TRIGGERED = CameraView(Scan.TRIGGERED)
EVERY_VIEW = pytest.mark.parametrize(
    "view",
    [LINE_SCAN, CameraView(thin_window=True), CameraView(Scan.AREA), TRIGGERED],
    ids=lambda view: view.name,
)
FROZEN = {Alarm.CAMERA_FROZEN}


@cache
def calibrated(view):
    bench = Workbench(view, OVAL)
    if view.is_indexed:
        del bench.station["gate"], bench.station["plc"]["mm_per_count"]
        bench.station["belt"] = {"lanes": 7, "cycle_ms": 180}
    return bench, bench.calibrate(Step.BELT).calibration


@dataclass
class Mailbox:
    """One way of the socket between the processes."""

    messages: list = field(default_factory=list)

    def send(self, message):
        self.messages.append(message)

    def take(self, *_):
        messages, self.messages = self.messages, []
        return messages


class Station:
    """It is the camera too."""

    def __init__(self, view, history, ring):
        self._bench, calibration = calibrated(view)
        self.identity, self.losses = calibration.camera, Counter()
        lanes = Lanes(7, 0, WIDTH_PX)
        self._job = AcquirerJob(
            self._bench.config, calibration, TabletSize(300, 180, 42_000), lanes, 60, 0.1, history
        )
        self._ring, self._up, self.down = ring, Mailbox(), Mailbox()
        kind = IndexedTracker if view.is_indexed else BeltTracker
        self.tracker = Mock(kind, needs_flush=lambda camera: False, waits_for_ready=kind.waits_for_ready)
        self.acquisition = CameraClient(Mock(receive=self._up.take, send=self.down.send), self.tracker)
        self._frame, self.unread, self.number, self.flushes, self.time = None, [], 0, 0, 1.0
        self.replace_process()
        self.show(self.new())

    def replace_process(self):
        self._acquirer = Acquirer(self._job, self._ring, Mock(send=self._up.send, waiting=self.down.take))
        self._acquirer.begin(self)

    def new(self):
        return self._bench.read(0).pixels

    def show(self, pixels, after_s=0.3):
        """What the tracker is told of this picture. With none, the camera only answers."""
        self.number += pixels is not None
        self._frame = None if pixels is None else Frame(pixels, self.number, None, Moment(now(), now()))
        self.time += after_s
        for ago_s in (0.05, 0.04, 0.03, 0.02, 0.01, 0):  # the belt stands
            self.down.send(CounterRead(Moment(now() - ago_s, now() - ago_s), 0))
        self.tracker.see.reset_mock()
        self._acquirer.step(self)
        self.acquisition.step(self.time)
        return [call.args[0] for call in self.tracker.see.call_args_list]

    def read(self, timeout_s):
        return self._frame

    def flush(self):
        self.flushes += 1

    def read_clock(self):
        return None

    def dropped(self):
        unread, self.unread = self.unread, []
        return unread


@pytest.fixture
def station(view, monkeypatch):
    monkeypatch.setattr("pillgate.daemon.workers.acquisition.FLUSH_JITTER_S", 0)
    with os.fdopen(os.memfd_create("history")) as history, os.fdopen(os.memfd_create("images")) as ring:
        yield Station(view, history.fileno(), ring.fileno())


@EVERY_VIEW
def test_no_repeat_is_looked_at_and_only_new_pictures_and_a_flush_end_the_alarm(station):
    ring = [station.new() for _ in range(3)]
    assert all(map(station.show, ring))
    assert not station.acquisition.alarms
    for pixels in 2 * ring:
        assert not station.show(pixels)
        assert station.acquisition.alarms == FROZEN
    station.show(None, after_s=1)
    assert not station.show(station.new())
    assert (station.acquisition.alarms, station.flushes) == (FROZEN, 1)
    station.show(station.new())
    assert not station.acquisition.alarms
    assert station.show(station.new())
    assert station.acquisition.lost_frames == {"repeated": 6, "flushed": 1, "first": 2}


@pytest.mark.parametrize("view", [LINE_SCAN])
@pytest.mark.parametrize("cure", [Station.replace_process, lambda station: station.down.send(Flush())])
def test_a_repeat_is_known_after_a_flush_and_to_the_next_process(station, cure):
    ring = [station.new() for _ in range(3)]
    assert all(map(station.show, ring))
    cure(station)
    station.show(None)
    assert not any(station.show(pixels) for pixels in ring)
    cure(station)
    station.show(None, after_s=4)
    assert station.acquisition.alarms == FROZEN


@pytest.mark.parametrize("view", [LINE_SCAN])
@pytest.mark.parametrize("has_jets", [False, True])
def test_noiseless_belt_that_comes_again_is_no_proof_on_which_a_jet_may_rest(station, has_jets, monkeypatch):
    monkeypatch.setattr(Config, "has_jets", has_jets)
    monkeypatch.setattr(FrameHistory, "note", lambda *_: Novelty.BLANK)
    shown = [station.show(station.new()) for _ in range(3)]
    assert (bool(shown[-1]), station.acquisition.alarms) == ((False, FROZEN) if has_jets else (True, set()))


@pytest.mark.parametrize("view", [LINE_SCAN])
def test_a_picture_that_was_never_read_is_known_when_it_comes_back(station):
    station.unread = [skipped := station.new()]
    assert not station.show(skipped)
    assert station.acquisition.alarms == FROZEN


@pytest.mark.parametrize("view", [TRIGGERED])
def test_a_camera_that_froze_before_it_was_opened_passes_no_tablet(station):
    pixels = station.new()
    pixels[100:300, 40:300] = np.random.default_rng(0).integers(180, 190, (200, 260))
    station.replace_process()
    [part] = station.show(pixels)
    assert [detection.fault for detection in part.detections] == [Reason.UNSEEN_BELT]
    assert not station.show(pixels)


@pytest.mark.parametrize("view", [TRIGGERED])
def test_a_machine_that_waits_for_ready_may_offer_parts_until_the_pictures_are_new(station):
    acquisition = station.acquisition
    station.show(old := station.new())
    for _ in range(2):
        assert not station.show(old)
        assert (acquisition.alarms, acquisition.warnings) == (FROZEN, set())
        station.show(None, after_s=2.1)
        assert (acquisition.alarms, acquisition.warnings) == (set(), FROZEN)
    station.tracker.reset_mock()
    assert not station.show(station.new())
    assert station.tracker.gain_sight.called
    assert (acquisition.alarms, acquisition.warnings) == (set(), FROZEN)
    station.show(station.new())
    assert (acquisition.alarms, acquisition.warnings) == (set(), set())


@pytest.mark.parametrize("view", [LINE_SCAN])
def test_lost_frames_are_counted_by_cause_across_processes(station):
    station.losses["incomplete"] += 2
    station.show(station.new() // 2)
    station.losses.clear()
    station.replace_process()
    station.losses["incomplete"] += 1
    station.show(station.new())
    assert station.acquisition.lost_frames == {"incomplete": 3, "unlit": 1, "first": 2}
