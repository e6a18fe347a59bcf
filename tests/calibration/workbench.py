"""The rig's camera and a technician, in one process and on a virtual clock."""

import json
from collections import Counter
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np

from pillgate.acquisition.camera import Frame
from pillgate.calibration.guide import Arrangement, Decision, Step
from pillgate.calibration.report import summary
from pillgate.calibration.run import Run, calibrate, check
from pillgate.config.model import parse_config
from pillgate.core.time import Moment
from pillgate.daemon.clients import site_of
from pillgate.imaging.pixels import PixelFormat
from pillgate.plc.commissioning import CounterLog
from pillgate.rig.description import MM_PER_PX
from pillgate.rig.faults import Optics, Staging
from pillgate.rig.feeder import spread
from pillgate.rig.layout import LINE_SCAN, Motion
from pillgate.rig.runs.practice import staged
from pillgate.rig.sensor import Sensor
from pillgate.rig.studio import Studio
from tests.kit import ROUND, cutout_of

LINE_RATE_HZ = 1000 / MM_PER_PX


@cache
def unused_sensor(design, pixel_format, view):
    """Drawing its noise takes longer than most steps do."""
    return Sensor([cutout_of(design)], np.array(design.belt), 0, pixel_format, view)


class Workbench:
    """It is both the camera and the guide."""

    settle_s, patience_s = 0, 0.02

    def __init__(self, view=LINE_SCAN, design=ROUND, pixel_format=PixelFormat.BAYER_RG8, **optics):
        self.view, self.cutouts = view, [cutout_of(design)]
        self.studio = Studio(deepcopy(unused_sensor(design, pixel_format, view)), view)
        self.identity, self.losses = self.studio.sensor.identity, Counter()
        self.staging, self.blunders = Staging(Optics(**optics)), {}
        self.number, self.setup, self.lanes_share = 0, Arrangement.BELT, 1
        self.opened_with, self.views = [], []
        self.station = {
            "calibration": "calibration.json",
            "camera": {
                "kind": "shared-memory",
                "path": "camera",
                "mm_per_px": MM_PER_PX,
                "max_delay_ms": 2,
                "scan": view.scan,
                "thin_window": view.thin_window,
                **({"frame_rate_hz": view.frame_rate_hz} if view.frame_rate_hz else {}),
            },
            "belt": {"lanes": 7, "max_speed_mm_s": 1030},
            "gate": {"close_ms": 15, "distance_mm": 150},
            "plc": {"port": "plc", "mm_per_count": 0.05, "scan_ms": 5},
            "limits": {"warm_up_watch_s": 1},
        }

    @property
    def config(self):
        return parse_config(self.station)

    @property
    def site(self):
        return replace(
            site_of(self.config), open_camera=self.open, follow_counter=lambda: nullcontext(CounterLog())
        )

    def calibrate(self, *steps, active=None, saves=True):
        run, version = Run("tester", "a test"), active.version + 1 if active else 1
        calibrate(run, self.site, self, steps, active, version, (lambda _: None) if saves else None)
        json.dumps(summary(run), allow_nan=False)
        return run

    def check(self, active, *steps):
        check(run := Run("tester", "a test"), self.site, self, steps or [Step.FLAT], active)
        return run

    def change(self, **optics):
        self.staging = replace(self.staging, optics=replace(self.staging.optics, **optics))
        self.stage()

    def stage(self, **changes):
        staging = replace(staged(self.staging, self.setup), **self.blunders.get(self.setup, {}) | changes)
        self.studio.stage(staging, self.number * self.view.length_mm / 1000)

    def open(self, settings):
        self.opened_with.append(settings)
        self.studio.expose(settings.controls)
        return self

    def read(self, timeout_s):
        self.number += 1
        top, time = self.view.shot(Motion(0), self.number, 0)
        return Frame(self.studio.frame(top, time), self.number, None, Moment(time, time))

    @property
    def ahead_mm(self):
        return self.view.shot(Motion(0), self.number + 3, 0)[0] * MM_PER_PX + self.view.length_mm

    def feed(self, count, length_mm, seed=0):
        placements = spread(self.cutouts, [0] * count, length_mm, np.random.default_rng(seed))
        self.studio.sensor.load(
            replace(one, centre_mm=(one.centre_mm[0] * self.lanes_share, one.centre_mm[1])).shifted(
                self.ahead_mm
            )
            for one in placements
        )

    def ask(self, setup):
        self.setup = setup
        self.stage()

    def watching(self):
        if self.setup is Arrangement.TARGET:
            rate_hz = self.opened_with[-1].line_rate_hz or LINE_RATE_HZ
            across, along = self.staging.optics.target_mm_per_px
            optics = replace(self.staging.optics, target_mm_per_px=(across, along * LINE_RATE_HZ / rate_hz))
            self.stage(target_at_mm=self.ahead_mm, optics=optics)
        else:
            self.feed(35, 300)

    def watch(self, views):
        self.views.append(next(views))

    def review(self, findings):
        return Decision.ACCEPT

    def begin(self, step, number, steps):
        pass

    def tell(self, progress):
        pass

    def close(self):
        pass


def checks(run):
    return {check.name: check for findings in run.findings for check in findings.checks}


def failures(run):
    return {name: check.advice for name, check in checks(run).items() if not check.passed}
