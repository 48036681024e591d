"""The cross-user model from which every adaptation starts."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from liteemg.common.conditioning import METADATA_KEY, Frozen
from liteemg.common.errors import InputError

from .. import run as files
from ..cache import source_shape
from ..corpus import Dataset, load_corpus
from ..export import LOOSE_TOLERANCE, export_onnx
from ..loop import Schedule, fit
from ..models.gate import Gate
from ..models.liteemg_fm import Framing
from ..models.montage import REACH_CM, MontageModel, Position
from ..run import PAPER_RATE, Architecture, Run
from ..settings import Settings
from ..training import Data, Progress, export_run, prepare, trained_on
from ..windows import evenly
from .episodes import Episodes, Matching
from .voting import score_baselines, score_network

LEARNING_RATES = {"small": 3e-3, "paper": 1e-3}
BATCH = 64


class Recipe(Frozen):
    size: Literal["small", "paper"] = "small"
    window: float = Field(default=0.5, ge=0.1, le=30)
    steps: int = Field(default=1000, ge=1)
    turn: float = Field(default=180.0, ge=0, le=180)  # the most that a band turns, in degrees
    seed: int = Field(default=0, ge=0, lt=2**32)

    def architectures(self, datasets: Sequence[Dataset]) -> list[Architecture]:
        """One for each data set's montage, all at the highest rate."""
        shapes = list(map(source_shape, datasets))
        rate = min(max(rate for rate, _ in shapes), PAPER_RATE)
        return [
            Architecture(
                model=self.size,
                rate=rate,
                channels=channels,
                framing=Framing.plan(rate, self.window),
                positions=positions_of(dataset, channels),
            )
            for dataset, (_, channels) in zip(datasets, shapes, strict=True)
        ]


def positions_of(dataset: Dataset, channels: int) -> tuple[Position, ...]:
    """As listed; or else the ring evenly around the arm, and the others in a ring beyond it."""
    if dataset.positions:
        if len(dataset.positions) != channels:
            raise InputError(f"{dataset.name}: list `positions` for each of {channels} channels.")
        return dataset.positions
    ring = dataset.ring_size(channels)
    rings = (ring, 0.0), (channels - ring, REACH_CM)
    return tuple((360 * n / count, distance) for count, distance in rings for n in range(count))


def fit_base(
    architectures: Sequence[Architecture],
    data: Sequence[Data],
    recipe: Recipe,
    progress: Progress,
    checkpoint: Path | None = None,
) -> list[Run]:
    """Train one encoder on every training side, and return a run for each montage."""
    torch.manual_seed(recipe.seed)
    models, sources = [], []
    for architecture, part in zip(architectures, data, strict=True):
        classes = len(set(part.training.targets))
        models.append(
            MontageModel(classes, recipe.size, architecture.framing, architecture.positions)
        )
        sources.append(Episodes(part.training, architecture.positions, recipe.turn))

    def batches(rng: np.random.Generator, step: int, size: int) -> Sequence[Any]:
        source = step % len(sources)
        return np.array(source), *sources[source].draw(rng, size)

    schedule = Schedule(recipe.steps, BATCH, LEARNING_RATES[recipe.size], recipe.seed)
    for step, loss in fit(Matching(models), batches, schedule, checkpoint):
        progress(f"training, loss {loss:.3f}", step, recipe.steps)
    for model in models[1:]:
        model.encoder.load_state_dict(models[0].encoder.state_dict())
    return [
        Run(model.cpu().eval(), architecture, part.metadata, trained_on(data))
        for model, architecture, part in zip(models, architectures, data, strict=True)
    ]


def train_base(
    corpus: Path | str,
    folder: Path | str,
    recipe: Recipe,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
) -> dict[Path, dict[str, Any]]:
    """Train one encoder on every data set of a corpus, and return each run's metrics by folder.

    With several data sets, each montage is exported as a run of its own in `folder`/NAME.
    """
    datasets, folder = load_corpus(corpus), Path(folder)
    if odd := [d.name for d in datasets if d.name.startswith(".") or Path(d.name).name != d.name]:
        raise InputError(f"The data set {odd[0]!r} cannot name a folder. Rename it.")
    architectures = recipe.architectures(datasets)
    data = [prepare(d, a, Settings()) for d, a in zip(datasets, architectures, strict=True)]
    folders = [folder / d.name if len(datasets) > 1 else folder for d in datasets]
    job = describe(recipe, datasets, [part.training.trials for part in data])
    results = {}
    with ExitStack() as claims:
        places = {
            each: claims.enter_context(files.claiming(each, job, overwrite))
            for each in dict.fromkeys([folder, *folders])
        }
        runs = fit_base(architectures, data, recipe, progress, places[folder] / files.CHECKPOINT)
        progress("exporting", 0, 0)
        for run, part, each in zip(runs, data, folders, strict=True):
            scores = {"none": score_network(run, part.test)}
            scores |= score_baselines(run, part.training, part.test)
            facts = {"steps": recipe.steps, "split": part.split.model_dump(), "scores": scores}
            results[each] = write_run(run, part, places[each], facts)
    return results


def describe(
    settings: Frozen, datasets: Sequence[Dataset], trials: Sequence[pd.DataFrame]
) -> dict[str, Any]:
    """Everything that decides a result, for a folder to be resumed by the same job alone."""
    # The trials' identities stand for the samples, wherever they lie and however they are spelt.
    described = [d.model_dump_json(exclude={"folder", "decimal"}) for d in datasets] + [
        t.to_csv() for t in trials
    ]
    return settings.model_dump() | {"data": hashlib.sha256("".join(described).encode()).hexdigest()}


def write_run(run: Run, data: Data, folder: Path, facts: dict[str, Any]) -> dict[str, Any]:
    """Write what `liteemg train` does, and the encoder alone for enrolment on a device."""
    assert run.metadata and not isinstance(run.model, Gate)
    run.save(folder)
    error = export_run(run, run.metadata, data, folder)
    probes = data.training.cut(*evenly(data.training.tile(), 8))
    metadata = {METADATA_KEY: run.metadata.model_dump_json()}
    export_onnx(
        run.model.encoder, probes, folder / files.EMBEDDING, metadata, "embedding", LOOSE_TOLERANCE
    )
    metrics = run.summary() | {
        "classes": run.metadata.classes,
        "onnx_error": error,
        "notes": data.notes,
        **facts,
    }
    files.write_json(folder / files.METRICS, metrics)
    return metrics
