"""The work folder, and the rig's technician, who calibrates, teaches and takes the sorting test."""

import fcntl
import hashlib
import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pillgate.calibration.store import History
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.progress import Progress
from pillgate.imaging.origin import ORIGIN_FILE
from pillgate.rig.cutouts import Cutout, CutoutSet, Truth
from pillgate.rig.description import LineDescription
from pillgate.rig.faces import FaceDealer
from pillgate.rig.faults import Script
from pillgate.rig.feeder import lay_out, one_at_a_time
from pillgate.rig.layout import CLEAR_MM, CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.rig import Rig, calibration_file, running_rig
from pillgate.rig.runs.processes import command, run_command, run_quietly
from pillgate.training.teach import check_libraries

HAND_LEAD_IN_S, LEAD_OUT_S = 0.2, 0.08
MOST_HANDFULS = 12
ATTEMPTS = 4
HANDFUL = 3  # tablets for each lane that needs more

CAPTURE_PER_S = 30
CAPTURE_ATTEMPTS = 3
ENOUGH_CAPTURED = 0.8  # of the photographs, by each camera
LEAD_IN_S = 0.5


class Technician:
    def __init__(self, rig: Rig, cutouts: Sequence[Cutout]) -> None:
        self._rig, self._cutouts = rig, cutouts
        self._good = [index for index, cutout in enumerate(cutouts) if cutout.truth is Truth.GOOD]
        self._rng = np.random.default_rng(0)
        self._dealer = FaceDealer(cutouts, rig.view.line, seed=0)

    def feed(self, lanes: list[int], meanwhile: Callable[[], object] = lambda: None) -> int:
        """A tablet in each of these lanes in turn. Gives how many reached the tray."""
        rig = self._rig
        order = self._rng.choice(self._good, len(lanes)).tolist()
        placements = self._dealer.deal(one_at_a_time(self._cutouts, order, lanes, rig.view, self._rng))
        start_mm = rig.feed_from(HAND_LEAD_IN_S * rig.motion.speed_mm_s)
        script = Script([one.shifted(start_mm) for one in placements])
        rig.play(script)
        referee = rig.referee(script)
        last_mm = max((one.span.end for one in script.placements), default=start_mm)
        end_mm = last_mm + rig.view.gate_mm + LEAD_OUT_S * rig.motion.speed_mm_s
        while (known_mm := rig.motion.travel_at(rig.complete_to)) < end_mm:
            referee.note(rig.observe(wait_s=0.1))
            meanwhile()
        referee.settle(known_mm)
        return sum(fate.may_have_passed for fate in referee.fates)


def take_sorting_test(rig: Rig, cutouts: Sequence[Cutout]) -> dict[str, Any]:
    """The daemon's result, whether the test passed or failed."""
    token = ask(rig.control_socket, "start_sorting_test", reason="the rig's own test")["token"]
    technician = Technician(rig, cutouts)
    tell = partial(ask, rig.control_socket, token=token)
    while True:
        result = tell("count_sorting_round", in_good_bin=_take_round(technician, tell))
        if result["proved"] or result["cure"]:
            return result


def _take_round(technician: Technician, tell: Callable[[str], dict[str, Any]]) -> int:
    watch = partial(tell, "watch_sorting_test")
    for _ in range(ATTEMPTS):
        tell("start_sorting_round")
        in_tray = 0
        for _ in range(MOST_HANDFULS):
            state = watch()
            if state["progress"] == "countable":
                return in_tray
            if state["progress"] == "spoiled":
                break
            wanting = [lane for lane, share in enumerate(state["lanes"]) if share < 1]
            in_tray += technician.feed(wanting * HANDFUL, watch)
    raise CheckFailed(f"The rig could not finish its sorting test. {state['trouble'] or 'Is this PC busy?'}")


