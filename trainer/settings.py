"""What a training run can be told. None leaves a choice to the model, the preset or the data."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from liteemg.common.conditioning import Frozen
from liteemg.common.errors import InputError

from .corpus import Group, Ids, Split

ModelName = Literal["small", "paper", "gate"]

# Steps and peak learning rate.
DEFAULTS = {
    "small": (5000, 3e-3),
    "paper": (4000, 1e-3),
    "gate": (1000, 3e-3),
    "probe": (1000, 3e-3),
}


class Settings(Frozen):
    model: ModelName | None = None
    preset: Literal["standard", "control", "paper"] = "standard"
    pretrain: bool = False
    start: Path | None = None  # the run whose encoder this one starts from
    adapt: Literal["full", "probe", "prototype"] = "full"
    dataset: str | None = None
    by: Group | None = None  # these three change the split of each data set
    train: Ids | None = None
    test: Ids | None = None
    window: float | None = Field(default=None, ge=0.1, le=30)
    rate: float | None = Field(default=None, ge=50, le=10_000)
    depth: int | None = Field(default=None, ge=1, le=24)
    mask_ratio: float = Field(default=0.5, gt=0, lt=1)
    label_fraction: float = Field(default=1.0, gt=0, le=1)
    steps: int | None = Field(default=None, ge=1)
    batch: int = Field(default=64, ge=2)
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    augment: bool = True
    seed: int = Field(default=0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.adapt != "full" and not self.start:
            raise InputError(f"--adapt {self.adapt} needs a trained encoder. Give --from RUN.")
        if self.model == "gate" and (self.start or self.pretrain or self.depth):
            raise InputError("The gate has no transformer to pretrain, inherit or deepen.")
        return self

    @property
    def seconds(self) -> float:
        return self.window or (0.5 if self.preset == "control" else 3.0)

    def split_of(self, usual: Split) -> Split:
        by = self.by or usual.by
        if by == usual.by and not (self.train or self.test):
            return usual
        return Split(by=by, train=self.train or (), test=self.test or ())
