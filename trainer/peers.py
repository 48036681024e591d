"""Under torchrun, every process must have the same job, and all go on or stop together."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as distributed

from liteemg.common.errors import InputError

from .loop import best_device


def gather(value: int) -> list[int]:
    """Each process's value, the first one's first."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    own = torch.tensor([int(value)], device=best_device())
    values = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
    distributed.all_gather(values, own)
    return [int(each) for each in values]


def require_same(description: str) -> None:
    """Or one machine's stale corpus could train on what the first one tests."""
    digest = hashlib.sha256(description.encode()).digest()
    if len(set(gather(int.from_bytes(digest[:7])))) > 1:
        raise InputError(
            "The processes differ in their options or recordings. "
            "Give every machine the same version, command and corpus."
        )


@contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails in one process, the others stop too, and not on a broken connection."""
    passed = False
    try:
        yield
        passed = True
    finally:
        everyone = gather(passed)
    if not all(everyone):
        raise InputError(f"Process {everyone.index(False)} could not start. See its message.")
