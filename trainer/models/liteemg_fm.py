"""LiteEMG-FM: a log spectrogram, a convolutional tokenizer, a transformer and an MLP head."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

PAPER_FLOOR = 1e-10
FLOOR_NOISE = 0.01  # the default floor hides what is weaker than white noise of this deviation
FRAMES_PER_TOKEN = 16  # four halvings
SHORTCUT_BANDS, SHORTCUT_HIDDEN = 16, 128


@dataclass(frozen=True)
class Size:
    convolutions: tuple[int, ...]
    heads: int
    feed_forward: int


SIZES = {
    "paper": Size(convolutions=(64, 128, 256, 512), heads=8, feed_forward=2048),
    "small": Size(convolutions=(16, 32, 64, 128), heads=4, feed_forward=256),
}


@dataclass(frozen=True)
class Framing:
    """How a window becomes a spectrogram. The defaults are the paper's: 3 s at 2 kHz."""

    samples: int = 6000
    fft: int = 256
    hop: int = 60
    floor: float = PAPER_FLOOR

    @classmethod
    def plan(cls, rate: float, seconds: float) -> Framing:
        """Keep the paper's 128 ms frames, 30 ms apart, as nearly as another rate allows."""
        fft = max(16, 2 ** round(math.log2(rate * min(0.128, seconds / 8))))
        frames = FRAMES_PER_TOKEN * max(1, round(seconds / 0.5))
        samples = round(rate * seconds)
        hop = max(1, round((samples - fft) / (frames - 1)))
        covered = fft + (frames - 1) * hop
        if not covered <= samples < covered + hop:  # pooling would drop the newest frames
            samples = covered
        hann_energy = 3 * fft / 8
        return cls(samples, fft, hop, floor=FLOOR_NOISE**2 * hann_energy)

    @property
    def columns(self) -> int:
        """Tokens along time."""
        return ((self.samples - self.fft) // self.hop + 1) // FRAMES_PER_TOKEN

    def samples_for(self, columns: int) -> int:
        return self.fft + (columns * FRAMES_PER_TOKEN - 1) * self.hop


PAPER_FRAMING = Framing()


class Spectrogram(nn.Module):
    """[batch, channels, samples] to log power [batch, channels, bins, frames], without DC."""

    hann: Tensor
    floor: Tensor

    def __init__(self, framing: Framing) -> None:
        super().__init__()
        self.framing = framing
        self.register_buffer("hann", torch.hann_window(framing.fft), persistent=False)
        # Not a scalar: the ONNX exporter takes a scalar `+ 1e-10` for `+ 0`, and deletes it.
        self.register_buffer("floor", torch.tensor([framing.floor]), persistent=False)

    def forward(self, window: Tensor) -> Tensor:
        spectrum = torch.stft(
            window.flatten(0, 1),
            self.framing.fft,
            self.framing.hop,
            window=self.hann,
            center=False,
            return_complex=True,
        )
        parts = torch.view_as_real(spectrum)
        if torch.compiler.is_exporting():
            power = parts[:, 1:].pow(2).sum(-1)
        else:  # a less plain graph, but PyTorch reduces an axis of two very slowly
            power = torch.add(*parts.square_()[:, 1:].unbind(-1))
        log_power = power.add_(self.floor).log10_()
        return log_power.reshape(*window.shape[:2], *log_power.shape[1:])


class Block(nn.Sequential):
    """Convolution, batch norm, ReLU and pooling."""

    def forward(self, x: Tensor) -> Tensor:
        convolve, normalise, rectify, pool = self
        x = normalise(convolve(x))
        # The two orders agree. The compiler fuses the usual one, and the other trains faster.
        pooled: Tensor = rectify(pool(x)) if self.training else pool(rectify(x))
        return pooled


def transformer_layer(size: Size) -> nn.Module:
    return nn.TransformerEncoderLayer(
        size.convolutions[-1],
        size.heads,
        size.feed_forward,
        dropout=0.0,
        activation="gelu",
        batch_first=True,
    )


class Encoder(nn.Module):
    """Windows to embeddings: what pretraining learns and every head shares."""

    def __init__(self, size: Size, channels: int, framing: Framing, depth: int) -> None:
        super().__init__()
        self.size, self.width = size, size.convolutions[-1]
        self.spectrogram = Spectrogram(framing)
        self.widths = (channels, *size.convolutions)
        self.pools: list[tuple[int, int]] = []
        self.tokenizer = nn.Sequential()
        rows = framing.fft // 2
        for inputs, outputs in pairwise(self.widths):
            pool = (min(rows, 2), 2)  # slow signals run out of bins before the last block
            rows //= pool[0]
            self.pools.append(pool)
            linear = nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)
            self.tokenizer.append(Block(*linear, nn.ReLU(inplace=True), nn.MaxPool2d(pool)))
        self.position = nn.Parameter(0.02 * torch.randn(rows, framing.columns, self.width))
        self.transformer = nn.Sequential(*(transformer_layer(size) for _ in range(depth)))

    def tokenize(self, spectrogram: Tensor) -> Tensor:
        """To a grid of tokens: [batch, width, rows, columns]."""
        if self.training:
            spectrogram = spectrogram.contiguous(memory_format=torch.channels_last)
        grid: Tensor = self.tokenizer(spectrogram)
        return grid

    def sequence(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Return tokens and their positions. A crop of a window is put at a random time."""
        columns = grid.shape[-1]
        spare = self.position.shape[1] - columns
        first = int(torch.randint(spare + 1, ())) if spare else 0
        position = self.position[:, first : first + columns].flatten(0, 1)
        return grid.flatten(2).transpose(1, 2), position

    def embed(self, grid: Tensor) -> Tensor:
        tokens, position = self.sequence(grid)
        encoded: Tensor = self.transformer(tokens + position)
        return encoded.mean(1)

    def forward(self, window: Tensor) -> Tensor:
        return self.embed(self.tokenize(self.spectrogram(window)))


class Shortcut(nn.Module):
    """A second opinion from each channel's mean spectrum, which errs on other windows."""

    def __init__(self, channels: int, framing: Framing, width: int, classes: int) -> None:
        super().__init__()
        bins = framing.fft // 2
        bands = min(bins, SHORTCUT_BANDS)
        self.tokenize = nn.Sequential(
            nn.AvgPool2d((bins // bands, FRAMES_PER_TOKEN)), nn.Conv2d(channels, width, (bands, 1))
        )
        self.head = nn.Sequential(
            nn.Linear(width, SHORTCUT_HIDDEN), nn.GELU(), nn.Linear(SHORTCUT_HIDDEN, classes)
        )

    def embed(self, row: Tensor) -> Tensor:
        return nn.functional.gelu(row.mean((2, 3)))


class LiteEmgFm(nn.Module):
    """[batch, channels, framing.samples] to [batch, classes]."""

    def __init__(
        self,
        classes: int,
        size: str = "paper",
        channels: int = 10,
        framing: Framing = PAPER_FRAMING,
        depth: int = 2,
        hidden: tuple[int, ...] = (256, 128),
        shortcut: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(SIZES[size], channels, framing, depth)
        widths = (self.encoder.width, *hidden)
        self.head = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.head.extend(
                [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.GELU(), nn.Dropout(0.2)]
            )
        self.head.append(nn.Linear(widths[-1], classes))
        self.shortcut = Shortcut(channels, framing, widths[0], classes) if shortcut else None

    def forward(self, window: Tensor) -> Tensor:
        encoder, shortcut = self.encoder, self.shortcut
        if not shortcut:
            logits: Tensor = self.head(encoder(window))
            return logits
        spectrogram = encoder.spectrogram(window)
        row = shortcut.tokenize(spectrogram)  # first, so that the chip can drop its input early
        # Both paths pass through one tensor, so that a `split` build has a place to cut.
        grid = torch.cat([encoder.tokenize(spectrogram), row], 2)
        first: Tensor = self.head(encoder.embed(grid[:, :, :-1]))
        second: Tensor = shortcut.head(shortcut.embed(grid[:, :, -1:]))
        return (first + second) / 2
