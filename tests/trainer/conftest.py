import os
import socket
import subprocess
import sys

import pytest

from liteemg.trainer.generate import generate_corpus


@pytest.fixture(scope="package", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        import torch

        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="package")
def corpus(tmp_path_factory):
    """Two generated arms, at a rate low enough to train on in seconds."""
    folder = tmp_path_factory.mktemp("corpus")
    return generate_corpus(folder, subjects=2, repetitions=3, channels=8, rate=200)


@pytest.fixture(scope="package")
def torchrun():
    """Run a script as two CPU processes, on loopback."""

    def run_two(script, *arguments):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        options = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
        command = [sys.executable, "-m", "torch.distributed.run", *options, script, *arguments]
        loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
        subprocess.run(command, check=True, env=os.environ | loopback, timeout=300)

    return run_two
