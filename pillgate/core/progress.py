"""How long work reports its progress, without knowing who is watching."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

T = TypeVar("T")
COUNTS_ALOUD = "PILLGATE_PROGRESS"  # in the environment of a command that the console runs


class Progress(Protocol):
    def __call__(self, items: Sequence[T], description: str, /) -> Iterable[T]: ...


def silently(items: Sequence[T], description: str, /) -> Iterable[T]:
    return items


def counted_aloud(items: Sequence[T], description: str, /) -> Iterable[T]:
    """A line on standard error for each hundredth, such as `Teaching... 30/3000`."""
    for done, item in enumerate(items):
        if done % max(1, len(items) // 100) == 0:
            print(f"{description}... {done}/{len(items)}", file=sys.stderr, flush=True)
        yield item


def of_camera(name: str, track: Progress) -> Progress:
    """Says which of several cameras the work is for. A lone camera has no name."""

    def named(items: Sequence[T], description: str, /) -> Iterable[T]:
        return track(items, f"{description} ({name})")

    return named if name else track


@contextmanager
def phase(track: Progress, description: str) -> Iterator[None]:
    """Work that has no steps to count."""
    for _ in track([description], description):
        yield
