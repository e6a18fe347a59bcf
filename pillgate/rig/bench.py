"""The running rig: its two devices, and the station's configuration that reaches them."""

import multiprocessing
import queue
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml

from pillgate.core.clock import LONG_AGO, HostTime, now
from pillgate.core.errors import CheckFailed
from pillgate.imaging.pixels import Floats
from pillgate.plc.link import LinkKind
from pillgate.rig import layout
from pillgate.rig.cables import LOOPBACK
from pillgate.rig.cutouts import Cutout
from pillgate.rig.devices import Reporter, run_camera, run_plc
from pillgate.rig.faults import Script
from pillgate.rig.observations import Observation
from pillgate.rig.plc import Wiring
from pillgate.rig.sensor import NOMINAL


class Rig:
    def __init__(
        self, cutouts: Sequence[Cutout], belt: Floats, wiring: Wiring, seed: int, stack: ExitStack
    ) -> None:
        self._wiring = wiring
        # The ports live in memory: the camera writes 40 MB a second, and a socket's path must be short.
        ports = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pillgate-rig-", dir="/dev/shm")))
        self.camera, self.port, self.control_socket = ports / "camera", ports / "plc", ports / "control"
        self.motion = layout.Motion(now())
        context = multiprocessing.get_context("spawn")
        self._reports: multiprocessing.Queue[tuple[str, HostTime, list[Observation]]] = context.Queue()
        self._complete_to = {"camera": LONG_AGO, "plc": LONG_AGO}
        self._orders, self._processes = [], []
        for name, device, arguments in (
            ("camera", run_camera, (self.camera, cutouts, belt, self.motion, seed)),
            ("plc", run_plc, (self.port, wiring, self.motion, seed)),
        ):
            theirs, ours = context.Pipe(duplex=False)
            process = context.Process(
                target=device, args=(*arguments, theirs, Reporter(name, self._reports)), name=name
            )
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            self._orders.append(ours)
            self._processes.append(process)
        while self.complete_to == LONG_AGO:
            self.observe(wait_s=0.1)

    @property
    def complete_to(self) -> HostTime:
        """All that happened before this time has been given by `observe`."""
        return min(self._complete_to.values())

    def play(self, script: Script) -> None:
        self.motion = script.disturb(self.motion)
        for orders in self._orders:
            orders.send(script)

    def observe(self, wait_s: float) -> list[Observation]:
        for process in self._processes:
            if not process.is_alive():
                raise CheckFailed(
                    f"The rig's {process.name} has stopped. Check that /dev/shm has 32 MB free."
                )
        observations = []
        with suppress(queue.Empty):
            while True:
                name, self._complete_to[name], more = self._reports.get(timeout=wait_s)
                observations += more
                wait_s = 0
        return observations

    def write_config(self, path: Path) -> None:
        link = self._wiring.link
        end: dict[str, object] = {"port": str(self.port), "baud": layout.BAUD}
        if link is LinkKind.MODBUS_TCP:
            end = {"address": LOOPBACK, "tcp_port": int(self.port.read_text())}
        station = {
            "recipe": "recipe",
            "calibration": "calibration.json",
            "control_socket": str(self.control_socket),
            "camera": {"path": str(self.camera), "mm_per_px": layout.MM_PER_PX, **vars(NOMINAL)},
            "belt": {"lanes": layout.LANES, "max_speed_mm_s": layout.SPEED_MM_S * (1 + layout.RIPPLE) + 10},
            "gate": {
                "distance_mm": layout.GATE_MM,
                "open_ms": 1000 * layout.VALVE_S,
                "close_ms": 1000 * layout.VALVE_S,
                "max_position_error_mm": 7 if link is LinkKind.MODBUS_RTU else 5,  # its gaps blur the counter
            },
            "plc": {
                "link": link.value,
                **end,
                "scan_ms": 1000 * layout.SCAN_S,
                "mm_per_count": layout.MM_PER_COUNT,
            },
        }
        path.write_text(yaml.safe_dump(station, sort_keys=False), encoding="utf-8")


@contextmanager
def running_rig(cutouts: Sequence[Cutout], belt: Floats, wiring: Wiring, seed: int) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(cutouts, belt, wiring, seed, stack)
