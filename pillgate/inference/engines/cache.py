"""Built engines and their reference scores, kept on disk for all processes. Any of it may be deleted."""

import fcntl
import hashlib
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pillgate.core.progress import Progress, phase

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
        draft = self.path.with_stem(f"draft-{uuid.uuid4().hex}")  # each writer has its own
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(self._seal(content) + content)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)
            for other in self.path.parent.glob(f"*{_SUFFIX}"):
                if time.time() - other.stat().st_mtime > UNUSED_S:
                    other.unlink()
                    other.with_suffix(".lock").unlink(missing_ok=True)

    @contextmanager
    def lock(self, progress: Progress, name: str) -> Iterator[None]:
        """Held while the entry is made, so that only one process makes it. It ends if its holder dies."""
        with ExitStack() as held:
            with suppress(OSError):  # a cache that cannot be written has no result to wait for
                self.path.parent.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(self.path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o666)
                held.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    with phase(progress, f"Waiting for another process to prepare {name}"):
                        fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def _seal(self, content: bytes) -> bytes:
        return _FORMAT + digest(self._key, content).encode()
