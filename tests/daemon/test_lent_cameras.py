"""What `calibrate` and `capture` get from a daemon that has two cameras."""

import numpy as np
import pytest

from pillgate.acquisition.blobs import Blob, Box, Footage
from pillgate.core.alarms import Alarm, Role
from pillgate.daemon import clients
from pillgate.daemon.control.commands import Commands
from pillgate.daemon.control.server import Caller
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.imaging.files import read_picture
from pillgate.imaging.origin import read_origin
from pillgate.imaging.pixels import plain
from pillgate.rig.description import LineDescription, RigGate
from tests.traffic import lying
from tests.virtual_line import VirtualLine, station_on

LINE = LineDescription(gate=RigGate(distance_mm=350))


def attend(technician, folder):
    """Calls `technician(daemon, ask)` on a running line, and gives what that returns."""

    def meddle(line):
        def ask(command, **arguments):
            answer = daemon.tasks.submit(commands[command](Caller("them", role=Role.TECHNICIAN), **arguments))
            while not answer.done():
                daemon.step()
            return answer.result()

        if (daemon := line.daemon).health.has_started:
            commands = Commands(daemon, folder).by_name
            raise Done(technician(daemon, ask))

    with pytest.raises(Done) as done:
        VirtualLine([lying(5000)], station_on(LINE), line=LINE, later_at_mm=(120,), meddle=meddle).run()
    return done.value.args[0]


class Done(Exception):
    pass


@pytest.mark.parametrize(("measured", "stands"), [("c0", True), ("c1", False)])
def test_a_drift_is_disproved_only_by_measuring_the_camera_that_has_it(measured, stands, tmp_path):
    def technician(daemon, ask):
        for camera in daemon.station.cameras:
            camera.config.calibration.write_bytes(camera.calibration.to_bytes())
        daemon.pipeline.cameras[1].drift.faults.add(Alarm.FOCUS_DRIFT)
        while Alarm.FOCUS_DRIFT not in daemon.health.alarms:
            daemon.step()
        token = ask("borrow_camera", reason="Blurred")["token"]
        assert not ask("return_camera", token=token, disproved={measured: [Alarm.FOCUS_DRIFT]})["trouble"]
        return Alarm.FOCUS_DRIFT in daemon.health.alarms

    assert attend(technician, tmp_path) == stands


def test_each_cameras_tablets_are_captured_into_its_own_folder(tmp_path, monkeypatch):
    def blob(level):
        cells = np.ones((4, 4), np.uint8)
        return Blob(Box(0, 16, 0, 16), Footage(plain(level, 24, 24), cells, cells, np.zeros(3, np.uint8)))

    def technician(daemon, ask):
        monkeypatch.setattr(clients, "is_served", lambda _: True)
        monkeypatch.setattr(clients, "ask", lambda _, command, **arguments: ask(command, **arguments))
        ring = ImageRing(daemon.ring)
        ring.put(blob(250), 1)  # before the capture began
        counts = []
        for saved in clients.capture_tablets(daemon.station.config, tmp_path / "out", 3, 30):
            counts.append(saved)
            for level, camera in (100, 0), (100, 0), (200, 1):
                ring.put(blob(level), camera)
        return counts[-1]

    monkeypatch.setattr("pillgate.daemon.control.operating.compile_all", lambda: None)
    assert attend(technician, tmp_path) == {"c0": 3, "c1": 3}
    for name, level in {"c0": 100, "c1": 200}.items():
        assert read_origin(tmp_path / "out" / name).camera == name
        assert [read_picture(path).max() for path in (tmp_path / "out" / name).glob("*.png")] == [level] * 3
