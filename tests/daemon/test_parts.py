import grp
import os
import queue
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from pillgate.core.alarms import Alarm
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.time import LONG_AGO
from pillgate.daemon.control.server import Caller, serving, user_name
from pillgate.daemon.daemon import Daemon
from pillgate.daemon.ipc.ring import RING_BYTES, SLOTS, ImageRing
from pillgate.daemon.ledger import Ledger
from pillgate.daemon.logs import MOST_WAITING_LINES, LogWriter
from pillgate.daemon.status import Health, Vitals
from pillgate.imaging.pixels import plain
from pillgate.plc.protocol import LATCHED, State
from pillgate.tracking.holds import Interlocks
from tests.kit import wait_for

WELL = Vitals(
    camera_answered=50,
    inference_answered=50,
    plc_answered=50,
    belt_misbehaved=LONG_AGO,
    others={},
    plc_state=State.AT_SPEED,
)


@pytest.mark.parametrize(
    ("cause", "alarm"),
    [
        ({"camera_answered": 49}, Alarm.CAMERA_LOST),
        ({"others": {Alarm.FRAMES_OVERDUE: ""}}, Alarm.FRAMES_OVERDUE),
        ({"inference_answered": 48}, Alarm.INFERENCE_DOWN),
        ({"plc_answered": 49}, Alarm.PLC_LOST),
        ({"belt_misbehaved": 49.9}, Alarm.BELT_MOTION),
        ({"plc_state": State.NONE}, Alarm.BELT_OFF_SPEED),
        *(({"plc_state": State.AT_SPEED | flag}, Alarm(flag.name.lower())) for flag in LATCHED),
    ],
)
def test_an_alarm_stands_with_its_cause_and_clears_with_it_unless_latched(cause, alarm):
    health = Health(Ledger(), Interlocks({}), started=0)
    health.assess(replace(WELL, **cause), 50)
    assert set(health.alarms) == {alarm}
    health.assess(WELL, 50)
    assert bool(health.alarms) == bool(cause.get("plc_state", State.NONE) & LATCHED)


@pytest.mark.parametrize(("side", "count"), [(2, SLOTS + 1), (2000, RING_BYTES // (3 * 2000**2) + 1)])
def test_an_overwritten_picture_is_gone_rather_than_anothers(side, count):
    memory = os.memfd_create("test")
    writer, reader = ImageRing(memory), ImageRing(memory)
    writer.put_heat(1, np.ones((4, 8)))
    image_ids = [
        writer.put(plain(number % 200, side, side), plain(number % 200 + 1, 4, 8)) for number in range(count)
    ]
    assert reader.crop(image_ids[0]) is reader.patch(image_ids[0]) is None
    assert (reader.patch(image_ids[5]) == plain(5, side, side)).all()
    assert (reader.crop(image_ids[5]) == plain(6, 4, 8)).all()
    assert (reader.heat(1).shape, reader.heat(1 + SLOTS)) == ((4, 8), None)
    image_id = ImageRing(memory).put(plain(0, 2, 2), None)
    assert (image_id in image_ids, reader.crop(image_id)) == (False, None)


def test_a_log_that_nobody_reads_drops_lines_rather_than_wait():
    unread, pipe = os.pipe()
    writer = LogWriter(pipe)
    for _ in range(2 * MOST_WAITING_LINES):
        writer.info("x" * 100)
    assert writer.dropped > 0
    os.close(unread)


def test_the_control_socket_outlives_nonsense_and_is_not_stolen(tmp_path):
    def greet(caller: Caller, name: str):
        return {"caller": caller.name, "name": name}

    path = tmp_path / "s"
    with serving(path, {"greet": greet}):
        for nonsense in (
            b"\xff[[[",
            b"[]",
            b'{"command": []}',
            b'{"command": "greet", "caller": 1, "name": "a"}',
        ):
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(str(path))
                client.sendall(nonsense + b"\n")
                assert b"error" in client.recv(999)
        with pytest.raises(BadInput, match="one of: greet"):
            ask(path, "dance")
        with pytest.raises(BadInput, match="argument name is wrong"):
            ask(path, "greet", name=7)
        with pytest.raises(BadInput, match="already runs"), serving(path, {}):
            pass
        assert ask(path, "greet", name="007")["caller"].endswith(user_name(os.geteuid()))
    assert not path.exists()


def test_a_slow_command_is_waited_for_and_a_broken_one_is_answered(tmp_path, monkeypatch):
    def build(caller: Caller):
        time.sleep(0.3)
        return {"built": True}

    monkeypatch.setattr("pillgate.core.control.PATIENCE_S", 0.05)
    commands = {"build": build, "status": lambda caller: {}, "broken": lambda caller: 1 / 0}
    with serving(tmp_path / "s", commands):
        assert ask(tmp_path / "s", "build") == {"built": True}
        with pytest.raises(CheckFailed, match="ZeroDivisionError"):
            ask(tmp_path / "s", "broken")


def test_an_errand_that_fails_in_the_main_loop_fails_only_its_caller():
    service = Daemon.__new__(Daemon)
    service._errands = queue.SimpleQueue()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(service.call, lambda: 1 / 0)
        wait_for(lambda: service._run_errands() or call.done())
    assert isinstance(call.exception(), ZeroDivisionError)


def test_a_technician_is_one_by_group_and_gives_a_reason():
    group = grp.getgrgid(os.getegid())
    member = Caller("them", frozenset([group.gr_gid]))
    member.check_technician(group.gr_name, "new lamp")
    for caller, name, reason, message in (
        (Caller("them"), group.gr_name, "new lamp", "them is not in the group"),
        (member, "no-such-group", "new lamp", "not in the group"),
        (member, group.gr_name, "  ", "needs a reason"),
        (member, group.gr_name, ".", "needs a reason"),
        (member, group.gr_name, "two\nlines", "one line"),
    ):
        with pytest.raises(BadInput, match=message):
            caller.check_technician(name, reason)
