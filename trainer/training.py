"""From a corpus to a run's folder: prepare, fit, export, evaluate."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from liteemg.common.conditioning import METADATA_KEY, Metadata
from liteemg.common.errors import InputError
from liteemg.common.files import replacing

from . import run as files
from .cache import load_signals, source_shape
from .corpus import Dataset, Split, load_corpus
from .disturbances import ANY_ARM, DRIFTING_ARM, STRANGER_AT_REST, Augmentation
from .evaluation import evaluate
from .export import LOOSE_TOLERANCE, TOLERANCE, export_onnx
from .known_arms import KnownArms
from .loop import Schedule, fit
from .models.autoencoder import MaskedAutoencoder
from .models.gate import Gate
from .models.liteemg_fm import PAPER_FLOOR, Framing, LiteEmgFm
from .objectives import Classification, Sampler, Waking, fit_prototypes, masked_error
from .peers import best_device, failing_together, gather, process_group, process_rank, require_same
from .readers.sheet import listed
from .recording import REST, UNLABELLED, natural
from .run import Architecture, Network, Run
from .settings import DEFAULTS, Settings
from .splits import labelled, split_trials
from .windows import Windows, evenly, fit_conditioning

type Progress = Callable[[str, int, int], None]  # what is going on, steps done, steps in all

RECIPE = 3  # raise it when a default changes, so that no run resumes under other rules
CROP_SECONDS, CROP_COLUMNS = 1.0, 2  # a column of tokens is about half a second
CROPPED_SHARE = 0.95  # of the steps
FINE_BINS, FINE_STEPS = 64, 3000
CALIBRATION_WINDOWS = 200
TEST_FILE_BYTES = 2**27


@dataclass(frozen=True)
class Data:
    """One data set, split and conditioned."""

    training: Windows
    test: Windows
    split: Split
    metadata: Metadata | None
    notes: list[str]


def train(
    corpus: Path | str,
    folder: Path | str,
    settings: Settings,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
) -> dict[str, Any] | None:
    """Train into `folder`, or go on from its checkpoint, and return the metrics.

    Under torchrun only the first process writes, and the others return None.
    """
    folder = Path(folder)
    started = time.monotonic(), time.process_time()
    progress("reading", 0, 0)
    datasets = choose_datasets(load_corpus(corpus), settings)
    parent = files.load_run(settings.start) if settings.start else None
    architecture = _choose_architecture(datasets, settings, parent, folder)
    data = [prepare(dataset, architecture, settings) for dataset in datasets]
    run = _initial_run(architecture, data, settings, parent)
    job = _describe(data, settings, run)
    if finished := None if overwrite else files.metrics_of_other_recipe(folder, job):
        note = "an earlier version finished this run; --overwrite trains it with today's recipe"
        finished["notes"].append(note)

    with ExitStack() as claim:
        with process_group():
            first = process_rank() == 0
            require_same(_describe_for_peers(job, data))
            if gather(bool(finished))[0]:
                return finished if first else None
            with failing_together():
                if first:
                    folder = claim.enter_context(files.claiming(folder, job, overwrite))
            objective, steps, total = _plan(run, data, settings, folder / files.CHECKPOINT)
            for step, loss in steps:
                if first:
                    progress(f"training, loss {loss:.3f}", step, total)
        if not first:
            return None
        run.save(folder)

        progress("evaluating", 0, 0)
        splits = {d.name: part.split.model_dump() for d, part in zip(datasets, data, strict=True)}
        notes = [note for part in data for note in part.notes]
        metrics = run.summary() | {"steps": total, "splits": splits, "notes": notes}
        if isinstance(objective, MaskedAutoencoder):
            errors = (masked_error(objective, part.training, part.test) for part in data)
            metrics["pretraining"] = dict(zip(splits, errors, strict=True))
        elif run.metadata:
            metrics["onnx_error"] = export_run(run, run.metadata, data[0], folder)
            model = run.model.to(best_device())
            metrics |= evaluate(model, run.metadata, data[0].training, data[0].test)
        metrics["wall_seconds"] = time.monotonic() - started[0]
        metrics["cpu_seconds"] = time.process_time() - started[1]
        files.write_json(folder / files.METRICS, metrics)
    return metrics


def trained_on(data: Sequence[Data]) -> frozenset[str]:
    """The identity of each training trial that has one."""
    return frozenset(trial for part in data for trial in part.training.trials.identity) - {""}


def prepare(dataset: Dataset, architecture: Architecture, settings: Settings) -> Data:
    """Split a data set, and condition both sides with the statistics of the training side."""
    signals, gate = load_signals(dataset, architecture.rate), architecture.model == "gate"
    training, test, split = split_trials(signals.trials, settings.split_of(dataset.split))
    conditioning = fit_conditioning(signals, training, architecture.window, by_variance=gate)
    if not any(conditioning.scale):
        raise InputError(f"{dataset.name}: every channel is flat. See `liteemg data inspect`.")
    kept = [signals.channels[index] for index in conditioning.channels]
    both = pd.concat([training, test])
    counts = {
        "trials are on neither side of the split": len(signals.trials) - len(both),
        "trials are shorter than a window, which takes in their neighbours or repeats them": (
            both.stop - both.start < architecture.framing.samples
        ).sum(),
        "unlabelled trials are not used": (both.label == UNLABELLED).sum()
        * (not settings.pretrain),
        f"channels are used: {', '.join(kept)}": len(kept) * (len(kept) < len(signals.channels)),
        "channels are flat in training, and are ignored": conditioning.scale.count(0),
    }
    notes = signals.notes + [f"{count} {what}" for what, count in counts.items() if count]
    if settings.preset == "control" and not dataset.continuous:
        notes.append("the trials are not continuous, so there are no transitions to train on")

    metadata = index = None
    if not settings.pretrain:
        training = labelled(training, settings.label_fraction, settings.seed)
        test = labelled(test)
        classes, index = choose_classes(dataset, training, test, gate)
        if untested := sorted(set(training.label) - set(test.label), key=natural):
            notes.append(f"in no test trial, and so not scored: {listed(untested)}")
        metadata = Metadata(
            task="gate" if gate else "gesture",
            classes=classes,
            rest=index.get(dataset.rest),
            conditioning=conditioning,
        )
    windows = (Windows(signals, side, conditioning, index) for side in (training, test))
    return Data(
        next(windows), next(windows), split, metadata, [f"{dataset.name}: {n}" for n in notes]
    )


def choose_classes(
    dataset: Dataset, training: pd.DataFrame, test: pd.DataFrame, gate: bool
) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the names of the model's outputs, and the output for each label."""
    taught, asked = set(training.label), set(test.label)
    if len(taught) < 2 or not asked:
        raise InputError(
            f"{dataset.name}: training needs two classes and the test one, but they have "
            f"{len(taught)} and {len(asked)}. Name the `label` column, or put {{label}} in `files`."
        )
    if gate:
        if dataset.rest not in taught:
            raise InputError(f"{dataset.name}: no class is {dataset.rest!r}. Set `rest` to one.")
        return (REST, "gesture"), {label: int(label != dataset.rest) for label in taught | asked}
    if unseen := sorted(asked - taught):
        raise InputError(
            f"{dataset.name}: the class {unseen[0]!r} is in no training trial. "
            "Change the split, or `ignore` its label."
        )
    order = [*dataset.classes.values(), dataset.rest, *sorted(taught, key=natural)]
    classes = tuple(sorted(taught, key=order.index))
    return classes, {label: index for index, label in enumerate(classes)}


