"""This process's device and its peers under torchrun, which share one job and stop together."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.distributed as distributed

from liteemg.common.errors import InputError


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def together() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def process_rank() -> int:
    return distributed.get_rank() if together() else 0


@contextmanager
def process_group() -> Iterator[None]:
    """Join the other processes, if torchrun started this one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if (device := best_device()).type == "cuda":
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > (gpus := torch.cuda.device_count()):
            raise InputError(f"Each process needs its own GPU. Pass --nproc-per-node {gpus}.")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def from_first_process(content: bytes) -> bytes:
    """Machines need not share a disk."""
    size = torch.tensor(len(content), device=best_device())
    distributed.broadcast(size, 0)
    data = torch.from_numpy(np.frombuffer(content or bytes(int(size)), np.uint8).copy())
    distributed.broadcast(data := data.to(best_device()), 0)
    return data.cpu().numpy().tobytes()


def gather(value: int) -> list[int]:
    """Each process's value, the first one's first."""
    if not together():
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
