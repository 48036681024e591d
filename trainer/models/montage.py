"""The montage-agnostic encoder: each electrode is a token, known by its place on the forearm."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ..recording import Floats
from .liteemg_fm import Framing, Spectrogram

Position = tuple[float, float]  # degrees around the forearm, and centimetres along it
HARMONICS = 5  # enough to tell ten electrodes in a band apart
REACH_CM = 5.0
CODE_LENGTH = 16


@dataclass(frozen=True)
class Size:
    width: int
    depth: int
    heads: int
    feed_forward: int
    features: int  # that each electrode gives to the embedding


SIZES = {
    "paper": Size(width=256, depth=4, heads=8, feed_forward=1024, features=32),
    "small": Size(width=64, depth=2, heads=4, feed_forward=128, features=8),
}


def position_codes(positions: ArrayLike) -> Floats:
    """[..., 2] to [..., CODE_LENGTH]: harmonics of the angle, and the lowest times the distance."""
    degrees, centimetres = np.moveaxis(np.asarray(positions), -1, 0)
    waves = [np.full_like(degrees, np.sqrt(0.5))]
    for n in range(1, HARMONICS + 1):
        waves += [np.cos(np.radians(n * degrees)), np.sin(np.radians(n * degrees))]
    along = [wave * centimetres / REACH_CM for wave in waves[: CODE_LENGTH - len(waves)]]
    return np.stack(waves + along, -1).astype(np.float32)


class MontageEncoder(nn.Module):
    """Windows of any number of channels to embeddings. No weight depends on the montage."""

    codes: Tensor

    def __init__(self, size: Size, framing: Framing, positions: Sequence[Position]) -> None:
        super().__init__()
        self.width = size.features * CODE_LENGTH
        self.register_buffer("codes", torch.from_numpy(position_codes(positions)), persistent=False)
        self.spectrogram = Spectrogram(framing)
        self.electrode = nn.Sequential(
            nn.Linear(framing.fft // 2, size.width), nn.GELU(), nn.Linear(size.width, size.width)
        )
        self.place = nn.Linear(CODE_LENGTH, size.width, bias=False)
        nn.init.normal_(self.place.weight, std=0.02)
        # Normalising first leaves an electrode's amplitude in its token.
        layers = (
            nn.TransformerEncoderLayer(
                size.width,
                size.heads,
                size.feed_forward,
                0.0,
                "gelu",
                batch_first=True,
                norm_first=True,
            )
            for _ in range(size.depth)
        )
        self.transformer = nn.Sequential(*layers)
        self.features = nn.Linear(size.width, size.features)

    def forward(self, window: Tensor, codes: Tensor | None = None) -> Tensor:
        """`codes` [batch, channels, CODE_LENGTH] stand in for the model's own montage."""
        codes = self.codes if codes is None else codes
        tokens = self.electrode(self.spectrogram(window).mean(-1)) + self.place(codes)
        features: Tensor = self.features(self.transformer(tokens))
        # A plain mean would forget where on the arm each feature was; its harmonics do not.
        return (features.transpose(1, 2) @ (codes / codes.shape[-2])).flatten(1)


class MontageModel(nn.Module):
    """[batch, len(positions), framing.samples] to [batch, classes]."""

    def __init__(
        self, classes: int, size: str, framing: Framing, positions: Sequence[Position]
    ) -> None:
        super().__init__()
        self.encoder = MontageEncoder(SIZES[size], framing, positions)
        self.head = nn.Sequential(nn.Linear(self.encoder.width, classes))

    def forward(self, window: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(window))
        return logits
