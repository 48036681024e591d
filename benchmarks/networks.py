"""Networks with seeded weights, for which there is no trained file to time."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from liteemg.trainer.export import export_onnx
from liteemg.trainer.models.liteemg_fm import LiteEmgFm

# Expansion, outputs, blocks and first stride of each stage, from Sandler et al., 2018.
MOBILENET_V2_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def _convolution(inputs: int, outputs: int, size: int, stride: int, groups: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=None))


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        width = inputs * expansion
        expand = [_convolution(inputs, width, 1, 1, 1), nn.ReLU6()] if expansion > 1 else []
        depthwise = [_convolution(width, width, 3, stride, width), nn.ReLU6()]
        self.body = nn.Sequential(*expand, *depthwise, _convolution(width, outputs, 1, 1, 1))
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.body(x)
        return x + result if self.has_shortcut else result


def write_mobilenet_v2(folder: Path) -> tuple[Path, Path]:
    """Write the model and some inputs, on which its batch norms have been fitted."""
    torch.manual_seed(0)
    layers, inputs = [_convolution(3, 32, 3, 2, 1), nn.ReLU6()], 32
    for expansion, outputs, blocks, stride in MOBILENET_V2_STAGES:
        for block in range(blocks):
            layers.append(_InvertedResidual(inputs, outputs, expansion, 1 if block else stride))
            inputs = outputs
    head = [_convolution(inputs, 1280, 1, 1, 1), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    network = nn.Sequential(*layers, *head, nn.Linear(1280, 1000))
    pictures = nn.functional.interpolate(torch.randn(16, 3, 14, 14), size=224, mode="bicubic")
    with torch.no_grad():
        network(pictures)
    model, samples = folder / "mobilenet_v2.onnx", folder / "mobilenet_v2.npz"
    export_onnx(network, pictures[:1].numpy(), model)
    np.savez(samples, x=pictures.numpy())
    return model, samples


def write_small(folder: Path) -> tuple[Path, Path]:
    """LiteEMG-FM's small size, on the paper's window, and noise to run it on."""
    torch.manual_seed(0)
    windows = torch.randn(16, 10, 6000).numpy()
    model, samples = folder / "small.onnx", folder / "small.npz"
    export_onnx(LiteEmgFm(classes=11, size="small"), windows[:2], model)
    np.savez(samples, x=windows)
    return model, samples


WRITERS = {"mobilenet_v2": write_mobilenet_v2, "small": write_small}
