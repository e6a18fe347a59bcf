"""Failures that a user can act on. Each message names the cause and the cure."""

import errno
import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

MEMORY_CURE = "Free some memory or raise the process's limit, or use smaller pictures."
# OpenCV's allocator, the C++ library's, and Pillow's decoders.
_SIGNS = ("Insufficient memory", "std::bad_alloc", "out of memory")


class PillgateError(Exception):
    exit_status = 1


class CheckFailed(PillgateError):
    """The input was understood, but the result is not good enough to use."""


class BadInput(PillgateError):
    """A file, key or argument is wrong."""

    exit_status = 2


class SessionEnded(BadInput):
    """The account for which a command was sent is no longer logged in."""


@contextmanager
def naming_camera(name: str) -> Iterator[None]:
    """Says which of several cameras a failure is about. A lone camera has no name."""
    try:
        yield
    except PillgateError as error:
        if name:
            error.args = (f"Camera {name}: {error}",)
        raise


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)


def extra_cure(extra: str) -> str:
    """How to add one of pillgate's extras: with this Python, from the checkout or wheel that was installed.

    pillgate is not on PyPI, so a cure that gave pip the bare name could fetch a stranger's package.
    """
    from importlib.metadata import PackageNotFoundError, distribution  # slow, and every process needs errors

    install = [sys.executable, "-m", "pip", "install"]
    with suppress(PackageNotFoundError, KeyError, ValueError, OSError):
        origin = json.loads(distribution("pillgate").read_text("direct_url.json") or "{}")
        url = urlsplit(origin["url"])
        if url.scheme == "file" and (path := Path(unquote(url.path))).exists():
            editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
            return f"Run: {shlex.join([*install, *editable, f'{path}[{extra}]'])}"
    return f"In a checkout of this version of pillgate, run: {shlex.join([*install, f'.[{extra}]'])}"
