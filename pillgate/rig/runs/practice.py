"""A rig to practise calibrating on. It lays out whatever the technician is asked for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from pillgate.calibration.guide import Arrangement
from pillgate.core.clock import now
from pillgate.core.errors import BadInput
from pillgate.imaging.segmentation import find_contours
from pillgate.rig.cutouts import Cutout, Truth, cut_out
from pillgate.rig.description import MM_PER_PX
from pillgate.rig.drawn import Design, draw_tablet
from pillgate.rig.faults import Prop, Script, Staging, Trouble, troubled
from pillgate.rig.feeder import lay_out
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.rig import Rig, running_rig

MARK = "# A station on pillgate's simulated rig, written anew by each `calibrate --rig`.\n"
# As a tape measure would give them, so that there is something to find.
ROUGH_MM_PER_PX = 0.062
ROUGH_GATE_MM, ROUGH_PLACE_MM = 10, 4  # by which each is too short
WARM_UP_WATCH_S = 2
TILT_STEP, FOCUS_STEP_PX = 0.02, 0.25
KEYS = {
    Arrangement.CARD: "Here, the keys a and d move the lamp left and right.",
    Arrangement.BARS: "Here, the keys a and d turn the focus ring.",
}
AT_A_CRAWL = Arrangement.GATE, Arrangement.PLACE
PROPS = {
    Arrangement.CAP: Prop.CAP,
    Arrangement.BARS: Prop.BARS,
    Arrangement.CARD: Prop.CARD,
    Arrangement.UNCAPPED_CARD: Prop.CARD,
    Arrangement.MOVED_CARD: Prop.CARD,
    Arrangement.LAMPS_OFF: Prop.CARD,
    Arrangement.LAMPS_ON: Prop.CARD,
}


def staged(staging: Staging, setup: Arrangement) -> Staging:
    """As it is once the technician has done what was asked."""
    lamp_is_on = setup is not Arrangement.LAMPS_OFF
    return replace(
        staging,
        optics=replace(staging.optics, lamp_is_on=lamp_is_on),
        prop=Prop.CAP if staging.cap_is_stuck else PROPS.get(setup),
        card_slid_mm=20.0 if setup is Arrangement.MOVED_CARD else 0.0,
        target_at_mm=None,
    )


class Hands:
    """Does on the rig what the guide asks of a technician."""

    def __init__(self, rig: Rig, cutouts: list[Cutout], staging: Staging) -> None:
        self._rig, self._cutouts = rig, cutouts
        self._staging, self._setup = staging, Arrangement.BELT
        self._rng = np.random.default_rng(0)
        self._feeds_again_mm = math.inf

    @property
    def keys(self) -> str:
        return KEYS.get(self._setup, "")

    def lay_out(self, setup: Arrangement) -> None:
        self._feeds_again_mm = math.inf
        self._setup, self._staging = setup, staged(self._staging, setup)
        if setup in AT_A_CRAWL:
            self._rig.play(Script(crawl_from=now()))
        self._rig.stage(self._staging)

    def feed(self) -> None:
        rig = self._rig
        if self._setup is Arrangement.TARGET:
            at_mm = rig.feed_from(600) + rig.view.machine.target_offset_mm
            rig.stage(replace(self._staging, target_at_mm=at_mm))
            return
        length_mm = rig.view.machine.practice_feed_mm
        placements = lay_out(self._cutouts, [0] * 4 * rig.view.line.lanes, length_mm, rig.view, self._rng)
        start_mm = rig.feed_from(15 if self._setup in AT_A_CRAWL else 100)
        rig.play(Script([one.shifted(start_mm) for one in placements]))
        self._feeds_again_mm = start_mm + length_mm + rig.view.gate_mm

    def keep_feeding(self) -> None:
        """On a busy PC, some tablets go by unseen."""
        if self._rig.motion.travel_at(now()) > self._feeds_again_mm:
            self.feed()

    def press(self, key: str) -> None:
        optics = self._staging.optics
        way = {"a": -1, "d": 1}.get(key, 0)
        if self._setup is Arrangement.CARD:
            optics = replace(optics, tilt=float(np.clip(optics.tilt + way * TILT_STEP, -0.6, 0.6)))
        elif self._setup is Arrangement.BARS:
            defocus_px = float(np.clip(optics.defocus_px + way * FOCUS_STEP_PX, -6, 6))
            optics = replace(optics, defocus_px=defocus_px)
        self._staging = replace(self._staging, optics=optics)
        self._rig.stage(self._staging)


def config_in(folder: Path) -> Path:
    config = folder / "station.yaml"
    is_ours = config.is_file() and config.read_bytes().startswith(MARK.encode())
    if folder.exists() and not is_ours and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} holds files that are not from practice. Name a new folder for --work.")
    return config


@contextmanager
def practice_rig(config: Path, view: CameraView, troubles: frozenset[Trouble]) -> Iterator[Hands]:
    design = Design()
    picture = draw_tablet(design, None, np.random.default_rng(0))[0]
    contour = find_contours(picture)[0]
    scale = view.line.tablet_mm / MM_PER_PX / contour.length
    cutouts = [cut_out("practice", Truth.GOOD, picture, contour, scale)]
    config.parent.mkdir(parents=True, exist_ok=True)
    with running_rig(cutouts, np.array(design.belt), Wiring(gate_sensors=True), 0, view) as rig:
        station = rig.station()
        station["limits"] = {"warm_up_watch_s": WARM_UP_WATCH_S}
        station["camera"]["mm_per_px"] = ROUGH_MM_PER_PX
        if "distance_mm" in station.get("gate", {}):
            station["gate"]["distance_mm"] -= ROUGH_GATE_MM
        for camera in station.get("cameras", {}).values():
            if "at_mm" in camera:
                camera["at_mm"] -= ROUGH_PLACE_MM
        station["calibration"] = "calibration.json"
        config.write_text(MARK + yaml.safe_dump(station, sort_keys=False), encoding="utf-8")
        yield Hands(rig, cutouts, troubled(troubles))
