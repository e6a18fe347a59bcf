"""Whole 2448 x 2048 BayerRG8 frames at 60 a second through harvesters, with tablets to find in them.

The camera is the tests' own producer, fed by the rig. It copies each frame, where a real one has DMA.
Run from the project's folder: python -m benchmarks.camera_rate [SECONDS]
"""

import json
import os
import resource
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from pillgate.acquisition.camera import frames_of
from pillgate.calibration.store import read_calibration
from pillgate.config.camera import GenTLSettings
from pillgate.config.loader import load_config
from pillgate.core.scanning import Scan
from pillgate.daemon.devices import following_belt, open_camera, open_processor
from pillgate.rig.faults import Script
from pillgate.rig.feeder import spread
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.rig import running_rig
from pillgate.rig.runs.processes import run_quietly
from tests.gentl.producer import SOURCE_VARIABLE, build
from tests.kit import OVAL, cutout_of

TABLETS_PER_S = 30
WARM_UP_S = 3


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main(seconds: float) -> None:
    cv2.setNumThreads(1)
    cutouts, view = [cutout_of()], CameraView(Scan.AREA, area_hz=60)
    fed = round(TABLETS_PER_S * (seconds - 1))
    placements = spread(cutouts, [0] * fed, 1000 * (seconds - 1), np.random.default_rng(0))
    with (
        tempfile.TemporaryDirectory() as folder,
        running_rig(cutouts, np.array(OVAL.belt), Wiring(), 0, view) as rig,
    ):
        rig.write_config(path := Path(folder) / "station.yaml")
        os.environ[SOURCE_VARIABLE] = str(rig.camera)
        run_quietly("calibrate", "belt", "--config", path, "--yes")
        config = load_config(path)
        calibration = read_calibration(config.calibration)
        shared = config.camera.model_dump(exclude_unset=True, exclude={"kind", "path"})
        settings = GenTLSettings(**shared, producer=build(folder))
        config = config.model_copy(update={"camera": settings})
        with closing(open_camera(config)) as camera, following_belt(config, asks_plc=True) as odometer:
            processor = open_processor(config, calibration, odometer)
            for frame in frames_of(camera, WARM_UP_S):
                processor.see(frame)
            camera.losses.clear()
            start_mm = rig.feed_from(400)
            rig.play(Script([one.shifted(start_mm) for one in placements]))

            began, cpu, own_cpu = time.monotonic(), time.process_time(), time.thread_time()
            numbers, memory, whole = [], [], 0
            for frame in frames_of(camera, seconds):
                seen = processor.see(frame)
                whole += sum(blob.footage is not None for blob in seen[0].blobs) if seen else 0
                numbers.append(frame.number)
                if len(numbers) % 600 == 60:
                    memory.append(round(resident_mb(), 1))
            elapsed = time.monotonic() - began
            report = {
                "camera": str(camera.identity),
                "frames": len(numbers),
                "frames_per_s": round(len(numbers) / elapsed, 2),
                "lost": numbers[-1] - numbers[0] + 1 - len(numbers),
                "losses": camera.losses,
                "tablets_fed": fed,
                "tablets_found_whole": whole,
                "cores_grabbing_and_finding": round((time.thread_time() - own_cpu) / elapsed, 2),
                "cores_with_producer_and_link": round((time.process_time() - cpu) / elapsed, 2),
                "resident_mb_every_10_s": [*memory, round(resident_mb(), 1)],
            }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60)
