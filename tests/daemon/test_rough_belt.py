"""A belt on which faint strangers would go unseen stops the real main loop."""

import numpy as np

from pillgate.acquisition.finding.marker import BeltState
from pillgate.calibration.drift import BeltReading
from pillgate.daemon.ipc.messages import LightRead
from pillgate.records.entries import Event, Remembered
from tests.traffic import lying
from tests.virtual_line import VirtualLine

STEADY_LIGHT = BeltReading(np.zeros((3, 3)), np.full((3, 3), 40.0))
DUSTY, ROUGH = BeltState(6.2, 12.3, 10), BeltState(12, 22.9, 0)


def test_a_dusty_belt_warns_and_a_rough_one_passes_nothing():
    readings = [(0.1, DUSTY), (1.0, ROUGH), (1.6, DUSTY)]

    def measure_belt(line):
        if readings and readings[0][0] < line.time:
            line.cameras[0].says.append(LightRead(STEADY_LIGHT, readings.pop(0)[1]))

    run = VirtualLine([lying(600), lying(1300), lying(2000)], meddle=measure_belt).run()
    assert run.passed == [True, False, True]
    events = [(one.kind, one.detail) for one in run.entries if isinstance(one, Event)]
    assert ("warning_raised", {"warning": "belt_rough"}) in events
    assert ("alarm_raised", {"alarm": "belt_rough"}) in events
    stored = [one.values for one in run.entries if isinstance(one, Remembered)]
    assert stored == [{"latch.belt_rough": ""}, {"latch.belt_rough": None}]
