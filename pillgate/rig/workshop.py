"""The work folder, and how the rig comes by a calibration and a recipe to keep in it."""

import fcntl
import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pillgate.calibration.history import History
from pillgate.core.errors import BadInput
from pillgate.core.progress import Progress
from pillgate.imaging.origin import ORIGIN_FILE
from pillgate.inference.teaching.teach import check_libraries
from pillgate.rig.bench import Rig, calibration_file, running_rig
from pillgate.rig.commands import command, run_command, run_quietly
from pillgate.rig.cutouts import Cutout, CutoutSet
from pillgate.rig.faults import Script
from pillgate.rig.feeder import lay_out
from pillgate.rig.layout import SPEED_MM_S
from pillgate.rig.plc import Wiring
from pillgate.rig.views import CameraView

CAPTURE_PER_S = 30
LEAD_IN_MM = 500


class WorkFolder:
    def __init__(self, folder: Path) -> None:
        self.config = folder / "station.yaml"
        self.calibration = folder / "calibration.json"
        self.captured = folder / "captured"
        self.recipe = folder / "recipe"
        self.records = folder / "records"
        self.log = folder / "daemon.log"
        self.mark = (
            folder / "rig.txt"
        )  # says that the folder is the rig's, and what its recipe was taught from

    def equip(
        self, stock: CutoutSet, view: CameraView, seed: int, steps: int, verifier: bool, progress: Progress
    ) -> None:
        """Calibrates, captures and teaches, unless that was done for these very pictures.

        A recipe serves every view, but each view has a calibration of its own.
        """
        digest = hashlib.sha256()
        for path in stock.teaching_paths:
            digest.update(path.read_bytes())
        lesson = f"pictures {digest.hexdigest()}, steps {steps}, stage 1{' and 2' * verifier}".encode()
        is_taught = self.mark.read_bytes().startswith(lesson) and self.recipe.is_dir()
        calibration = self.config.with_name(calibration_file(view))
        if not is_taught:
            check_libraries()
            self.mark.write_bytes(b"")
            shutil.rmtree(self.captured, ignore_errors=True)
            for stale in self.config.parent.glob("calibration*.json"):
                stale.unlink()
        elif History(calibration).active():
            return
        cutouts = [] if is_taught else stock.for_teaching(progress)
        with running_rig(cutouts, stock.belt, Wiring(), seed, view.paced(CAPTURE_PER_S)) as rig:
            rig.write_config(self.config)
            calibration.unlink(missing_ok=True)
            run_quietly("calibrate", "belt", "--config", self.config, "--yes")
            if is_taught:
                return
            self._capture(rig, cutouts, seed)
        options = "--seed", seed, "--steps", steps, *["--no-verifier"] * (not verifier)
        run_command("teach", self.captured, "--out", self.recipe, *options)
        self.mark.write_bytes(lesson)

    def _capture(self, rig: Rig, cutouts: list[Cutout], seed: int) -> None:
        """Each photograph goes by once, so no tablet can be both taught on and held out."""
        seconds, rng = len(cutouts) / CAPTURE_PER_S + 0.1, np.random.default_rng(seed)
        placements = lay_out(cutouts, range(len(cutouts)), seconds * SPEED_MM_S, rig.view, rng)
        options = "--out", self.captured, "--count", len(cutouts), "--seconds", seconds + 6
        with command("capture", "--config", self.config, *options) as capture:
            while capture.poll() is None and not (self.captured / ORIGIN_FILE).exists():
                time.sleep(0.05)
            start_mm = rig.feed_from(LEAD_IN_MM)
            rig.play(Script([placement.shifted(start_mm) for placement in placements]))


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
