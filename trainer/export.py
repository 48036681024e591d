"""Write a PyTorch model as an ONNX file, and prove that the file computes the same."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from liteemg.common.errors import LiteEmgError
from liteemg.common.files import replacing

OPSET = 20
TOLERANCE = 2e-3  # of the largest output
# Under the paper's floor, empty bins hold little but the FFT's rounding, which differs by library.
LOOSE_TOLERANCE = 5e-2


def export_onnx(
    model: torch.nn.Module,
    windows: NDArray[np.float32],
    path: Path,
    metadata: Mapping[str, str] | None = None,
    output: str = "logits",
    tolerance: float = TOLERANCE,
) -> float:
    """Export `model` at batch 1, and return its relative error against PyTorch on `windows`."""
    model = model.cpu().eval()
    graph = _trace(model, torch.from_numpy(windows[:1]), output)
    onnx.helper.set_model_props(graph, dict(metadata or {}))
    serialised = graph.SerializeToString()

    session = onnxruntime.InferenceSession(serialised, providers=["CPUExecutionProvider"])
    exported = np.concatenate([session.run(None, {"window": w[None]})[0] for w in windows])
    with torch.no_grad():
        expected = model(torch.from_numpy(windows)).numpy()
    error = float(np.abs(exported - expected).max() / np.abs(expected).max())
    if not error <= tolerance:
        raise LiteEmgError(
            f"{path} was not written: its outputs differ from PyTorch's by {error:.2g} of their "
            f"range, where {tolerance:g} is allowed. Check the versions of torch and onnxscript."
        )
    with replacing(path) as scratch:
        scratch.write_bytes(serialised)
    return error


def _trace(model: torch.nn.Module, example: torch.Tensor, output: str) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists absent optional packages
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        warnings.filterwarnings("ignore", ".*_flat_weights")  # about nn.LSTM's own cache
        program = torch.onnx.export(
            model,
            (example,),
            input_names=["window"],
            output_names=[output],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return graph
