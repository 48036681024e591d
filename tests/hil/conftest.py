import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from liteemg.cli import hil, liteemg
from liteemg.codegen.float_model import FloatModel
from liteemg.codegen.storage import load_build
from support.checking import build_model
from support.models import Net


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """A small network, and 200 inputs whose labels are its own answers, but for every tenth."""
    random, net = np.random.default_rng(0), Net()

    def weights(*shape):
        return random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    x = net.op("Relu", net.op("Conv", net.input(1, 4, 8, 6), weights(16, 4, 3, 3), pads=[1] * 4))
    second = net.op("Conv", x, weights(16, 16, 2, 3))
    last = weights(5, 448)
    last -= last.mean(axis=1, keepdims=True)
    model = net.model(net.op("Gemm", net.op("Flatten", second), last, transB=1))
    x = random.standard_normal((200, 1, 4, 8, 6), np.float32)
    folder = tmp_path_factory.mktemp("classifier")
    build, _ = build_model(model, folder, [x[100:]])

    session = FloatModel(model)
    logits = np.concatenate([session.run([sample])[0] for sample in x])
    y = (logits.argmax(axis=1) + (np.arange(len(x)) % 10 == 0)) % 5
    np.savez(folder / "test.npz", x=x[:, 0], y=y)
    inputs = folder / "test.npz"
    return SimpleNamespace(build=build, inputs=inputs, x=x, y=y, logits=logits, second=second)


@pytest.fixture
def own_build(classifier, tmp_path):
    """A copy of the classifier's build, to damage."""
    return load_build(shutil.copytree(classifier.build.folder, tmp_path / "build"))


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `hil` or `liteemg`, and return the exit status and all that it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            {"hil": hil, "liteemg": liteemg}[name].main()
        return ended.value.code, "".join(capsys.readouterr())

    return run
