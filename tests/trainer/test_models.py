import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scipy import signal

from liteemg.common.errors import InputError, LiteEmgError
from liteemg.trainer.export import export_onnx
from liteemg.trainer.models.autoencoder import MaskedAutoencoder
from liteemg.trainer.models.gate import Gate
from liteemg.trainer.models.liteemg_fm import PAPER_FRAMING, Framing, LiteEmgFm, Spectrogram
from liteemg.trainer.optimisers import Muon, orthogonal
from liteemg.trainer.reference import load_reference


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_sizes_are_the_papers():
    def parameters(model):
        return sum(parameter.numel() for parameter in model.parameters())

    with torch.device("meta"):
        assert parameters(LiteEmgFm(49)) == 8_057_585
        assert parameters(LiteEmgFm(11, "small")) == pytest.approx(450_000, rel=0.05)
        at_1_khz = LiteEmgFm(11, "small", 10, Framing.plan(1000, 3), shortcut=True)
        assert round(parameters(at_1_khz), -4) == 470_000
    assert parameters(Gate()) == pytest.approx(50_000, rel=0.05)
    assert Gate().features(torch.zeros(2, 6, 750)).shape[-1] == 93


def test_the_spectrogram_is_scipys():
    x = noise(1, 2, 6000)
    frames = np.lib.stride_tricks.sliding_window_view(x, 256, axis=2)[:, :, ::60]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", 256))[..., 1:]) ** 2
    found = Spectrogram(PAPER_FRAMING)(torch.from_numpy(x))
    assert found.shape == (1, 2, 128, 96)
    np.testing.assert_allclose(found, np.log10(power + 1e-10).swapaxes(2, 3), atol=1e-3)


def test_a_block_in_training_has_the_output_and_gradient_of_its_layers_in_order():
    block = LiteEmgFm(5, "small", 3, Framing.plan(200, 1), depth=1).encoder.tokenizer[0]
    x = torch.from_numpy(noise(4, 3, 16, 16)).requires_grad_()
    outputs = block(x), torch.nn.Sequential(*block)(x)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in outputs))


@pytest.mark.parametrize(("rate", "bands"), [(100, 8), (1000, 16)])
def test_the_shortcut_reads_the_mean_spectrum_and_has_half_the_say(rate, bands):
    framing = Framing.plan(rate, 3)
    model = LiteEmgFm(5, "small", 3, framing, depth=1, shortcut=True).eval().requires_grad_(False)
    x = torch.from_numpy(noise(2, 3, framing.samples))
    mean = model.encoder.spectrogram(x).numpy().reshape(2, 3 * bands, -1).mean(2)
    weight, bias = model.shortcut.tokenize.parameters()
    hidden = torch.nn.functional.gelu(torch.from_numpy(mean) @ weight.flatten(1).T + bias)
    opinions = torch.stack([model.head(model.encoder(x)), model.shortcut.head(hidden)])
    torch.testing.assert_close(model(x), opinions.mean(0))


@pytest.mark.parametrize("rate", [100, 200, 1000, 1259.259, 2000])
@pytest.mark.parametrize("seconds", [0.25, 0.5, 1.3, 3])
def test_every_frame_of_any_window_reaches_a_token(rate, seconds):
    framing = Framing.plan(rate, seconds)
    frames = Spectrogram(framing)(torch.zeros(1, 1, framing.samples)).shape[-1]
    assert frames == 16 * framing.columns
    assert framing.samples / rate == pytest.approx(seconds, abs=0.25)


def test_export_keeps_the_papers_floor_for_a_zero_padded_channel(tmp_path):
    torch.manual_seed(0)
    model, x = LiteEmgFm(3, "small", 2, Framing(samples=1200), depth=1), noise(2, 2, 1200)
    x[:, 1] = 0
    export_onnx(model, x, tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"window": x[:1]})
    np.testing.assert_allclose(logits, model(torch.from_numpy(x[:1])).detach(), atol=1e-4)
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert "STFT" in {node.op_type for node in graph.node}
    assert {node.domain for node in graph.node} == {""}
    assert b"liteemg_fm.py" not in (tmp_path / "model.onnx").read_bytes()


