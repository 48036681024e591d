"""Train an encoder for what it will meet: a new arm, and one example of each gesture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from ..disturbances import change_gain
from ..models.montage import MontageModel, Position, position_codes
from ..windows import Windows

MOST_GESTURES = 16  # in one episode
SHARPNESS = 10.0  # from a cosine to a logit
NAMING_WEIGHT = 0.1  # more would erase the differences between arms that prototypes use
EFFORT_DECIBELS, CONTACT_SPREAD = 3.0, 0.3  # of a window, and of an electrode in an episode


class Episodes:
    """Batches of one data set. An episode is one arm, with its band put on anew, making each
    gesture twice. Rows 2n and 2n + 1 are such a pair."""

    def __init__(self, windows: Windows, positions: Sequence[Position], turn: float) -> None:
        self.windows, self.positions, self.turn = windows, np.array(positions), turn
        trials = windows.trials.reset_index(drop=True)
        self.arms = [
            [gesture.index.to_numpy() for _, gesture in arm.groupby("label")]
            for _, arm in trials.groupby(["subject", "session"])
        ]

    def draw(self, rng: np.random.Generator, size: int) -> tuple[NDArray[Any], ...]:
        """Return about `size` windows, and the position codes, class and episode of each."""
        windows, count = self.windows, 0
        pairs: list[tuple[int, int]] = []
        while len(pairs) < size:
            gestures = self.arms[rng.integers(len(self.arms))]
            for gesture in rng.permutation(len(gestures))[:MOST_GESTURES]:
                pairs += [(row, count) for row in np.resize(rng.permutation(gestures[gesture]), 2)]
            count += 1
        rows, episodes = np.array(pairs).T.copy()
        last = windows.stop[rows]
        ends = rng.integers(np.minimum(windows.start[rows] + windows.length, last), last + 1)
        x = windows.cut(rows, ends)

        change_gain(x, rng, EFFORT_DECIBELS, together=True)
        x *= rng.lognormal(0, CONTACT_SPREAD, (count, x.shape[1], 1)).astype(np.float32)[episodes]
        positions = np.tile(self.positions, (count, 1, 1))
        if self.turn:
            positions[:, : windows.ring, 0] += rng.uniform(-self.turn, self.turn, (count, 1))
            positions[..., 0] *= rng.choice([-1, 1], (count, 1))  # as on the other arm
        return x, position_codes(positions)[episodes], windows.targets[rows], episodes


class Matching(nn.Module):
    """Each window must be nearest to its pair within its episode, and be named by the head.

    The data sets take turns. They share the encoder, and each has its own head.
    """

    def __init__(self, models: Sequence[MontageModel]) -> None:
        super().__init__()
        self.encoder, self.heads = models[0].encoder, nn.ModuleList(m.head for m in models)

    def forward(
        self, source: Tensor, windows: Tensor, codes: Tensor, targets: Tensor, episodes: Tensor
    ) -> Tensor:
        embeddings = self.encoder(windows, codes).float()
        naming = cross_entropy(self.heads[int(source)](embeddings).float(), targets)
        together = episodes[:, None] == episodes
        centred = normalize(embeddings - (together / together.sum(1, keepdim=True)) @ embeddings)
        logits = SHARPNESS * (centred[::2] @ centred[1::2].T).float()
        logits = logits.masked_fill(~together[::2, ::2], -torch.inf)
        pairs = torch.arange(len(logits), device=logits.device)
        matching = (cross_entropy(logits, pairs) + cross_entropy(logits.T, pairs)) / 2
        return matching + NAMING_WEIGHT * naming
