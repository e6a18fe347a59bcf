"""A camera source with known pixels. It is a process, since harvesters holds the GIL while it waits."""

import subprocess
import sys
import time
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from pillgate.acquisition.camera import Identity
from pillgate.acquisition.drivers.shared_memory import HEADER, SharedCameraSource
from pillgate.config.camera import Controls
from pillgate.imaging.pixels import PixelFormat
from pillgate.rig.layout import TICKS_PER_S
from tests.kit import wait_for

IDENTITY = Identity("00420", 96, 32, PixelFormat.BAYER_RG8)
PERIOD_S = 0.005
DELAY_S = 0.004


def picture(number, shape=IDENTITY.shape):
    """Its first pixel is the frame's true number."""
    return (np.arange(shape[0] * shape[1]).reshape(shape) * 7 + number).astype(np.uint8)


@dataclass
class Source:
    path: Path
    process: subprocess.Popen

    def header(self):
        return np.fromfile(self.path, HEADER, 1)[0]

    def close(self):
        self.process.kill()
        self.process.wait()


def start_source(path, width=IDENTITY.width, height=IDENTITY.height):
    command = [sys.executable, "-m", __name__, path, str(width), str(height)]
    source = Source(path, subprocess.Popen(command, cwd=Path(__file__).parents[2]))
    wait_for(path.exists)
    return source


if __name__ == "__main__":
    identity = replace(IDENTITY, width=int(sys.argv[2]), height=int(sys.argv[3]))
    source = SharedCameraSource(Path(sys.argv[1]), identity, slots=256 if identity == IDENTITY else 1)
    first, pixels = time.monotonic(), picture(0, identity.shape)
    for number in count(1):
        exposed = first + number * PERIOD_S
        time.sleep(max(0, exposed + DELAY_S - time.monotonic()))
        source.pulse(source.wanted or Controls(1, 0))
        source.publish(pixels + np.uint8(number % 256), number, int(exposed * TICKS_PER_S))
