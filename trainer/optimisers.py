"""Muon for weight matrices, and AdamW for everything else."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Jordan et al., 2024
ADAM_UPDATE_RMS = 0.2  # scaled to this, Muon shares AdamW's learning rate
NARROWEST_MATRIX = 16


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made orthogonal. PyTorch's own takes no convolutions."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.dtype = dtype

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for group in self.param_groups:
                for weight in (p for p in group["params"] if p.grad is not None):
                    state = self.state[weight]
                    momentum = state.setdefault("momentum", torch.zeros_like(weight))
                    momentum.lerp_(weight.grad, 1 - MOMENTUM)
                    update = orthogonal(
                        weight.grad.lerp(momentum, MOMENTUM).flatten(1).to(self.dtype)
                    )
                    size = group["lr"] * ADAM_UPDATE_RMS * math.sqrt(max(update.shape))
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape), alpha=size)


def orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought close to 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonal(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def make_optimisers(
    model: nn.Module, weight_decay: float, scales: Mapping[str, float], muon: torch.dtype | None
) -> list[torch.optim.Optimizer]:
    """Each group's `scale` multiplies the learning rate. Without `muon`, AdamW takes all."""
    groups: dict[tuple[bool, float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            matrix = name.endswith("weight") and parameter.ndim > 1
            wide = matrix and min(parameter.flatten(1).shape) >= NARROWEST_MATRIX
            scale = math.prod(s for prefix, s in scales.items() if name.startswith(prefix))
            key = bool(muon and wide), scale, weight_decay * matrix
            groups.setdefault(key, []).append(parameter)
    plain, orthogonalised = (
        [
            {"params": p, "scale": k[1], "weight_decay": k[2]}
            for k, p in groups.items()
            if k[0] == side
        ]
        for side in (False, True)
    )
    adam = torch.optim.AdamW(plain, betas=(0.9, 0.95), fused=True)
    return [adam, Muon(orthogonalised, muon)] if muon and orthogonalised else [adam]
