"""Recognises a lack of memory, which each library reports in its own way. It imports none of them."""

import errno

MEMORY_CURE = "Free some memory or raise the process's limit, or use smaller pictures."
# OpenCV's allocator, the C++ library's, and Pillow's decoders.
_SIGNS = ("Insufficient memory", "std::bad_alloc", "out of memory")


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)
