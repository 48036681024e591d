"""A small armband: a classifier and a gate with weights set by hand, and a signal for them."""

from contextlib import closing, contextmanager

import numpy as np
import onnx

from liteemg.codegen.deploy import deploy_model
from liteemg.codegen.options import Options
from liteemg.codegen.scenarios import Setup, scenario_named
from liteemg.hil.device import Server
from liteemg.hil.protocol import Link
from liteemg.hil.replayed import ReplayedDevice
from support.models import Net

RATE, WINDOW, HOP = 400, 320, 80  # the last two at the model's 500 Hz
CLASSES = ("rest", 'a "fist"', "pinch", "wave")
SENSOR = f"""
rate = {RATE}
channels = 4
limits = [-2048, 2047]
gain = 0.5

[model]
rate = 500
high_pass = 20
channels = [4, 1, 2]
deviation = [50, 50, 50]
classes = {list(CLASSES)}

[gate]
rate = 100
high_pass = 10
channels = [1, 2, 4]
deviation = 25
"""


def _loudness(net, x, rows):
    """Each row's positive and negative parts, a little smoothed."""
    weights = np.kron(np.eye(rows), [[1], [-1]])[..., None] * [0.2, 1, 0.2]
    return net.op("Relu", net.op("Conv", x, weights, pads=[1, 1]))


def classifier():
    """Says which of its first three rows is loud; the fourth is padding."""
    net, random = Net(), np.random.default_rng(0)
    x = _loudness(net, net.input(1, 4, WINDOW), 4)
    mixing = np.eye(56, 8)[..., None] * [0.3, 0.4, 0.3] + 0.05 * random.normal(size=(56, 8, 3))
    x = net.op("Relu", net.op("Conv", x, mixing, pads=[1, 1]))
    x = net.op("MaxPool", x, kernel_shape=[8], strides=[8])
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    head = np.zeros((56, 4))
    head[:6, 1:] = np.kron(np.eye(3), [[0.8], [0.8]])
    return net.model(net.op("Gemm", x, head, np.array([1.0, 0, 0, 0])))


def gate():
    net = Net()
    x = net.op("Flatten", net.op("GlobalAveragePool", _loudness(net, net.input(1, 3, 40), 3)))
    return net.model(net.op("Gemm", x, np.full((6, 1), 4.0), np.array([-4.0])))


def gestures(labels, seconds=1.6, seed=0):
    """Counts with an offset, in which each class makes its own electrode loud; and their labels."""
    labels = np.repeat(labels, round(seconds * RATE))
    loud = labels[:, None] == [2, 3, -1, 1]
    noise = np.random.default_rng(seed).normal(size=loud.shape)
    return np.rint(300 + noise * np.where(loud, 250, 8)).astype(np.int16), labels


def write_files(folder):
    random = np.random.default_rng(1)
    onnx.save(classifier(), folder / "model.onnx")
    onnx.save(gate(), folder / "gate.onnx")
    (folder / "sensor.toml").write_text(SENSOR)
    y = np.arange(64) % 4
    level = np.where(y[:, None] == [1, 2, 3, -1], 2.5, 0.08) * [1, 1, 1, 0]
    np.savez(
        folder / "calibration.npz", x=random.normal(size=(64, 4, WINDOW)) * level[..., None], y=y
    )
    return folder


def deploy(files, output, scenario, gated=True, conditioning="sensor.toml", cut=None, **options):
    setup = Setup(
        scenario_named(scenario),
        cut,
        files / "gate.onnx" if gated else None,
        conditioning=conditioning and files / conditioning,
    )
    options = Options(**{"hop": HOP, **options})
    return deploy_model(files / "model.onnx", output, files / "calibration.npz", options, setup)


@contextmanager
def started(deployment, target, counts):
    """A new run of the application on a prepared target."""
    with closing(target.open()) as port:
        server = Server(Link(port), target, deployment.record.digest, deployment.record.board)
        yield ReplayedDevice(server, deployment, counts)
