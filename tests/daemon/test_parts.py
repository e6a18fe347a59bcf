import os
import socket
from dataclasses import replace

import numpy as np
import pytest

from pillgate.core.alarms import Alarm
from pillgate.core.clock import LONG_AGO
from pillgate.core.control import ask
from pillgate.core.errors import BadInput
from pillgate.daemon.control import serving
from pillgate.daemon.health import Health, Vitals
from pillgate.daemon.logs import MOST_WAITING_LINES, LogWriter
from pillgate.daemon.shelf import SLOTS, CropShelf
from pillgate.plc.messages import LATCHED, State

WELL = Vitals(
    camera_answered=50,
    inference_answered=50,
    plc_answered=50,
    belt_misbehaved=LONG_AGO,
    tracking=set(),
    plc_state=State.AT_SPEED,
)


@pytest.mark.parametrize(
    ("cause", "alarm"),
    [
        ({"camera_answered": 49}, Alarm.CAMERA_LOST),
        ({"tracking": {Alarm.FRAMES_OVERDUE}}, Alarm.FRAMES_OVERDUE),
        ({"inference_answered": 48}, Alarm.INFERENCE_DOWN),
        ({"plc_answered": 49}, Alarm.PLC_LOST),
        ({"belt_misbehaved": 49.9}, Alarm.BELT_MOTION),
        ({"plc_state": State.NONE}, Alarm.BELT_OFF_SPEED),
        *(({"plc_state": State.AT_SPEED | flag}, Alarm(flag.name.lower())) for flag in LATCHED),
    ],
)
def test_an_alarm_stands_with_its_cause_and_clears_with_it(cause, alarm):
    health = Health(started=0)
    health.assess(replace(WELL, **cause), 50)
    assert health.alarms == {alarm}
    assert alarm.advice
    health.assess(WELL, 50)
    assert not health.alarms


def test_an_overwritten_crop_is_gone_rather_than_anothers():
    memory, shape = os.memfd_create("test"), (2, 2, 3)
    writer, reader = CropShelf(memory, shape), CropShelf(memory, shape)
    tickets = [writer.put(np.full(shape, number % 200, np.uint8)) for number in range(SLOTS + 1)]
    assert reader.fetch(tickets[0]) is None
    assert (reader.fetch(tickets[5]) == 5).all()
    assert CropShelf(memory, shape).put(np.zeros(shape, np.uint8)) not in tickets


def test_a_log_that_nobody_reads_drops_lines_rather_than_wait():
    unread, pipe = os.pipe()
    writer = LogWriter(pipe)
    for _ in range(2 * MOST_WAITING_LINES):
        writer.info("x" * 100)
    assert writer.dropped > 0
    os.close(unread)


def test_the_control_socket_outlives_nonsense_and_is_not_stolen(tmp_path):
    path = tmp_path / "s"
    with serving(path, {"status": lambda: {"state": "running"}}):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            client.sendall(b"\xff[[[\n")
            assert b"error" in client.recv(999)
        assert "status" in ask(path, "dance")["error"]
        with pytest.raises(BadInput, match="already runs"), serving(path, {}):
            pass
        assert ask(path, "status") == {"state": "running"}
    assert not path.exists()
