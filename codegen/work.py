"""The terms in which chains and streams say what the engine is to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .allocate import Region
from .kernel import VECTOR_BYTES, round_up


@dataclass(frozen=True)
class Address:
    base: Region | int  # a number is the place of one of the caller's buffers among them all
    offset: int

    def __add__(self, more: int) -> Address:
        return Address(self.base, self.offset + more)


@dataclass(frozen=True)
class Move:
    target: Address
    source: Address
    size: int

    def in_vectors(self) -> Move:
        """With the bytes that share its first and last vector, which is much faster."""
        before = self.source.offset % VECTOR_BYTES
        return Move(self.target + -before, self.source + -before, round_up(before + self.size))


@dataclass(frozen=True)
class Work:
    """A move, and then some rows of a layer's output, which may be rows of its halo."""

    layer: int
    rows: range = range(0)
    move: Move | None = None
    # Where a tensor would start, if it is not in its own buffer and these rows were part of it.
    origins: Mapping[int, Address] = field(default_factory=dict)