def test_an_export_that_differs_from_pytorch_is_not_written(tmp_path):
    class Forgetful(torch.nn.Module):
        def forward(self, x):
            return x + x * (not torch.compiler.is_exporting())

    with pytest.raises(LiteEmgError, match="differ from PyTorch"):
        export_onnx(Forgetful(), noise(2, 4), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_only_masked_patches_count_and_only_visible_tokens_are_encoded():
    framing = Framing.plan(200, 2)
    autoencoder = MaskedAutoencoder(LiteEmgFm(2, "small", 2, framing).encoder, 0.75).eval()
    x, seen = torch.from_numpy(noise(1, 2, framing.samples)), {}
    autoencoder.encoder.transformer.register_forward_pre_hook(lambda _, i: seen.update(tokens=i[0]))
    # Wrong by 1, 2, 4 and 8 in the four patches, so the error tells which three were counted.
    wrong = autoencoder.encoder.spectrogram(x) + torch.tensor([1, 2, 4, 8]).repeat_interleave(16)
    autoencoder.decoder.register_forward_hook(lambda *_: wrong)
    error = autoencoder(x).item()
    encoder = autoencoder.encoder
    tokens, position = encoder.sequence(encoder.tokenize(encoder.spectrogram(x)))
    (visible,) = torch.isclose(tokens + position, seen["tokens"]).all(2)[0].nonzero()[:, 0]
    assert error == pytest.approx((85 - 4 ** int(visible)) / 3, rel=1e-4)


@pytest.mark.parametrize("shape", [(16, 90), (90, 16)])
def test_muon_evens_out_singular_values(shape):
    values = torch.linalg.svdvals(
        orthogonal(torch.from_numpy(noise(1, *shape)) * torch.rand(shape[1]))
    )
    assert values.min() > 0.6 and values.max() < 1.25


def test_muon_steps_as_pytorchs_does_on_each_matrix_alone():
    shapes = [(16, 90), (90, 16), (16, 10, 3, 3), (32, 32)]
    torch.manual_seed(0)
    ours = [torch.randn(shape) for shape in shapes]
    ours.append(ours[2].to(memory_format=torch.channels_last))
    theirs = [weight.flatten(1).clone().requires_grad_() for weight in ours]
    starts = [weight.detach().clone() for weight in theirs]
    options = {"lr": 0.1, "weight_decay": 0.05}
    optimisers = [
        Muon([{"params": ours, **options}], torch.float32),
        torch.optim.Muon(theirs, adjust_lr_fn="match_rms_adamw", **options),
    ]
    for _ in range(3):
        for scale, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            own.grad = torch.randn_like(own) * 100**scale
            other.grad = own.grad.flatten(1).clone()
        for optimiser in optimisers:
            optimiser.step()
    for own, other, start in zip(ours, theirs, starts, strict=True):
        assert (own.flatten(1) - other).norm() < 0.03 * (other - start).norm()  # theirs is bfloat16


@pytest.mark.parametrize("dynamic", [None, ({0: torch.export.Dim("batch")},)])
def test_an_exported_program_is_a_reference(tmp_path, dynamic):
    model, x = torch.nn.Linear(4, 3), noise(5, 4)
    example = torch.zeros(2 if dynamic else 1, 4)
    program = torch.export.export(model, (example,), dynamic_shapes=dynamic)
    torch.export.save(program, tmp_path / "model.pt2")
    reference = load_reference(tmp_path / "model.pt2")
    expected = x @ model.weight.detach().numpy().T + model.bias.detach().numpy()
    np.testing.assert_allclose(reference(x), expected, atol=1e-6)
    with pytest.raises(InputError, match="takes inputs of"):
        reference(noise(5, 7))
