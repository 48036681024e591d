"""Other people's exported programs, as the reference of `hil verify`."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from liteemg.common.errors import InputError
from liteemg.trainer.reference import load_reference

X = np.random.default_rng(0).standard_normal((5, 3, 8), np.float32)


class Level(nn.Module):
    def forward(self, window, gain=2, mask=None):
        return {"level": gain * window.mean(-1) + torch.ones(3, device=window.device)}


def saved(folder, model, *arguments, **options):
    program = torch.export.export(model, arguments, **options)
    program.example_inputs = None
    torch.export.save(program, folder / "model.pt2")
    return folder / "model.pt2"


@pytest.mark.parametrize(
    ("arguments", "options", "gain"),
    [
        ((), {"kwargs": {"window": torch.zeros(1, 3, 8)}}, 2),
        ((torch.zeros(1, 3, 8), 3, None), {}, 3),
        ((torch.zeros(2, 3, 5),), {"dynamic_shapes": [{0: Dim.AUTO, 2: Dim.AUTO}]}, 2),
        ((torch.zeros(1, 3, 8, device="meta"),), {}, 2),
    ],
    ids=["keyword", "constant", "another length", "another device"],
)
def test_it_is_called_as_it_was_exported(tmp_path, arguments, options, gain):
    reference = load_reference(saved(tmp_path, Level(), *arguments, **options))
    np.testing.assert_allclose(reference(X), gain * X.mean(-1) + 1, atol=1e-6)


def test_bfloat16(tmp_path):
    reference = load_reference(saved(tmp_path, nn.ReLU(), torch.zeros(1, 3, 8).bfloat16()))
    np.testing.assert_allclose(reference(X), X.clip(0), rtol=2**-8)


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(3)])
def test_training_mode_is_named(tmp_path, layer):
    with pytest.raises(InputError, match=r"model\.eval\(\)"):
        load_reference(saved(tmp_path, layer.train(), torch.zeros(1, 3, 8)))
    reference = load_reference(saved(tmp_path, layer.eval(), torch.zeros(1, 3, 8)))
    np.testing.assert_allclose(reference(X), X, atol=1e-4)


def test_training_mode_that_changes_nothing_is_taken(tmp_path):
    model = nn.Sequential(nn.Dropout(0), nn.BatchNorm1d(3, track_running_stats=False))
    reference = load_reference(saved(tmp_path, model, torch.zeros(1, 3, 8)))
    np.testing.assert_allclose(reference(X).std(-1), 1, atol=1e-3)


@pytest.mark.parametrize("batch", [None, Dim("batch", min=4)])
def test_a_program_that_cannot_take_one_sample_says_so(tmp_path, batch):
    path = saved(tmp_path, Level(), torch.zeros(6, 3, 8), dynamic_shapes=[{0: batch}])
    with pytest.raises(InputError, match="at a batch of 1"):
        load_reference(path)(X)


def test_plain_weights_are_refused(tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pt")
    with pytest.raises(InputError, match=r"Use torch\.export\.save"):
        load_reference(tmp_path / "weights.pt")
