"""What is installed on this PC. It reads many files, so the daemon runs it in a child."""

import hashlib
import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import pillgate


def survey_installation() -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    system = platform.platform(terse=True)
    with suppress(OSError, KeyError):
        system = f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}"
    return {
        "pc": {
            "host": platform.node(),
            "processor": model[1] if model else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "system": system,
        },
        "python": platform.python_version(),
        "files_sha256": _digest_of(Path(pillgate.__file__).parent),
        "libraries": _libraries(),
    }


def _digest_of(package: Path) -> str:
    """Two installations of the same code have the same, whatever their version numbers say."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(
                bytes(path.relative_to(package)) + b"\0" + hashlib.sha256(path.read_bytes()).digest()
            )
    return digest.hexdigest()


def _libraries() -> dict[str, str]:
    """Those that pillgate or one of its extras asks for, and that are here."""
    versions = {}
    for requirement in metadata.requires("pillgate") or []:
        if not re.search(r"extra == .dev.", requirement):
            name = re.split(r"[^\w.-]", requirement)[0]
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
    return dict(sorted(versions.items()))
