"""What the loop minimises, and the batches that feed it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from .baselines import MISS_COST
from .disturbances import TURNS, Augmentation
from .evaluation import outputs
from .models.autoencoder import MaskedAutoencoder
from .models.gate import Gate
from .models.liteemg_fm import LiteEmgFm
from .models.montage import MontageModel
from .recording import Floats, Integers
from .windows import Windows, evenly

MOST_HELD_OUT_WINDOWS = 2000
LABEL_SMOOTHING = 0.1
LABEL_DOUBT = 0.7  # towards 0 the gate's loss is cross-entropy, and at 1 the absolute error


class Classification(nn.Module):
    def __init__(self, model: LiteEmgFm | MontageModel) -> None:
        super().__init__()
        self.model, self.loss = model, nn.CrossEntropyLoss(label_smoothing=LABEL_SMOOTHING)

    def forward(self, windows: Tensor, targets: Tensor, _wearings: Tensor) -> Tensor:
        loss: Tensor = self.loss(self.model(windows).float(), targets)
        return loss


class Waking(nn.Module):
    """Cross-entropy in which a missed gesture costs more than a false wake.

    Some people follow a cue late or not at all, and their quiet "gestures" teach the gate to wake
    at a stranger's rest. The `doubting` kind (Zhang and Sabuncu, 2018) lets such labels go.
    """

    def __init__(self, model: Gate, doubting: bool) -> None:
        super().__init__()
        self.model, self.doubting = model, doubting

    def forward(self, windows: Tensor, targets: Tensor, _wearings: Tensor) -> Tensor:
        logits = self.model(windows).float()
        costs: Tensor = logits.new_tensor([1, MISS_COST])
        if not self.doubting:
            return nn.functional.cross_entropy(logits, targets, costs)
        surprise = nn.functional.cross_entropy(logits, targets, reduction="none")
        bounded: Tensor = (1 - torch.exp(-LABEL_DOUBT * surprise)) / LABEL_DOUBT
        return (costs[targets] * bounded).mean()


@dataclass(frozen=True)
class Sampler:
    """Training batches. Early steps see crops, which teach about as much for less work."""

    sources: Sequence[Windows]
    crop: int  # in samples
    crop_steps: int
    augment: Augmentation | None
    transitions: bool

    def labelled(
        self, rng: np.random.Generator, step: int, size: int
    ) -> tuple[Floats, Integers, Integers]:
        """Windows, their classes, and their wearings: a number for each subject and slip."""
        (source,) = self.sources
        x, rows, turns = self._draw(source, rng, step, size)
        wearings = source.subject_numbers[rows] * len(TURNS) + turns % len(TURNS)
        return x, source.targets[rows], wearings

    def mixed(self, rng: np.random.Generator, step: int, size: int) -> tuple[Floats]:
        """Data sets count by the root of their duration, so that a large one drowns no other."""
        weights = np.sqrt([(source.stop - source.start).sum() for source in self.sources])
        counts = zip(self.sources, rng.multinomial(size, weights / weights.sum()), strict=True)
        return (np.concatenate([self._draw(s, rng, step, n)[0] for s, n in counts if n]),)

    def _draw(
        self, source: Windows, rng: np.random.Generator, step: int, size: int
    ) -> tuple[Floats, Integers, Integers]:
        length = self.crop if step < self.crop_steps else source.length
        rows, ends = source.draw(rng, size, length, self.transitions)
        turns = self.augment.draw_turns(source, size, rng) if self.augment else np.zeros_like(rows)
        x = source.cut(rows, ends, length, turns)
        if self.augment:
            self.augment.disturb(source, x, rng)
        return x, rows, turns


def fit_prototypes(model: LiteEmgFm | MontageModel, training: Windows) -> None:
    """Make the one-layer head choose the class whose mean embedding is nearest by cosine."""
    (head,) = model.head
    assert isinstance(head, nn.Linear)
    rows, ends = training.tile()
    sums = np.zeros(head.weight.shape)
    for batch_rows, x in training.batches(rows, ends):
        np.add.at(sums, training.targets[batch_rows], outputs(model.encoder, x))
    means = torch.from_numpy(sums / np.bincount(training.targets[rows])[:, None]).float()
    centre = means.mean(0)
    prototypes = nn.functional.normalize(means - centre)
    head.load_state_dict({"weight": prototypes, "bias": -prototypes @ centre})


def masked_error(
    autoencoder: MaskedAutoencoder, training: Windows, test: Windows
) -> dict[str, float]:
    """The held-out error, beside that of always answering the mean training spectrum."""
    spectrogram, live = autoencoder.encoder.spectrogram, len(test.conditioning.channels)

    def spectra(x: Floats) -> Tensor:
        result: Tensor = spectrogram(torch.from_numpy(x).to(spectrogram.floor.device))
        return result[:, :live]

    rows, ends = evenly(training.tile(), MOST_HELD_OUT_WINDOWS)
    mean = sum(spectra(x).mean(3).sum(0) for _, x in training.batches(rows, ends)) / len(rows)
    torch.manual_seed(0)
    rows, ends = evenly(test.tile(), MOST_HELD_OUT_WINDOWS)
    errors = np.zeros(2)
    for _, x in test.batches(rows, ends):
        plain = (spectra(x).movedim(3, 0) - mean).square().mean().item()
        errors += np.array([outputs(autoencoder, x), plain]) * len(x) / len(rows)
    return {"windows": len(rows), "masked_mse": errors[0], "mean_spectrum_mse": errors[1]}
