"""A small file system for the daemon's records, which the rig can fill. Only the daemon sees it mounted."""

import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from pillgate.core.errors import CheckFailed

SIZE_MB = 64
MOUNT = 'mount -t tmpfs -o size=$1m tmpfs "$2" && echo mounted && exec cat'


class SmallDisk:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        # It holds the namespace open until its input ends, as it does if the rig dies.
        self._holder = subprocess.Popen(
            [
                "unshare",
                "--map-root-user",
                "--mount",
                "sh",
                "-c",
                MOUNT,
                "sh",
                str(SIZE_MB),
                folder.resolve(),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout
        if not self._holder.stdout.readline():
            raise CheckFailed("--fault disk-full needs user namespaces. Allow them, or run it as root.")
        self.folder = Path(f"/proc/{self._holder.pid}/root{folder.resolve()}")
        self._filler = self.folder / "filler"
        self._emptied = threading.Event()
        self._filling: threading.Thread | None = None
        self.entrance = [
            "nsenter",
            f"--target={self._holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
            "--wd=.",
        ]

    def fill(self) -> None:
        self._emptied.clear()
        self._filling = threading.Thread(target=self._keep_full, name="filler", daemon=True)
        self._filling.start()

    def _keep_full(self) -> None:
        """It takes whatever the daemon frees, too."""
        with self._filler.open("wb", buffering=0) as file:
            while not self._emptied.wait(0.002):
                with suppress(OSError):
                    while file.write(bytes(1 << 20)):
                        pass
        self._filler.unlink()

    def empty(self) -> None:
        self._emptied.set()
        if self._filling:
            self._filling.join()

    def close(self) -> None:
        self.empty()
        self._holder.communicate()
