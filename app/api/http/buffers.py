"""Room for a large body, which becomes `bytes` without a copy."""

import ctypes
import io
import mmap
import sys

LARGE_BYTES = 2**23


def enlarged(buffer: io.BytesIO, size: int) -> io.BytesIO:
    """A buffer of exactly `size` bytes that continues where `buffer` ends."""
    larger = io.BytesIO(bytes(size))
    if sys.platform == "linux":
        # Faulting in small pages takes longer than receiving the body. numpy asks the same.
        with larger.getbuffer() as view:
            address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    larger.write(buffer.getbuffer())
    return larger
