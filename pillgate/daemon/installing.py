"""Puts the units, the rules and a first configuration in place."""

import re
import sys
from importlib.resources import files
from pathlib import Path

from pillgate.config.loader import MEASURED_ON_SITE
from pillgate.config.model import PageConfig
from pillgate.core.control import DEFAULT_SOCKET
from pillgate.core.errors import BadInput
from pillgate.core.files import can_create, write_whole

DEFAULT_STATION = "station"
SHIPPED_PYTHON = "/opt/pillgate/bin/python"
HIDDEN = "/home", "/root", "/run/user", "/tmp", "/var/tmp"  # from the service, by its hardening
PLACES = {
    "pillgate.service": "etc/systemd/system/pillgate.service",
    "pillgate@.service": "etc/systemd/system/pillgate@.service",
    "sysusers.conf": "etc/sysusers.d/pillgate.conf",
    "tmpfiles.conf": "etc/tmpfiles.d/pillgate.conf",
    "udev.rules": "etc/udev/rules.d/70-pillgate.rules",
}


def unit_of(station: str) -> str:
    return "pillgate" if station == DEFAULT_STATION else f"pillgate@{station}"


def hidden_part() -> Path | None:
    """What the service would need of this installation, and could not see."""
    parts = Path(sys.executable), Path(sys.executable).resolve(), Path(__file__).parents[1]
    return next((part for part in parts if any(map(part.is_relative_to, HIDDEN))), None)


def install(root: Path, station: str) -> dict[Path, bool]:
    """Each file, and whether it was written. A configuration that is there is never touched."""
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,31}", station, re.ASCII):
        raise BadInput(f"{station!r} cannot name a station. Use up to 32 letters, digits, - and _.")
    if not can_create(root / PLACES["pillgate.service"]):
        raise BadInput(f"This user cannot write under {root}. Use sudo, or try it with --root DIR.")
    written = {}
    python = '"' + re.sub(r'(["\\])', r"\\\1", sys.executable).replace("%", "%%") + '"'
    for name, place in PLACES.items():
        text = (files("pillgate") / "systemd" / name).read_text(encoding="utf-8")
        _put(root / place, text.replace(SHIPPED_PYTHON, python))
        written[root / place] = True
    config = root / "etc/pillgate" / f"{station}.yaml"
    if config.exists() or config.is_symlink():
        return written | {config: False}
    other_stations = len(list(config.parent.glob("*.yaml")))
    _put(config, _first_config(station, other_stations))
    return written | {config: True}


def _put(path: Path, text: str) -> None:
    write_whole(path, text.encode())
    path.chmod(0o644)


def _first_config(station: str, others: int) -> str:
    example = (files("pillgate") / "examples/mv-cs050-area.yaml").read_text(encoding="utf-8")
    for key in ("camera.min_delay_ms", *MEASURED_ON_SITE):
        example = re.sub(rf"(?m)^(  {key.partition('.')[2]}:) [\d.]+", r"\1", example)
    socket = (
        DEFAULT_SOCKET if station == DEFAULT_STATION else DEFAULT_SOCKET.with_name(f"station-{station}.sock")
    )
    return example.replace("calibration.json", f"{station}-calibration.json") + (
        f"control_socket: {socket}\n"
        f"records:\n  path: /var/lib/pillgate/{station}\n  require_batch: true\n"
        f"page:\n  port: {PageConfig().port + others}\n"
    )
