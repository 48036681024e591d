"""PyTorch's own answer, for a target's outputs and time to be compared with."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves

from liteemg.common.errors import InputError

from .gait.estimator import load_estimator
from .run import ESTIMATOR, load_classifier


def load_reference(path: Path | str) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Load a run's folder or a `torch.export` file, as a function from a batch to its first output.

    A `.pt2` file can run code as it loads, so use only one that you trust.
    """
    path = Path(path)
    model: torch.nn.Module
    if (path / ESTIMATOR).is_file():
        estimator = load_estimator(path)
        model, known = estimator.model, estimator.description
        example = torch.empty(1, known.steps, len(known.inputs))
    elif path.is_dir():
        model, metadata = load_classifier(path)
        example = torch.empty(1, *metadata.conditioning.window)
    else:
        model, example = _load_program(path)

    def reference(batch: NDArray[Any]) -> NDArray[Any]:
        if np.squeeze(batch[0]).shape != example.squeeze().shape:
            raise InputError(
                f"{path} takes inputs of {tuple(example.shape)}, not {batch.shape[1:]}. "
                "Give the model that the build was compiled from."
            )
        samples = (torch.tensor(x, dtype=example.dtype).reshape(example.shape) for x in batch)
        with torch.no_grad():
            rows = np.stack([tree_leaves(model(x))[0].numpy() for x in samples])
        return rows[:, 0] if rows.shape[1:2] == (1,) else rows

    return reference


def _load_program(path: Path) -> tuple[torch.nn.Module, torch.Tensor]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is neither a run's folder nor a file from torch.export.save.")
    try:
        program = torch.export.load(path)
    except Exception as error:  # PyTorch has no error of its own for a file that it cannot read
        raise InputError(f"{path} does not load: save it with this version of PyTorch.") from error
    names = program.graph_signature.user_inputs
    inputs = [node.meta["val"] for node in program.graph.nodes if node.name in names]
    if len(inputs) != 1:
        raise InputError(f"{path} has {len(inputs)} inputs. Export it with one.")
    # A dynamic batch runs one sample at a time, as the target does.
    shape = [
        1 if n == 0 and not isinstance(s, int) else int(s) for n, s in enumerate(inputs[0].shape)
    ]
    return program.module(), torch.empty(shape, dtype=inputs[0].dtype)
