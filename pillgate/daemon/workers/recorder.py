"""The records process: rows to the database first, and pictures to the disk as time and room allow.

It outlives the main process for as long as it takes to write what that left in its journal.
"""

import os
import queue
import sqlite3
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from isal import isal_zlib

from pillgate.acquisition.blobs import Blob
from pillgate.config.model import RecordsConfig
from pillgate.core.clock import now
from pillgate.core.errors import BadInput, PillgateError
from pillgate.core.processes import settle_memory
from pillgate.core.time import LONG_AGO
from pillgate.daemon.ipc.messages import Failed, PictureCounts, Restoring, Written
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.daemon.logs import logging_to_stderr
from pillgate.daemon.workers.defect_finder import Analysed, DefectFinder, with_defects
from pillgate.imaging.compiled import compile_all
from pillgate.imaging.files import encode_picture
from pillgate.imaging.pixels import Picture
from pillgate.inference.defects.drawing import with_hot_area
from pillgate.records import audit
from pillgate.records.batches import find_batch
from pillgate.records.database import explaining, recall
from pillgate.records.entries import Change, Entry, Judged, Salvaged, worst_first
from pillgate.records.journal import Pages, read_journal
from pillgate.records.pictures import HEAT_MAP, PICTURE, ImageStore
from pillgate.records.store import FolderTaken, Sockets, Store, free_room, reserve_room

MOST_WAITING_TABLETS = 64  # beyond this, a tablet keeps its row but not its pictures
LAST_PICTURES_S = 1.0  # how long the recorder's end waits for them
REJECTS_SHOWN = 8
NICENESS = 10
PROGRESS_S = 0.1
SALVAGED_AT_ONCE, ROOM_AT_ONCE = 1000, 1 << 20
_PNG_SIGNATURE, _PNG_RGB, _PNG_FILTER_UP = b"\x89PNG\r\n\x1a\n", 2, 2
T = TypeVar("T")
_Develop = Callable[[], Analysed]


@dataclass(frozen=True)
class RecorderJob:
    config: RecordsConfig
    journal: Pages
    handover: Sockets


def quick_png(picture: Picture) -> bytes:
    """An ordinary PNG, in under a third of the time that OpenCV's fastest compression takes."""
    height, width = picture.shape[:2]
    rows = picture.reshape(height, 3 * width)
    filtered = np.empty((height, 1 + 3 * width), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _PNG_FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_RGB, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + isal_zlib.compress(filtered.data), b"IEND"
    return _PNG_SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk))
        for chunk in chunks
    )


class ImageWriter:
    """Its thread alone touches the image store, and gives way to the line."""

    def __init__(self, config: RecordsConfig, ring: ImageRing) -> None:
        self._config, self._ring = config, ring
        self._errands: queue.Queue[Callable[[ImageStore], object]] = queue.Queue()
        self._counting = threading.Lock()
        self._lost = self._waiting = 0
        self._cause = ""
        self.rejects: deque[dict[str, Any]] = deque(maxlen=REJECTS_SHOWN)
        threading.Thread(target=self._work, name="pictures", daemon=True).start()

    @property
    def counts(self) -> PictureCounts:
        with self._counting:
            return PictureCounts(self._lost, self._waiting, self._cause)

    def expect(self, entries: Sequence[Entry], tablets: dict[int, Judged]) -> dict[int, Judged]:
        """Returns those of the new `tablets` whose pictures are wanted. Each counts as waiting from now."""
        if not self._config.picture_quota_mb:
            return {}
        wanted = {number: judged for number, judged in tablets.items() if judged.pictured}
        waiting = sum(len(judged.pictured) for judged in wanted.values())
        self._count(waiting=waiting)
        sent = sum(len(entry.pictured) for entry in entries if isinstance(entry, Judged))
        if missed := sent - waiting:  # rows that were sent a second time
            self._count(lost=missed, cause="The recorder was interrupted between a row and its picture.")
        return wanted

    def take(self, number: int, judged: Judged, analysed: Mapping[int, Analysed]) -> None:
        """Call `expect` first."""
        if self._errands.qsize() >= MOST_WAITING_TABLETS:
            count = len(judged.pictured)
            self._count(waiting=-count, lost=count, cause="Pictures come faster than the disk takes them.")
            return
        views: dict[int, _Develop] = {}
        for image_id, view in judged.pictured.items():
            if image_id in analysed:
                views[view.camera] = partial(analysed.__getitem__, image_id)
            elif (blob := self._ring.blob(image_id)) and blob.footage:
                views[view.camera] = partial(self._unanalysed, image_id, blob)
            else:
                cause = "A picture was gone from memory before its row was written."
                self._count(waiting=-1, lost=1, cause=cause)
        if views:
            self.ask(partial(self._save, number, judged, views))

    def _unanalysed(self, image_id: int, blob: Blob) -> Analysed:
        """Its outline is only that of the anomaly map."""
        assert blob.patch is not None
        scored = self._ring.anomaly_map(image_id, blob.patch)
        return Analysed((), blob.patch, partial(with_hot_area, *scored) if scored else None)

    def ask(self, errand: Callable[[ImageStore], object]) -> None:
        self._errands.put(errand)

    def rescan(self, image_store: ImageStore) -> None:
        self._count(lost=image_store.rescan(), cause="Pictures went with the records' folder.")

    def finish(self, patience_s: float) -> None:
        if self.counts.waiting:  # after a very short run, loading the kernels would take all the time
            compile_all()
        done = threading.Event()
        self.ask(lambda _: done.set())
        done.wait(patience_s)

    def _count(self, *, lost: int = 0, waiting: int = 0, cause: str = "") -> None:
        with self._counting:
            self._lost += lost
            self._waiting += waiting
            if lost:
                self._cause = cause

    def _work(self) -> None:
        os.nice(NICENESS)  # on Linux, of this thread alone
        image_store = ImageStore(self._config.path, self._config.picture_quota_mb)
        while True:
            errand, given_up = self._errands.get(), image_store.given_up
            with suppress(OSError):  # in tidying the folder; `_save` counts its own failures
                errand(image_store)
            cause = "The disk is nearly full, so the oldest pictures were deleted."
            self._count(lost=image_store.given_up - given_up, cause=cause)

    def _save(self, number: int, judged: Judged, views: dict[int, _Develop], image_store: ImageStore) -> None:
        has_outline: dict[int, bool] = {}  # by camera, of those that were saved
        for camera, develop in views.items():
            try:
                pictures = develop()
                image_store.keep(number, PICTURE, quick_png(pictures.patch), camera)
                if pictures.draw:
                    image_store.keep(number, HEAT_MAP, encode_picture(pictures.draw(), ".jpg"), camera)
            except Exception as error:  # whatever it is, the next picture must get its turn
                self._count(waiting=-1, lost=1, cause=str(error))
                continue
            self._count(waiting=-1)
            has_outline[camera] = bool(pictures.draw)
        if has_outline and judged.row.verdict == "reject":
            view = next(
                one for one in worst_first(judged.row.reason, judged.views) if one.camera in has_outline
            )
            defects = [defect._asdict() for defect in view.defects]
            shown = {"tablet": number, "camera": view.camera, "has_heat_map": has_outline[view.camera]}
            self.rejects.appendleft(shown | {"defects": defects} | judged.row._asdict())


