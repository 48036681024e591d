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
