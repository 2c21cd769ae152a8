"""A checksum of arrays, for stored files and as the digest of a data set."""

import zlib
from collections.abc import Mapping

import numpy as np


def compute_checksum(arrays: Mapping[str, np.ndarray], text: str = "") -> str:
    value = zlib.crc32(text.encode())
    for name in sorted(arrays):
        value = zlib.crc32(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data, value)
    return f"{value:08x}"
