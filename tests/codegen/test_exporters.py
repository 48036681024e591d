"""Modules as people write them, through both of PyTorch's exporters."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from support.checking import check_model


class Module(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def causal(x, conv, norm, dense):
    x = F.relu(norm(conv(F.pad(x, (4, 0)))))
    x = F.avg_pool1d(F.dropout(x, 0.5, training=False), 2)
    return dense(x.view(1, -1)).squeeze(0)


def recurrent(x, lstm, gru, dense):
    sequence, (hidden, _) = lstm(x.transpose(1, 2)[:, ::4])
    return dense(gru(sequence)[0][:, -1]), hidden[-1]


def unet(x, down, up, mix):
    low = F.max_pool1d(F.silu(down(x)), 2)
    value, gate = mix(torch.cat([up(low), F.interpolate(low, scale_factor=2), x], 1)).chunk(2, 1)
    return (value * F.gelu(gate)).flip(-1).amax(2)


def transformer(x, layer, dense):
    tokens = torch.cat([torch.full((x.shape[0], 1, 16), 0.5), x], dim=1)
    return dense(layer(tokens)[:, 0]).log_softmax(-1)


def shuffled(x, grouped, norm):
    x = F.hardswish(norm(grouped(F.pad(x.unflatten(2, (4, 4)), (1, 1, 1, 1), mode="reflect"))))
    x = x.view(x.size(0), 2, -1, 4, 4).transpose(1, 2).flatten(1, 2)
    return F.avg_pool2d(F.pixel_shuffle(x, 2), 4).flatten(1)


MODULES = {
    causal: lambda: (nn.Conv1d(6, 10, 3, dilation=2), nn.BatchNorm1d(10), nn.Linear(80, 4)),
    recurrent: lambda: (
        nn.LSTM(6, 8, batch_first=True, bidirectional=True),
        nn.GRU(16, 8, num_layers=2, batch_first=True),
        nn.Linear(8, 4),
    ),
    unet: lambda: (
        nn.Conv1d(6, 8, 3, padding="same"),
        nn.ConvTranspose1d(8, 5, 4, 2, 1),
        nn.Conv1d(19, 12, 1),
    ),
    transformer: lambda: (
        nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=True),
        nn.Linear(16, 4),
    ),
    shuffled: lambda: (nn.Conv2d(6, 8, 3, groups=2), nn.GroupNorm(2, 8)),
}


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("function", MODULES)
def test_a_module_compiles(function, dynamo, tmp_path):
    torch.manual_seed(0)
    module, path = Module(function, *MODULES[function]()).eval(), tmp_path / "module.onnx"
    open_batch = {} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}, "opset_version": 14}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.zeros(1, 6, 16),)
        torch.onnx.export(
            module, example, path, input_names=["x"], dynamo=dynamo, verbose=False, **open_batch
        )
    x = np.random.default_rng(0).standard_normal((32, 1, 6, 16), np.float32)
    build = check_model(onnx.load(path), tmp_path, [x], min_sqnr_db=22, targets=("sim",))
    expected = module(torch.from_numpy(x[0]))
    expected = (expected[0] if isinstance(expected, tuple) else expected).detach().numpy()
    found = build.manifest.program.run(x[:1])[0][0]
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)
