"""How to add one of pillgate's extras.

pillgate is not on PyPI, so a cure that gave pip the bare name could fetch a stranger's package.
"""

import json
import shlex
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit


def extra_cure(extra: str) -> str:
    """It names this Python, and the checkout or wheel that pip installed from, if that is still there."""
    install = [sys.executable, "-m", "pip", "install"]
    with suppress(PackageNotFoundError, KeyError, ValueError, OSError):
        origin = json.loads(distribution("pillgate").read_text("direct_url.json") or "{}")
        url = urlsplit(origin["url"])
        if url.scheme == "file" and (path := Path(unquote(url.path))).exists():
            editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
            return f"Run: {shlex.join([*install, *editable, f'{path}[{extra}]'])}"
    return f"In a checkout of this version of pillgate, run: {shlex.join([*install, f'.[{extra}]'])}"
