"""A network with the scales of its inputs: trained with early stopping, adapted, stored."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from liteemg.common.conditioning import Frozen
from liteemg.common.errors import InputError

from ..evaluation import outputs
from ..loop import Schedule, fit
from ..models.gait import HEAD_WIDTH, GaitLstm, GaitTransformer
from ..recording import Floats
from ..run import ESTIMATOR
from ..storage import FORMAT, load_tensors, save_tensors
from ..training import Progress
from .cycles import Cycles

VALIDATION_SHARE = 0.2
ADAPTATION_STEPS, ADAPTATION_RATE = 40, 5e-5


class Recipe(Frozen):
    model: Literal["geglu", "transformer", "lstm", "cnn-lstm"] = "geglu"
    width: int = Field(default=128, ge=HEAD_WIDTH, le=1024, multiple_of=HEAD_WIDTH)
    epochs: int = Field(default=1000, ge=1)
    patience: int = Field(default=50, ge=1)
    batch: int = Field(default=128, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def recurrent(self) -> bool:
        return self.model.endswith("lstm")


class Description(Frozen):
    """What travels with the network. Its input is (imu - mean) * scale, as [steps, inputs]."""

    format: int = FORMAT
    recipe: Recipe
    steps: int
    inputs: tuple[str, ...]
    muscles: tuple[str, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]

    def build(self) -> nn.Module:
        recipe, ends = self.recipe, (len(self.inputs), len(self.muscles))
        if recipe.recurrent:
            return GaitLstm(*ends, recipe.width, convolutions=recipe.model == "cnn-lstm")
        return GaitTransformer(*ends, self.steps, recipe.width, gated=recipe.model == "geglu")


class Steady(Schedule):
    """One rate throughout, since early stopping does not know the last step."""

    def rate_at(self, step: int) -> float:
        return self.learning_rate


class SquaredError(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, imu: Tensor, emg: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.model(imu).float(), emg)


@dataclass(frozen=True)
class Estimator:
    model: nn.Module
    description: Description
    trained_on: frozenset[str]  # the identity of each cycle that shaped the weights

    def normalise(self, cycles: Cycles) -> Floats:
        known = self.description
        found = tuple(cycles.inputs), tuple(cycles.muscles), cycles.imu.shape[1]
        if found != (known.inputs, known.muscles, known.steps):
            raise InputError(
                "The cycles have other columns than the model. List the same, in order."
            )
        mean, scale = np.array([known.mean, known.scale], np.float32)
        normalised: Floats = (cycles.imu - mean) * scale
        return normalised

    def estimate(self, cycles: Cycles) -> Floats:
        x = self.normalise(cycles)
        return np.concatenate([outputs(self.model, x[n : n + 64]) for n in range(0, len(x), 64)])

    def descend(self, cycles: Cycles, steps: int, rate: float) -> Iterator[tuple[int, float]]:
        """AdamW for the transformers and Adam for the others, with the norm clipped at 1."""
        recipe, x = self.description.recipe, self.normalise(cycles)

        def batches(rng: np.random.Generator, _step: int, size: int) -> tuple[Floats, Floats]:
            rows = rng.choice(len(x), min(size, len(x)), replace=False)
            return x[rows], cycles.emg[rows]

        decay = 0.0 if recipe.recurrent else 0.01
        schedule = Steady(
            steps, recipe.batch, rate, recipe.seed, muon=False, weight_decay=decay, clip=1.0
        )
        return fit(SquaredError(self.model), batches, schedule)

    def adapted(self, calibration: Cycles) -> Estimator:
        """A copy with every weight tuned to a few cycles of one person."""
        seen = self.trained_on | set(calibration.identities())
        tuned = replace(self, model=copy.deepcopy(self.model), trained_on=seen)
        for _ in tuned.descend(calibration, ADAPTATION_STEPS, ADAPTATION_RATE):
            pass
        return tuned

    def require_unseen(self, test: Cycles) -> None:
        if seen := len(self.trained_on.intersection(test.identities())):
            raise InputError(f"The model learnt from {seen} of the test cycles. Test on others.")

    def save(self, folder: Path) -> None:
        facts = {
            "description": self.description.model_dump(),
            "trained_on": sorted(self.trained_on),
        }
        save_tensors(folder / ESTIMATOR, self.model.state_dict(), facts)


def load_estimator(folder: Path) -> Estimator:
    if not (folder / ESTIMATOR).is_file():
        raise InputError(f"{folder} has no {ESTIMATOR}. Give the folder of `liteemg imu train`.")
    tensors, facts = load_tensors(folder / ESTIMATOR)
    description = Description.model_validate(facts["description"])
    model = description.build()
    model.load_state_dict(tensors)
    return Estimator(model.eval(), description, frozenset(facts["trained_on"]))


def fit_estimator(
    pool: Cycles, recipe: Recipe, progress: Progress
) -> tuple[Estimator, list[float]]:
    """Return the weights that did best on a random fifth of `pool`, and its loss by epoch."""
    if len(pool) < 2:
        raise InputError("Training needs two cycles or more. Record a longer walk.")
    order = np.random.default_rng(recipe.seed).permutation(len(pool))
    held = math.ceil(VALIDATION_SHARE * len(pool))
    validation, training = pool[order[:held]], pool[order[held:]]
    deviation = training.imu.std((0, 1), np.float64)
    description = Description(
        recipe=recipe,
        steps=pool.imu.shape[1],
        inputs=pool.inputs.tolist(),
        muscles=pool.muscles.tolist(),
        mean=training.imu.mean((0, 1), np.float64).tolist(),
        scale=np.divide(1, deviation, np.zeros_like(deviation), where=deviation > 0).tolist(),
    )
    torch.manual_seed(recipe.seed)
    estimator = Estimator(description.build(), description, frozenset(pool.identities()))

    epoch, losses = math.ceil(len(training) / recipe.batch), []
    for step, _ in estimator.descend(
        training, recipe.epochs * epoch, 1e-3 if recipe.recurrent else 3e-4
    ):
        if step % epoch == 0:
            losses.append(float(np.square(estimator.estimate(validation) - validation.emg).mean()))
            progress(f"training, validation loss {losses[-1]:.4f}", len(losses), recipe.epochs)
            stale = len(losses) - 1 - np.argmin(losses)
            if not stale:
                best = copy.deepcopy(estimator.model.state_dict())
            elif stale >= recipe.patience:
                break
    estimator.model.load_state_dict(best)
    return estimator, losses
