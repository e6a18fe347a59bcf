"""What is costly to make again at each start: engines and their proofs. Any of it may be deleted."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole

SERVICE_FOLDER = Path("/var/cache/pillgate")
UNUSED_S = 90 * 86_400
_FORMAT = b"pillgate cache 1\n"
_SUFFIX = ".cached"


def cache_folder() -> Path:
    """The service's user gets the service's cache, so that `pillgate build` can fill it beforehand."""
    if named := os.environ.get("PILLGATE_CACHE"):
        return Path(named)
    with suppress(OSError):
        if SERVICE_FOLDER.stat().st_uid == os.geteuid():
            return SERVICE_FOLDER / "engines"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pillgate"


def digest(*parts: str | bytes | memoryview) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return whole.hexdigest()


class CacheEntry:
    """One file, found by all that its content depends on."""

    def __init__(self, kind: str, *depends_on: str) -> None:
        self._key = digest(kind, *depends_on)
        self.path = cache_folder() / f"{kind}-{self._key[:32]}{_SUFFIX}"

    def read(self) -> bytes | None:
        """None if it is missing, damaged, or another entry's."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        content = stored[len(self._seal(b"")) :]
        if not stored.startswith(self._seal(content)):
            return None
        with suppress(OSError):
            os.utime(self.path)
        return content

    def write(self, content: bytes) -> None:
        """A full or read-only disk only makes the next start slower."""
        with suppress(OSError, BadInput):
            write_whole(self.path, self._seal(content) + content, durably=False)
            for other in self.path.parent.glob(f"*{_SUFFIX}"):
                if time.time() - other.stat().st_mtime > UNUSED_S:
                    other.unlink()

    def _seal(self, content: bytes) -> bytes:
        return _FORMAT + digest(self._key, content).encode()
