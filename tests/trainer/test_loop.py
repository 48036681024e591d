"""The loop, on a regression. Run as a script, this file is the process that is killed or joined."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from liteemg.common.errors import InputError
from liteemg.trainer.loop import Schedule, fit
from liteemg.trainer.peers import process_group, process_rank
from liteemg.trainer.storage import load_tensors, save_tensors

STEPS = 60


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = torch.nn.Linear(16, 32), torch.nn.Dropout(0.05), torch.nn.Linear(32, 1)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, x):
        return (self.layers(x)[:, 0].float() - x[:, 0]).square().mean()


def batches(rng, _step, size):
    return [rng.standard_normal((size, 16), np.float32)]


def run(checkpoint=None, **changes):
    model = Regression()
    schedule = Schedule(**{"steps": STEPS, "batch": 32, "learning_rate": 0.02, **changes})
    return model, fit(model, batches, schedule, checkpoint)


def finished(checkpoint=None, **changes):
    model, steps = run(checkpoint, **changes)
    losses = dict(steps)
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu(), losses


@pytest.mark.parametrize("muon", [True, False])
def test_it_learns_and_the_seed_decides(muon):
    weights, losses = finished(muon=muon)
    assert losses[STEPS] < 0.05 * losses[1]
    assert torch.equal(weights, finished(muon=muon)[0])
    assert not torch.equal(weights, finished(muon=muon, seed=1)[0])


def test_a_part_can_learn_at_its_own_rate():
    before, after = Regression().layers[0].weight, finished(rate_scales={"layers.0": 0})[0]
    assert torch.equal(before.flatten(), after[: before.numel()])


def test_a_run_killed_while_saving_resumes_to_the_same_weights(tmp_path):
    killed = subprocess.run([sys.executable, __file__, "kill", tmp_path])
    assert killed.returncode == -signal.SIGKILL
    weights, losses = finished(tmp_path / "checkpoint")
    assert min(losses) == 21
    assert torch.equal(weights, finished()[0])


def test_two_processes_share_their_gradients_and_the_firsts_checkpoint(tmp_path, torchrun):
    next(run(tmp_path / "checkpoint0", save_seconds=0)[1])
    torchrun(__file__, "join", tmp_path)
    (first, a), (second, b) = (load_tensors(tmp_path / f"rank{rank}") for rank in (0, 1))
    assert torch.equal(first["weights"], second["weights"])
    assert len(a["losses"]) == len(b["losses"]) == STEPS - 1
    assert a["losses"] != b["losses"] and a["losses"][-1] < 0.1


def test_a_damaged_or_newer_checkpoint_is_refused(tmp_path):
    save_tensors(path := tmp_path / "checkpoint", {}, {"format": 99})
    with pytest.raises(InputError, match="format 99"):
        finished(path)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(InputError, match="damaged"):
        finished(path)


def _die_in_mid_write(path, content):
    with path.open("wb") as file:
        file.write(content[:100])
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    if sys.argv[1] == "kill":
        for step, _ in run(folder / "checkpoint", save_seconds=0)[1]:
            if step == 20:
                Path.write_bytes = _die_in_mid_write
    with process_group():
        weights, losses = finished(folder / f"checkpoint{process_rank()}")
        facts = {"losses": list(losses.values())}
        save_tensors(folder / f"rank{process_rank()}", {"weights": weights}, facts)
