"""Spare large arrays the page faults of fresh memory."""


def keep_freed_memory() -> None:
    """Once it has freed so large a block, glibc keeps smaller ones for reuse; see mallopt(3)."""
    bytes(30 << 20)
