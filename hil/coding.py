"""Decode what firmware/app/liteemg_coding.h describes."""

import numpy as np

from liteemg.codegen.encoding import Array

BLOCK_COUNTS = 128
_VERBATIM = 16


def decode(data: bytes, sizes: list[int]) -> list[Array]:
    """The counts of blocks that follow one another. Raises ValueError if they do not fit `data`."""
    bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
    ones = np.flatnonzero(bits)
    blocks, start = [], 0
    for size in sizes:
        if start + 3 > len(data) or data[start] > _VERBATIM or not 0 < size <= BLOCK_COUNTS:
            raise ValueError("a block has no sound header")
        k, first = data[start], int.from_bytes(data[start + 1 : start + 3], "little")
        end = 8 * (start + 3) + k * (size - 1)
        steps = bits[8 * (start + 3) : end].reshape(size - 1, k) @ (1 << np.arange(k))
        if k != _VERBATIM and size > 1:
            stops = ones[np.searchsorted(ones, end) :][: size - 1].reshape(size - 1)
            steps |= (np.diff(stops, prepend=end - 1) - 1) << k
            end = int(stops[-1]) + 1
        blocks.append(np.cumsum([first, *(steps >> 1 ^ -(steps & 1))]).astype(np.int16))
        start = -(-end // 8)
    if start != len(data):
        raise ValueError("bytes follow the last block")
    return blocks
