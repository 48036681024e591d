"""What a kernel may assume about memory, and what the compiler needs to know about a kernel.

Every kernel is `void NAME(const liteemg_call *call)`; templates/model/call.h.j2 defines the call.
"""

from dataclasses import dataclass
from typing import NamedTuple

VECTOR_BYTES = 16
LANES = 16


def round_up(count: int, multiple: int = VECTOR_BYTES) -> int:
    return -(-count // multiple) * multiple


class Shape(NamedTuple):
    rows: int
    columns: int
    channels: int

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.channels


@dataclass(frozen=True)
class Halo:
    """Pixels round a tensor. The engine fills them with the stored form of a real 0."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


@dataclass(frozen=True)
class Reach:
    """Output row r reads `size` input rows, from row r * stride - halo.top."""

    stride: int = 1
    size: int = 1
    halo: Halo = Halo()

    def rows_read(self, output: range) -> range:
        first, last = (row * self.stride - self.halo.top for row in (output[0], output[-1]))
        return range(first, last + self.size)


@dataclass(frozen=True)
class Layout:
    """How a tensor lies in memory: channels, then columns, then rows.

    Unless it is packed, each pixel is aligned and has room for a multiple of 16 channels. The
    spare ones hold junk: a kernel may write them, and its results must not depend on them.
    A kernel writes no halo. Rows are `row_bytes` apart, which a halo can make more than a row.
    """

    shape: Shape
    bits: int
    packed: bool = False
    halo: Halo = Halo()

    @property
    def item_bytes(self) -> int:
        return self.bits // 8

    @property
    def c_type(self) -> str:
        return "float" if self.bits == 32 else f"int{self.bits}_t"

    @property
    def pitch(self) -> int:
        """Elements from one pixel to the next."""
        return self.shape.channels if self.packed else round_up(self.shape.channels, LANES)

    @property
    def pixel_bytes(self) -> int:
        return self.pitch * self.item_bytes

    @property
    def row_bytes(self) -> int:
        return (self.halo.left + self.shape.columns + self.halo.right) * self.pixel_bytes

    def row_start(self, row: int) -> int:
        """Bytes from the start of the tensor to that of a row, both with their halos."""
        return (self.halo.top + row) * self.row_bytes

    @property
    def padded_rows(self) -> range:
        return range(-self.halo.top, self.shape.rows + self.halo.bottom)

    @property
    def slack_bytes(self) -> int:
        """Unaligned rows start anywhere in a vector, and are read a vector past their end."""
        return 3 * VECTOR_BYTES if self.packed else 0


@dataclass(frozen=True)
class Kernel:
    """Code for one layer. Layers whose rendered code is the same share one function.

    templates/kernels/TEMPLATE.c.j2 is the portable C, and TEMPLATE.S.j2 its PIE twin; without one,
    the C runs on the chip too. TEMPLATE.driver.c.j2, if there is one, is built for both, and calls
    functions that the twins define. Each gets `name`, which all its symbols must start with,
    `k`, the parameters, `inputs` and `output`, the layouts.
    """

    template: str
    label: str  # an identifier that says what it does, such as conv3x3_s8
    parameters: object = None  # a frozen dataclass
    constants: bytes = b""  # at a 16-byte boundary, in SRAM or behind the cache
    scratch_bytes: int = 0  # aligned SRAM for each core, which keeps nothing from call to call
    # Equal parts of `constants` that can be run one at a time, while the next is fetched.
    blocks: int = 1
    cycles: int = 0  # an estimate for the whole layer, to choose between plans; 0 leaves a guess
