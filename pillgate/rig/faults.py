"""What can go wrong on the rig: faults during a run, and troubles of lamp, lens and card in a calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from pillgate.core.time import LONG_AGO, HostTime
from pillgate.rig.description import MM_PER_PX

if TYPE_CHECKING:  # the command line lists the faults, and need not load numpy or pydantic for that
    from pillgate.core.position import Span
    from pillgate.rig.feeder import Placement
    from pillgate.rig.layout import CameraView, Motion

FAULT_S = 1.5
FADE = 0.3  # of the lamp's light, by the fault's end
OVERLOAD_SHARE = 0.5  # of what the feed needs
WARMING_S = 30.0
MAINS_FLICKER = 2 * math.pi * 100.3  # the mains is never quite in step with the camera


class Fault(StrEnum):
    """Each is done to the daemon from outside."""

    FRAME_LOSS = "frame-loss"
    CAMERA_UNPLUG = "camera-unplug"
    CAMERA_FROZEN = "camera-frozen"
    PLC_UNPLUG = "plc-unplug"
    LINE_NOISE = "line-noise"
    PLC_RESTART = "plc-restart"
    BELT_STOP = "belt-stop"
    TOUCHING = "touching"
    TABLET_SLIDE = "tablet-slide"
    LAMP_FADE = "lamp-fade"
    OVERLOAD = "overload"
    INFERENCE_HANG = "inference-hang"
    DAEMON_KILL = "daemon-kill"
    DISK_FULL = "disk-full"
    RECORDS_DELETED = "records-deleted"


CAMERA_FAULTS = frozenset([Fault.FRAME_LOSS, Fault.CAMERA_UNPLUG, Fault.CAMERA_FROZEN, Fault.LAMP_FADE])


@dataclass(frozen=True)
class Script:
    """What every part of the rig is told before a run."""

    placements: Sequence["Placement"] = ()
    faults: frozenset[Fault] = frozenset()
    faults_begin: HostTime = LONG_AGO
    faults_last_s: float = FAULT_S
    crawl_from: float = math.inf  # the belt slows for good, to measure the gate's distance
    soiled: "Span | None" = None  # powder lies from its start on, and the film grows along it
    bin_is_full: bool = False
    low_air_from: float = math.inf
    struck_camera: int = 0  # the only one that `CAMERA_FAULTS` strike

    @property
    def faults_end(self) -> HostTime:
        return HostTime(self.faults_begin + self.faults_last_s)

    def for_camera(self, view: "CameraView") -> "Script":
        """What this camera sees and suffers."""
        seen = sorted((one.as_seen(view) for one in self.placements), key=lambda one: one.span.start)
        faults = self.faults if view.number == self.struck_camera else self.faults - CAMERA_FAULTS
        return replace(self, placements=seen, faults=faults)

    def disturb(self, motion: "Motion") -> "Motion":
        motion = replace(motion, crawl=min(motion.crawl, self.crawl_from))
        if Fault.BELT_STOP in self.faults:
            return motion.stopping(self.faults_begin, self.faults_end)
        return motion

    def lamp(self, time: float) -> float:
        """The share of its light that the lamp gives."""
        if not self.strikes(Fault.LAMP_FADE, time):
            return 1
        return 1 - FADE * (time - self.faults_begin) / self.faults_last_s

    def strikes(self, fault: Fault, time: float) -> bool:
        return fault in self.faults and self.faults_begin <= time < self.faults_end


@dataclass(frozen=True)
class Optics:
    level: float = 1.0
    tilt: float = 0.0  # the light that the right edge gains, and the left loses
    colour: tuple[float, float, float] = (1, 1, 1)
    vignetting: float = 0.2  # the light lost at the edges
    flicker: float = 0.0  # its swing, at 100 Hz
    stray: float = 0.0  # the room's light, which stays with the lamp off
    warming: float = 0.0  # the light that a cold lamp will lose, by e-folds of `WARMING_S`
    defocus_px: float = 0.0
    dust: tuple[tuple[float, float], ...] = ()  # where across the view, and the light that it takes
    dead: tuple[tuple[int, int, int], ...] = ()  # row, column, and the level at which it is stuck
    black: int = 0
    target_mm_per_px: tuple[float, float] = MM_PER_PX, MM_PER_PX  # across and along
    lamp_is_on: bool = True


class Prop(StrEnum):
    """What stands before the camera, hiding the belt."""

    CAP = "cap"
    CARD = "card"
    BARS = "bars"


@dataclass(frozen=True)
class Staging:
    """What is in front of the camera, and the state of its lamp and lens."""

    optics: Optics = field(default_factory=Optics)
    prop: Prop | None = None
    card_slid_mm: float = 0.0
    card_is_dirty: bool = False
    tablet_on_card: bool = False
    cap_is_stuck: bool = False
    target_at_mm: float | None = None  # where on the belt the target's sheet begins


class Trouble(StrEnum):
    """What a practice calibration can be given to find."""

    DIM_LAMP = "dim-lamp"
    TILTED_LAMP = "tilted-lamp"
    WARM_LAMP = "warm-lamp"
    COLD_LAMP = "cold-lamp"
    VIGNETTING = "vignetting"
    FLICKER = "flicker"
    STRAY_LIGHT = "stray-light"
    DEFOCUS = "defocus"
    DUST = "dust"
    DEAD_PIXELS = "dead-pixels"
    CLIPPED_CARD = "clipped-card"
    CAPPED_LENS = "capped-lens"
    DIRTY_CARD = "dirty-card"
    TABLET_ON_CARD = "tablet-on-card"


_CHANGES: dict[Trouble, dict[str, Any]] = {
    Trouble.DIM_LAMP: {"level": 0.75},
    Trouble.TILTED_LAMP: {"tilt": 0.14},
    Trouble.WARM_LAMP: {"colour": (1.1, 1, 0.85)},
    Trouble.COLD_LAMP: {"warming": 0.0007},
    Trouble.VIGNETTING: {"vignetting": 0.36},
    Trouble.FLICKER: {"flicker": 0.04},
    Trouble.STRAY_LIGHT: {"stray": 0.06},
    Trouble.DEFOCUS: {"defocus_px": 2.0},
    Trouble.DUST: {"dust": ((0.3, 0.2),)},
    Trouble.DEAD_PIXELS: {"dead": ((20, 700, 0), (41, 1801, 255))},
    Trouble.CLIPPED_CARD: {"level": 1.4},
}


def troubled(troubles: frozenset[Trouble]) -> Staging:
    optics = Optics()
    for trouble in sorted(troubles):
        optics = replace(optics, **_CHANGES.get(trouble, {}))
    return Staging(
        optics,
        card_is_dirty=Trouble.DIRTY_CARD in troubles,
        tablet_on_card=Trouble.TABLET_ON_CARD in troubles,
        cap_is_stuck=Trouble.CAPPED_LENS in troubles,
    )
