"""Networks from a gait cycle of IMU signals [batch, steps, inputs] to EMG envelopes."""

import torch
from torch import Tensor, nn

HEAD_WIDTH = 32
DROPOUT = 0.1


def sinusoids(steps: int, width: int) -> Tensor:
    angles = torch.outer(torch.arange(steps), 1e4 ** -(torch.arange(0, width, 2) / width))
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class Geglu(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.value = nn.Linear(width, hidden), nn.Linear(width, hidden)

    def forward(self, x: Tensor) -> Tensor:
        gated: Tensor = nn.functional.gelu(self.gate(x)) * self.value(x)
        return gated


class Layer(nn.Module):
    """A post-norm encoder layer. The plain block is wider, so both have as many weights."""

    def __init__(self, width: int, gated: bool) -> None:
        super().__init__()
        hidden = (2 if gated else 3) * width
        expand = [Geglu(width, hidden)] if gated else [nn.Linear(width, hidden), nn.GELU()]
        self.attention = nn.MultiheadAttention(width, width // HEAD_WIDTH, batch_first=True)
        self.feed_forward = nn.Sequential(*expand, nn.Linear(hidden, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first_norm(x + self.dropout(self.attention(x, x, x, need_weights=False)[0]))
        encoded: Tensor = self.second_norm(x + self.dropout(self.feed_forward(x)))
        return encoded


class GaitTransformer(nn.Module):
    position: Tensor

    def __init__(self, inputs: int, muscles: int, steps: int, width: int, gated: bool) -> None:
        super().__init__()
        self.embedding = nn.Conv1d(inputs, width, 5, padding=2)
        self.register_buffer("position", sinusoids(steps, width), persistent=False)
        self.layers = nn.Sequential(*(Layer(width, gated) for _ in range(4)))
        self.head = nn.Linear(width, muscles)

    def forward(self, cycle: Tensor) -> Tensor:
        tokens = self.embedding(cycle.transpose(1, 2)).transpose(1, 2) + self.position
        envelopes: Tensor = self.head(self.layers(tokens))
        return envelopes


class GaitLstm(nn.Module):
    """The baselines: two LSTM layers, with or without two temporal convolutions before them."""

    def __init__(self, inputs: int, muscles: int, width: int, convolutions: bool) -> None:
        super().__init__()
        self.front = nn.Sequential()
        for _ in range(2 * convolutions):
            self.front.extend(
                [nn.Conv1d(inputs, width, 5, padding=2), nn.BatchNorm1d(width), nn.ReLU()]
            )
            inputs = width
        self.lstm = nn.LSTM(inputs, width, num_layers=2, batch_first=True, dropout=DROPOUT)
        self.head = nn.Linear(width, muscles)

    def forward(self, cycle: Tensor) -> Tensor:
        states, _ = self.lstm(self.front(cycle.transpose(1, 2)).transpose(1, 2))
        envelopes: Tensor = self.head(states)
        return envelopes
