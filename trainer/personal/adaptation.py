"""From a run and one person's recordings to that person's run."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field

from liteemg.common.conditioning import Frozen, Metadata
from liteemg.common.errors import InputError

from .. import run as files
from ..cache import Signals, load_signals
from ..corpus import Dataset, Id, Ids, Split, choose_subject, load_datasets
from ..models.gate import Gate
from ..prediction import LARGEST_GAIN
from ..readers.sheet import Choices
from ..recording import REST, natural
from ..run import Run
from ..settings import Settings
from ..splits import labelled, select, split_trials
from ..training import Data, choose_datasets
from ..windows import fit_conditioning
from .base import describe, positions_of, write_run
from .strategies import STEPS, Strategy, adapt_run, windows_for
from .voting import score_baselines, score_network


class Calibration(Frozen):
    strategy: Strategy = "prototype"
    dataset: str | None = None
    subject: Id | None = None
    train: Ids | None = None  # repetitions; all of them, if neither side is listed
    test: Ids | None = None
    steps: int = Field(default=STEPS, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)


def adapt(
    start: Path | str,
    recordings: Path | str,
    folder: Path | str,
    settings: Calibration,
    choices: Choices | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Adapt the run in `start`, write the result as a run in `folder`, and return its metrics.

    `recordings` is a corpus in TOML, or a file or a pattern of files that `choices` describes.
    """
    start, recordings, folder = Path(start), Path(recordings), Path(folder)
    base = files.load_run(start)
    if base.metadata is None or isinstance(base.model, Gate):
        raise InputError(f"{start} names no gestures. Give a run of `train` or `personal train`.")
    if start.resolve() == folder.resolve():
        raise InputError(f"{folder} holds the run to start from. Choose another output folder.")
    dataset = _dataset(recordings, settings, choices or Choices(), base.metadata)
    signals = load_signals(dataset, base.architecture.rate)
    signals = _in_order(signals, base.metadata.conditioning.source_channels)
    calibration, test, split = _divide(signals.trials, settings)
    if leaked := test.identity.isin(base.trained_on).sum():
        raise InputError(f"{start} was trained on {leaked} of the test trials. Test on others.")
    base, notes = _wearing(base, signals, calibration)
    adapted = adapt_run(
        base, signals, calibration, settings.strategy, settings.steps, settings.seed
    )

    run, scores = adapted.run, {}
    assert run.metadata
    training = windows_for(run, signals, calibration)
    if len(test):
        testing = windows_for(run, signals, test)
        scores = {
            "none": score_network(base, windows_for(base, signals, test)),
            settings.strategy: score_network(run, testing),
            **score_baselines(run, training, testing),
        }
    weights = hashlib.sha256((start / files.WEIGHTS).read_bytes()).hexdigest()
    job = describe(settings, [dataset], [calibration, test]) | {"start": weights}
    answerable = windows_for(run, signals, test[test.label.isin(run.metadata.classes)])
    data = Data(training, answerable, split, run.metadata, signals.notes + notes + adapted.notes)
    facts = {"steps": adapted.steps, "changed": adapted.changed, "scores": scores}
    with files.claiming(folder, job, overwrite) as place:
        return write_run(run, data, place, facts)


def _dataset(recordings: Path, settings: Calibration, choices: Choices, known: Metadata) -> Dataset:
    """With no corpus to say otherwise, these are recordings of the kind that the run knows."""
    high_pass = known.conditioning.filter.high_pass
    datasets = load_datasets(
        recordings,
        choices,
        high_pass=high_pass,
        envelope=True if not (high_pass or any(known.conditioning.mean)) else None,
        rest=REST if known.rest is None else known.classes[known.rest],
    )
    return choose_datasets(datasets, Settings(dataset=settings.dataset))[0]


def _in_order(signals: Signals, names: tuple[str, ...]) -> Signals:
    """Channels named as in training go by name, and any others by their place."""
    found, wanted = ([name.casefold() for name in each] for each in (signals.channels, names))
    if found == wanted or sorted(found) != sorted(wanted) or signals.dataset.positions:
        return signals
    order = [found.index(name) for name in wanted]
    return replace(signals, channels=names, samples=signals.samples[:, order])


def _divide(
    trials: pd.DataFrame, settings: Calibration
) -> tuple[pd.DataFrame, pd.DataFrame, Split]:
    """Return one subject's calibration and test trials."""
    own = select(trials, trials.subject == choose_subject(trials.subject, settings.subject or ""))
    if not (settings.train or settings.test):
        return labelled(own), own[:0], Split(train=tuple(sorted(set(own.repetition), key=natural)))
    wanted = Split(train=settings.train or (), test=settings.test or ())
    calibration, test, split = split_trials(own, wanted)
    return labelled(calibration), labelled(test), split


def _wearing(base: Run, signals: Signals, calibration: pd.DataFrame) -> tuple[Run, list[str]]:
    """Return the base run on these electrodes. On those it knows, it keeps its scales."""
    assert base.metadata and not isinstance(base.model, Gate)
    architecture, known, count = (
        base.architecture,
        base.metadata.conditioning,
        len(signals.channels),
    )
    if architecture.positions and (count != architecture.channels or signals.dataset.positions):
        montage = {"channels": count, "positions": positions_of(signals.dataset, count)}
        architecture = architecture.model_copy(update=montage)
    elif count != len(known.source_channels):
        raise InputError(
            f"The recordings have {count} channels, and LiteEMG-FM was trained on "
            f"{len(known.source_channels)}. List as many with --channels."
        )
    conditioning = fit_conditioning(signals, calibration, architecture.window)
    if not any(conditioning.scale):
        raise InputError("Every channel of the calibration is flat. See `liteemg data inspect`.")

    gain = max(known.scale) / max(conditioning.scale)
    notes = ["these are other electrodes or units than in training, and are scaled anew"]
    if architecture == base.architecture and 1 / LARGEST_GAIN < gain < LARGEST_GAIN:
        conditioning, notes = (
            conditioning.model_copy(update=known.model_dump(include={"mean", "scale"})),
            [],
        )
    model = architecture.build(len(base.metadata.classes))
    model.load_state_dict(base.model.state_dict())
    metadata = base.metadata.model_copy(update={"conditioning": conditioning})
    return replace(base, model=model, architecture=architecture, metadata=metadata), notes