def choose_datasets(datasets: list[Dataset], settings: Settings) -> list[Dataset]:
    chosen = [dataset for dataset in datasets if settings.dataset in (None, dataset.name)]
    if not chosen or (len(chosen) > 1 and not settings.pretrain):
        names = ", ".join(dataset.name for dataset in datasets)
        raise InputError(f"Choose a data set with --dataset. The corpus has {names}.")
    return chosen


def _choose_architecture(
    datasets: list[Dataset], settings: Settings, parent: Run | None, folder: Path
) -> Architecture:
    if parent:
        architecture = _inherit_architecture(parent.architecture, settings, folder)
    else:
        shapes = list(map(source_shape, datasets))
        rate, channels = max(r for r, _ in shapes), max(c for _, c in shapes)
        architecture = Architecture.plan(settings, rate, channels)
    known_arms = settings.split_of(datasets[0].split).by != "subject"
    whole = settings.adapt == "full" and not settings.pretrain and settings.preset != "paper"
    shortcut = known_arms and whole and architecture.model != "gate"
    return architecture.model_copy(update={"shortcut": shortcut})


def _inherit_architecture(
    inherited: Architecture, settings: Settings, folder: Path
) -> Architecture:
    assert settings.start
    other_kind = inherited.model == "gate" or inherited.positions
    if other_kind or settings.start.resolve() == folder.resolve():
        raise InputError("--from needs a LiteEMG-FM run, in a folder other than the output.")
    asks_window = settings.window or settings.preset == "control"
    for option, asked, found in (
        ("model", settings.model, inherited.model),
        ("rate", settings.rate, inherited.rate),
        ("depth", settings.depth, inherited.depth),
        (
            "window",
            asks_window and Framing.plan(inherited.rate, settings.seconds).samples,
            inherited.framing.samples,
        ),
    ):
        if asked and asked != found:
            raise InputError(f"{settings.start} has another {option}. Keep it, or pretrain again.")
    hidden = () if settings.adapt == "prototype" else Architecture.model_fields["hidden"].default
    return inherited.model_copy(update={"hidden": hidden})


