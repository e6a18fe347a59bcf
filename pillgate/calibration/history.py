"""Every calibration of a station, and every run's report, in a folder beside the active calibration."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from pillgate.calibration.stored import Calibration, read_calibration
from pillgate.core.errors import BadInput
from pillgate.core.files import can_create, write_whole


class History:
    def __init__(self, active: Path) -> None:
        self.path, self.folder = active, active.with_name(f"{active.stem}-history")

    @contextmanager
    def locked(self) -> Iterator[None]:
        if not can_create(self.path) or not can_create(self.folder / "report"):
            raise BadInput(f"This user cannot write {self.path} and its history. Ask a technician.")
        self.folder.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BadInput("Somebody else is calibrating this station. Wait for them.") from None
            yield
        finally:
            os.close(folder)

    def active(self) -> Calibration | None:
        """None if it is missing or damaged."""
        with suppress(BadInput):
            return read_calibration(self.path)
        return None

    def versions(self) -> list[int]:
        names = (path.stem.removeprefix("version-") for path in self.folder.glob("version-*.json"))
        return sorted(int(name) for name in names if name.isascii() and name.isdigit())

    def read(self, version: int) -> Calibration:
        if version not in self.versions():
            raise BadInput(f"There is no version {version}. See `pillgate calibrate history`.")
        return read_calibration(self._file(version))

    def listing(self) -> list[dict[str, Any]]:
        """A version that is damaged has no id."""
        active, listed = self.active(), []
        for version in sorted({*self.versions(), *([active.version] if active else [])}):
            is_active = active is not None and active.version == version
            entry: dict[str, Any] = {"version": version, "active": is_active, "id": None}
            with suppress(BadInput):
                one = active if active and is_active else self.read(version)
                entry |= one.model_dump(mode="json", include={"taken", "who", "why", "steps"})
                entry |= {"id": one.id, "camera": str(one.camera), "controls": str(one.controls)}
                entry["settings"] = {key: measured.value for key, measured in one.settings.items()}
            listed.append(entry)
        return listed

    def before(self, active: Calibration | None) -> Calibration:
        earlier = [one for one in self.versions() if active is None or one < active.version]
        if not earlier:
            raise BadInput("There is no earlier calibration. See `pillgate calibrate history`.")
        return self.read(earlier[-1])

    def next_version(self, active: Calibration | None) -> int:
        return max([active.version if active else 0, *self.versions()]) + 1

    def activate(self, calibration: Calibration, old: Calibration | None) -> None:
        """The active file changes last, and in one step."""
        for one in filter(None, (old, calibration)):
            if not self._file(one.version).exists():
                write_whole(self._file(one.version), one.to_bytes())
        write_whole(self.path, calibration.to_bytes())

    def report_path(self, taken: datetime) -> Path:
        names = (f"report-{taken:%Y%m%d-%H%M%S}{'+' * more}.html" for more in count())
        return next(self.folder / name for name in names if not (self.folder / name).exists())

    def _file(self, version: int) -> Path:
        return self.folder / f"version-{version}.json"
