"""Arrays that need not fit in memory."""

import math
import os
import tempfile

import numpy as np

from randla_ssl.filesystem import write_to_cache
from randla_ssl.preprocessing.cache.session import get_cache_session


def create_scratch_array(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Create an array in an unnamed temporary file, which the system pages out as memory runs short.

    Args:
        shape: The array's shape.
        dtype: Its element type.

    Returns:
        A writable array of zeros.
    """
    size_bytes = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    if size_bytes == 0:
        return np.zeros(shape, dtype)
    directory = get_cache_session().directory

    def allocate_array() -> np.ndarray:
        with tempfile.TemporaryFile(dir=directory) as file:
            # Writing to a mapping on a full disk kills the process; reserving the space raises an error instead.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size_bytes)
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))

    return write_to_cache(allocate_array, size_bytes)
