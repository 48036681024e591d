"""The four ways to adapt a model to one arm, from its calibration trials."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd
import torch
from torch import nn

from liteemg.common.errors import InputError

from ..cache import Signals
from ..evaluation import outputs
from ..loop import Schedule, fit
from ..models.gate import Gate
from ..models.liteemg_fm import LiteEmgFm
from ..models.montage import MontageModel
from ..objectives import Classification, Sampler, fit_prototypes
from ..recording import natural
from ..run import Run
from ..windows import Windows, evenly

Strategy = Literal["prototype", "probe", "scaled", "full"]

STEPS, BATCH, LEARNING_RATE = 60, 32, 5e-4
ENCODER_RATES = {"probe": 0.0, "scaled": 0.1, "full": 1.0}  # against the head's
TYPICAL_LOGIT = 5.0  # of a window's nearest prototype


@dataclass(frozen=True)
class Adapted:
    run: Run
    steps: int
    changed: float  # the share of the weights that the steps moved
    notes: list[str]


def windows_for(run: Run, signals: Signals, trials: pd.DataFrame) -> Windows:
    """A gesture that the run does not know gets a target past its outputs: it is always missed."""
    assert run.metadata
    index = {name: n for n, name in enumerate(extended(run.metadata.classes, trials.label))}
    return Windows(signals, trials, run.metadata.conditioning, index)


def adapt_run(
    base: Run,
    signals: Signals,
    calibration: pd.DataFrame,
    strategy: Strategy,
    steps: int = STEPS,
    seed: int = 0,
) -> Adapted:
    """Return an adapted copy of `base`, which itself stays as it is."""
    assert base.metadata and not isinstance(base.model, Gate)
    known, shown = base.metadata.classes, set(calibration.label)
    if len(shown) < 2:
        raise InputError(
            f"A calibration needs two gestures, and this has {len(shown)}. "
            "Name the `label` column, or put {label} in the files' pattern."
        )
    absent = [name for name in known if name not in shown]
    classes = tuple(c for c in extended(known, shown) if c in shown or strategy != "prototype")
    rest = signals.dataset.rest if base.metadata.rest is None else known[base.metadata.rest]
    changes = {"classes": classes, "rest": classes.index(rest) if rest in classes else None}
    architecture = base.architecture
    if strategy == "prototype":
        architecture = architecture.model_copy(update={"hidden": (), "shortcut": False})

    torch.manual_seed(seed)
    model = architecture.build(len(classes))
    assert not isinstance(model, Gate)
    model.encoder.load_state_dict(base.model.encoder.state_dict())
    seen = base.trained_on | set(calibration.identity) - {""}
    run = Run(model, architecture, base.metadata.model_copy(update=changes), seen)
    windows = windows_for(run, signals, calibration)
    # Where prototypes can stand for the head, they are a better start than other people's head.
    if len(model.head) == 1 and set(classes) == shown:
        _imprint(model, windows)
    else:
        _inherit(model, base.model)

    notes = [f"new gestures: {', '.join(new)}"] if (new := sorted(shown - set(known))) else []
    if absent:
        fate = "cannot be predicted" if strategy == "prototype" else "may be forgotten"
        notes.append(f"not in the calibration, and {fate}: {', '.join(absent)}")
    if strategy == "prototype":
        return Adapted(replace(run, model=model.eval()), 0, 0.0, notes)
    changed = _tune(model, windows, ENCODER_RATES[strategy], steps, seed)
    return Adapted(replace(run, model=model.cpu().eval()), steps, changed, notes)


def extended(classes: Sequence[str], labels: Iterable[str]) -> list[str]:
    return [*classes, *sorted(set(labels) - set(classes), key=natural)]


def _imprint(model: LiteEmgFm | MontageModel, windows: Windows) -> None:
    fit_prototypes(model, windows)
    typical = outputs(model, windows.cut(*evenly(windows.tile(), BATCH))).max(1).mean()
    if not typical > 0:
        raise InputError("The calibration's gestures all look alike. See `liteemg data inspect`.")
    with torch.no_grad():
        for parameter in model.head.parameters():
            parameter.mul_(float(TYPICAL_LOGIT / typical))


def _inherit(model: nn.Module, base: nn.Module) -> None:
    """The rows of new gestures come last, and keep their random start."""
    with torch.no_grad():
        for parameter, inherited in zip(model.parameters(), base.parameters(), strict=True):
            parameter[: len(inherited)] = inherited


def _tune(
    model: LiteEmgFm | MontageModel, windows: Windows, encoder_rate: float, steps: int, seed: int
) -> float:
    """Return the share of the weights that were trained."""
    model.encoder.requires_grad_(encoder_rate > 0)
    scales = {"model.encoder.": encoder_rate}
    schedule = Schedule(steps, BATCH, LEARNING_RATE, seed, muon=False, rate_scales=scales)
    sampler = Sampler([windows], crop=0, crop_steps=0, augment=None, transitions=False)
    for _ in fit(Classification(model), sampler.labelled, schedule):
        pass
    sizes = [(parameter.numel(), parameter.requires_grad) for parameter in model.parameters()]
    return sum(size for size, trained in sizes if trained) / sum(size for size, _ in sizes)
