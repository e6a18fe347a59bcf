"""Failures that a user can act on. Each message names the cause and the cure."""

import errno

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


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)
