"""How long work reports its progress, without knowing who is watching."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Sequence[T], description: str, /) -> Iterable[T]: ...


def silently(items: Sequence[T], description: str, /) -> Iterable[T]:
    return items


@contextmanager
def phase(track: Progress, description: str) -> Iterator[None]:
    """Work that has no steps to count."""
    for _ in track([description], description):
        yield
