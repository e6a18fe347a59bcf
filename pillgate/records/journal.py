"""What the recorder must still write if the main process ends, kept in memory that outlives that process."""

import os
import pickle
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from pillgate.records.entries import Entry, Judged

Pages = tuple[int, int]
_Item = tuple[int | None, Entry]  # with the entry's number in this run, unless it is only foreseen


class Journal:
    """The main loop's end. It writes on two pages in turn, so that one can be wiped while the other holds."""

    def __init__(self) -> None:
        self.pages: Pages = os.memfd_create("pillgate-journal"), os.memfd_create("pillgate-journal")
        self._page, self._spare = self.pages
        self._entries = self._spare_ends_at = 0
        self._foreseen: dict[int, Judged] = {}

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Judged):
            self._foreseen.pop(entry.tablet, None)
        self._write((self._entries, entry))
        self._entries += 1

    def foresee(self, judged: Judged) -> None:
        """This row stands unless another is added for its tablet."""
        self._foreseen[judged.tablet] = judged
        self._write((None, judged))

    def forget(self, written: int) -> None:
        """So many entries are on disk. One always stays, to number what follows."""
        if written > self._spare_ends_at:
            os.ftruncate(self._spare, 0)
            os.lseek(self._spare, 0, os.SEEK_SET)
            self._page, self._spare, self._spare_ends_at = self._spare, self._page, self._entries
            for judged in self._foreseen.values():
                self._write((None, judged))

    def _write(self, item: _Item) -> None:
        os.write(self._page, pickle.dumps(item))

    def close(self) -> None:
        for page in self.pages:
            os.close(page)


def read_journal(pages: Pages) -> tuple[dict[int, Entry], list[Judged]]:
    """Its entries by their numbers, in order, and the foreseen rows that stand."""
    entries: dict[int, Entry] = {}
    foreseen: dict[int, Judged] = {}
    for number, entry in chain.from_iterable(map(_items, pages)):
        if number is not None:
            entries[number] = entry
        elif isinstance(entry, Judged) and (entry.tablet not in foreseen or entry.row.verdict != "reject"):
            foreseen[entry.tablet] = entry  # a neighbour's own pass is the later news, on whichever page
    settled = {entry.tablet for entry in entries.values() if isinstance(entry, Judged)}
    return dict(sorted(entries.items())), [row for tablet, row in foreseen.items() if tablet not in settled]


def _items(page: int) -> Iterator[_Item]:
    # A kill can cut the last one short. Nothing has relied on that one yet.
    with os.fdopen(page, "rb", closefd=False) as file, suppress(EOFError, pickle.UnpicklingError):
        file.seek(0)
        while True:
            yield pickle.load(file)
