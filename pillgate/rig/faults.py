"""What can go wrong on the rig. All of it is done to the daemon from outside."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from pillgate.core.time import LONG_AGO, HostTime
from pillgate.rig.layout import Motion

if TYPE_CHECKING:  # the command line lists the faults, and need not load OpenCV for that
    from pillgate.rig.feeder import Placement

FAULT_S = 1.5
FADE = 0.3  # of the lamp's light, by the fault's end
OVERLOAD_SHARE = 0.5  # of what the feed needs


class Fault(StrEnum):
    FRAME_LOSS = "frame-loss"
    CAMERA_UNPLUG = "camera-unplug"
    CAMERA_FROZEN = "camera-frozen"
    PLC_UNPLUG = "plc-unplug"
    LINE_NOISE = "line-noise"
    PLC_RESTART = "plc-restart"
    BELT_STOP = "belt-stop"
    TOUCHING = "touching"
    LAMP_FADE = "lamp-fade"
    OVERLOAD = "overload"
    INFERENCE_HANG = "inference-hang"
    DAEMON_KILL = "daemon-kill"
    DISK_FULL = "disk-full"
    RECORDS_DELETED = "records-deleted"


@dataclass(frozen=True)
class Script:
    """What every part of the rig is told before a run."""

    placements: Sequence["Placement"] = ()
    faults: frozenset[Fault] = frozenset()
    faults_begin: HostTime = LONG_AGO
    faults_last_s: float = FAULT_S
    crawl_from: float = math.inf  # the belt slows for good, to measure the gate's distance

    @property
    def faults_end(self) -> HostTime:
        return HostTime(self.faults_begin + self.faults_last_s)

    def disturb(self, motion: Motion) -> Motion:
        motion = replace(motion, crawl=min(motion.crawl, self.crawl_from))
        return (
            motion.stopping(self.faults_begin, self.faults_end) if Fault.BELT_STOP in self.faults else motion
        )

    def lamp(self, time: float) -> float:
        """The share of its light that the lamp gives."""
        return (
            1 - FADE * (time - self.faults_begin) / self.faults_last_s
            if self.strikes(Fault.LAMP_FADE, time)
            else 1
        )

    def strikes(self, fault: Fault, time: float) -> bool:
        return fault in self.faults and self.faults_begin <= time < self.faults_end
