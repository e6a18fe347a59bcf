"""Finds GenTL producers and their cameras, and says why when there are none."""

import os
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genicam import gentl
from harvesters.core import Harvester, ParameterKey, ParameterSet

from pillgate.acquisition.camera import CameraUnavailable
from pillgate.acquisition.drivers.gentl.harvesters_patches import CAMERA_ERRORS, apply_patches, explain, muted
from pillgate.acquisition.drivers.gentl.transport import GIGE, gige_troubles
from pillgate.core.errors import BadInput

VISION_CLASS = "ef", "05"
SUPERSPEED_MBPS = 5000
ENOUGH_USBFS_MB = 1000

SEARCH_PATH = "GENICAM_GENTL64_PATH"
HIKROBOT_USB = Path("/opt/MVS/lib/64/MvProducerU3V.cti")  # for a service, which has no login's variables
IN_USE = "Stop the daemon, or close the maker's viewer."
CHECK_CABLE = "Check its cable and power."
_TAKEN = gentl.ResourceInUseException, gentl.AccessDeniedException, gentl.BusyException
_FREE = (
    None,
    gentl.DEVICE_ACCESS_STATUS_LIST.DEVICE_ACCESS_STATUS_UNKNOWN,
    gentl.DEVICE_ACCESS_STATUS_LIST.DEVICE_ACCESS_STATUS_READWRITE,
)


def usb_troubles(root: Path = Path("/")) -> list[str]:
    troubles = []
    cameras = _cameras(root)
    for camera in cameras:
        with suppress(OSError):  # it was pulled meanwhile
            node = root / f"dev/bus/usb/{int(_read(camera / 'busnum')):03}/{int(_read(camera / 'devnum')):03}"
            if not os.access(node, os.R_OK | os.W_OK):
                troubles.append(
                    f"This user has no permission for the USB camera at {node}. Add a udev rule that gives "
                    f"one of the user's groups the devices of vendor {_read(camera / 'idVendor')}."
                )
            if float(_read(camera / "speed")) < SUPERSPEED_MBPS:
                troubles.append(f"The camera at {node} runs at USB 2 speed. Use a USB 3 port and cable.")
    limit = root / "sys/module/usbcore/parameters/usbfs_memory_mb"
    if cameras and limit.exists() and 0 < int(_read(limit)) < ENOUGH_USBFS_MB:  # 0 is no limit
        troubles.append(
            f"usbfs_memory_mb is {_read(limit)}, too little for a camera's buffers. "
            f"Add usbcore.usbfs_memory_mb={ENOUGH_USBFS_MB} to the kernel's command line."
        )
    return troubles


def _cameras(root: Path) -> list[Path]:
    cameras = set()
    for kind in root.glob("sys/bus/usb/devices/*/*/bInterfaceClass"):
        with suppress(OSError):
            if (_read(kind), _read(kind.with_name("bInterfaceSubClass"))) == VISION_CLASS:
                cameras.add(kind.parent.parent)
    return sorted(cameras)


def _read(path: Path) -> str:
    return path.read_text(encoding="ascii").strip()


@dataclass(frozen=True)
class Device:
    serial: str
    vendor: str
    model: str
    transport: str
    producer: str
    in_use: bool

    def __str__(self) -> str:
        return f"{self.model} {self.serial}"


def _find_producers() -> list[Path]:
    if not os.environ.get(SEARCH_PATH):
        return [HIKROBOT_USB] if HIKROBOT_USB.is_file() else []
    folders = [Path(folder) for folder in os.environ[SEARCH_PATH].split(os.pathsep) if folder]
    return sorted({path.resolve() for folder in folders for path in folder.glob("*.cti")})


