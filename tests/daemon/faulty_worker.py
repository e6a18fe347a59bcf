"""A worker of the pool, whose engine gets the fault named in FAULT while the file in FAULT_SWITCH exists."""

import os
from pathlib import Path

from pillgate.daemon.ipc.supervisor import serve
from pillgate.daemon.workers.inspection import work
from pillgate.inference.engines.openvino import OpenVinoEngine
from tests.inference import faults

if __name__ == "__main__":
    sound = OpenVinoEngine.__init__

    def faulty(engine, *arguments):
        sound(engine, *arguments)
        getattr(faults, os.environ["FAULT"])(engine, Path(os.environ["FAULT_SWITCH"]).exists)

    OpenVinoEngine.__init__ = faulty
    serve(work)
