"""Two machines, as two processes with a folder each. Run as a script, this file is one of them."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as distributed

from liteemg.common.errors import InputError
from liteemg.trainer import training
from liteemg.trainer.generate import generate_corpus
from liteemg.trainer.peers import process_group
from liteemg.trainer.settings import Settings


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, torchrun):
    """For each case, what the first and the second process came to."""
    folder = tmp_path_factory.mktemp("machines")
    generate_corpus(folder / "0", subjects=1, repetitions=2, channels=2, rate=200)
    shutil.copytree(folder / "0", folder / "1")
    torchrun(__file__, folder)
    first, second = (json.loads((folder / rank / "outcomes").read_text()) for rank in "01")
    assert not (folder / "1/run").exists()
    return {case: (first[case], second[case]) for case in first}


def test_only_the_first_writes_and_reports(outcomes):
    assert outcomes["alike"] == ([], None)


def test_a_refusal_of_the_firsts_folder_stops_both(outcomes):
    first, second = outcomes["taken"]
    assert "holds another run" in first and "Process 0 could not start" in second


def test_both_stop_at_a_run_that_the_first_holds_finished(outcomes):
    (note,), second = outcomes["finished"]
    assert "an earlier version finished" in note and second is None


@pytest.mark.parametrize("case", ["other split", "other samples"])
def test_machines_that_differ_do_not_train_together(outcomes, case):
    assert all("processes differ" in message for message in outcomes[case])


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match="--nproc-per-node 1"), process_group():
        pass


def _attempt(output="run", **changes):
    settings = Settings(**{"pretrain": True, "window": 1, "depth": 1, "batch": 4, **changes})
    try:
        metrics = training.train("corpus.toml", output, settings)
    except InputError as error:
        return str(error)
    return metrics and metrics["notes"]


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    os.chdir(Path(sys.argv[1], str(rank)))
    os.environ["XDG_CACHE_HOME"] = str(Path("cache").absolute())
    training.DEFAULTS["small"] = 2, 1e-3
    with process_group():  # one for all the cases, as a process can join only once
        os.environ["WORLD_SIZE"] = "1"
        found = {"alike": _attempt(), "taken": _attempt(steps=3)}
        training.RECIPE += 1
        found["finished"] = _attempt()
        found["other split"] = _attempt("other", test=1 + rank)
        generate_corpus(Path(), subjects=1, repetitions=2, channels=2, rate=200, seed=rank)
        found["other samples"] = _attempt("other")
        distributed.barrier()
    Path("outcomes").write_text(json.dumps(found))
