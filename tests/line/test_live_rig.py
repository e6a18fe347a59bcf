"""`pillgate rig`, as a script would use it."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

from pymodbus.client import ModbusTcpClient

from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.plc.reference.gate import GateController, Inputs
from pillgate.rig.description import load_description
from pillgate.rig.links import LOOPBACK, Loopback, TextSlave
from pillgate.rig.plc import Wiring
from pillgate.rig.runs.processes import alarms_of
from pillgate.rig.runs.steering import LINK_NAME, action_named, steer_rig
from tests.kit import STEPS, pillgate, refusal_of, report_of, wait_for
from tests.line.station import DENSE


@contextmanager
def rig_up(work, folder, *options):
    (folder / "line.yaml").write_text(DENSE)
    arguments = "rig", work / "drawn", "--work", work, "--steps", STEPS, "--rig", folder / "line.yaml"
    command = [sys.executable, "-m", "pillgate", *map(str, arguments + options), "--json"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def until_feeding(work, process):
    wait_for(lambda: process.poll() is not None or (work / LINK_NAME).exists(), seconds=90)
    return lambda action="status": steer_rig(work, action_named(action))


def after(steer, action, count):
    """The counts of so many objects, all fed after this action."""
    steer("stop")
    wait_for(lambda: not steer()["on_belt"])
    steer("reset")
    steer(action)
    wait_for(lambda: steer()["fed"] >= count)
    return steer()


def test_it_stays_up_is_steered_and_ends_in_order(work, tmp_path):
    with rig_up(work, tmp_path) as process:
        steer = until_feeding(work, process)
        defects = after(steer, "defects", 10)
        assert defects["fed_defective"] == defects["fed"] > 2 * defects["passed"]
        good = after(steer, "good", 30)
        assert good["fed_good"] == good["fed"] < 2 * good["passed"]

        assert report_of("steer", "bin-full", "--work", work)["bin_full"]
        wait_for(lambda: steer()["feeder"] == "waiting for Ready")
        wait_for(lambda: "bin_full" in alarms_of(ask(good["socket"], "status")))
        steer("bin-empty")
        report_of("alarms", "ack", "--config", good["config"], "--reason", "emptied")
        wait_for(lambda: steer()["feeder"] == "running")

        assert steer("touching")["fault"] == "touching"
        assert "simulate" in refusal_of("steer", "disk-full", "--work", work)
        process.send_signal(signal.SIGINT)
        final = json.load(process.stdout)
        assert (process.wait(), final["unproven_passes"]) == (0, 0)
    assert "No rig is up" in pillgate("steer", "stop", "--work", work).stderr


def own_program(port, io_port, settings, stop):
    """A PLC that knows only what the rig prints."""
    descriptor, link, controller = os.open(port, os.O_RDWR | os.O_NOCTTY), TextSlave(), None
    with (
        os.fdopen(descriptor, "r+b", buffering=0) as wire,
        closing(ModbusTcpClient(LOOPBACK, port=io_port)) as io,
    ):
        while not stop.wait(0.002):
            if select.select([wire], [], [], 0)[0]:
                link.arrive(wire.read(4096))
            high, low, _, _, flags = io.read_holding_registers(0, count=5).registers
            inputs = Inputs(high << 16 | low, drive_stopped=bool(flags & 1), air_ok=bool(flags & 8))
            controller = controller or GateController(settings, 1 << 20, inputs.counter)
            valves = sum(is_on << lane for lane, is_on in enumerate(controller.scan(inputs, now())))
            io.write_registers(8, [valves, int(controller.is_ready)])
            for request in link.requests():
                if controller.hear(request):
                    wire.write(link.publish(controller.reply(), asked=True))


def test_the_users_own_program_can_be_the_plc(work, tmp_path):
    Loopback(tmp_path / "free").pull()
    io_port, port, stop = int((tmp_path / "free").read_text()), work / "plc-port", threading.Event()
    with rig_up(work, tmp_path, "--own-plc", "--io-port", io_port) as process:
        wait_for(port.exists, seconds=60)
        settings = Wiring().settings(load_description(tmp_path / "line.yaml"))
        plc = threading.Thread(target=own_program, args=(port, io_port, settings, stop))
        plc.start()
        try:
            steer = until_feeding(work, process)
            wait_for(lambda: steer()["fed"] >= 60)
            status = steer()
        finally:
            stop.set()
            plc.join()
    assert status["unproven_passes"] == 0
    assert status["passed"] > status["fed_good"] / 3
    assert status["escapes"] < status["fed_defective"]
