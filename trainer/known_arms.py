"""The objective for arms that will come back: learn each one apart, and how it drifts."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from .disturbances import TURNS
from .models.liteemg_fm import LiteEmgFm, Spectrogram
from .objectives import LABEL_SMOOTHING
from .windows import Windows, evenly

DRIFT_SECONDS, DRIFT_WINDOWS, DRIFT_MODES = 1.0, 1000, 64  # of each subject
LEVEL_DRIFT = 2.0  # a channel's level strays this many times as far as it did in training
HIDDEN_BAND = 0.25  # of the spectrum
BLEND = 0.2  # both parameters of mixup's beta distribution


class KnownArms(nn.Module):
    """Cross-entropy, on spectrograms changed with a `strength` of 0 to 1 against rote learning.

    Arms differ more than gestures do. So a second head, dropped after training, must also tell
    whose gesture it is and how the band sits, which keeps the encoder from blurring them into one.
    """

    drift: Tensor

    def __init__(self, model: LiteEmgFm, training: Windows, strength: float) -> None:
        super().__init__()
        self.model, self.strength = model, strength
        for layer in model.encoder.tokenizer.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                layer.bias.requires_grad_(False)  # batch norm cancels it; its gradient is slow
        self.wearings = len(set(training.subjects)) * len(TURNS)
        if strength:
            drift = drift_modes(model.encoder.spectrogram, training)
            self.register_buffer("drift", drift, persistent=False)
        kinds = len(set(training.targets)) * self.wearings
        self.whose = nn.Linear(model.encoder.width, kinds)
        self.shortcut_whose = nn.Linear(model.encoder.width, kinds)
        self.loss = nn.CrossEntropyLoss(label_smoothing=LABEL_SMOOTHING, reduction="none")

    def forward(self, windows: Tensor, targets: Tensor, wearings: Tensor) -> Tensor:
        encoder, shortcut = self.model.encoder, self.model.shortcut
        assert shortcut
        spectra = encoder.spectrogram(windows)
        partners = torch.arange(len(targets), device=targets.device)
        share = torch.zeros_like(targets, dtype=spectra.dtype)
        if self.strength:
            spectra += self._draw_drift(windows, wearings // len(TURNS))
            partners, share = _draw_blends(wearings, BLEND * self.strength)
            spectra.lerp_(spectra[partners], share[:, None, None, None])

        def blended(logits: Tensor, truth: Tensor) -> Tensor:
            own, other = (self.loss(logits.float(), t) for t in (truth, truth[partners]))
            return torch.lerp(own, other, share).mean()

        def error(embeddings: Tensor, head: nn.Module, whose: nn.Module) -> Tensor:
            gesture = blended(head(embeddings), targets)
            return gesture + blended(whose(embeddings), targets * self.wearings + wearings)

        # Each path has its own loss, or the one that learns sooner would leave the other nothing.
        loss = error(shortcut.embed(shortcut.tokenize(spectra)), shortcut.head, self.shortcut_whose)
        if self.strength:
            _hide_band(spectra, HIDDEN_BAND * self.strength)
        return loss + error(encoder.embed(encoder.tokenize(spectra)), self.model.head, self.whose)

    def _draw_drift(self, windows: Tensor, subjects: Tensor) -> Tensor:
        weights = self.strength * torch.randn(len(subjects), DRIFT_MODES, device=windows.device)
        modes = subjects[:, None] * DRIFT_MODES + torch.arange(DRIFT_MODES, device=windows.device)
        drift = nn.functional.embedding_bag(
            modes, self.drift.flatten(0, 1).flatten(1), mode="sum", per_sample_weights=weights
        ).view(-1, *self.drift.shape[2:])
        return (drift * windows.any(-1, keepdim=True))[..., None]  # a dead channel stays dead


def drift_modes(spectrogram: Spectrogram, training: Windows) -> Tensor:
    """[subjects, modes, channels, bins]: how a log spectrum strays from its gesture's mean.

    Weighted by unit normals, a subject's modes have the covariance that LDA would pool over the
    gestures, but for LEVEL_DRIFT. So what was seen to vary in one gesture varies in all.
    """
    length = max(round(DRIFT_SECONDS * training.rate), spectrogram.framing.fft)
    tiles = np.array(training.tile(length))
    kinds = training.trials.groupby(["label", "session"]).ngroup().to_numpy()
    bins = spectrogram.framing.fft // 2
    modes = torch.zeros(
        len(set(training.subjects)), DRIFT_MODES, training.conditioning.window[0], bins
    )
    for subject, own in enumerate(modes):
        rows, ends = tiles[:, training.subject_numbers[tiles[0]] == subject]
        rows, ends = evenly((rows, ends), DRIFT_WINDOWS)
        batches = training.batches(rows, ends, length)
        strays = torch.cat([spectrogram(torch.from_numpy(x)).mean(3) for _, x in batches])
        for kind in np.unique(kinds[rows]):
            alike = torch.from_numpy(kinds[rows] == kind)
            strays[alike] -= strays[alike].mean(0)
        reach = bins // 16  # single bins are mostly chance
        strays = nn.functional.avg_pool1d(strays, 2 * reach + 1, 1, reach, count_include_pad=False)
        strays += (LEVEL_DRIFT - 1) * strays.mean(2, keepdim=True)
        _, sizes, directions = torch.linalg.svd(strays.flatten(1), full_matrices=False)
        largest = (sizes[:, None] * directions)[:DRIFT_MODES] / math.sqrt(len(rows))
        own.flatten(1)[: len(largest)] = largest
    return modes


def _draw_blends(wearings: Tensor, concentration: float) -> tuple[Tensor, Tensor]:
    """For each window, another of the same arm if there is one, and that one's share."""
    count = len(wearings)
    chance = (1 + torch.rand(count, count, device=wearings.device)).fill_diagonal_(1)
    share = torch.distributions.Beta(concentration, concentration).sample((count,))
    return (chance * (wearings[:, None] == wearings)).argmax(1), share.minimum(1 - share).to(chance)


def _hide_band(spectra: Tensor, share: float) -> None:
    """Give a band of each window the batch's mean, so that every band must tell on its own."""
    frequency = torch.linspace(0, 1, spectra.shape[2], device=spectra.device)[:, None]
    low = torch.rand(len(spectra), 1, 1, 1, device=spectra.device) * (1 + share) - share
    hidden = (frequency >= low) & (frequency < low + share)
    spectra.lerp_(spectra.mean((0, 3), keepdim=True), hidden.to(spectra))