class Bus:
    """All that the producers can see. Open one in a process: listing again would close its camera."""

    def __init__(self, producer: Path | None) -> None:
        apply_patches()
        self.producers = [producer.absolute()] if producer else _find_producers()
        self._troubles: list[str] = []
        self._harvesters: list[Any] = []
        self._found: list[tuple[Device, Any, Any]] = []
        for path in self.producers:
            self._load(path)

    def _load(self, path: Path) -> None:
        """Each producer has a harvester of its own, as one that fails would end the search of them all."""
        harvester = Harvester()
        self._harvesters.append(harvester)
        try:
            harvester.add_file(str(path), check_existence=True, check_validity=True)
        except OSError as error:
            cause = str(error).removeprefix(f"{path}: ") if path.exists() else "it is missing"
            self._troubles.append(
                f"The producer {path} does not load: {cause}. It must stay where its maker installed it, "
                "and may need that folder in LD_LIBRARY_PATH."
            )
            return
        with suppress(*CAMERA_ERRORS), muted():
            harvester.update()
        for info in harvester.device_info_list:
            facts = info.property_dict
            serial = facts["serial_number"] or facts["id_"]
            vendor, model, transport = (facts[name] or "" for name in ("vendor", "model", "tl_type"))
            device = Device(serial, vendor, model, transport, str(path), facts["access_status"] not in _FREE)
            self._found.append((device, harvester, info))

    @property
    def devices(self) -> list[Device]:
        return [device for device, _, _ in self._found]

    def troubles(self) -> list[str]:
        troubles = self._troubles + usb_troubles()
        if any(device.transport == GIGE for device in self.devices):
            troubles += gige_troubles()
        if not self.producers:
            troubles.insert(
                0,
                "No GenTL producer was found. Install the camera maker's software, then name its .cti file "
                f"with --producer or camera.producer, or its folder in {SEARCH_PATH}.",
            )
        elif not self._found and not troubles:
            names = ", ".join(path.name for path in self.producers)
            troubles.append(
                f"No camera answers to {names}. Check its cable and power, and that this is its maker's."
            )
        return troubles

    def open(self, serial: str | None) -> tuple[Device, Any]:
        """The device, and harvesters' acquirer for it."""
        device, harvester, info = self._choose(serial)
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            config = ParameterSet({ParameterKey.ENABLE_AUTO_CHUNK_DATA_UPDATE: False})
            return device, harvester.create(info, config=config)
        except CAMERA_ERRORS as error:
            troubles = " ".join(usb_troubles())
            if (device.in_use or isinstance(error, _TAKEN)) and "permission" not in troubles:
                raise CameraUnavailable(f"The camera {device} is in use. {IN_USE}") from None
            raise CameraUnavailable(
                f"The camera {device} does not open: {explain(error)}. {troubles or CHECK_CABLE}"
            ) from None
        except (OSError, ValueError, NotImplementedError) as error:
            # harvesters passes the description through a temporary file, and fetches none from the web.
            raise CameraUnavailable(
                f"The camera {device} does not open: its description cannot be loaded: {error}. "
                "Check that the temporary folder has room."
            ) from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, on_interrupt)  # harvesters puts its own in

    def _choose(self, serial: str | None) -> tuple[Device, Any, Any]:
        if not self._found:
            raise CameraUnavailable(" ".join(self.troubles()))
        serials = list(dict.fromkeys(device.serial for device in self.devices))  # two producers may see one
        if serial is None and len(serials) > 1:
            raise BadInput(
                f"There are several cameras: {', '.join(serials)}. Choose with --serial or camera.serial."
            )
        for found in self._found:
            if serial in (None, found[0].serial):
                return found
        missing = f"No camera has the serial number {serial}, only {', '.join(serials)}."
        cure = "Check its cable, or correct the number."
        raise CameraUnavailable(" ".join([missing, cure, *self.troubles()]))

    def close(self) -> None:
        self._found.clear()
        while self._harvesters:
            with suppress(*CAMERA_ERRORS):  # a pulled camera cannot be closed in order
                self._harvesters.pop().reset()
