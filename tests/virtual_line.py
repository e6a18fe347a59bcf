"""The daemon's real main loop against the rig's real PLC and referee, on a clock that never sleeps."""

import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import yaml

from pillgate.acquisition.camera import Identity
from pillgate.calibration.store import Calibration, StoredFlatField
from pillgate.config.camera import Controls
from pillgate.config.model import parse_config
from pillgate.config.plc import BlockConfig
from pillgate.core.alarms import Role
from pillgate.core.position import Span
from pillgate.core.severity import Severities
from pillgate.core.time import Moment
from pillgate.daemon.control.commands import Commands
from pillgate.daemon.control.server import Caller
from pillgate.daemon.daemon import Daemon
from pillgate.daemon.devices import link_over
from pillgate.daemon.ipc.ring import IDS_A_CAMERA
from pillgate.daemon.station import Station
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat
from pillgate.plc.links.base import LinkKind
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import MM_PER_PX, STANDARD_LINE, LineDescription
from pillgate.rig.faults import Script
from pillgate.rig.layout import LINE_SCAN, WIDTH_PX, Motion
from pillgate.rig.links import network_keys
from pillgate.rig.links.simple import indexed_plc
from pillgate.rig.plc import BeltPlc, Wiring
from pillgate.rig.referee import Delivered, Referee
from pillgate.rig.rig import belt_and_gate
from pillgate.tracking.indexed import CycleSeen
from pillgate.tracking.part import Detection, Result
from tests.kit import STATION, product_of, tablet
from tests.plc.links.virtual_client import VirtualClient
from tests.traffic import POCKETS, TRUTHS, box_of, place_of
from tests.virtual_processes import (
    VirtualInspector,
    VirtualLineCamera,
    VirtualProcess,
    VirtualRecorder,
    VirtualTriggeredCamera,
)

SHORTEST_STEP_S = 0.0002
INDEXED = """\
calibration: calibration.json
camera: {kind: shared-memory, path: camera, scan: triggered, mm_per_px: 0.06, max_delay_ms: 2}
belt: {lanes: 7, cycle_ms: 180}
plc:
  port: plc
  scan_ms: 5
"""


def station_on(line):
    """As the rig would configure it."""
    station = yaml.safe_load(STATION) | belt_and_gate(replace(LINE_SCAN, line=line))
    station["plc"]["scan_ms"] = line.plc.scan_ms
    return yaml.safe_dump(station)


@cache
def virtual_calibration(rows):
    flat = FlatField(np.full((2, WIDTH_PX), 40.0), PixelFormat.BAYER_RG8)
    return Calibration(
        version=1,
        taken="2027-01-01T00:00:00Z",
        who="",
        why="",
        steps=[],
        camera=Identity("virtual", WIDTH_PX, rows, PixelFormat.BAYER_RG8),
        controls=Controls(40, 0),
        settings={},
        field=StoredFlatField.of(flat, "belt", 20),
    )


@cache
def virtual_recipe(band, cameras=()):
    product = product_of()
    crops = product.crops(tablet())[0].pixels[None]
    recipe = SimpleNamespace(
        id="virtual",
        camera_names=cameras,
        digest="virtual",
        tuning=None,
        settings=SimpleNamespace(
            band=band,
            mm_per_px=MM_PER_PX,
            geometry=product.geometry,
            calibrations=[],
            provenance=None,
            limits=None,
            sees=None,
            severities=Severities(),
        ),
        reference=SimpleNamespace(of=lambda kind: [0], crops=crops, stage1_scores=np.array([0.5])),
    )
    recipe.per_camera, recipe.for_camera = (recipe,), lambda name: recipe
    return recipe


class VirtualPort:
    def __init__(self, line):
        self.line = line

    def write(self, data):
        self.line.plc.hear(data, self.line.time)

    def read(self):
        data = self.line.plc.advance(self.line.time)
        return b"" if self.line.loses_reply(self.line.time) else data

    def fileno(self):
        return None

    def close(self):
        pass


