"""Other people's trained models, as their exporters wrote them."""

import numpy as np
import pytest

from liteemg.codegen.compiler import compile_model
from liteemg.hil.verify import verify
from support.shared import shared_file

SHAPES = {"espdl_tcn": (16, 24), "gate": (6, 750)}  # of models that come without inputs
FLOAT_FILES = [
    "ecgformer",
    "espdl_tcn",
    "gate",
    "mlperf_ad_autoencoder",
    "mlperf_kws_dscnn",
    "mlperf_resnet8",
    "mlperf_vww_mobilenet",
    "silero_vad",
    "zoo_mnist",
]
QUANTISED_FILES = [
    "mlperf_kws_dscnn",
    "mlperf_resnet8",
    "mlperf_streaming_wakeword",
    "mlperf_vww_mobilenet",
    "tflm_person_detect",
]


def inputs_file(name, folder):
    if name in SHAPES:
        x = np.random.default_rng(0).standard_normal((64, *SHAPES[name]))
    else:
        x = np.load(shared_file(f"models/{name}/data.npz"))["x"]
        x = x[:: -(-len(x) // 64)]
    state = {"state": np.zeros((len(x), 2, 1, 128))} if name == "silero_vad" else {}
    np.savez(folder / "inputs.npz", x=x, **state)
    return folder / "inputs.npz"


@pytest.mark.parametrize(
    ("name", "file"),
    [(name, "model") for name in FLOAT_FILES] + [(name, "model_qdq") for name in QUANTISED_FILES],
)
def test_compiles_and_verifies(name, file, tmp_path):
    model, inputs = shared_file(f"models/{name}/{file}.onnx"), inputs_file(name, tmp_path)
    build = compile_model(model, tmp_path / "build", inputs if file == "model" else None)
    report = verify(build, inputs, count=8)
    assert report.passed, [check for check in report.checks if not check.passed]
