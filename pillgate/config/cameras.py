"""The `cameras` section. Each entry, with all that the cameras share, is read as a station of its own."""

import re
from pathlib import PurePath
from typing import Any

from pillgate.config.camera import CameraSettings
from pillgate.core.scanning import MOST_CAMERAS, Scan

Key = tuple[str, ...]
NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,19}")  # it names files and folders too
# The keys that an entry takes, each with the key that it stands for.
OWN_KEYS: dict[str, Key] = {
    **{key: ("camera", key) for key in CameraSettings.model_fields},
    **{key: ("belt", key) for key in ("lane_order", "lanes_from_px", "lanes_to_px", "min_contrast")},
    "calibration": ("calibration",),
}


class CamerasMisfit(ValueError):
    """The cameras do not make one station. `key` is where the cure is typed."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key


def named_cameras(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A file's `cameras`: each one's own keys, by its name. It is empty if the file names none."""
    if (entries := values.get("cameras")) is None:
        return {}
    if not isinstance(entries, dict) or not 1 <= len(entries) <= MOST_CAMERAS:
        raise CamerasMisfit(
            ("cameras",), f"cameras takes 1 to {MOST_CAMERAS} names, each with its keys indented below it"
        )
    for name, own in entries.items():
        key = "cameras", name
        if not NAME.fullmatch(name):
            raise CamerasMisfit(key, f"{name!r} cannot name a camera. Use up to 20 of a-z, 0-9, - and _")
        if not isinstance(own, dict):
            raise CamerasMisfit(
                key, f"cameras.{name} is a camera's name. Put its keys on indented lines below it"
            )
    return entries


def is_triggered(sections: dict[str, Any]) -> bool:
    camera = sections.get("camera")
    return isinstance(camera, dict) and str(camera.get("scan")).lower() == Scan.TRIGGERED


def _check_one_machine(cameras: dict[str, dict[str, Any]]) -> None:
    first, *_ = cameras.values()
    for name, sections in cameras.items():
        if is_triggered(sections) != is_triggered(first):
            raise CamerasMisfit(
                ("cameras", name, "scan"),
                f"cameras.{name}.scan is unlike the first camera's. Either all are `triggered`, or none",
            )


def by_camera(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each camera's sections, by its name. A station with only `camera` has one, with no name."""
    shared = {section: keys for section, keys in values.items() if section != "cameras"}
    entries = enumerate(named_cameras(values).items())
    cameras = {name: _sections_of(name, number, own, shared) for number, (name, own) in entries} or {
        "": shared
    }
    _check_one_machine(cameras)
    return cameras


def _sections_of(name: str, number: int, own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    sections = {section: dict(one) if isinstance(one, dict) else one for section, one in shared.items()}
    if number and (first := PurePath(str(shared.get("calibration", "")))).name:
        sections["calibration"] = str(first.with_stem(f"{first.stem}-{name}"))
    for short, value in own.items():
        *section, last = OWN_KEYS.get(short, ("camera", short))
        within = sections.setdefault(section[0], {}) if section else sections
        if not isinstance(within, dict):  # the model says what is wrong with it
            continue
        if value is None:
            within.pop(last, None)
        else:
            within[last] = value
    return sections
