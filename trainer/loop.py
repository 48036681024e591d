"""The one training loop: any objective, on a CPU, a GPU or under torchrun, resumable at will."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from numpy.typing import NDArray
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import Optimizer

from liteemg.common.errors import InputError
from liteemg.common.heap import keep_freed_memory

from .optimisers import make_optimisers
from .peers import best_device, from_first_process, process_rank, together
from .storage import load_tensors, save_tensors

type Batches = Callable[[np.random.Generator, int, int], Sequence[NDArray[Any]]]  # rng, step, size


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up and a cosine decay."""

    steps: int
    batch: int  # over all processes
    learning_rate: float
    seed: int = 0
    muon: bool = True  # or else AdamW alone
    weight_decay: float = 0.01
    warm_up: float = 0.1
    clip: float = 1.0
    rate_scales: Mapping[str, float] = field(default_factory=dict)  # by a parameter name's prefix
    save_seconds: float = 20.0

    def rate_at(self, step: int) -> float:
        rising = (step + 1) / max(self.warm_up * self.steps, 1)
        falling = (step / self.steps - self.warm_up) / (1 - self.warm_up)
        return self.learning_rate * min(rising, (1 + math.cos(math.pi * max(falling, 0))) / 2)


def fit(
    objective: nn.Module, batches: Batches, schedule: Schedule, checkpoint: Path | None = None
) -> Iterator[tuple[int, float]]:
    """Minimise `objective(*batch)`, and yield the steps done and the loss after each step.

    Between steps the caller may evaluate, or stop early. All chance in a step comes from the
    seed and the step's number, so a resumed run ends with the weights of an unbroken one.
    """
    rank, processes = process_rank(), distributed.get_world_size() if together() else 1
    device = best_device()
    objective.to(device)
    dtype = torch.bfloat16 if _has_bfloat16(device) else torch.float32
    muon = dtype if schedule.muon else None
    optimisers = make_optimisers(objective, schedule.weight_decay, schedule.rate_scales, muon)
    done = _restore(checkpoint, objective, optimisers) if checkpoint else 0
    model = nn.parallel.DistributedDataParallel(objective) if together() else objective
    saved = time.monotonic()
    keep_freed_memory()

    for step in range(done, schedule.steps):
        rng = np.random.default_rng([schedule.seed, step, rank])
        torch.manual_seed(rng.integers(2**63))
        arrays = batches(rng, step, math.ceil(schedule.batch / processes))
        _start_training(objective)
        with _arithmetic(device, dtype):
            loss = model(*(torch.from_numpy(array).to(device) for array in arrays))
        objective.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(objective.parameters(), schedule.clip, foreach=True)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = schedule.rate_at(step) * group["scale"]
            optimiser.step()

        if not math.isfinite(loss.item()):
            raise InputError(f"Training diverged at step {step + 1}. Lower the learning rate.")
        due = step + 1 == schedule.steps or time.monotonic() - saved > schedule.save_seconds
        if checkpoint and due and rank == 0:
            _save(checkpoint, objective, optimisers, step + 1)
            saved = time.monotonic()
        yield step + 1, loss.item()


@contextmanager
def _arithmetic(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    halved = dtype == torch.bfloat16
    # On a CPU, the fused attention's bfloat16 gradient takes several times as long as the plain.
    plain = sdpa_kernel(SDPBackend.MATH) if halved and device.type == "cpu" else nullcontext()
    with plain, torch.autocast(device.type, torch.bfloat16, enabled=halved):
        yield


def _start_training(module: nn.Module) -> None:
    """A frozen part keeps its batch statistics too."""
    module.train()
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d) and not part.weight.requires_grad:
            part.eval()


def _save(path: Path, objective: nn.Module, optimisers: list[Optimizer], step: int) -> None:
    tensors = {f"model/{name}": value for name, value in objective.state_dict().items()}
    for optimiser in optimisers:
        for index, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"{type(optimiser).__name__}.{index}/{n}": v for n, v in moments.items()}
    save_tensors(path, tensors, {"step": step})


def _restore(path: Path, objective: nn.Module, optimisers: list[Optimizer]) -> int:
    content = path.read_bytes() if process_rank() == 0 and path.exists() else b""
    if together():
        content = from_first_process(content)
    if not content:
        return 0
    tensors, facts = load_tensors(path, content)
    owners: dict[str, dict[str, torch.Tensor]] = {}
    for key, value in tensors.items():
        owner, name = key.split("/")
        owners.setdefault(owner, {})[name] = value
    objective.load_state_dict(owners.pop("model"))
    for optimiser in optimisers:
        prefix = f"{type(optimiser).__name__}."
        moments = {
            int(k.removeprefix(prefix)): v for k, v in owners.items() if k.startswith(prefix)
        }
        optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
    return int(facts["step"])


def _has_bfloat16(device: torch.device) -> bool:
    """Only where the hardware has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
