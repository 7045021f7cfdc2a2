"""How a training process takes memory from the system."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def keep_freed_memory() -> None:
    """Have glibc keep up to 256 MB that is freed, for the next step's tensors.

    It would hand them back after each step, and take a page fault for every 4 kB of the next.
    That is a sixth of the time of a small convolutional network.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
