"""Two machines, as two processes with a folder each. Run as a script, this file is one of them."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed as distributed

from liteemg.common.errors import InputError
from liteemg.trainer import training
from liteemg.trainer.generate import generate_corpus
from liteemg.trainer.settings import Settings


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """For each case, what the first and the second process came to."""
    folder = tmp_path_factory.mktemp("machines")
    generate_corpus(folder / "0", subjects=1, repetitions=2, channels=2, rate=200)
    shutil.copytree(folder / "0", folder / "1")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    command = [sys.executable, "-m", "torch.distributed.run", *options, __file__, folder]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(command, check=True, env=os.environ | loopback, timeout=300)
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
    with training.process_group():  # one for all the cases, as a process can join only once
        os.environ["WORLD_SIZE"] = "1"
        found = {"alike": _attempt(), "taken": _attempt(steps=3)}
        training.RECIPE += 1
        found["finished"] = _attempt()
        found["other split"] = _attempt("other", test=1 + rank)
        generate_corpus(Path(), subjects=1, repetitions=2, channels=2, rate=200, seed=rank)
        found["other samples"] = _attempt("other")
        distributed.barrier()
    Path("outcomes").write_text(json.dumps(found))
