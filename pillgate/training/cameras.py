"""Finds the cameras whose pictures a folder holds, for `teach` and its preview."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pillgate.config.cameras import NAME
from pillgate.core.errors import BadInput
from pillgate.core.scanning import MOST_CAMERAS, Sees
from pillgate.imaging.files import list_pictures
from pillgate.imaging.origin import Origin, read_origin

SCALES = 0.001, 1  # in mm a pixel, as for --mm-per-px


@dataclass(frozen=True)
class CameraPictures:
    folder: Path
    paths: list[Path]
    name: str = ""  # these three only for one of several
    sees: Sees | None = None
    mm_per_px: float | None = None  # as the user gave it


def find_cameras(folder: Path, stated: Sequence[str] = ()) -> list[CameraPictures]:
    """In the belt's order. Captured pictures name their camera; `stated` has each --camera for others."""
    paths = list_pictures(folder)
    origins = {parent: read_origin(parent) for parent in sorted({path.parent for path in paths})}
    captured = {parent: origin for parent, origin in origins.items() if origin and origin.camera}
    if stated and captured:
        raise BadInput(f"{next(iter(captured))} says which camera captured it. Leave out --camera.")
    cameras = [_stated(folder, paths, text) for text in stated] or _captured(paths, captured)
    if len(cameras) < 2 and not stated:
        return [CameraPictures(folder, paths)]
    names = [camera.name for camera in cameras]
    if len(set(names)) != len(names) or not 2 <= len(names) <= MOST_CAMERAS:
        raise BadInput(
            f"Name each of 2 to {MOST_CAMERAS} cameras once with --camera, or none if there is one."
        )
    if strays := set(paths).difference(*(camera.paths for camera in cameras)):
        raise BadInput(
            f"{min(strays)} is from none of the cameras {', '.join(names)}. Move it out of {folder}."
        )
    return cameras


def _captured(paths: list[Path], origins: dict[Path, Origin]) -> list[CameraPictures]:
    """One camera may have several folders, as from captures on several days."""
    cameras = []
    in_order = sorted(origins.values(), key=lambda origin: origin.camera_number or 0)
    for name in dict.fromkeys(origin.camera or "" for origin in in_order):
        folders = [folder for folder, origin in origins.items() if origin.camera == name]
        sees = origins[folders[0]].sees
        if other := next((folder for folder in folders if origins[folder].sees != sees), None):
            raise BadInput(
                f"Camera {name} saw another part of the tablets in {other} than in {folders[0]}. "
                "Teach from only one of them."
            )
        own = [path for path in paths if path.parent in folders]
        cameras.append(CameraPictures(Path(os.path.commonpath(folders)), own, name, sees))
    return cameras


def _stated(folder: Path, paths: list[Path], text: str) -> CameraPictures:
    name, _, rest = text.partition("=")
    sees, _, scale = rest.partition(",")
    try:
        mm_per_px = float(scale) if scale else None
    except ValueError:
        mm_per_px = math.nan
    is_scale = mm_per_px is None or SCALES[0] <= mm_per_px <= SCALES[1]
    if not (NAME.fullmatch(name) and sees in list(Sees) and is_scale):
        raise BadInput(
            f"{text!r} is no camera. Give its subfolder's name in lower case, what it sees "
            f"({', '.join(Sees)}), and any scale in mm a pixel, such as top=top or bottom=underside,0.06."
        )
    if not (own := [path for path in paths if path.is_relative_to(folder / name)]):
        raise BadInput(f"{folder / name} holds no pictures. Put those of camera {name} there.")
    return CameraPictures(folder / name, own, name, Sees(sees), mm_per_px)
