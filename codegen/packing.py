"""Store 7-bit weights in 7 bits. templates/model/unpack.c.j2 undoes it, into PSRAM, at start-up.

The format is a bit for each 64-byte line, and then the lines. A line whose bit is set has only
bytes from -64 to 63, and takes 56: the top bits of those hold the last 8.
"""

import numpy as np

from .kernel import round_up

LINE_BYTES, PACKED_LINE_BYTES = 64, 56


def pack(data: bytes) -> bytes:
    padded = data.ljust(round_up(len(data), LINE_BYTES), b"\0")
    lines = np.frombuffer(padded, np.int8).reshape(-1, LINE_BYTES)
    narrow = (lines.min(axis=1) >= -64) & (lines.max(axis=1) < 64)
    stored = lines.view(np.uint8).copy()
    rows = stored[narrow].reshape(-1, 8, 8)
    spread = rows[:, 7:] >> np.arange(7, dtype=np.uint8)[:, None] << 7
    stored[narrow, :PACKED_LINE_BYTES] = (rows[:, :7] & 0x7F | spread).reshape(
        -1, PACKED_LINE_BYTES
    )
    used = ~narrow[:, None] | (np.arange(LINE_BYTES) < PACKED_LINE_BYTES)
    flags = np.packbits(narrow, bitorder="little").tobytes()
    return flags.ljust(round_up(len(flags)), b"\0") + bytes(stored[used])