def _initial_run(
    architecture: Architecture, data: list[Data], settings: Settings, parent: Run | None
) -> Run:
    torch.manual_seed(settings.seed)
    metadata = data[0].metadata
    model = architecture.build(len(metadata.classes) if metadata else 1)
    seen = trained_on(data)
    if parent and isinstance(parent.model, LiteEmgFm) and isinstance(model, LiteEmgFm):
        if leaked := sum(part.test.trials.identity.isin(parent.trained_on).sum() for part in data):
            raise InputError(
                f"{settings.start} was trained on {leaked} of the test trials. "
                "Test on what it held out, or train it again with this split."
            )
        model.encoder.load_state_dict(parent.model.encoder.state_dict())
        model.encoder.requires_grad_(settings.adapt == "full")
        seen |= parent.trained_on
    return Run(model, architecture, metadata, seen)


def _describe(data: list[Data], settings: Settings, run: Run) -> dict[str, Any]:
    """Everything that decides the weights."""
    digest = hashlib.sha256()
    for part in data:
        digest.update(part.training.trials.to_csv().encode() + part.test.trials.to_csv().encode())
        digest.update(f"{part.training.conditioning} {part.training.ring}".encode())
    if settings.start:
        digest.update((settings.start / files.WEIGHTS).read_bytes())
    classes = run.metadata and run.metadata.classes
    job = {**settings.model_dump(mode="json"), "classes": classes, "data": digest.hexdigest()}
    # Pretraining and the paper's preset take nothing from RECIPE but the number of steps.
    tuned = not (settings.pretrain or settings.preset == "paper") or settings.model == "gate"
    return job | {"recipe": RECIPE} if tuned or not settings.steps else job


def _describe_for_peers(job: dict[str, Any], data: list[Data]) -> str:
    """Without paths and the conditioning, whose last bits may differ between machines."""
    trials = [side.trials.to_csv() for part in data for side in (part.training, part.test)]
    return str([job | {"start": bool(job["start"]), "data": None}, trials])


