"""`calibrate` on cameras that take only some values, and which features a calibration is tied to."""

import math

import numpy as np
import pytest

from pillgate.acquisition.drivers.gentl.configuring import configure
from pillgate.acquisition.drivers.gentl.nearest import NearestValues
from pillgate.calibration.guide import Step
from pillgate.calibration.session import CalibrationSession
from pillgate.config.camera import Controls
from pillgate.core.errors import BadInput
from pillgate.daemon.station import Station, fitted
from tests.calibration.workbench import Workbench, checks, failures
from tests.gentl import makers
from tests.gentl.makers import under


class SteppedBench(Workbench):
    """The sensor gets what a GenICam camera made of the settings, and not the settings themselves."""

    def __init__(self, alterations, true_db, rounding=(), **optics):
        super().__init__(**optics)
        self.description = makers.described(*alterations, line_scan=True)
        self.true_db, self.rounding = true_db, dict(rounding)
        camera = {"mm_per_px": 0.06, "max_delay_ms": 2, "height": 16, "line_rate_hz": 16_000}
        self.station["camera"] = camera | {"exposure_us": 36}
        self.station["limits"]["warm_up"] = 0.1

    def open(self, settings):
        self.opened_with.append(settings)
        self.plan = configure(nodes := makers.switched_on(self.description, **self.rounding), settings)
        colours = nodes.choices("BalanceRatioSelector")
        factors = {one: under(nodes, "BalanceRatioSelector", one, "BalanceRatio") for one in colours}
        unit = 1024 if "Green" in colours else 1
        balance = tuple(factors.get(one, unit) / unit for one in ("Red", "Green", "Blue"))
        self.applied = Controls(nodes.get("ExposureTime ExposureTimeAbs"), self.true_db(nodes), balance)
        self.studio.expose(self.applied)
        return self

    def try_values(self):
        return NearestValues(self.plan, self.opened_with[-1])


def tuned(bench):
    run = bench.calibrate(Step.LIGHT, saves=False)
    assert not failures(run)
    bench.open(bench.config.camera.model_copy(update=settings_in(run.controls)))
    return run.controls, bench.applied


def settings_in(controls):
    balance = dict(zip(("balance_red", "balance_green", "balance_blue"), controls.balance, strict=True))
    return {"exposure_us": controls.exposure_us, "gain_db": controls.gain_db, **balance}


def test_whole_steps_and_no_green_are_kept_as_they_were_read_back():
    makes = makers.whole_microseconds, makers.gain_in_whole_decibels, makers.no_green
    bench = SteppedBench(makes, lambda nodes: nodes.get("GainRaw"), level=0.4, colour=(1.2, 1, 0.7))
    kept, applied = tuned(bench)
    assert kept == applied
    assert kept.gain_db > 0
    assert np.multiply(kept.balance, (1.2, 1, 0.7)) == pytest.approx(1, abs=0.02)


def test_an_exposure_in_undeclared_steps_stays_under_the_blur_limit_and_a_raw_gain_makes_up_the_rest():
    def in_rows(us):  # 56 us are wanted, and would come back as 60
        return 12 * round(us / 12)

    def true_db(nodes):
        return 20 * math.log10(nodes.get("GainRaw") / 136)

    kept, applied = tuned(SteppedBench([makers.raw_gain], true_db, {"ExposureTime": in_rows}, level=0.4))
    assert kept.exposure_us == applied.exposure_us == 48


def test_a_camera_with_no_gain_is_told_to_add_light():
    run = SteppedBench([makers.no_gain], lambda nodes: 0, level=0.4).calibrate(Step.LIGHT, saves=False)
    assert "Add light" in failures(run)["Level"]
    assert run.controls.gain_db == 0
    assert checks(run)["Motion blur"].passed


def test_a_line_rate_and_a_divider_are_ones_that_the_camera_takes():
    bench = SteppedBench([makers.hikrobot_encoder], lambda nodes: 0)
    bench.station["camera"] |= makers.ENCODED
    session = CalibrationSession(bench.site, bench, {})
    session.set("camera.line_rate_hz", 16_666.7)
    session.set("camera.encoder_divider", 131)
    assert (session.settings.line_rate_hz, session.settings.encoder_divider) == (16_667, 132)


def test_transport_features_void_no_calibration_but_call_for_a_sorting_test():
    bench = Workbench()
    stored = [["BlackLevel", "0"], ["GevSCPD", "100"]]
    bench.station["camera"]["features"] = stored
    calibration = bench.calibrate(Step.BELT).calibration

    def placement(**keys):
        bench.station["camera"] |= keys
        station = Station(fitted(bench.config, calibration), None, calibration, (calibration,))
        return station.placement

    placements = [
        placement(),
        placement(features=[("GevSCPSPacketSize", "9000"), ("BlackLevel", "0")]),
        placement(packet_delay=0),
        placement(packet_size=1500),
    ]
    assert len(set(map(str, placements))) == len(placements)
    with pytest.raises(BadInput, match="was taken at"):
        placement(first_features=[("BinningVertical", "2")])
