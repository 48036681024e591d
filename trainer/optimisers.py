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
                # Small products are mostly overhead, so matrices of one shape go together.
                alike: dict[torch.Size, list[Tensor]] = {}
                for weight in (p for p in group["params"] if p.grad is not None):
                    alike.setdefault(_lying(weight).shape, []).append(weight)
                for (_, columns), weights in alike.items():
                    updates = orthogonal(torch.stack([self._direction(w) for w in weights]))
                    size = group["lr"] * ADAM_UPDATE_RMS * math.sqrt(columns)
                    for weight, update in zip(weights, updates, strict=True):
                        upright = update if len(update) == len(weight) else update.T
                        weight.mul_(1 - group["lr"] * group["weight_decay"])
                        weight.sub_(upright.reshape(weight.shape), alpha=size)

    def _direction(self, weight: Tensor) -> Tensor:
        assert weight.grad is not None
        if not self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
        return _lying(weight.grad.lerp(momentum, MOMENTUM).to(self.dtype))


def _lying(weight: Tensor) -> Tensor:
    """It as a matrix with no more rows than columns."""
    matrix = weight.flatten(1)
    return matrix.T if len(matrix) > matrix.shape[1] else matrix


def orthogonal(matrices: Tensor) -> Tensor:
    """[count, rows, columns], with the singular values of each brought close to 1."""
    a, b, c = NEWTON_SCHULZ
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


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