class _ProgressSender:
    """Stops the passing at once, and keeps the main loop from taking long work for a hang."""

    def __init__(self, parent: Parent) -> None:
        self._parent, self._sent = parent, LONG_AGO

    def __call__(self) -> None:
        if now() - self._sent > PROGRESS_S:
            self._sent = now()
            with suppress(ConnectionError):  # the work goes on without the main process
                self._parent.send(Restoring())


def keep_records(job: RecorderJob, ring: int, parent: Parent) -> None:
    store = Store(job.config.path, job.handover, _ProgressSender(parent))
    images = ImageRing(ring)
    image_writer = ImageWriter(job.config, images)
    image_writer.ask(partial(ImageStore.set_aside, last=store.note.summary.last_tablet))
    image_writer.ask(ImageStore.make_room)
    with suppress(ConnectionError, EOFError), logging_to_stderr("warning"):
        _serve(store, image_writer, DefectFinder(images), parent)
    with suppress(PillgateError):
        with closing(store):
            tablets = salvage(store, job.journal)
        for number, judged in image_writer.expect(list(tablets.values()), tablets).items():
            image_writer.take(number, judged, {})
        image_writer.finish(LAST_PICTURES_S)
        os._exit(0)  # at once, as the image writer's thread may be inside OpenCV
    os._exit(1)


def _serve(store: Store, image_writer: ImageWriter, finder: DefectFinder, parent: Parent) -> None:
    """Each message is a bundle of entries. An empty one asks only whether the files are still there."""
    settle_memory()
    known_losses, knows_station = store.note.losses, False
    while True:
        first, entries = parent.receive()
        analysed = finder.analyse(entries)
        entries = with_defects(entries, analysed)
        try:
            with _explaining(store.folder):
                store.checked()
                reserve_room(store.folder, store.reserve)
                tablets = store.write(first, entries) if entries else {}
                if entries and isinstance(entries[0], Change) and entries[0].action == audit.ARCHIVED:
                    oldest, newest = find_batch(store.checked(), entries[0].old).ids
                    image_writer.ask(partial(ImageStore.forget, first=oldest, last=newest))
                if not knows_station or any(isinstance(entry, Change) for entry in entries):
                    if station := recall(store.checked(), "station"):
                        finder.follow(station)
                    knows_station = True
        except PillgateError as error:
            image_writer.ask(ImageStore.make_room)
            parent.send(Failed(error))
            continue
        losses, loss = store.note.losses, store.note.loss
        if losses > known_losses:
            known_losses = losses
            image_writer.ask(image_writer.rescan)
        wanted = image_writer.expect(entries, tablets)
        rejects = list(image_writer.rejects.copy())
        parent.send(Written(first + len(entries), rejects, losses, loss, image_writer.counts))
        for number, judged in wanted.items():
            image_writer.take(number, judged, analysed)


def salvage(store: Store, journal: Pages) -> dict[int, Judged]:
    """Writes what the main process left, and returns the new tablets.

    Passes come first in it, as passing stops when rows wait.
    """
    left, foreseen = read_journal(journal)
    entries = with_defects([*left.values(), *foreseen, Salvaged(time.time())], {}) if left else []
    tablets: dict[int, Judged] = {}
    with _explaining(store.folder):
        try:
            _with_room(store, store.checked)
        except FolderTaken:
            store.move_aside()
        store.unlock_folder()
        for at in range(0, len(entries), SALVAGED_AT_ONCE):
            bundle = entries[at : at + SALVAGED_AT_ONCE]
            tablets |= _with_room(store, partial(store.write, min(left) + at, bundle))
    return tablets


def _with_room(store: Store, work: Callable[[], T]) -> T:
    while True:
        try:
            return work()
        except (sqlite3.OperationalError, OSError):
            if not free_room(store.reserve, ROOM_AT_ONCE):
                raise


@contextmanager
def _explaining(folder: Path) -> Iterator[None]:
    try:
        with explaining(folder):
            yield
    except OSError as error:
        cure = "Check its rights and the disk's free space"
        raise BadInput(f"{error.filename or folder} cannot be used: {error.strerror}. {cure}.") from None


if __name__ == "__main__":
    serve(keep_records, outlives_parent=True)
