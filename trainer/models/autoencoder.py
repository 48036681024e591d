"""Masked-autoencoder pretraining: hide tokens, and redraw their patches of the spectrogram."""

import torch
from torch import Tensor, nn

from .liteemg_fm import Encoder, transformer_layer


class MaskedAutoencoder(nn.Module):
    """Windows to the mean squared error of their masked patches, in log power."""

    def __init__(self, encoder: Encoder, mask_ratio: float = 0.5) -> None:
        super().__init__()
        self.encoder, self.mask_ratio = encoder, mask_ratio
        self.mask_token = nn.Parameter(torch.zeros(encoder.width))
        self.context = transformer_layer(encoder.size)
        mirror: list[nn.Module] = []
        for block, pool in reversed(list(enumerate(encoder.pools))):
            inputs, outputs = encoder.widths[block + 1], encoder.widths[block]
            unpool = nn.ConvTranspose2d(inputs, outputs, pool, stride=pool)
            mirror += [unpool, nn.BatchNorm2d(outputs), nn.ReLU()]
        self.decoder = nn.Sequential(*mirror[:-2])

    def forward(self, window: Tensor) -> Tensor:
        spectrogram = self.encoder.spectrogram(window)
        tokens, position = self.encoder.sequence(self.encoder.tokenize(spectrogram))
        batch, count, width = tokens.shape
        hidden = min(max(round(count * self.mask_ratio), 1), count - 1)
        masked = torch.rand(batch, count, device=window.device).argsort(1) < hidden

        encoded = self.encoder.transformer((tokens + position)[~masked].view(batch, -1, width))
        filled = self.mask_token.expand(batch, count, width).masked_scatter(
            ~masked.unsqueeze(-1), encoded.float()
        )
        grid = (self.encoder.position.shape[0], -1)
        drawn = self.decoder(self.context(filled + position).transpose(1, 2).unflatten(2, grid))

        # A padded or dead channel is flat, and would flatter the error.
        live = window.ne(0).any(-1)[..., None, None]
        error = ((drawn - spectrogram).square() * live).sum(1) / live.sum(1).clamp(min=1)
        patches = nn.functional.adaptive_avg_pool2d(error, (grid[0], count // grid[0]))
        return patches.flatten(1)[masked].mean()
