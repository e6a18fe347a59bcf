"""A virtual line that people attend: it has real files, real records and a real control socket."""

import hashlib
import json
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import yaml

from pillgate.core.control import ask
from pillgate.daemon.control.commands import Commands
from pillgate.daemon.control.server import serving
from pillgate.daemon.daemon import Daemon
from pillgate.daemon.station import load_station
from pillgate.inference.provenance import Provenance
from pillgate.inference.recipe import Manifest
from pillgate.records import audit
from pillgate.records.database import open_for_writing, reading
from pillgate.records.writer import write
from pillgate.rig.faults import Script
from pillgate.rig.layout import Motion
from pillgate.rig.referee import Referee
from tests.kit import STATION
from tests.traffic import TRUTHS, box_of, lying
from tests.virtual_line import VirtualLine, virtual_calibration
from tests.virtual_processes import VirtualLineCamera, VirtualRecorder

OLD_RECIPE = Path(__file__).parents[1] / "formats/1/recipe"
PASSWORD = "ten or more"


def make_recipe(folder, **provenance):
    """With no provenance, it is one from before recipes had any."""
    shutil.copytree(OLD_RECIPE, folder, dirs_exist_ok=True)
    if provenance:
        stated = {"product": None, "version": 1, "date": "2027-01-01", "parent": None} | provenance
        settings = json.loads((folder / "settings.json").read_text())
        (folder / "settings.json").write_text(
            text := json.dumps(settings | {"provenance": Provenance(**stated).model_dump()})
        )
        hashes = json.loads((folder / "manifest.json").read_text())["sha256"]
        hashes["settings.json"] = hashlib.sha256(text.encode()).hexdigest()
        (folder / "manifest.json").write_bytes(Manifest(sha256=hashes).to_bytes())


class StoringRecorder(VirtualRecorder):
    def send(self, message):
        if message[1]:
            write(self.line.database, self.line.run_id, *message)
        super().send(message)


class AttendedLine(VirtualLine):
    """Its clock runs only while a command needs the main loop, or in `sleep`."""

    def __init__(self, folder, socket):
        super().__init__([])
        self.folder, self.socket, self.config = folder, socket, folder / "station.yaml"
        self.records, self.time, self.is_camera_in = folder / "records", 0.0, True
        self.view = self.wiring.blurring(replace(self.view, line=self.line))
        self.motion = Motion(0.0, speed_mm_s=self.line.speed_mm_s)
        self.plc, self.referee = self.new_plc(), Referee(Script(), TRUTHS, self.motion, self.view)
        (folder / "calibration.json").write_bytes(virtual_calibration(self.view.rows).to_bytes())
        make_recipe(folder / "recipes/first", product="Aspirin 500", author="technician1")
        self.settings = yaml.safe_load(STATION) | {"inference": {"workers": 1}, "page": {"enabled": False}}
        self.configure(recipe="recipes/first", control_socket=str(socket))

    def configure(self, **keys):
        self.settings |= keys
        self.config.write_text(yaml.safe_dump(self.settings))

    @contextmanager
    def running(self):
        self.processes, self.entries, self.cameras, self.run_id = [], [], {}, f"from {self.time}"
        with ExitStack() as stack:
            station = load_station(self.config)
            self.database = stack.enter_context(closing(open_for_writing(self.records)))
            self.database.execute("PRAGMA synchronous = OFF")
            self.daemon = Daemon("virtual", station, stack, SimpleNamespace(dropped=0), self, self.open_link)
            self.daemon.production.proved = station.placement
            commands = Commands(self.daemon, self.config)
            stack.enter_context(serving(self.socket, commands.by_name, self.daemon.tasks, commands.admit))
            self._threads = stack.enter_context(ThreadPoolExecutor(8))
            self.sleep(0.4)
            yield self

    def process(self, module, job, *descriptors):
        return StoringRecorder(self) if module.endswith("recorder") else super().process(module, job)

    def new_camera(self, config):
        return PluggedCamera(self)

    def sleep(self, seconds):
        end = self.time + seconds
        while self.time < end:
            self.daemon.step()

    def together(self, *calls):
        """Runs each in a thread, and the line for as long as they need it. Gives their futures."""
        futures, tasks = [self._threads.submit(call) for call in calls], self.daemon.tasks
        while not all(future.done() for future in futures):
            if tasks._running or not tasks._new.empty():
                self.daemon.step()
                time.sleep(0)  # a command's own thread may be waiting for its turn
            else:
                time.sleep(0.001)
        return futures

    def ask(self, command, **arguments):
        return self.together(lambda: ask(self.socket, command, **arguments))[0].result()

    def add_account(self, name, role=None, **more):
        particulars = {"role": role or name[:-1], "full_name": name.upper(), "password": PASSWORD}
        return self.ask("add_account", name=name, **particulars | more)

    def log_in(self, name, password=PASSWORD):
        return self.ask("log_in", name=name, password=password)["session"]

    def sign(self, subject, name, meaning, user, password=PASSWORD, **more):
        return self.ask(
            "sign", subject=subject, name=name, meaning=meaning, user=user, password=password, **more
        )

    def feed(self, truths, gap_mm=60):
        """Lays them on the belt. Gives their places among all that were ever fed."""
        start_mm = max(
            [self.motion.travel_at(self.time) + 100, *(one.span.end + 50 for one in self.placements)]
        )
        laid = [lying(start_mm + gap_mm * at, truth, lane=at % 7) for at, truth in enumerate(truths)]
        numbers = range(len(self.placements), len(self.placements) + len(laid))
        self.placements += laid
        for camera in self.processes:
            if isinstance(camera, PluggedCamera):
                camera.unseen += zip(numbers, map(box_of, laid), strict=True)
        self.referee.expect(Script(laid), self.motion)
        return numbers

    def run_out(self):
        self.sleep(self.motion.time_at(self.placements[-1].span.end + 400) - self.time)

    def in_good_bin(self):
        """For each tablet that has got to the gates."""
        self.referee.note(self.plc.observations)
        self.plc.observations.clear()
        self.referee.settle(self.motion.travel_at(self.time))
        return [fate.passed for fate in self.referee.fates]

    def passes(self):
        """A good tablet that is fed now."""
        self.sleep(0.3)
        [number] = self.feed(TRUTHS[:1])
        self.run_out()
        return self.in_good_bin()[number]

    def alarms(self):
        return {one["alarm"] for one in self.ask("status")["alarms"]}

    def trail(self, *actions):
        with reading(self.records) as database:
            return [one for one in audit.entries(database) if one.action in actions]


class PluggedCamera(VirtualLineCamera):
    """It begins where the belt is now, and its cable can be pulled."""

    def __init__(self, line):
        super().__init__(line)
        self.unseen = []
        while self.due < line.time:
            self._lose_block()

    def _lose_block(self):
        self.line.lost_blocks = {self.block + 1}
        time, self.line.time = self.line.time, self.due
        super().news()
        self.line.time, self.line.lost_blocks = time, set()

    def news(self):
        if self.line.is_camera_in:
            return super().news()
        while self.due <= self.line.time:
            self._lose_block()
        return []


@contextmanager
def attended_line(folder):
    with tempfile.TemporaryDirectory() as short:  # a socket's path has a limit
        yield AttendedLine(folder, Path(short) / "control.sock")
