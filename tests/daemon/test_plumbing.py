import os
import socket
import time

import numpy as np
import pytest

from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.roles import user_name
from pillgate.daemon.control.server import Caller, Tasks, serving
from pillgate.daemon.ipc.packing import Packed, unpack
from pillgate.daemon.ipc.ring import CROP_SLOTS, RING_BYTES, SLOTS, ImageRing
from pillgate.daemon.logs import MOST_WAITING_LINES, LogWriter
from pillgate.imaging.crop import CropTransform
from pillgate.imaging.pixels import plain
from tests.daemon.kit import blob_of


@pytest.mark.parametrize(("side", "count"), [(32, SLOTS + 1), (2000, RING_BYTES // (3 * 2000**2) + 1)])
def test_an_overwritten_image_is_gone_rather_than_anothers(side, count):
    with os.fdopen(os.memfd_create("test")) as memory:
        writer, reader = ImageRing(memory.fileno()), ImageRing(memory.fileno())
    transform = CropTransform(np.eye(2, 3), np.zeros((32, 64), np.uint8), (0, 0, 0))
    writer.put_anomaly_map(1, np.ones((4, 8)), transform)
    image_ids = [writer.put(blob_of(plain(number % 200, side, side))) for number in range(count)]
    assert reader.patch(image_ids[0]) is None
    assert np.unique(patch := reader.patch(image_ids[5])).tolist() == [5]
    assert [part.shape for part in reader.anomaly_map(1, patch)] == [(32, 64, 3), (4, 8)]
    assert reader.anomaly_map(1 + SLOTS, patch) is None
    assert reader.put(blob_of(plain(0, 32, 32))) not in image_ids


def test_stage_2_gets_a_tablets_own_crop_whole_or_none():
    with os.fdopen(os.memfd_create("test")) as memory:
        ring = ImageRing(memory.fileno())
    crop = np.random.default_rng(0).integers(256, size=(32, 64, 3), dtype=np.uint8)
    assert ring.crop(0) is ring.crop(5) is None
    ring.put_crop(5, crop[::-1])
    assert np.array_equal(ring.crop(5), crop[::-1])
    assert ring.crop(5 + CROP_SLOTS) is None
    ring._rings[0]["crops"][5]["pixels"][100] ^= 1  # as by another worker, half-way through its own
    assert ring.crop(5) is None


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype=np.uint8).reshape(4, 6)[::-1, 1::2],
        np.arange(6, dtype=">f4").reshape(2, 3).T,
        np.empty((0, 2), np.int32),
        np.array(True),
        np.array(["good", "plain"]),
    ],
)
def test_an_array_comes_out_of_shared_memory_as_it_went_in(array):
    packed = Packed({"array": array})
    packed.write(room := memoryview(bytearray(packed.size)))
    np.testing.assert_array_equal(unpack(room)["array"], array, strict=True)


def test_a_log_that_nobody_reads_drops_lines_rather_than_wait():
    unread, pipe = os.pipe()
    writer = LogWriter(pipe)
    for _ in range(2 * MOST_WAITING_LINES):
        writer.info("x" * 100)
    assert writer.dropped > 0
    os.close(unread)
    writer.close()
    assert not writer.thread.is_alive()
    os.close(pipe)


def anybody(caller, command):
    return caller


def test_the_control_socket_outlives_nonsense_and_is_not_stolen(tmp_path):
    def greet(caller: Caller, name: str):
        return {"caller": caller.name, "name": name}

    path = tmp_path / "s"
    with serving(path, {"greet": greet}, Tasks(), anybody):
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
        with pytest.raises(BadInput, match="already runs"), serving(path, {}, Tasks(), anybody):
            pass
        assert ask(path, "greet", name="007")["caller"].endswith(user_name(os.geteuid()))
    assert not path.exists()


def test_a_slow_command_is_waited_for_and_a_broken_one_is_answered(tmp_path, monkeypatch):
    def build(caller: Caller):
        time.sleep(0.3)
        return {"built": True}

    monkeypatch.setattr("pillgate.core.control.PATIENCE_S", 0.05)
    commands = {"build": build, "status": lambda caller: {}, "broken": lambda caller: 1 / 0}
    with serving(tmp_path / "s", commands, Tasks(), anybody):
        assert ask(tmp_path / "s", "build") == {"built": True}
        with pytest.raises(CheckFailed, match="ZeroDivisionError"):
            ask(tmp_path / "s", "broken")


def test_a_command_that_fails_in_the_main_loop_fails_only_its_caller():
    async def divide(by):
        return 1 / by

    tasks = Tasks()
    broken, sound = tasks.submit(divide(0)), tasks.submit(divide(2))
    tasks.step()
    too_late = tasks.submit(divide(1))
    tasks.close()
    assert (type(broken.exception()), sound.result()) == (ZeroDivisionError, 0.5)
    assert "stopping" in str(too_late.exception())
