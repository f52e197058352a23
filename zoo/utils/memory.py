"""Return freed memory to the operating system."""

import ctypes
import platform


def trim_heap() -> None:
    """Release glibc's free heap pages. One thread's arena is of no use to the other threads."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
