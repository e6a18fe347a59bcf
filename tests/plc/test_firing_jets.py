"""`plc fire` with `gate.kind: jet`, against the reference program on a virtual clock."""

from itertools import groupby
from types import SimpleNamespace

import pytest
import yaml

from pillgate.cli.commissioning import fire
from pillgate.core.errors import CheckFailed
from pillgate.daemon import devices
from pillgate.plc import commissioning
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs
from tests.kit import STATION
from tests.plc.links.quirky import QuirkyPlc, link_to

BLOWING = (True,) * 3


class JetPlc(QuirkyPlc):
    def __init__(self, **inputs):
        self.controller = GateController(GateSettings(lanes=3, most_step=9, jet=True), 7, 500)
        self.inputs, self.outputs = Inputs(500, **inputs), []
        super().__init__("tcp")

    def _scan(self):
        self.outputs.append(tuple(self.controller.scan(self.inputs, self.now())))
        super()._scan()

    def _take(self, request):
        if request:
            self.controller.hear(request)

    def _reply(self):
        return self.controller.reply()


@pytest.fixture
def fire_lane_1(tmp_path, monkeypatch):
    def fire_lane_1(plc):
        """What the jets did, in turn."""
        monkeypatch.setattr(commissioning, "now", plc.now)
        monkeypatch.setattr(commissioning, "select", SimpleNamespace(select=lambda *_: plc.tick()))
        monkeypatch.setattr(devices, "open_link", lambda config: link_to(plc, config.plc))
        while plc.ms < 1000:
            plc.tick()
        plc.outputs.clear()
        fire(path, lane=1, seconds=0.3)
        for _ in range(10):
            plc.tick()
        return [outputs for outputs, _ in groupby(plc.outputs)]

    values = yaml.safe_load(STATION) | {"control_socket": str(tmp_path / "control")}
    values["gate"] = {
        "kind": "jet",
        "distance_mm": 150,
        "valve_ms": 3,
        "air_switch": True,
        "ready_stops_feeder": True,
    }
    values["plc"] = {"link": "modbus-tcp", "address": "127.0.0.1", "scan_ms": 5, "mm_per_count": 0.4}
    (path := tmp_path / "station.yaml").write_text(yaml.safe_dump(values))
    return fire_lane_1


def test_one_jet_goes_quiet_once_and_the_command_says_what_to_look_for(fire_lane_1, capsys):
    assert fire_lane_1(JetPlc(air_ok=True, drive_stopped=True)) == [BLOWING, (True, False, True), BLOWING]
    assert "should have gone quiet" in " ".join(capsys.readouterr().out.split())


def test_a_missing_air_switch_is_named_because_no_acknowledgement_cures_it(fire_lane_1):
    with pytest.raises(CheckFailed, match=r"latched alarm: low_air\. .*AirOk"):
        fire_lane_1(JetPlc(drive_stopped=True))
