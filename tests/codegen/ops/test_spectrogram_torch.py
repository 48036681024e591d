"""torch.stft, as each of PyTorch's exporters writes it."""

import onnx
import pytest
import torch

from liteemg.codegen.ops.spectrogram_arithmetic import SpectrogramArithmetic
from support.checking import check_model


class Spectrograms(torch.nn.Module):
    def __init__(self, complex_numbers):
        super().__init__()
        self.complex_numbers = complex_numbers  # which the older exporter refuses
        self.register_buffer("window", torch.hann_window(48))
        self.register_buffer("mel", torch.rand(33, 12, generator=torch.manual_seed(0)))

    def stft(self, signals, return_complex=False, **options):
        return torch.stft(
            signals, 64, 16, 48, self.window, return_complex=return_complex, **options
        )

    def forward(self, signals):
        scaled = self.stft(signals, normalized=True)
        real, imaginary = scaled[..., 0], scaled[..., 1]
        padded = self.stft(signals, pad_mode="constant")
        outputs = [
            torch.log((real * real + imaginary * imaginary + 1e-3).sqrt()[:, 1:20]),
            torch.log1p(self.mel.T @ padded.pow(2).sum(-1).sqrt()),
            torch.log2(self.stft(signals[0], onesided=False).norm(dim=-1).clamp(min=1e-3)),
        ]
        if self.complex_numbers:
            bins = self.stft(signals, return_complex=True, center=False)
            bands = (bins.real**2 + bins.imag**2).transpose(1, 2) @ self.mel
            outputs += [
                torch.log10(bins.abs().pow(2)[..., :-1] + 1e-6),
                10 * torch.log10(bands.clamp(min=1e-5)),
                torch.view_as_real(bins).square().sum(-1),
            ]
        return tuple(outputs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_exported_spectrograms_are_fused(dynamo, tmp_path):
    path = tmp_path / "exported.onnx"
    module, example = Spectrograms(dynamo).eval(), torch.zeros(3, 400)
    torch.onnx.export(module, (example,), path, dynamo=dynamo, opset_version=20, verbose=False)
    program = check_model(onnx.load(path), tmp_path, min_sqnr_db=60, targets=()).manifest.program
    fused = [
        layer for layer in program.layers if isinstance(layer.arithmetic, SpectrogramArithmetic)
    ]
    # Nothing else but a copy into each of the caller's buffers.
    assert len(fused) == len(program.outputs) == len(program.layers) - len(fused)
