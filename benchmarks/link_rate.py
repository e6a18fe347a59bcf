"""Verdicts a second over each link at 115,200 baud, against the rig's PLC with its wire time.

The Modbus PLC takes 10 ms to answer. Run: python -m benchmarks.link_rate
"""

import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from pillgate.config.loader import load_config
from pillgate.daemon.devices import open_link
from pillgate.plc.commissioning import measure_link
from pillgate.plc.links.base import LinkKind
from pillgate.rig.plc import Wiring
from pillgate.rig.rig import running_rig

TURNAROUND_MS = 10
SECONDS = 5
CASES = [
    (LinkKind.SERIAL, 8, True),
    (LinkKind.MODBUS_RTU, 8, True),
    (LinkKind.MODBUS_RTU, 32, True),
    (LinkKind.MODBUS_RTU, 32, False),
    (LinkKind.MODBUS_TCP, 32, True),
]


def main() -> None:
    for kind, batch, function_23 in CASES:
        wiring = Wiring(kind, turnaround_s=TURNAROUND_MS / 1000)
        with tempfile.TemporaryDirectory() as folder, running_rig([], np.zeros(3), wiring, seed=0) as rig:
            rig.write_config(path := Path(folder) / "station.yaml")
            config = load_config(path)
            changes = {"batch": batch, "function_23": function_23, "turnaround_ms": TURNAROUND_MS}
            link = open_link(config.model_copy(update={"plc": config.plc.model_copy(update=changes)}))
            with closing(link.port):
                report = measure_link(link, config.plc.mm_per_count, batch, SECONDS)
        print(f"{kind}, batch {batch}{'' if function_23 else ', functions 16 and 3'}: {report}")


if __name__ == "__main__":
    main()
