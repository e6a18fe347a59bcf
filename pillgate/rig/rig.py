"""The running rig: its two devices, and the station's configuration that reaches them."""

import math
import multiprocessing
import queue
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.scanning import Scan
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.imaging.pixels import Floats
from pillgate.plc.links.base import LinkKind
from pillgate.rig import layout
from pillgate.rig.cutouts import Cutout
from pillgate.rig.devices import Reporter, run_camera, run_plc
from pillgate.rig.faults import Script
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import LINE_SCAN, CameraView
from pillgate.rig.links import LOOPBACK
from pillgate.rig.optics import Staging
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import Observation, Staged
from pillgate.rig.sensor import NOMINAL


class Rig:
    def __init__(
        self,
        cutouts: Sequence[Cutout],
        belt: Floats,
        wiring: Wiring,
        seed: int,
        view: CameraView,
        planned: Sequence[Placement],
        stack: ExitStack,
    ) -> None:
        self._wiring, self.view = wiring, view
        # The ports live in memory: the camera writes up to 300 MB/s, and a socket's path must be short.
        ports = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pillgate-rig-", dir="/dev/shm")))
        self.camera, self.port, self.control_socket = ports / "camera", ports / "plc", ports / "control"
        self.motion = layout.Motion(now())
        context = multiprocessing.get_context("spawn")
        self._reports: multiprocessing.Queue[tuple[str, HostTime, list[Observation]]] = context.Queue()
        self._complete_to = {"camera": LONG_AGO, "plc": LONG_AGO}
        self._orders, self._processes = [], []
        for name, device, arguments in (
            ("camera", run_camera, (self.camera, cutouts, belt, planned, view, self.motion, seed)),
            ("plc", run_plc, (self.port, wiring, view, self.motion, seed)),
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

    def stage(self, staging: Staging) -> None:
        """Returns once the camera shows it. What was observed until then is dropped."""
        self._orders[0].send(staging)
        while Staged() not in self.observe(wait_s=0.05):
            pass

    def feed_from(self, lead_mm: float) -> float:
        """Where a feed can begin that leaves this much belt empty before it."""
        start_mm = self.motion.travel_at(now()) + self.view.length_mm + lead_mm
        if self.view.is_indexed:
            return math.ceil(start_mm / self.view.pitch_mm + 1) * self.view.pitch_mm
        return math.ceil(start_mm / layout.BLOCK_MM) * layout.BLOCK_MM

    def observe(self, wait_s: float) -> list[Observation]:
        for process in self._processes:
            if not process.is_alive():
                raise CheckFailed(
                    f"The rig's {process.name} has stopped. Check that /dev/shm has 48 MB free."
                )
        observations = []
        with suppress(queue.Empty):
            while True:
                name, self._complete_to[name], more = self._reports.get(timeout=wait_s)
                observations += more
                wait_s = 0
        return observations

    def write_config(self, path: Path, *, verifier: bool = True) -> None:
        path.write_text(yaml.safe_dump(self.station(verifier=verifier), sort_keys=False), encoding="utf-8")

    def station(self, *, verifier: bool = True) -> dict[str, Any]:
        return {
            "recipe": "recipe",
            "calibration": calibration_file(self.view),
            "control_socket": str(self.control_socket),
            "camera": self._camera_settings(),
            **self._machine_settings(),
            "inference": {"verifier": verifier},
            "records": {"picture_quota_mb": 200},
            "page": {"port": 0},
        }

    def _camera_settings(self) -> dict[str, object]:
        view = self.view
        return {
            "kind": "shared-memory",
            "path": str(self.camera),
            "scan": view.scan.value,
            "thin_window": view.thin_window,
            "belt_runs": view.belt_runs.value,
            "frame_rate_hz": view.frame_rate_hz,
            "mm_per_px": layout.MM_PER_PX,
            "exposure_us": NOMINAL.exposure_us,
            "gain_db": NOMINAL.gain_db,
            "max_delay_ms": 2 if view.scan is Scan.LINE else 3,
        }

    def _machine_settings(self) -> dict[str, dict[str, object]]:
        link = self._wiring.link
        end: dict[str, object] = {"port": str(self.port), "baud": layout.BAUD}
        if link is LinkKind.MODBUS_TCP:
            end = {"address": LOOPBACK, "tcp_port": int(self.port.read_text())}
        plc = {"link": link.value, **end, "scan_ms": 1000 * layout.SCAN_S}
        if self.view.is_indexed:
            return {
                "belt": {"lanes": layout.LANES, "cycle_ms": round(1000 * self.view.cycle_s, 1)},
                "plc": plc,
            }
        return {
            "belt": {"lanes": layout.LANES, "max_speed_mm_s": layout.SPEED_MM_S * (1 + layout.RIPPLE) + 10},
            "gate": {
                "distance_mm": layout.GATE_MM,
                "open_ms": 1000 * layout.VALVE_S,
                "close_ms": 1000 * layout.VALVE_S,
                # RTU's gaps blur the counter, and a large frame's delay blurs its time.
                "max_position_error_mm": 5
                + 2 * (link is LinkKind.MODBUS_RTU)
                + (self.view.scan is Scan.AREA),
            },
            "plc": {**plc, "mm_per_count": layout.MM_PER_COUNT},
        }


def calibration_file(view: CameraView) -> str:
    """A line sensor's pictures are the same whichever way the belt runs; the light along a frame is not."""
    return "calibration.json" if view.is_line_sensor else f"calibration-{view.name}-{view.belt_runs}.json"


@contextmanager
def running_rig(
    cutouts: Sequence[Cutout],
    belt: Floats,
    wiring: Wiring,
    seed: int,
    view: CameraView = LINE_SCAN,
    planned: Sequence[Placement] = (),
) -> Iterator[Rig]:
    """The tablets of `planned` are drawn before it starts; any others as they come."""
    with ExitStack() as stack:
        yield Rig(cutouts, belt, wiring, seed, view, planned, stack)
