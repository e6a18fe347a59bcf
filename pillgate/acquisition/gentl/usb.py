"""The usual reasons why Linux keeps a USB3 Vision camera from working."""

import os
from contextlib import suppress
from pathlib import Path

VISION_CLASS = "ef", "05"
SUPERSPEED_MBPS = 5000
ENOUGH_USBFS_MB = 1000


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
