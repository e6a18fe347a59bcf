"""A line of the user's own: `simulate --rig`, and `pillgate rig` as a script would use it."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest
from pymodbus.client import ModbusTcpClient

from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.inference.recipe import load_recipe
from pillgate.plc.reference.gate import GateController, Inputs
from pillgate.rig.description import load_description
from pillgate.rig.links import LOOPBACK, Loopback, TextSlave
from pillgate.rig.plc import Wiring
from pillgate.rig.runs.processes import alarms_of
from pillgate.rig.runs.steering import LINK_NAME, action_named, steer_rig
from tests.kit import STEPS, pillgate, refusal_of, report_of, wait_for

# A thread of Python is a PLC with a long and uneven scan.
LINE = """\
lanes: 2
speed_mm_s: 250
gap_mm: [12, 16]
gate: {kind: jet, distance_mm: 120, valve_ms: 3}
plc: {scan_ms: 25}
"""


@pytest.fixture(scope="module")
def work(demo, tmp_path_factory):
    """A copy, so that the other tests' gates stay proved."""
    folder = shutil.copytree(demo[0], tmp_path_factory.mktemp("own") / "work")
    (folder / "line.yaml").write_text(LINE)
    return folder


def on_the_line(work):
    return work / "drawn", "--work", work, "--steps", STEPS, "--rig", work / "line.yaml"


@contextmanager
def rig_up(work, *options):
    command = [sys.executable, "-m", "pillgate", "rig", *map(str, on_the_line(work) + options), "--json"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def until_feeding(work, process):
    wait_for(lambda: process.poll() is not None or (work / LINK_NAME).exists(), seconds=45)
    return lambda action="status": steer_rig(work, action_named(action))


def after(steer, action, count):
    """The counts of so many objects, all fed after this action."""
    steer("stop")
    wait_for(lambda: not steer()["on_belt"])
    steer("reset")
    steer(action)
    wait_for(lambda: steer()["fed"] >= count)
    return steer()


def test_it_stays_up_is_steered_and_ends_in_order(work):
    with rig_up(work) as process:
        steer = until_feeding(work, process)
        good = after(steer, "good", 12)
        assert good["fed_good"] == good["fed"] < 2 * good["passed"]

        assert report_of("steer", "bin-full", "--work", work)["bin_full"]
        wait_for(lambda: steer()["feeder"] == "waiting for Ready")
        wait_for(lambda: "bin_full" in alarms_of(ask(good["socket"], "status")))
        steer("bin-empty")
        ask(good["socket"], "acknowledge", reason="emptied")
        wait_for(lambda: steer()["feeder"] == "running")

        defects = after(steer, "defects", 6)
        assert defects["fed_defective"] == defects["fed"] > 2 * defects["passed"]
        assert steer("touching")["fault"] == "touching"
        assert "simulate" in refusal_of("steer", "disk-full", "--work", work)
        process.send_signal(signal.SIGINT)
        final = json.load(process.stdout)
        assert (process.wait(), final["unproven_passes"]) == (0, 0)
    assert "No rig is up" in pillgate("steer", "stop", "--work", work).stderr


def test_simulate_reuses_the_recipe_and_the_gaps_set_its_rate(work):
    recipe = load_recipe(work / "recipe")
    report = report_of("simulate", *on_the_line(work), "--seconds", 3, "--defect-share", 0.02)
    assert (report["unproven_passes"], report["daemon"]["recipe"]) == (0, recipe.id)
    assert 48 < report["fed"] < 58
    assert sum(report["good_lost"].values()) == report["false_rejects"] < report["fed_good"] / 2
    assert 0 < report["jet_duty"] < 0.6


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
    with rig_up(work, "--own-plc", "--io-port", io_port) as process:
        wait_for(port.exists, seconds=60)
        settings = Wiring().settings(load_description(work / "line.yaml"))
        plc = threading.Thread(target=own_program, args=(port, io_port, settings, stop))
        plc.start()
        try:
            steer = until_feeding(work, process)
            wait_for(lambda: steer()["fed"] >= 30)
            status = steer()
        finally:
            stop.set()
            plc.join()
    assert status["unproven_passes"] == 0
    assert status["passed"] > status["fed_good"] / 3
    assert status["escapes"] < status["fed_defective"]