@dataclass
class VirtualLine:
    """It is the daemon's `Host` too."""

    placements: list
    station: str = STATION
    wiring: Wiring = field(default_factory=Wiring)
    faults: frozenset = frozenset()
    faults_begin: float = 1.0
    workers: int = 1
    seconds_per_crop: float = 0.005
    band: object = None
    seconds_per_look: float = 0.02
    second_opinion: object = staticmethod(lambda is_good: 0.3 if is_good else 3.0)
    stale_s: float = 0.0  # frames are this much older than their timestamps say
    lost_blocks: set = field(default_factory=set)
    scale_error: float | None = None
    hides_losses: bool = False
    unpictured: dict = field(default_factory=dict)  # by index: why the camera has no whole picture of it
    misshapen: dict = field(default_factory=dict)  # by index: why a worker makes no crop of it
    bend_verdict: object = staticmethod(lambda verdict: verdict)
    bend_score: object = staticmethod(lambda score: score)
    loses_reply: object = staticmethod(lambda time: False)
    waver: object = staticmethod(lambda: 0)  # seconds that a worker takes longer
    meddle: object = staticmethod(lambda line: None)  # after each step
    commands: list = field(default_factory=list)  # each is when, its name, and its arguments
    line: LineDescription = STANDARD_LINE  # `station_on(line)` is the station that suits it
    later_at_mm: tuple = ()  # more cameras; each defect shows to one, by the tablet's index

    view, run_out_mm = LINE_SCAN, 800

    def run(self):
        self.placements = sorted(self.placements, key=lambda placement: placement.span.start)
        script = Script(self.placements, self.faults, self.faults_begin)
        self.view = self.wiring.blurring(replace(self.view, line=self.line))
        self.motion, self.time = script.disturb(Motion(0.0, speed_mm_s=self.line.speed_mm_s)), 0.0
        self.plc, self.referee = self.new_plc(), Referee(script, TRUTHS, self.motion, self.view)
        self.plc.play(script)
        self.processes, self.entries, self.answers, self.cameras = [], [], [], {}
        end = self.motion.time_at(self.placements[-1].span.end + self.run_out_mm)
        with ExitStack() as stack:
            self.start(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
            while self.time < end:
                self.step()
            self.totals = self.daemon.ledger.totals()
            self.daemon.publish_status()
        self.referee.note(self.plc.observations)
        self.referee.settle(self.motion.travel_at(end))
        self.report, self.passed = self.referee.report(), [fate.passed for fate in self.referee.fates]
        assert len(self.passed) == len(self.placements)
        assert self.totals["in_flight"] == 0
        return self

    def start(self, folder, stack):
        values = yaml.safe_load(self.station)
        values["plc"] |= {"link": self.wiring.link.value, "handshake": self.wiring.handshake.value}
        if self.wiring.link.is_network:
            del values["plc"]["port"]
            values["plc"] = network_keys(self.wiring.link, tcp_port=1) | values["plc"]
        values |= {"inference": {"workers": self.workers}, "page": {"enabled": False}}
        if self.wiring.link is LinkKind.MODBUS_RTU and "gate" in values:
            values["gate"]["max_position_error_mm"] = 7
        if self.later_at_mm:
            places = enumerate((0, *self.later_at_mm))
            values["cameras"] = {f"c{n}": {"path": f"camera{n}", "at_mm": at_mm} for n, at_mm in places}
        config = parse_config(values, folder)
        recipe = virtual_recipe(self.band, tuple(values.get("cameras", ())))
        calibrations = (virtual_calibration(self.view.rows),) * len(config.per_camera)
        station = Station(config, folder, recipe, calibrations)
        self.daemon = Daemon("virtual", station, stack, SimpleNamespace(dropped=0), self, self.open_link)
        self.daemon.production.proved = station.placement
        self._commands, self._coming = Commands(self.daemon, folder).by_name, sorted(self.commands)

    def step(self):
        self.daemon.step()
        self.meddle(self)
        while self._coming and self._coming[0][0] <= self.time:
            _, name, arguments = self._coming.pop(0)
            task = self._commands[name](Caller("them", role=Role.TECHNICIAN), **arguments)
            self.answers.append(self.daemon.tasks.submit(task))

    @property
    def tracker(self):
        return self.daemon.pipeline.tracker

    @property
    def plc_client(self):
        return self.daemon.pipeline.plc

    def new_plc(self):
        return BeltPlc(self.motion, self.wiring, 0, self.line)

    def new_camera(self, config):
        return VirtualLineCamera(self, config.camera_number, config.camera.at_mm or 0)

    def result(self, stage, image_id):
        camera, index = divmod(image_id, IDS_A_CAMERA)
        if index in self.misshapen:
            return Result(fault=self.misshapen[index])
        is_good = TRUTHS[self.placements[index].cutout] is Truth.GOOD
        is_good |= index % len(self.cameras) != camera
        return Result(
            self.bend_score(0.5 if is_good else 3.0) if stage == 1 else self.second_opinion(is_good),
            camera=camera,
        )

    def open_link(self, config, *, waits):
        port = VirtualPort(self)
        if isinstance(config.plc, BlockConfig):
            port = VirtualClient(port, config.plc, self.now)
        link = link_over(port, config.plc, self.now)
        send = link.send
        link.send = lambda request: send(
            replace(request, verdicts=tuple(map(self.bend_verdict, request.verdicts)))
        )
        return link

    def now(self):
        return self.time

    def wall_time(self):
        return 1.8e9 + self.time

    def wait(self, sources, seconds):
        for thread in threading.enumerate():
            if thread.name == "command":  # its work takes no virtual time, however busy the PC is
                thread.join()
        due = min(self.time + seconds, self.plc.next_event, *(one.due for one in self.processes if one.pid))
        self.time = max(self.time + SHORTEST_STEP_S, due)

    def process(self, module, job, *descriptors):
        match module.rpartition(".")[2]:
            case "acquisition":
                camera = self.cameras[job.config.camera_number] = self.new_camera(job.config)
                return self.keep(camera)
            case "inspection":
                return self.keep(VirtualInspector(self, job.stage))
            case "recorder":
                return VirtualRecorder(self)
        return VirtualProcess(self)

    def keep(self, process):
        self.processes.append(process)
        return process


@dataclass
class VirtualMachine(VirtualLine):
    """An indexed machine."""

    station: str = INDEXED
    camera: object = staticmethod(lambda cycle, frame: [frame])  # the frames that come at this trigger
    reopened: object = staticmethod(lambda cycle, frame: [frame])  # None if a flush mends nothing
    opens: float | None = 100  # at this travel
    flushes: int = 0
    alarms: set = field(default_factory=set)

    view, run_out_mm = POCKETS, 300

    def step(self):
        super().step()
        self.alarms |= self.tracker.alarms(self.time)

    def new_plc(self):
        return indexed_plc(self.motion, self.wiring, 0, POCKETS)

    def new_camera(self, config):
        return VirtualTriggeredCamera(self)

    def frames(self, cycle):
        if self.opens:
            return []
        pockets = Span(0, POCKETS.length_mm).shifted(cycle * POCKETS.pitch_mm)
        detections = [
            Detection(place_of(box_of(one)), index, self.unpictured.get(index))
            for index, one in enumerate(self.placements)
            if one.span.overlaps(pockets)
        ]
        frames = self.camera(
            cycle, CycleSeen(cycle, Moment(self.time - 0.003, self.time - 0.001), detections)
        )
        self.referee.note([Delivered(pockets, self.time)] * len(frames))
        return frames
