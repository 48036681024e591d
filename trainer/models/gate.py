"""The always-on gate: a small residual network that tells a gesture from rest."""

from torch import Tensor, nn

GATE_CHANNELS = 6
GATE_RATE = 250.0


def convolution(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm1d(outputs),
    )


class ExcitedBlock(nn.Module):
    """A residual block whose channels are weighted by squeeze and excitation."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(inputs, outputs, kernel), nn.ReLU(), convolution(outputs, outputs, kernel)
        )
        self.excite = nn.Sequential(
            nn.Linear(outputs, 16), nn.ReLU(), nn.Linear(16, outputs), nn.Sigmoid()
        )
        self.shortcut = convolution(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        body = self.body(x)
        summed: Tensor = body * self.excite(body.mean(-1)).unsqueeze(-1) + self.shortcut(x)
        return summed.relu()


class Gate(nn.Module):
    """[batch, channels, samples] to the logits of rest and gesture. 750 samples pool to 93."""

    def __init__(self, channels: int = GATE_CHANNELS) -> None:
        super().__init__()
        self.features = nn.Sequential(
            convolution(channels, 16, 7),
            nn.ReLU(),
            nn.MaxPool1d(2),
            ExcitedBlock(16, 32, 5),
            nn.MaxPool1d(2),
            ExcitedBlock(32, 80, 3),
            nn.MaxPool1d(2),
        )
        self.head = nn.Sequential(nn.Linear(80, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 2))

    def forward(self, window: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(window).mean(-1))
        return logits