def _plan(
    run: Run, data: list[Data], settings: Settings, checkpoint: Path
) -> tuple[torch.nn.Module, Iterator[tuple[int, float]], int]:
    """Return the objective, the steps that minimise it, and their number."""
    model, architecture, framing = run.model, run.architecture, run.architecture.framing
    if isinstance(model, LiteEmgFm) and settings.adapt == "prototype":
        fit_prototypes(model.to(best_device()), data[0].training)
        return model, iter(()), 0

    steps, learning_rate = DEFAULTS["probe" if settings.adapt == "probe" else architecture.model]
    if architecture.model == "small" and architecture.shortcut and _is_fine(framing):
        steps = FINE_STEPS  # each costs twice as much, and so many take five minutes on two cores
    steps, learning_rate = settings.steps or steps, settings.learning_rate or learning_rate
    plain = settings.preset == "paper"
    schedule = Schedule(steps, settings.batch, learning_rate, settings.seed, muon=not plain)
    crop = round(CROP_SECONDS * architecture.rate)
    if isinstance(model, LiteEmgFm):
        crop = framing.samples_for(CROP_COLUMNS)
    objective, augmentation = _choose_objective(model, data[0], settings, steps)
    sampler = Sampler(
        [part.training for part in data],
        crop=min(crop, framing.samples),
        crop_steps=0 if plain or framing.samples < 1.5 * crop else round(CROPPED_SHARE * steps),
        augment=augmentation if settings.augment and not plain else None,
        transitions=settings.preset == "control" or settings.pretrain,
    )
    batches = sampler.mixed if settings.pretrain else sampler.labelled
    return objective, fit(objective, batches, schedule, checkpoint), steps


def _choose_objective(
    model: Network, data: Data, settings: Settings, steps: int
) -> tuple[torch.nn.Module, Augmentation]:
    if isinstance(model, Gate):
        strangers = data.split.by == "subject"
        return Waking(model, strangers), STRANGER_AT_REST if strangers else ANY_ARM
    assert isinstance(model, LiteEmgFm)
    if settings.pretrain:
        if model.encoder.position[..., 0].numel() < 2:
            raise InputError("The window is a single token, so none can be masked. Lengthen it.")
        return MaskedAutoencoder(model.encoder, settings.mask_ratio), ANY_ARM
    if not model.shortcut:  # which marks the recipe for known arms
        return Classification(model), ANY_ARM
    # A coarse spectrum or a short run gives little to learn by heart, and suffers from the cure.
    fine = settings.augment and _is_fine(model.encoder.spectrogram.framing)
    strength = fine * min(math.sqrt(steps / FINE_STEPS), 1)
    return KnownArms(model, data.training, strength), DRIFTING_ARM if fine else ANY_ARM


def _is_fine(framing: Framing) -> bool:
    return framing.fft // 2 >= FINE_BINS


def export_run(run: Run, metadata: Metadata, data: Data, folder: Path) -> float:
    """Write the ONNX file, windows of the training split to calibrate on, and the test windows."""
    rng = np.random.default_rng(0)
    training, test = data.training, data.test
    rows, ends = training.draw(rng, CALIBRATION_WINDOWS, training.length)
    calibration = training.cut(rows, ends)
    with replacing(folder / files.CALIBRATION) as scratch:
        np.savez(scratch, x=calibration, y=training.targets[rows])

    # Shuffled, so that a target that runs only the first few still meets several classes.
    rows, ends = evenly(test.tile(), TEST_FILE_BYTES // calibration[0].nbytes)
    order = rng.permutation(len(rows))
    if len(rows):  # an adaptation may hold nothing out
        with replacing(folder / files.TEST) as scratch:
            np.savez(scratch, x=test.cut(rows[order], ends[order]), y=test.targets[rows[order]])

    probes = calibration[:8].copy()
    probes[-1, -1] = 0  # a padded or dead channel, which needs the spectrogram's floor
    leaky = isinstance(run.model, LiteEmgFm) and run.architecture.framing.floor == PAPER_FLOOR
    return export_onnx(
        run.model,
        probes,
        folder / files.ONNX,
        {METADATA_KEY: metadata.model_dump_json()},
        tolerance=LOOSE_TOLERANCE if leaky else TOLERANCE,
    )
