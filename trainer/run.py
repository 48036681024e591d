"""A run's folder: what it holds, and the trained model in it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from liteemg.common.conditioning import Frozen, Metadata
from liteemg.common.documents import require_format
from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from .models.gate import GATE_CHANNELS, GATE_RATE, Gate
from .models.liteemg_fm import PAPER_FLOOR, PAPER_FRAMING, Framing, LiteEmgFm
from .models.montage import MontageModel, Position
from .settings import ModelName, Settings
from .storage import FORMAT, load_tensors, save_tensors

JOB, CHECKPOINT, WEIGHTS = "run.json", "checkpoint.safetensors", "model.safetensors"
ONNX, CALIBRATION, TEST, METRICS = "model.onnx", "calibration.npz", "test.npz", "metrics.json"
EMBEDDING, ESTIMATOR = "embedding.onnx", "estimator.safetensors"
RESULTS = (CHECKPOINT, WEIGHTS, ESTIMATOR, ONNX, EMBEDDING, CALIBRATION, TEST, METRICS)
REPLACEMENT = ".replacement"  # the folder of a run that will overwrite the one around it
PAPER_RATE, PAPER_CHANNELS = 2000.0, 10

type Network = Gate | LiteEmgFm | MontageModel


class Architecture(Frozen):
    model: ModelName
    rate: float
    channels: int
    framing: Framing
    depth: int = 2
    hidden: tuple[int, ...] = (256, 128)
    shortcut: bool = False
    positions: tuple[Position, ...] = ()  # given for the montage-agnostic encoder alone

    @classmethod
    def plan(cls, settings: Settings, source_rate: float, channels: int) -> Architecture:
        """Fit the model to the data: empty bins and channels cost time and teach nothing."""
        model = settings.model or ("paper" if settings.preset == "paper" else "small")
        if model == "gate":
            rate, channels = settings.rate or GATE_RATE, min(channels, GATE_CHANNELS)
            framing = replace(PAPER_FRAMING, samples=max(round(rate * settings.seconds), 8))
        elif settings.preset == "paper":
            rate, channels = settings.rate or PAPER_RATE, PAPER_CHANNELS
            framing = replace(Framing.plan(rate, settings.seconds), floor=PAPER_FLOOR)
        else:
            rate = settings.rate or min(source_rate, PAPER_RATE)
            channels, framing = min(channels, PAPER_CHANNELS), Framing.plan(rate, settings.seconds)
        depth = settings.depth or 2
        return cls(model=model, rate=rate, channels=channels, framing=framing, depth=depth)

    @property
    def window(self) -> tuple[int, int]:
        return self.channels, self.framing.samples

    def build(self, classes: int) -> Network:
        if self.model == "gate":
            return Gate(self.channels)
        if self.positions:
            return MontageModel(classes, self.model, self.framing, self.positions)
        return LiteEmgFm(
            classes, self.model, self.channels, self.framing, self.depth, self.hidden, self.shortcut
        )


@dataclass(frozen=True)
class Run:
    model: Network
    architecture: Architecture
    metadata: Metadata | None  # None after pretraining, which leaves the head untrained
    trained_on: frozenset[str]  # the identity of each trial that shaped the weights

    def summary(self) -> dict[str, Any]:
        """How metrics.json starts."""
        return {
            "format": FORMAT,
            "window": self.architecture.window,
            "rate": self.architecture.rate,
            "parameters": sum(parameter.numel() for parameter in self.model.parameters()),
        }

    def save(self, folder: Path) -> None:
        facts = {
            "architecture": self.architecture.model_dump(),
            "metadata": self.metadata and self.metadata.model_dump(),
            "trained_on": sorted(self.trained_on),
        }
        save_tensors(folder / WEIGHTS, self.model.state_dict(), facts)


def load_run(folder: Path | str) -> Run:
    """Load the model of a finished run, ready to evaluate on the CPU."""
    folder = Path(folder)
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"{folder} has no {WEIGHTS}. Give the folder of a finished training run.")
    tensors, facts = load_tensors(folder / WEIGHTS)
    architecture = Architecture.model_validate(facts["architecture"])
    metadata = Metadata.model_validate(facts["metadata"]) if facts["metadata"] else None
    with torch.random.fork_rng([]):
        model = architecture.build(len(metadata.classes) if metadata else 1)
    model.load_state_dict(tensors)
    return Run(model.eval(), architecture, metadata, frozenset(facts["trained_on"]))


def load_classifier(folder: Path | str) -> tuple[Network, Metadata]:
    run = load_run(folder)
    if run.metadata is None:
        raise InputError(f"{folder} is only pretrained. Give it classes with `train --from`.")
    return run.model, run.metadata


@contextmanager
def claiming(folder: Path, job: dict[str, Any], overwrite: bool) -> Iterator[Path]:
    """Yield the place for a job's results, with a checkpoint only if that very job wrote it.

    A run that is to be overwritten stays whole until the block ends well.
    """
    job = {"format": FORMAT, **job}
    held, earlier = [name for name in RESULTS if (folder / name).exists()], _job_in(folder)
    if held and not earlier:
        raise InputError(f"{folder / held[0]} is not from a run. Choose a new folder.")
    changed = _changes(job, earlier)
    if held and changed and not overwrite:
        require_format(earlier, FORMAT, folder / JOB)
        raise InputError(
            f"{folder} holds another run (it differs in {', '.join(changed[:4])}). "
            "Choose a new folder, or pass --overwrite."
        )
    if not (held and overwrite) or (held == [CHECKPOINT] and not changed):
        write_json(folder / JOB, job)
        yield folder
        return
    replacement = folder / REPLACEMENT
    if replacement.exists() and _changes(job, _job_in(replacement)):
        shutil.rmtree(replacement)
    write_json(replacement / JOB, job)
    yield replacement
    for name in held:
        (folder / name).unlink()
    for path in filter(Path.is_file, list(replacement.iterdir())):
        path.replace(folder / path.name)
    shutil.rmtree(replacement)


def metrics_of_other_recipe(folder: Path, job: dict[str, Any]) -> dict[str, Any] | None:
    """Those of this very job, if another version's recipe has finished it."""
    if _changes(job, _job_in(folder)) == ["recipe"] and (folder / METRICS).is_file():
        return dict(json.loads((folder / METRICS).read_bytes()))
    return None


def _changes(job: dict[str, Any], earlier: dict[str, Any]) -> list[str]:
    job = json.loads(json.dumps({"format": FORMAT, **job}))
    return [key for key in job if key not in earlier or earlier[key] != job[key]]


def _job_in(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / JOB).read_bytes()))
    except OSError, TypeError, ValueError:
        return {}


def write_json(path: Path, content: object) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1) + "\n")