class WorkFolder:
    def __init__(self, folder: Path) -> None:
        self.config = folder / "station.yaml"
        self.captured = folder / "captured"
        self.recipe = folder / "recipe"
        self.records = folder / "records"
        self.rejects = folder / "rejects.png"
        self.log = folder / "daemon.log"
        self.own_plc_port = folder / "plc-port"
        self.mark = folder / "rig.txt"  # marks the folder as the rig's, and says what was taught

    def calibration_of(self, camera: CameraView) -> Path:
        return self.config.with_name(calibration_file(camera))

    def equip(
        self, dataset: CutoutSet, view: CameraView, seed: int, steps: int, verifier: bool, progress: Progress
    ) -> None:
        """Calibrates, captures and teaches, unless that was done for these pictures on a like belt.

        A recipe serves every way of scanning, but each has a calibration of its own.
        """
        digest = hashlib.sha256()
        for path in dataset.teaching_paths:
            digest.update(path.read_bytes())
        stages = "1 and 2" if verifier else "1"
        training = f"{view.line.look}pictures {digest.hexdigest()}, steps {steps}, stage {stages}".encode()
        is_taught = self.mark.read_bytes().startswith(training) and self.recipe.is_dir()
        if not is_taught:
            check_libraries()
            self.mark.write_bytes(b"")
            for stale in self.config.parent.glob("calibration*.json"):
                stale.unlink()
        uncalibrated = [one for one in view.cameras if not History(self.calibration_of(one)).active()]
        if not uncalibrated:
            return
        cutouts = [] if is_taught else dataset.for_teaching(progress)
        view = view.paced(min(CAPTURE_PER_S, _most_per_s(view.line)))
        with running_rig(cutouts, dataset.belt, Wiring(), seed, view) as rig:
            rig.write_config(self.config)
            for camera in uncalibrated:
                self.calibration_of(camera).unlink(missing_ok=True)
                which = [f"--camera={camera.camera_name}"] if camera.camera_name else []
                run_quietly("calibrate", "belt", "--config", self.config, *which, "--yes")
            if is_taught:
                return
            self._capture(rig, cutouts, seed)
        flags = [] if verifier else ["--no-verifier"]
        run_command("teach", self.captured, "--out", self.recipe, "--seed", seed, "--steps", steps, *flags)
        self.mark.write_bytes(training)

    def _capture(self, rig: Rig, cutouts: list[Cutout], seed: int) -> None:
        for _ in range(CAPTURE_ATTEMPTS):
            if (captured := self._capture_anew(rig, cutouts, seed)) >= ENOUGH_CAPTURED * len(cutouts):
                return
        raise CheckFailed(
            f"The rig captured only {captured} of {len(cutouts)} tablets. Try again on an idle PC. "
            f"If this one was, see whether the pictures in {self.captured} show whole tablets."
        )

    def _capture_anew(self, rig: Rig, cutouts: list[Cutout], seed: int) -> int:
        """Each photograph goes by once, so no tablet can be both taught on and held out.

        Gives the fewest pictures that a camera took.
        """
        shutil.rmtree(self.captured, ignore_errors=True)
        line = rig.view.line
        full_rows = math.ceil(len(cutouts) / line.lanes) * line.lanes
        seconds = max(len(cutouts) / CAPTURE_PER_S + 0.1, full_rows / _most_per_s(line))
        rng = np.random.default_rng(seed)
        placements = lay_out(cutouts, range(len(cutouts)), seconds * line.speed_mm_s, rig.view, rng)
        seconds += rig.view.cameras[-1].at_mm / line.speed_mm_s
        options = "--out", self.captured, "--count", len(cutouts), "--seconds", seconds + 6
        with command("capture", "--config", self.config, *options) as capture:
            while capture.poll() is None and len(list(self.captured.rglob(ORIGIN_FILE))) < len(rig.cameras):
                time.sleep(0.05)
            start_mm = rig.feed_from(LEAD_IN_S * line.speed_mm_s)
            rig.play(Script([placement.shifted(start_mm) for placement in placements]))
        return min(len(list(origin.parent.glob("*.png"))) for origin in self.captured.rglob(ORIGIN_FILE))


def _most_per_s(line: LineDescription) -> float:
    """Of tablets that lie well apart, with room for the longest."""
    return line.lanes * line.speed_mm_s / (1.2 * line.tablet_mm + CLEAR_MM)


@contextmanager
def open_work_folder(folder: Path) -> Iterator[WorkFolder]:
    work_folder = WorkFolder(folder)
    if folder.exists() and not work_folder.mark.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} holds files that the rig did not make. Name a new folder for --work.")
    folder.mkdir(parents=True, exist_ok=True)
    with work_folder.mark.open("ab") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"Another simulation is using {folder}. Name another folder for --work.") from None
        yield work_folder
