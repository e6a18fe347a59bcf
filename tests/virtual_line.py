"""The daemon's real decisions against the rig's real PLC and referee, on a clock that never sleeps.

The camera and the detector are stand-ins that tell the truth, unless a test bends them.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import yaml

from pillgate.acquisition.blobs import Box
from pillgate.config.model import parse_config
from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import Moment
from pillgate.daemon.budget import gate_timing
from pillgate.daemon.ipc.messages import BeltSeen, Detection
from pillgate.daemon.ledger import Ledger
from pillgate.plc.client import PlcClient
from pillgate.plc.links.base import LinkKind
from pillgate.plc.links.modbus import ModbusLink
from pillgate.plc.links.registers import RegisterMap
from pillgate.plc.links.serial import TextLink
from pillgate.plc.protocol import LATCHED, ProtocolSession
from pillgate.rig.cutouts import Truth
from pillgate.rig.faults import Script
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import BLOCK_MM, BLOCK_ROWS, LANE_MM, LANES, MM_PER_PX, WIDTH_PX, Motion
from pillgate.rig.plc import BeltPlc, Wiring
from pillgate.rig.referee import Delivered, Referee
from pillgate.tracking.belt import BeltTracker
from tests.kit import STATION

TRUTHS = list(Truth)
TICK_S = 0.0005


def lying(start_mm, truth=Truth.GOOD, lane=0, length_mm=18.0, off_centre_mm=0.0):
    centre = (lane + 0.5) * LANE_MM + off_centre_mm, start_mm + length_mm / 2
    return Placement(TRUTHS.index(truth), lane, 0.0, centre, Span(start_mm, start_mm + length_mm))


def box_of(placement):
    across, span = placement.centre_mm[0], placement.span
    edges = span.start, span.end + MM_PER_PX, across - 4, across + 4
    return Box(*(int(mm / MM_PER_PX) for mm in edges))


class VirtualPort:
    def __init__(self, line):
        self.line = line

    def write(self, data):
        self.line.plc.hear(data, self.line.time)

    def read(self):
        data = self.line.plc.advance(self.line.time)
        return b"" if self.line.loses_reply(self.line.time) else data


def link_for(config, port, clock):
    if config.plc.link is LinkKind.SERIAL:
        return TextLink(port, config.plc.timing, clock)
    return ModbusLink(port, config.plc.timing, RegisterMap(), 1, clock)


@dataclass
class VirtualLine:
    placements: list
    station: str = STATION
    wiring: Wiring = field(default_factory=Wiring)
    faults: frozenset = frozenset()
    faults_begin: float = 1.0
    seconds_per_crop: float = 0.005
    band: object = None
    seconds_per_look: float = 0.02
    second_opinion: object = staticmethod(lambda is_good: 0.3 if is_good else 3.0)
    stale_s: float = 0.0  # frames are this much older than their timestamps say
    lost_blocks: set = field(default_factory=set)
    scale_error: float | None = None
    hides_losses: bool = False
    bend_verdict: object = staticmethod(lambda verdict: verdict)
    bend_score: object = staticmethod(lambda score: score)
    loses_reply: object = staticmethod(lambda time: False)
    meddle: object = staticmethod(lambda line: None)
    is_healthy: object = staticmethod(lambda time: True)

    def run(self):
        station = self.station + f"  link: {self.wiring.link}\n  address: 127.0.0.1\n"
        if self.wiring.link is LinkKind.MODBUS_RTU:
            station = station.replace("gate:", "gate:\n  max_position_error_mm: 7")
        config = parse_config(yaml.safe_load(station))
        self.placements = sorted(self.placements, key=lambda placement: placement.span.start)
        script = Script(self.placements, self.faults, self.faults_begin)
        timing, self.motion, self.time = gate_timing(config, BLOCK_ROWS), script.disturb(Motion(0.0)), 0.0
        self.plc = BeltPlc(self.motion, self.wiring, seed=0)
        self.plc.play(script)
        self.referee, ledger = Referee(script, TRUTHS, self.motion), Ledger()
        track = EncoderHistory(config.belt.max_speed_mm_s, config.plc.mm_per_count)
        self.tracker = BeltTracker(timing, track, ledger, MM_PER_PX, WIDTH_PX / LANES)
        self.tracker.band, self.looks, self.looks_done = self.band, [], 0.0
        self.session = ProtocolSession(config.plc.mm_per_count)
        self.link = link = link_for(config, VirtualPort(self), lambda: self.time)
        send = link.send
        link.send = lambda request: send(
            replace(request, verdicts=tuple(map(self.bend_verdict, request.verdicts)))
        )
        self.plc_client = plc_client = PlcClient(
            link, self.session, self.tracker, ledger, config.belt.max_defects_in_a_row
        )
        end = self.motion.time_at(self.placements[-1].span.end + 800)
        self.stamped = self.motion.time_at(BLOCK_MM) + self.stale_s
        self.block = self.stretch = self.origin_rows = 0
        self.unsighted, self.batch, self.batch_done = list(enumerate(self.placements)), [], 0.0

        while self.time < end:
            self.time += TICK_S
            plc_client.listen(self.time)
            self.look()
            self.score()
            self.verify()
            self.meddle(self)
            plc_client.speak(self.time, healthy=self.is_healthy(self.time) and not plc_client.state & LATCHED)
        self.referee.note(self.plc.observations)
        self.referee.settle(self.motion.travel_at(self.time))
        self.report, self.totals = self.referee.report(), ledger.totals()
        self.passed = [fate.passed for fate in self.referee.fates]
        assert len(self.passed) == len(self.placements)
        assert self.totals["in_flight"] == 0
        return self

    def look(self):
        if self.time < self.stamped + 0.001:
            return
        belt, stamped = Span(self.block * BLOCK_MM, (self.block + 1) * BLOCK_MM), self.stamped
        self.block += 1
        self.stamped = self.motion.time_at(belt.end + BLOCK_MM) + self.stale_s
        end = self.block * BLOCK_ROWS
        if self.block in self.lost_blocks and self.hides_losses:
            self.origin_rows += BLOCK_ROWS
        elif self.block in self.lost_blocks:
            self.stretch, self.origin_rows = self.stretch + 1, end
            self.unsighted = [(index, one) for index, one in self.unsighted if box_of(one).bottom > end]
        else:
            self.referee.note([Delivered(belt, self.time)])
            self.show(end, Moment(stamped - 0.001, stamped + 0.001))

    def show(self, end, exposed):
        def in_stretch(box):
            return replace(box, top=max(0, box.top - self.origin_rows), bottom=box.bottom - self.origin_rows)

        in_view = [(index, box_of(one)) for index, one in self.unsighted[:64] if box_of(one).top < end]
        ended = {index: box for index, box in in_view if box.bottom <= end - 8}
        self.unsighted = [(index, one) for index, one in self.unsighted if index not in ended]
        detections = [Detection(in_stretch(box), index) for index, box in ended.items()]
        unfinished = [in_stretch(replace(box, bottom=end)) for index, box in in_view if index not in ended]
        rows = end - self.origin_rows
        self.tracker.see(
            BeltSeen(self.stretch, rows, exposed, rows - 4, detections, unfinished, self.scale_error)
        )

    def score(self):
        if self.time >= self.batch_done:
            for tablet in self.batch:
                is_good = TRUTHS[self.placements[tablet.image_id].cutout] is Truth.GOOD
                self.tracker.scored(tablet, self.bend_score(0.5 if is_good else 3.0))
            self.batch = self.tracker.next_batch(self.time, self.seconds_per_crop, most=4)
            self.batch_done = self.time + len(self.batch) * self.seconds_per_crop

    def verify(self):
        if self.time >= self.looks_done:
            for tablet in self.looks:
                self.tracker.scored(tablet, self.second_opinion(self.placements[tablet.image_id].cutout == 0))
            self.looks = self.tracker.next_batch(self.time, self.seconds_per_look, 1, verifying=True)
            self.looks_done = self.time + len(self.looks) * self.seconds_per_look


def traffic(seconds, seed=0, gaps_mm=(26, 200), bad_share=0.3):
    rng = np.random.default_rng(seed)
    placements = []
    for lane in range(LANES):
        start = 300 + rng.uniform(0, 50)
        while start < 1000 * seconds:
            truth = TRUTHS[rng.integers(1, 3)] if rng.random() < bad_share else Truth.GOOD
            placements.append(lying(start, truth, lane))
            start += 18 + rng.uniform(*gaps_mm)
    return placements
